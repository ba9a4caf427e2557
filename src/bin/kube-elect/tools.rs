//! `kube-elect transfer` and `kube-elect guard`.

use std::io::Write;
use std::time::Instant;

use kube_elect::lifeline::Guard;

use crate::candidate::stop_signal;
use crate::terminal::plain;
use crate::{Result, flags};

pub fn transfer(flags: &flags::Transfer) -> Result<u8> {
    if log::max_level() == log::LevelFilter::Info {
        log::set_max_level(log::LevelFilter::Warn); // The one line below says it all.
    }
    let builder = flags.lock.builder()?.client(flags.lock.cluster.client()?);
    let started = Instant::now();
    let leader = builder.transfer(flags.to.as_deref(), flags.timeout)?;
    writeln!(std::io::stdout(), "{} leads, after {:.1?}", plain(&leader.identity), started.elapsed())?;
    Ok(0)
}

pub fn guard(flags: &flags::Guard) -> Result<u8> {
    let (client, stop) = (flags.cluster.client()?, stop_signal()?);
    let _guard = Guard::spawn(&flags.lifeline, client)?;
    log::info!("guarding {}", flags.lifeline.display());
    let _ = stop.recv();
    Ok(0)
}
