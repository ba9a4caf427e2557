//! Where a reconciler's keys come from, and the thread that gathers them.

use std::time::{Duration, Instant};

use crossbeam_channel::{Receiver, Select, TryRecvError};

use super::feed::{Change, Feed};
use super::key::Key;
use super::object::Object;
use super::own_writes::Cause;
use super::shared_queue::SharedQueue;
use crate::Error;
use crate::sys::threads::{Pulse, catch};

pub trait Trigger: Send {
    /// Passes over what has happened so far: a term starts with every key anyway.
    fn skip_present(&mut self) {}

    /// The keys of the next change, if there has been one, and the write behind it if that is known.
    fn poll(&mut self) -> Option<(Vec<Key>, Option<Cause>)>;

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

    fn poll(&mut self) -> Option<(Vec<Key>, Option<Cause>)> {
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
        Some((keys, (!feed.is_merged).then(|| cause_of(&change))))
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
    fn poll(&mut self) -> Option<(Vec<Key>, Option<Cause>)> {
        let received = self.0.as_ref()?.try_recv();
        self.0.take_if(|_| received == Err(TryRecvError::Disconnected));
        received.ok().map(|key| (vec![key], None))
    }

    fn listen<'a>(&'a self, select: &mut Select<'a>) -> Option<Instant> {
        self.0.iter().for_each(|channel| _ = select.recv(channel));
        None
    }
}

/// Takes one change from each in turn, until the queue is closed.
pub fn gather(
    mut triggers: Vec<Box<dyn Trigger>>,
    queue: &SharedQueue,
    pulse: &Pulse,
    report: &dyn Fn(Error),
) {
    while !queue.closed.has_fired() {
        let mut is_idle = true;
        for trigger in &mut triggers {
            pulse.expect_within(Duration::ZERO); // The user's mapping may block.
            let polled = catch("a mapping", || trigger.poll());
            is_idle &= matches!(polled, Ok(None));
            polled.map_or_else(report, |news| {
                news.into_iter().for_each(|(keys, cause)| queue.add(keys, cause))
            });
        }
        if is_idle {
            pulse.expect_at(None);
            let mut select = Select::new();
            select.recv(queue.closed.receiver());
            match triggers.iter().filter_map(|trigger| trigger.listen(&mut select)).min() {
                Some(at) => _ = select.ready_deadline(at),
                None => _ = select.ready(),
            }
        }
    }
    pulse.expect_at(None);
}
