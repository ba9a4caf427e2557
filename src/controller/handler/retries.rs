//! Calls that a handler wants repeated: one for each object at most.

use std::time::Instant;

use crate::controller::Change;
use crate::controller::objects::object::Object;
use crate::controller::timers::Timers;

/// Each with whether the call succeeded.
pub struct Retries<T>(Timers<(Change<T>, bool)>);

impl<T> Retries<T> {
    pub fn new() -> Self {
        Self(Timers::new())
    }

    pub fn add(&mut self, change: Change<T>, at: Instant, succeeded: bool) {
        self.0.set(Object::key(change.object()).clone(), at, (change, succeeded));
    }

    /// A change that is about to be handed over takes the place of its object's retry. If that call
    /// had failed, the handler is still where it was before it.
    pub fn absorb(&mut self, change: Change<T>) -> Change<T> {
        match (self.0.cancel(Object::key(change.object())), change) {
            (Some((Change::Added(_), false)), Change::Updated { new, .. }) => Change::Added(new),
            (Some((Change::Updated { old, .. }, false)), Change::Updated { new, .. }) => {
                Change::Updated { old, new }
            }
            (_, change) => change,
        }
    }

    pub fn next_time(&self) -> Option<Instant> {
        self.0.next_time()
    }

    pub fn due(&mut self) -> Option<Change<T>> {
        self.0.pop_due(Instant::now()).map(|(_, (change, _))| change)
    }
}
