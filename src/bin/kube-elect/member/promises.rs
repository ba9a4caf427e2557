//! The terms of our shards, each kept for as long as an answer that named it is valid.

use std::collections::BTreeMap;
use std::time::{Duration, Instant};

use kube_elect::{Term, Token};

pub struct Promises {
    pub valid_for: Duration,
    /// With until when a client may work on each.
    terms: BTreeMap<usize, (Term, Instant)>,
    /// Those that have ended. Holding one keeps its shard from moving.
    ended: Vec<(Term, Instant)>,
}

impl Promises {
    pub fn new(valid_for: Duration) -> Self {
        Self { valid_for, terms: BTreeMap::new(), ended: Vec::new() }
    }

    pub fn gain(&mut self, shard: usize, term: Term) {
        term.extend_grace(self.valid_for.saturating_mul(2));
        self.ended.extend(self.terms.insert(shard, (term, Instant::now())));
    }

    pub fn lose(&mut self, shard: usize) {
        self.ended.extend(self.terms.remove(&shard));
    }

    /// Lets go of the ended terms that no client can be working on, and says when the next is due.
    pub fn release(&mut self, now: Instant) -> Option<Instant> {
        self.ended.retain(|(_, until)| *until > now);
        self.ended.iter().map(|(_, until)| *until).min()
    }

    /// This promises nothing.
    pub fn active(&self) -> Vec<(usize, Token)> {
        let active = self.terms.iter().filter(|(_, (term, _))| term.is_active());
        active.map(|(&shard, (term, _))| (shard, term.token())).collect()
    }

    /// The shard's token and for how long a client may work on it, if it is ours. The time counts from now, which is later
    /// than the client counts it from.
    pub fn promise(&mut self, shard: usize) -> Option<(Token, Duration)> {
        let (term, until) = self.terms.get_mut(&shard)?;
        let valid_for = Some(term.valid_for().min(self.valid_for)).filter(|_| term.is_active())?;
        *until = (Instant::now() + valid_for).max(*until);
        Some((term.token(), valid_for))
    }
}
