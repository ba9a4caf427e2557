//! Calls that a handler wants repeated: one for each object at most.

use std::collections::{BTreeMap, HashMap};
use std::time::Instant;

use super::Change;
use super::decode::Key;

pub struct Retries<T> {
    /// With whether the call succeeded.
    by_time: BTreeMap<(Instant, Key), (Change<T>, bool)>,
    by_key: HashMap<Key, Instant>,
}

impl<T> Retries<T> {
    pub fn new() -> Self {
        Self { by_time: BTreeMap::new(), by_key: HashMap::new() }
    }

    pub fn add(&mut self, change: Change<T>, at: Instant, succeeded: bool) {
        let key = change.object().key().clone();
        self.by_key.insert(key.clone(), at);
        self.by_time.insert((at, key), (change, succeeded));
    }

    /// A change that is about to be handed over takes the place of its object's retry. If that call
    /// had failed, the handler is still where it was before it.
    pub fn absorb(&mut self, change: Change<T>) -> Change<T> {
        let waiting = self
            .by_key
            .remove_entry(change.object().key())
            .and_then(|(key, at)| self.by_time.remove(&(at, key)));
        match (waiting, change) {
            (Some((Change::Added(_), false)), Change::Updated { new, .. }) => Change::Added(new),
            (Some((Change::Updated { old, .. }, false)), Change::Updated { new, .. }) => {
                Change::Updated { old, new }
            }
            (_, change) => change,
        }
    }

    pub fn next_time(&self) -> Option<Instant> {
        self.by_time.first_key_value().map(|((at, _), _)| *at)
    }

    pub fn due(&mut self) -> Option<Change<T>> {
        self.by_time
            .first_entry()
            .filter(|first| first.key().0 <= Instant::now())
            .map(|first| first.remove().0)
    }
}
