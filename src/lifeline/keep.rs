//! Keeps an elector's lifeline: it is held before the first write, and let go only after the last.

use std::convert::Infallible;
use std::fs::File;
use std::os::fd::OwnedFd;
use std::path::PathBuf;
use std::sync::{Arc, Weak};
use std::time::Duration;

use crossbeam_channel::Receiver;

use super::retired;
use super::sweeper::{Opener, Sweeper};
use crate::sys::death::{Contents, Lifeline};
use crate::sys::threads::{DEFAULT_STACK, Threads};
use crate::sys::{clock, logging};
use crate::{Error, LockKind, Outcome, Timing};

pub struct Setup {
    pub dir: PathBuf,
    pub delay: Duration,
    pub elector: String,
    pub namespace: String,
    pub name: String,
    /// The same, or for a group's member, the name of the group.
    pub election: String,
    /// None for a lock outside Kubernetes.
    pub kind: Option<LockKind>,
    pub timing: Timing,
    /// The locks of those dead electors that we release for, such as our predecessor.
    pub open: Opener,
}

impl Setup {
    /// `ended` disconnects when the elector has ended, and `outcome` then says how.
    pub fn keep(
        self,
        ended: Receiver<Infallible>,
        outcome: Box<dyn FnOnce() -> Option<Outcome> + Send>,
        threads: &mut Threads,
    ) -> Result<Weak<File>, Error> {
        let millis = |span: Duration| span.as_nanos().div_ceil(1_000_000).try_into().unwrap_or(u64::MAX);
        let place = (self.dir.clone(), self.namespace.clone(), self.election);
        let contents = Contents {
            elector: self.elector,
            namespace: self.namespace,
            name: self.name,
            lock: self.kind.map(|kind| kind.to_string()),
            lease_millis: millis(self.timing.lease_duration()),
            delay_millis: millis(self.delay),
            ..Contents::default()
        };
        let lifeline = Lifeline::hold(&self.dir, contents)?;
        let (file, mut sweeper) = (Arc::downgrade(&lifeline.file), Sweeper::new(self.dir, self.open));
        let work = move || {
            let mut is_removed = false;
            loop {
                retired::drop_expired();
                if !is_removed && lifeline.is_removed() {
                    is_removed = true;
                    logging::warn(format_args!(
                        "our lifeline file in {:?} was removed: until this process restarts, a crash of it costs a lease",
                        place.0
                    ));
                }
                // A predecessor's children may outlive it, so those that are alive are looked at again.
                let wait = sweeper.sweep().again_in.unwrap_or(self.timing.patience());
                if ended.recv_timeout(wait).is_err_and(|error| error.is_disconnected()) {
                    break;
                }
            }
            if !matches!(outcome(), Some(Outcome::Released | Outcome::NotHeld)) {
                // A last write may land for a deadline, and is waited out for a lease after that.
                let until = clock::now() + self.timing.renew_deadline() + self.timing.lease_duration();
                retired::keep(lifeline, place, until);
            }
        };
        threads.spawn("kube-elect-life", DEFAULT_STACK, Box::new(work)).map(|()| file)
    }
}

/// A descriptor that stays open across `exec`.
pub fn inherit(file: &Weak<File>) -> Result<Option<OwnedFd>, Error> {
    let copy = file.upgrade().map(|file| rustix::io::dup(&*file)).transpose();
    copy.map_err(|error| {
        Error::other(format_args!("cannot pass the lifeline on: {error}")).caused_by(error.into())
    })
}
