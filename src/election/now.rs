//! Time as the rules see it: always an argument.

use std::cell::Cell;

use crate::time::Moment;

/// The present. It remembers the earliest moment that a rule found still to come, so the
/// next deadline cannot get out of step with the rules.
pub struct Now {
    pub at: Moment,
    /// Unix microseconds. Written into records, and never used to decide anything.
    pub wall: i64,
    next: Cell<Moment>,
}

impl Now {
    pub fn new(at: Moment, wall: i64) -> Self {
        Self { at, wall, next: Cell::new(Moment::NEVER) }
    }

    pub fn reached(&self, moment: Moment) -> bool {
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

/// What a wall clock that showed `micros` at `then` shows `now`, if it is steady.
pub fn project((micros, then): (i64, Moment), now: Moment) -> i64 {
    micros.saturating_add((now - then).as_micros() as i64)
}
