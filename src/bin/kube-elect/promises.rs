//! The terms that we name over HTTP. Each is kept for as long as an answer that named it is valid.

use std::collections::BTreeMap;
use std::sync::{Mutex, MutexGuard, PoisonError};
use std::time::{Duration, Instant};

use kube_elect::{Term, Token};

/// A slot is a shard, or 0 for a lock.
pub struct PromisedTerms {
    /// The longest that one answer is valid.
    pub valid_for: Duration,
    held: Mutex<HeldTerms>,
}

#[derive(Default)]
struct HeldTerms {
    by_slot: BTreeMap<usize, PromisedTerm>,
    /// Holding a term that has ended keeps its lock or its shard from moving.
    ended: Vec<PromisedTerm>,
}

struct PromisedTerm {
    term: Term,
    /// A client may work until then.
    until: Instant,
}

/// What one answer allows a client.
#[derive(Clone, Copy)]
pub struct Promise {
    pub token: Token,
    pub millis: u64,
}

impl PromisedTerms {
    pub fn new(valid_for: Duration) -> Self {
        Self { valid_for, held: Mutex::default() }
    }

    pub fn gain(&self, slot: usize, term: Term) {
        term.extend_grace(self.valid_for.saturating_mul(2));
        let mut held = self.held();
        let earlier = held.by_slot.insert(slot, PromisedTerm { term, until: Instant::now() });
        held.ended.extend(earlier);
    }

    pub fn lose(&self, slot: usize) {
        let mut held = self.held();
        let lost = held.by_slot.remove(&slot);
        held.ended.extend(lost);
    }

    /// Lets go of the ended terms that no client can be working on, and says when the next is due.
    pub fn release(&self) -> Option<Instant> {
        let now = Instant::now();
        let mut held = self.held();
        held.ended.retain(|ended| ended.until > now);
        held.ended.iter().map(|ended| ended.until).min()
    }

    /// The slots that are ours, with their tokens. This promises nothing.
    pub fn active(&self) -> Vec<(usize, Token)> {
        let held = self.held();
        let active = held.by_slot.iter().filter(|(_, promised)| promised.term.is_active());
        active.map(|(&slot, promised)| (slot, promised.term.token())).collect()
    }

    /// None unless the slot is ours. The time counts from now, which is later than the client counts it from.
    pub fn promise(&self, slot: usize) -> Option<Promise> {
        let mut held = self.held();
        let PromisedTerm { term, until } = held.by_slot.get_mut(&slot)?;
        let valid_for = term.valid_for().min(self.valid_for);
        if !term.is_active() {
            return None;
        }
        *until = (Instant::now() + valid_for).max(*until);
        Some(Promise { token: term.token(), millis: valid_for.as_millis() as u64 })
    }

    fn held(&self) -> MutexGuard<'_, HeldTerms> {
        self.held.lock().unwrap_or_else(PoisonError::into_inner)
    }
}
