//! SIGTERM and SIGINT, for a program that has asked us to handle them.

use std::convert::Infallible;
use std::sync::Mutex;

use crossbeam_channel::Receiver;
use signal_hook::consts::{SIGINT, SIGTERM};
use signal_hook::iterator::Signals;

use super::sync::lock;
use super::threads::{SMALL_STACK, spawn};
use crate::Error;

/// One thread serves every elector and group of the process.
static STOPPED: Mutex<Option<Receiver<Infallible>>> = Mutex::new(None);

/// A channel that disconnects at the first of those signals.
pub fn stop_signal() -> Result<Receiver<Infallible>, Error> {
    let mut stopped = lock(&STOPPED);
    if let Some(receiver) = &*stopped {
        return Ok(receiver.clone());
    }
    let mut signals = Signals::new([SIGTERM, SIGINT])
        .map_err(|error| Error::other(format_args!("cannot handle SIGTERM and SIGINT: {error}")))?;
    let (sender, receiver) = crossbeam_channel::bounded(0);
    let wait = move || {
        signals.forever().next();
        drop(sender);
    };
    spawn("kube-elect-term", SMALL_STACK, Box::new(wait))?;
    Ok(stopped.insert(receiver).clone())
}
