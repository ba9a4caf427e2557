//! Lets one thread see that another has stalled.

use std::sync::Mutex;
use std::time::{Duration, Instant};

use super::{deadline_after, lock};

/// When a thread should next show that it is alive. It goes by `Instant`, as sleeps and time limits
/// do, so a suspend is no stall.
pub struct Pulse {
    pub thread: &'static str,
    due: Mutex<Option<Instant>>,
}

impl Pulse {
    pub fn new(thread: &'static str) -> Self {
        Self { thread, due: Mutex::new(None) }
    }

    pub fn expect_within(&self, span: Duration) {
        self.expect_at(Some(deadline_after(span)));
    }

    pub fn expect_at(&self, due: Option<Instant>) {
        *lock(&self.due) = due;
    }

    pub fn late_by(&self, now: Instant) -> Duration {
        lock(&self.due).map(|due| now.saturating_duration_since(due)).unwrap_or_default()
    }
}
