//! How long a request may take that is made under a term.

use std::sync::Arc;
use std::time::Duration;

use super::slot::Slot;
use super::term_info::TermInfo;
use crate::sys::call::{Call, TermLimit};
use crate::sys::sync::lock;

pub struct Limit {
    slot: Arc<Slot>,
    term: Arc<TermInfo>,
    /// With deputies a term has only a moment left at any time, and is extended again and again. So a request gets this
    /// long instead, and is broken off if the term runs out.
    extended: Option<Duration>,
}

impl Limit {
    pub fn new(slot: Arc<Slot>, term: Arc<TermInfo>) -> Self {
        let config = &slot.shared.config;
        let extended = config.deputies.as_ref().map(|_| config.timing.renew_deadline());
        Self { slot, term, extended }
    }
}

impl TermLimit for Limit {
    fn left(&self) -> Duration {
        let left = self.slot.time_left(self.term.number);
        self.extended.filter(|_| !left.is_zero()).unwrap_or(left)
    }

    fn adopt(&self, call: &Arc<Call>) {
        if self.extended.is_some() {
            let mut calls = lock(&self.term.calls);
            calls.retain(|call| call.strong_count() > 0);
            calls.push(Arc::downgrade(call));
        }
    }
}
