//! How long the work of an ended term is waited for.

use std::time::Duration;

use super::now::Now;
use crate::time::Moment;

/// The limit counts from the first reading of the clock after the end. The driver may stall before it tells
/// the work, and that time is not the work's. This also lets a term with no handles out be released at any limit.
#[derive(Clone, Copy, Default)]
pub struct Drain {
    ended: Moment,
    gives_up: Option<Moment>,
}

impl Drain {
    pub fn start(now: &Now) -> Self {
        Self { ended: now.at, gives_up: None }
    }

    pub fn is_overdue(&mut self, now: &Now, limit: Duration) -> bool {
        now.reached_or_wake(self.ended + Duration::from_nanos(1))
            && now.reached_or_wake(*self.gives_up.get_or_insert(now.at + limit))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_stall_before_the_work_is_told_takes_none_of_its_time() {
        let at = |seconds| Now::new(Moment::default() + Duration::from_secs(seconds), 0);
        let mut drain = Drain::start(&at(1));
        let overdue = [1, 31, 50, 51].map(|seconds| drain.is_overdue(&at(seconds), Duration::from_secs(20)));
        assert_eq!(overdue, [false, false, false, true]);
    }
}
