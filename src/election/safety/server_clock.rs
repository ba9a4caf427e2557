//! The API server's wall clock, which the times in our claims follow in coordinated election.
//!
//! A coordinating server takes the Lease from a holder whose `renewTime` is a lease old by the server's own clock. If
//! we wrote the time of a clock that is 12 s slow, it would appoint a successor 3 s into our 10 s term.

use std::time::Duration;

use crate::time::Moment;

#[derive(Clone, Copy, Debug, Default)]
pub struct ServerClock(Option<Reading>);

#[derive(Clone, Copy, Debug)]
struct Reading {
    /// An upper bound on the server's time, in Unix microseconds.
    micros: i64,
    /// The moment on our own clock at which that bound held.
    at: Moment,
}

impl ServerClock {
    /// A reply's `Date` is cut to whole seconds, and stamped after we sent the request. So one second more, at the
    /// time of sending, is an upper bound. Erring late only lengthens our lease.
    pub fn hear(&mut self, sent: Moment, date: i64, is_success: bool) {
        // An error may come from a proxy. If that proxy's clock were slow, our next claim would look expired.
        if is_success && self.0.is_none_or(|last| sent >= last.at) {
            let micros = date.saturating_add(1).saturating_mul(1_000_000);
            self.0 = Some(Reading { micros, at: sent });
        }
    }

    pub fn read(&self, now: Moment) -> Option<i64> {
        let last = self.0?;
        Some(last.micros.saturating_add((now - last.at).as_micros() as i64))
    }

    /// Our clock drifts from the server's, so a reading from an hour ago could be many seconds slow.
    pub fn is_newer_than(&self, age: Duration, now: Moment) -> bool {
        self.0.is_some_and(|last| now < last.at + age)
    }
}
