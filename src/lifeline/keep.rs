//! Keeps an elector's lifeline: it is held before the first write, and let go only after the last.

use std::os::fd::OwnedFd;
use std::sync::Arc;
use std::time::Duration;

use super::retired;
use super::sweeper::Sweeper;
use crate::lock::Lock;
use crate::runtime::{Running, Runtime, Settings};
use crate::sys::death::{Contents, Lifeline};
use crate::sys::threads::DEFAULT_STACK;
use crate::sys::{clock, logging};
use crate::{Error, LockKind, Outcome};

/// Does nothing unless the settings ask for a lifeline. `name` is that of the object that bears our claims, and `kind`
/// is None outside Kubernetes. `open` is given the name in a dead elector's file, and gives the objects of that lock
/// if it is ours to release, as our predecessor's is.
pub fn keep(
    running: &mut Running,
    settings: &Settings,
    (name, kind): (String, Option<LockKind>),
    open: impl Fn(&str) -> Option<Vec<Arc<dyn Lock>>> + Send + 'static,
) -> Result<(), Error> {
    let Some(dir) = settings.lifeline.clone() else { return Ok(()) };
    let runtime = running.runtime.clone();
    let millis = |span: Duration| span.as_nanos().div_ceil(1_000_000).try_into().unwrap_or(u64::MAX);
    let contents = Contents {
        elector: format!("{:016x}", settings.id),
        namespace: runtime.namespace.clone(),
        name,
        lock: kind.map(|kind| kind.to_string()),
        lease_millis: millis(settings.config.longest_lease()),
        delay_millis: millis(settings.lifeline_delay),
        ..Contents::default()
    };
    let lifeline = Lifeline::hold(&dir, contents)?;
    let namespace = runtime.namespace.clone();
    runtime.state().lifeline = Arc::downgrade(&lifeline.file);
    let open = move |dead: &Contents| open(&dead.name).filter(|_| dead.namespace == namespace);
    let sweeper = Sweeper::new(dir, Box::new(open));
    running.threads.spawn("kube-elect-life", DEFAULT_STACK, move || sweep(lifeline, sweeper, &runtime))
}

/// Until the engine has ended.
fn sweep(lifeline: Lifeline, mut sweeper: Sweeper, runtime: &Runtime) {
    let timing = runtime.config.timing;
    let mut is_removed = false;
    loop {
        retired::drop_expired();
        if lifeline.is_removed() && !std::mem::replace(&mut is_removed, true) {
            logging::warn(format_args!(
                "our lifeline file in {:?} was removed: until this process restarts, a crash of it costs a lease",
                sweeper.dir
            ));
        }
        // A predecessor's children may outlive it, so those that are alive are looked at again.
        if runtime.ended.wait(sweeper.sweep().again_in.unwrap_or(timing.patience())) {
            break;
        }
    }
    if !matches!(runtime.state().result, Some(Ok(Outcome::Released | Outcome::NotHeld))) {
        // A last write may land for a deadline, and is waited out for a lease after that.
        let until = clock::now() + timing.renew_deadline() + runtime.config.longest_lease();
        retired::keep(lifeline, (sweeper.dir, runtime.namespace.clone(), runtime.name.clone()), until);
    }
}

/// A descriptor that stays open across `exec`.
pub fn inherit(runtime: &Runtime) -> Result<Option<OwnedFd>, Error> {
    let file = runtime.state().lifeline.upgrade();
    file.map(|file| rustix::io::dup(&*file)).transpose().map_err(|error| {
        Error::other(format_args!("cannot pass the lifeline on: {error}")).caused_by(error.into())
    })
}
