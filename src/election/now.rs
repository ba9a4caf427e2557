//! The present, as the rules are given it.

use std::cell::Cell;

use crate::time::Moment;

/// The present. It remembers the earliest moment that a rule found still to come, so the
/// next deadline cannot get out of step with the rules.
pub struct Now {
    pub at: Moment,
    /// Unix microseconds, for the times in records. It never decides who may work. Its only other use is to judge
    /// when a member's released Lease is old enough to be deleted.
    pub wall: i64,
    next: Cell<Moment>,
}

impl Now {
    pub fn new(at: Moment, wall: i64) -> Self {
        Self { at, wall, next: Cell::new(Moment::NEVER) }
    }

    /// Whether `moment` has come. If not, the rules will be run again when it does.
    pub fn reached_or_wake(&self, moment: Moment) -> bool {
        if moment > self.at {
            self.next.set(self.next.get().min(moment));
        }
        moment <= self.at
    }

    /// The earliest moment not reached since the last call.
    pub fn take_next(&self) -> Moment {
        self.next.replace(Moment::NEVER)
    }
}
