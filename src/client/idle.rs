//! The connections that no request is using.
//!
//! Behind a balancer, we cannot tell which server a connection leads to. But we know when each one last answered. So when
//! one request meets silence or a broken connection, no request uses a connection that has not answered since.

use std::sync::Mutex;
use std::time::Duration;

use crate::sys::sync::lock;
use crate::time::{Moment, Reuse};

/// The server closes a connection after 90 s of idleness.
pub const LONGEST_IDLE: Duration = Duration::from_secs(80);

pub struct Idle<C>(Mutex<IdleState<C>>);

struct IdleState<C> {
    /// The most recently used is last.
    idle: Vec<IdleConnection<C>>,
    /// How many first attempts are running, and the most that have run at once. More idle connections than that are of
    /// no use.
    busy: usize,
    peak: usize,
    /// When the latest request that got no answer was sent.
    doubted: Moment,
}

struct IdleConnection<C> {
    connection: C,
    since: Moment,
    answered: Moment,
}

/// One request's use of a connection.
pub struct Turn<'a, C> {
    pool: &'a Idle<C>,
    began: Moment,
    is_counted: bool,
    /// When the connection last answered, before this request.
    answered: Moment,
}

impl<C> Idle<C> {
    pub fn new() -> Self {
        Self(Mutex::new(IdleState { idle: Vec::new(), busy: 0, peak: 0, doubted: Moment::default() }))
    }

    /// With no connection, the request has to make its own.
    pub fn take(&self, now: Moment, reuse: Reuse) -> (Turn<'_, C>, Option<C>) {
        let state = &mut *lock(&self.0);
        let is_counted = reuse == Reuse::Any;
        state.busy += usize::from(is_counted);
        state.peak = state.peak.max(state.busy);
        if let Reuse::IfAnsweredAfter(moment) = reuse {
            state.doubted = state.doubted.max(moment);
        }
        state.idle.retain(|idle| now - idle.since < LONGEST_IDLE && idle.answered >= state.doubted);
        let found = if reuse == Reuse::Never { None } else { state.idle.pop() };
        let answered = found.as_ref().map(|idle| idle.answered).unwrap_or_default();
        (Turn { pool: self, began: now, is_counted, answered }, found.map(|idle| idle.connection))
    }
}

impl<C> Turn<'_, C> {
    /// The server has answered the request.
    pub fn give_back(mut self, now: Moment, connection: C) {
        self.answered = now;
        self.give_back_unproven(now, connection);
    }

    /// A server that is cut off from etcd still ends a watch cleanly, so that counts as no answer.
    pub fn give_back_unproven(self, now: Moment, connection: C) {
        let mut state = lock(&self.pool.0);
        if state.idle.len() >= state.peak.max(1) {
            state.idle.remove(0);
        }
        state.idle.push(IdleConnection { connection, since: now, answered: self.answered });
    }

    /// The request got no answer. Whatever caused that may have struck the idle connections too.
    pub fn fail(self) {
        let mut state = lock(&self.pool.0);
        state.doubted = state.doubted.max(self.began);
    }
}

impl<C> Drop for Turn<'_, C> {
    fn drop(&mut self) {
        lock(&self.pool.0).busy -= usize::from(self.is_counted);
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn names(idle: &Idle<u64>) -> Vec<u64> {
        lock(&idle.0).idle.iter().map(|idle| idle.connection).collect()
    }

    /// Each of its connections is named after the moment at which it answered.
    fn three_idle() -> Idle<u64> {
        let idle = Idle::new();
        for (turn, name) in [1, 2, 3].map(|name| (idle.take(Moment(0), Reuse::Any).0, name)) {
            turn.give_back(Moment(name), name);
        }
        idle
    }

    #[test]
    fn second_attempts_do_not_pile_up() {
        let idle = Idle::new();
        for name in 1..100 {
            let now = Moment(name);
            let (first, reused) = idle.take(now, Reuse::Any);
            let (second, _) = idle.take(now, Reuse::IfAnsweredAfter(now));
            first.give_back(now, reused.unwrap_or(0));
            second.give_back(now, name);
        }
        assert_eq!(names(&idle), [99]);
        let now = Moment(100);
        for (turn, name) in (1..=6).map(|name| (idle.take(now, Reuse::Never).0, name)).collect::<Vec<_>>() {
            turn.give_back(now, name);
        }
        assert_eq!(names(&idle), [6]);
    }

    #[test]
    fn after_a_failure_no_request_uses_a_connection_that_has_not_answered_since() {
        let idle = three_idle();
        idle.take(Moment(4), Reuse::Any).0.fail();
        let (turn, reused) = idle.take(Moment(6), Reuse::Any);
        turn.give_back(Moment(7), 7);
        assert_eq!((reused, names(&idle)), (None, vec![7]));
    }

    #[test]
    fn a_second_attempt_uses_a_connection_that_has_answered_since_the_first_was_sent() {
        let idle = three_idle();
        assert_eq!(idle.take(Moment(4), Reuse::IfAnsweredAfter(Moment(3))).1, Some(3));
        assert_eq!(idle.take(Moment(4), Reuse::Any).1, None);
    }

    #[test]
    fn the_end_of_a_watch_is_no_answer() {
        let idle = three_idle();
        let (turn, reused) = idle.take(Moment(4), Reuse::Any);
        turn.give_back_unproven(Moment(9), reused.unwrap());
        assert_eq!(idle.take(Moment(9), Reuse::IfAnsweredAfter(Moment(8))).1, None);
    }
}
