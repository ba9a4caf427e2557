//! How long to wait before trying again.

use std::time::Duration;

/// A wait that doubles with each failure in a row.
#[derive(Clone, Copy, Default)]
pub struct Backoff {
    pub first: Duration,
    pub longest: Duration,
}

impl Backoff {
    /// The wait after so many failures. None count as one.
    pub fn after(self, failures: u32) -> Duration {
        self.first.saturating_mul(1 << failures.saturating_sub(1).min(16)).min(self.longest)
    }

    /// The same, stretched by [`jitter`].
    pub fn jittered(self, failures: u32, rng: &mut fastrand::Rng) -> Duration {
        (self.after(failures) / 100).saturating_mul(jitter(rng))
    }
}

/// A percentage by which to stretch a wait, so that replicas do not move in step.
pub fn jitter(rng: &mut fastrand::Rng) -> u32 {
    rng.u32(100..=120)
}
