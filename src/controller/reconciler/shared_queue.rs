//! The queue and the terms that its keys run under, shared between a reconciler's threads. A lock is a
//! single shard here.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::{Condvar, Mutex, PoisonError};
use std::time::{Duration, Instant};

use super::queue::{Load, Queue, Reason, Verdict};
use crate::Term;
use crate::controller::informer::portion::ShardOf;
use crate::controller::objects::key::Key;
use crate::controller::objects::own_writes::OwnWrite;
use crate::sys::sync::{Signal, lock};

pub struct SharedQueue {
    shard_of: ShardOf,
    state: Mutex<QueueState>,
    changed: Condvar,
    pub closed: Signal,
}

struct QueueState {
    queue: Queue,
    terms: BTreeMap<usize, Term>,
    /// The keys that workers have taken.
    running: BTreeSet<Key>,
}

impl SharedQueue {
    pub fn new(shard_of: ShardOf, seed: u64) -> Self {
        let state = Mutex::new(QueueState {
            queue: Queue::new(seed),
            terms: BTreeMap::new(),
            running: BTreeSet::new(),
        });
        Self { shard_of, state, changed: Condvar::new(), closed: Signal::default() }
    }

    /// Drops the keys that are not ours.
    pub fn add(&self, keys: impl IntoIterator<Item = Key>, reason: Reason) {
        for key in keys {
            let shard = (self.shard_of)(&key);
            let mut state = lock(&self.state);
            if state.terms.contains_key(&shard) {
                state.queue.add(Instant::now(), key, reason);
                drop(state);
                self.changed.notify_one();
            }
        }
    }

    /// Gives each of these shards its new term, or none. A worker's own handle keeps an old term's shard in
    /// place until it returns.
    pub fn set_terms(&self, changes: BTreeMap<usize, Option<Term>>, all_keys: impl FnOnce() -> Vec<Key>) {
        if changes.is_empty() {
            return;
        }
        let mut state = lock(&self.state);
        state.terms.retain(|shard, _| !changes.contains_key(shard));
        state.queue.retain(|key| !changes.contains_key(&(self.shard_of)(key)));
        let gains: Vec<_> = changes.into_iter().filter_map(|(shard, term)| Some((shard, term?))).collect();
        let gained: BTreeSet<_> = gains.iter().map(|(shard, _)| *shard).collect();
        state.terms.extend(gains);
        drop(state);
        // Listed only now, so that an object which came meanwhile is in the list or was added by its change.
        if !gained.is_empty() {
            self.add(
                all_keys().into_iter().filter(|key| gained.contains(&(self.shard_of)(key))),
                Reason::Routine,
            );
        }
    }

    /// Blocks until a key's turn has come, and says how long it waited. None once the queue is closed.
    pub fn take(&self) -> Option<(Key, Term, Duration)> {
        let mut state = lock(&self.state);
        while !self.closed.has_fired() {
            let now = Instant::now();
            let Some((key, waited)) = state.queue.pop(now) else {
                let sleep = state.queue.next_time().map_or(Duration::MAX, |at| at - now);
                state = self.changed.wait_timeout(state, sleep).unwrap_or_else(PoisonError::into_inner).0;
                continue;
            };
            let Some(term) = state.terms.get(&(self.shard_of)(&key)).cloned() else {
                state.queue.finish(now, key, Verdict::Done, Vec::new());
                continue;
            };
            // We may have been the only one that waited for a timer.
            if state.queue.has_ready() || state.queue.next_time().is_some() {
                self.changed.notify_one();
            }
            state.running.insert(key.clone());
            return Some((key, term, waited));
        }
        None
    }

    /// The caller must [`take`](Self::take) again, since nobody else is told.
    pub fn finish(&self, key: Key, term: &Term, verdict: Verdict, written: Vec<OwnWrite>) {
        let mut state = lock(&self.state);
        state.running.remove(&key);
        let verdict = if term.is_active() { verdict } else { Verdict::Done };
        state.queue.finish(Instant::now(), key, verdict, written);
    }

    pub fn running_shards(&self) -> BTreeSet<usize> {
        lock(&self.state).running.iter().map(|key| (self.shard_of)(key)).collect()
    }

    pub fn load(&self) -> Load {
        lock(&self.state).queue.load()
    }

    pub fn close(&self) {
        let mut state = lock(&self.state);
        state.terms.clear();
        self.closed.fire();
        self.changed.notify_all();
    }
}
