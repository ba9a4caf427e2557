//! Where a reconciler's keys come from, and the thread that gathers them.

use std::sync::Mutex;
use std::time::{Duration, Instant};

use crossbeam_channel::{Receiver, Select, TryRecvError};

use super::calls::CallStats;
use super::queue::Reason;
use super::shared_queue::SharedQueue;
use crate::Error;
use crate::controller::informer::feed::{Change, Feed};
use crate::controller::objects::key::Key;
use crate::controller::objects::object::Object;
use crate::controller::objects::own_writes::Cause;
use crate::sys::sync::lock;
use crate::sys::threads::{Pulse, catch};

pub trait Trigger: Send {
    /// Passes over what has happened so far: a term starts with every key anyway.
    fn skip_present(&mut self) {}

    /// The keys of the next change, if there has been one.
    fn poll(&mut self) -> Option<(Vec<Key>, Reason)>;

    /// Adds what says that there may be one, and returns when there is one regardless.
    fn listen<'a>(&'a self, select: &mut Select<'a>) -> Option<Instant>;
}

/// An informer's changes, and the keys that each object bears on.
pub struct Mapped<U, F>(pub Feed<U>, pub F);

/// None once it has closed.
pub struct Channel(pub Option<Receiver<Key>>);

impl<U: Send + Sync, F: FnMut(&Object<U>) -> Vec<Key> + Send> Trigger for Mapped<U, F> {
    fn skip_present(&mut self) {
        self.0.skip_present();
    }

    fn poll(&mut self) -> Option<(Vec<Key>, Reason)> {
        let Self(feed, keys_of) = self;
        let _ = feed.bell().0.try_recv();
        let change = feed.poll()?;
        let keys = match &change {
            // An object that has changed its owner matters to the old one too.
            Change::Updated { old, new } => {
                let mut keys = [keys_of(new), keys_of(old)].concat();
                keys.sort_unstable();
                keys.dedup();
                keys
            }
            change => keys_of(change.object()),
        };
        let reason = match &change {
            Change::Updated { old, new } if old.resource_version() == new.resource_version() => {
                Reason::Routine
            }
            // These come with a gained shard, and belong to the pass over it.
            Change::Added(_) if feed.is_merged && feed.is_sharded() => Reason::Routine,
            change => Reason::Change((!feed.is_merged).then(|| cause_of(change))),
        };
        Some((keys, reason))
    }

    fn listen<'a>(&'a self, select: &mut Select<'a>) -> Option<Instant> {
        let (bell, resync_at) = self.0.bell();
        select.recv(bell);
        Some(resync_at)
    }
}

fn cause_of<U>(change: &Change<U>) -> Cause {
    let object = change.object();
    let version = (!matches!(change, Change::Deleted(_))).then(|| object.resource_version());
    let is_new_generation =
        matches!(change, Change::Updated { old, new } if Object::generation(old) != Object::generation(new));
    Cause::new(object.uid(), version, is_new_generation)
}

impl Trigger for Channel {
    fn poll(&mut self) -> Option<(Vec<Key>, Reason)> {
        let received = self.0.as_ref()?.try_recv();
        self.0.take_if(|_| received == Err(TryRecvError::Disconnected));
        received.ok().map(|key| (vec![key], Reason::Change(None)))
    }

    fn listen<'a>(&'a self, select: &mut Select<'a>) -> Option<Instant> {
        if let Some(channel) = &self.0 {
            let _ = select.recv(channel);
        }
        None
    }
}

/// Takes one change from each in turn, until the queue is closed.
///
/// It also warns of slow calls, because it is the one thread that runs whether or not we have a term.
pub fn gather(
    mut triggers: Vec<Box<dyn Trigger>>,
    queue: &SharedQueue,
    calls: &Mutex<CallStats>,
    pulse: &Pulse,
    report: &dyn Fn(Error),
) {
    let mut warn_at = Instant::now();
    while !queue.closed.has_fired() {
        if Instant::now() >= warn_at {
            let warnings;
            (warnings, warn_at) = lock(calls).warnings(Instant::now());
            warnings.into_iter().for_each(report);
        }
        let mut is_idle = true;
        for trigger in &mut triggers {
            pulse.expect_within(Duration::ZERO); // The user's mapping may block.
            let polled = catch("a mapping", || trigger.poll());
            is_idle &= matches!(polled, Ok(None));
            polled.map_or_else(report, |news| {
                if let Some((keys, reason)) = news {
                    queue.add(keys, reason);
                }
            });
        }
        if is_idle {
            pulse.expect_at(None);
            let mut select = Select::new();
            select.recv(queue.closed.receiver());
            let until =
                triggers.iter().filter_map(|trigger| trigger.listen(&mut select)).fold(warn_at, Instant::min);
            let _ = select.ready_deadline(until);
        }
    }
    pulse.expect_at(None);
}
