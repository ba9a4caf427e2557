//! The connections that no request is using.

use std::sync::Mutex;
use std::time::{Duration, Instant};

use crate::sys::sync::lock;

/// The server closes a connection after 90 s of idleness.
pub const LONGEST_IDLE: Duration = Duration::from_secs(80);

pub struct Idle<C>(Mutex<IdleState<C>>);

struct IdleState<C> {
    /// The most recently used is last.
    idle: Vec<(Instant, C)>,
    all: Concurrency,
    /// Of the requests that would take an idle connection. More idle ones than its peak are of no use.
    reusing: Concurrency,
    /// One has failed, and whatever broke it may have broken the others.
    suspect: bool,
}

/// How many requests run, and the most that have run at once.
#[derive(Default)]
struct Concurrency {
    busy: usize,
    peak: usize,
}

/// One request's use of a connection.
pub struct Turn<'a, C> {
    pool: &'a Idle<C>,
    reuses: bool,
}

impl Concurrency {
    fn add(&mut self, requests: usize) {
        self.busy += requests;
        self.peak = self.peak.max(self.busy);
    }
}

impl<C> Idle<C> {
    pub fn new() -> Self {
        let (idle, all, reusing, suspect) = Default::default();
        Self(Mutex::new(IdleState { idle, all, reusing, suspect }))
    }

    /// With no connection, the request has to make its own.
    pub fn take(&self, wants_new: bool) -> (Turn<'_, C>, Option<C>) {
        let mut state = lock(&self.0);
        state.all.add(1);
        state.reusing.add((!wants_new).into());
        state.idle.retain(|(since, _)| since.elapsed() < LONGEST_IDLE);
        let new = std::mem::take(&mut state.suspect) || wants_new;
        // One over, so that a single request that hangs costs nobody else a connection.
        if new && state.idle.len() + state.all.busy > state.all.peak + 1 {
            state.idle.remove(0);
        }
        (
            Turn { pool: self, reuses: !wants_new },
            state.idle.pop_if(|_| !new).map(|(_, connection)| connection),
        )
    }
}

impl<C> Turn<'_, C> {
    /// The least recently used makes way for it, if there are too many.
    pub fn give_back(self, connection: C) {
        let mut state = lock(&self.pool.0);
        if state.idle.len() >= state.reusing.peak.max(1) {
            state.idle.remove(0);
        }
        state.idle.push((Instant::now(), connection));
    }

    /// The next request gets a new connection. The idle ones stay: they may serve other electors well.
    pub fn fail(self) {
        lock(&self.pool.0).suspect = true;
    }
}

impl<C> Drop for Turn<'_, C> {
    fn drop(&mut self) {
        let mut state = lock(&self.pool.0);
        state.all.busy -= 1;
        state.reusing.busy -= usize::from(self.reuses);
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn names(idle: &Idle<u32>) -> Vec<u32> {
        lock(&idle.0).idle.iter().map(|(_, name)| *name).collect()
    }

    #[test]
    fn second_attempts_do_not_pile_up() {
        let idle = Idle::new();
        for name in 1..100 {
            let (first, reused) = idle.take(false);
            let (second, _) = idle.take(true);
            first.give_back(reused.unwrap_or(0));
            second.give_back(name);
        }
        assert_eq!(names(&idle), [99]);
        for (turn, name) in (1..=6).map(|name| (idle.take(true).0, name)).collect::<Vec<_>>() {
            turn.give_back(name);
        }
        assert_eq!(names(&idle), [6]);
    }

    #[test]
    fn a_failure_costs_one_connection_and_the_next_request_connects_afresh() {
        let idle = Idle::new();
        for (turn, name) in [1, 2, 3].map(|name| (idle.take(false).0, name)) {
            turn.give_back(name);
        }
        idle.take(false).0.fail();
        let (turn, reused) = idle.take(false);
        turn.give_back(4);
        assert_eq!((reused, names(&idle)), (None, vec![1, 2, 4]));
    }
}
