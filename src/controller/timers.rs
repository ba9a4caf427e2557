//! One moment at most for each key, in order of time.

use std::collections::{BTreeSet, HashMap};
use std::time::Instant;

use super::objects::key::Key;

pub struct Timers<V> {
    by_time: BTreeSet<(Instant, Key)>,
    by_key: HashMap<Key, (Instant, V)>,
}

impl<V> Timers<V> {
    pub fn new() -> Self {
        Self { by_time: BTreeSet::new(), by_key: HashMap::new() }
    }

    pub fn set(&mut self, key: Key, at: Instant, value: V) {
        self.cancel(&key);
        self.by_time.insert((at, key.clone()));
        self.by_key.insert(key, (at, value));
    }

    pub fn cancel(&mut self, key: &Key) -> Option<V> {
        let (key, (at, value)) = self.by_key.remove_entry(key)?;
        self.by_time.remove(&(at, key));
        Some(value)
    }

    pub fn next_time(&self) -> Option<Instant> {
        self.by_time.first().map(|(at, _)| *at)
    }

    pub fn pop_due(&mut self, now: Instant) -> Option<(Key, V)> {
        let key = self.by_time.first().filter(|(at, _)| *at <= now)?.1.clone();
        self.cancel(&key).map(|value| (key, value))
    }
}
