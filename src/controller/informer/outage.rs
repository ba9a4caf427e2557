//! An informer's failures: it sits each one out, and tells of those that are worth it.

use std::sync::Arc;
use std::time::Duration;

use super::cache::Cache;
use crate::Error;
use crate::client::rewatch::Rewatch;
use crate::error::{Alarm, Kind};
use crate::sys::sync::lock;

pub struct Outage<T> {
    cache: Arc<Cache<T>>,
    rewatch: Rewatch,
    alarm: Alarm,
}

impl<T> Outage<T> {
    pub fn new(cache: Arc<Cache<T>>, rng: fastrand::Rng) -> Self {
        Self { cache, rewatch: Rewatch::new(rng), alarm: Alarm::default() }
    }

    pub fn end(&mut self) {
        self.rewatch.reset();
        self.alarm = Alarm::default();
    }

    /// Notes a failure, and waits before the next try. False if the informer has been dropped.
    pub fn sit_out(&mut self, error: Error) -> bool {
        if self.cache.closed.has_fired() {
            return false;
        }
        *lock(&self.cache.trouble) = Some(error.clone());
        let pause = self.rewatch.pause_after(error.clone());
        // A sound server gives each of these now and then.
        let is_usual = error.is_refusal() || error.retry_after().is_some() || error.kind() == Kind::Gone;
        if (!is_usual || self.rewatch.failures.is_persistent()) && self.alarm.raise(&error) {
            self.cache.report(error);
        }
        self.wait(pause)
    }

    /// Waits after a watch that has ended with no error. False if the informer has been dropped.
    pub fn rest(&mut self) -> bool {
        let pause = self.rewatch.pause();
        self.wait(pause)
    }

    fn wait(&self, pause: Duration) -> bool {
        self.cache.pulse.expect_within(pause);
        !self.cache.closed.wait(pause)
    }
}
