//! One moment at most for each key, in order of time.

use std::collections::{BTreeSet, HashMap};
use std::time::Instant;

use crate::controller::objects::key::Key;

#[derive(Default)]
pub struct Timers {
    by_time: BTreeSet<(Instant, Key)>,
    by_key: HashMap<Key, Instant>,
}

impl Timers {
    pub fn set(&mut self, key: Key, at: Instant) {
        self.cancel(&key);
        self.by_time.insert((at, key.clone()));
        self.by_key.insert(key, at);
    }

    pub fn cancel(&mut self, key: &Key) {
        if let Some((key, at)) = self.by_key.remove_entry(key) {
            self.by_time.remove(&(at, key));
        }
    }

    pub fn next_time(&self) -> Option<Instant> {
        self.by_time.first().map(|(at, _)| *at)
    }

    pub fn pop_due(&mut self, now: Instant) -> Option<Key> {
        let key = self.by_time.first().filter(|(at, _)| *at <= now)?.1.clone();
        self.cancel(&key);
        Some(key)
    }
}
