//! An informer's failures: how long to pause after each, and which are worth telling.

use std::sync::Arc;
use std::time::{Duration, Instant};

use super::cache::Cache;
use crate::Error;
use crate::error::{Kind, REFUSAL_LASTS};
use crate::sys::sync::lock;
use crate::time::Backoff;

const BACKOFF: Backoff = Backoff { first: Duration::from_millis(100), longest: Duration::from_secs(5) };
const LONGEST_RETRY_AFTER: Duration = Duration::from_secs(30);

pub struct Outage<T> {
    cache: Arc<Cache<T>>,
    rng: fastrand::Rng,
    failures: u32,
    spell: Option<Spell>,
}

/// Failures of one kind in a row.
struct Spell {
    kind: Kind,
    since: Instant,
    told: bool,
}

impl<T> Outage<T> {
    pub fn new(cache: Arc<Cache<T>>, rng: fastrand::Rng) -> Self {
        Self { cache, rng, failures: 0, spell: None }
    }

    pub fn end(&mut self) {
        self.failures = 0;
        self.spell = None;
    }

    /// Notes a failure, and waits before the next try. False if the informer has been dropped.
    pub fn sit_out(&mut self, error: Error) -> bool {
        if self.cache.closed.has_fired() {
            return false;
        }
        *lock(&self.cache.trouble) = Some(error.clone());
        self.spell.take_if(|spell| spell.kind != error.kind());
        let spell =
            self.spell.get_or_insert(Spell { kind: error.kind(), since: Instant::now(), told: false });
        // A sound server gives each of these now and then.
        let is_usual = error.is_refusal() || error.retry_after().is_some() || error.kind() == Kind::Gone;
        if !spell.told && (!is_usual || spell.since.elapsed() >= REFUSAL_LASTS) {
            spell.told = true;
            self.cache.report(error.clone());
        }
        self.wait(error.retry_after().unwrap_or_default().min(LONGEST_RETRY_AFTER))
    }

    /// Waits longer each time, and for at least `asked_for`. False if the informer has been dropped.
    pub fn wait(&mut self, asked_for: Duration) -> bool {
        self.failures = self.failures.saturating_add(1);
        let pause = BACKOFF.jittered(self.failures, &mut self.rng).max(asked_for);
        self.cache.pulse.expect_within(pause);
        !self.cache.closed.wait(pause)
    }
}
