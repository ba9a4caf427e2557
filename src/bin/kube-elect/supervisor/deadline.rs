//! When the keeper kills the command. Nothing else stops the command while `run` is frozen.

use std::time::Duration;

/// A reading of the clock that `run` and its keeper share.
#[derive(Clone, Copy, serde::Serialize, serde::Deserialize)]
pub struct Deadline(Duration);

impl Deadline {
    /// The clock is read first. If `run` were frozen between the two readings in the other order, the deadline would
    /// lie past the end of the term by as long as the freeze had lasted.
    pub fn of_term(
        uptime: impl Fn() -> Duration,
        valid_for: impl Fn() -> Duration,
        latest: Duration,
    ) -> Self {
        let now = uptime();
        Self((now + valid_for()).min(latest))
    }

    pub fn left(self, now: Duration) -> Duration {
        self.0.saturating_sub(now)
    }

    pub fn has_passed(self, now: Duration) -> bool {
        now >= self.0
    }

    /// One that has passed stays so, since the command may have been killed already.
    pub fn move_to(&mut self, now: Duration, new: Self) {
        if !self.has_passed(now) {
            *self = new;
        }
    }
}

#[cfg(test)]
mod tests {
    use std::cell::Cell;

    use super::*;

    #[test]
    fn the_keepers_deadline_is_never_past_the_end_of_the_term() {
        let seconds = Duration::from_secs;
        let clock = Cell::new(Duration::ZERO);
        // The process is frozen for 3 s after each reading. Its term ends at 10 s.
        let read = || clock.replace(clock.get() + seconds(3));
        let mut deadline = Deadline::of_term(read, || seconds(10) - read(), Duration::MAX);
        assert!(deadline.has_passed(seconds(10)), "guarantee 2: the command outlives its term");
        assert_eq!(deadline.left(seconds(6)), seconds(1));
        deadline.move_to(seconds(10), Deadline(seconds(20)));
        assert!(deadline.has_passed(seconds(10)), "guarantee 2: a deadline was revived");
    }
}
