//! An informer's failures: how long to pause after each, and which are worth telling.

use std::sync::Arc;
use std::time::Duration;

use super::cache::Cache;
use crate::Error;
use crate::error::{Alarm, Failures, Kind};
use crate::sys::clock;
use crate::sys::sync::lock;
use crate::time::Backoff;

const BACKOFF: Backoff = Backoff { first: Duration::from_millis(100), longest: Duration::from_secs(5) };
const LONGEST_RETRY_AFTER: Duration = Duration::from_secs(30);

pub struct Outage<T> {
    cache: Arc<Cache<T>>,
    rng: fastrand::Rng,
    /// How often in a row we have had to wait.
    waits: u32,
    failures: Failures,
    alarm: Alarm,
}

impl<T> Outage<T> {
    pub fn new(cache: Arc<Cache<T>>, rng: fastrand::Rng) -> Self {
        Self { cache, rng, waits: 0, failures: Failures::default(), alarm: Alarm::default() }
    }

    pub fn end(&mut self) {
        (self.waits, self.failures, self.alarm) = Default::default();
    }

    /// Notes a failure, and waits before the next try. False if the informer has been dropped.
    pub fn sit_out(&mut self, error: Error) -> bool {
        if self.cache.closed.has_fired() {
            return false;
        }
        *lock(&self.cache.trouble) = Some(error.clone());
        self.failures.note(clock::now(), clock::now(), error.clone());
        // A sound server gives each of these now and then.
        let is_usual = error.is_refusal() || error.retry_after().is_some() || error.kind() == Kind::Gone;
        if (!is_usual || self.failures.is_persistent()) && self.alarm.raise(&error) {
            self.cache.report(error);
        }
        self.wait(self.failures.retry_after(LONGEST_RETRY_AFTER))
    }

    /// Waits longer each time, and for at least `asked_for`. False if the informer has been dropped.
    pub fn wait(&mut self, asked_for: Duration) -> bool {
        self.waits = self.waits.saturating_add(1);
        let pause = BACKOFF.jittered(self.waits, &mut self.rng).max(asked_for);
        self.cache.pulse.expect_within(pause);
        !self.cache.closed.wait(pause)
    }
}
