//! The time between the end of a term and the end of its work, for a lock or for one shard.

use std::time::Duration;

use super::config::Config;
use super::io::{Decision, Output};
use super::net::Outbox;
use super::now::Now;
use crate::time::Moment;

/// How long the work has to stop, unless it asks for more. That is inside a Pod's 30 s.
pub const GRACE: Duration = Duration::from_secs(20);

/// Each term has one of its own.
#[derive(Clone, Copy, Default)]
pub struct Drain {
    /// None for a lock.
    shard: Option<usize>,
    longer_grace: Duration,
    ended: Moment,
    /// The first reading of the clock after the end. The driver may stall before it tells the work, and that time is
    /// not the work's. Counting from here also lets a term with no handles out be released at any limit.
    told: Option<Moment>,
    is_overdue: bool,
    lingers_until: Option<Moment>,
}

/// How a drain ends, if the program does not report that its work has stopped.
pub enum DrainEnd {
    /// The work held no `Term`, and has had the time for its last step.
    Lingered,
    /// The user's drain limit has passed.
    GaveUp,
}

impl Drain {
    pub fn new(shard: Option<usize>) -> Self {
        Self { shard, ..Self::default() }
    }

    pub fn extend_grace(&mut self, grace: Duration) {
        self.longer_grace = self.longer_grace.max(grace);
    }

    pub fn start(&mut self, now: &Now) {
        self.ended = now.at;
    }

    /// Nothing will tell us when the work has stopped, so it gets the time that an expiry would give it.
    pub fn linger(&mut self, now: &Now, config: &Config) {
        self.lingers_until = Some(now.at + config.timing.margin());
    }

    pub fn is_lingering(&self) -> bool {
        self.lingers_until.is_some()
    }

    /// Tells the program once that its work is overdue. Only a drain limit makes us stop waiting for that work.
    pub fn review(&mut self, now: &Now, config: &Config, out: &mut Outbox) -> Option<DrainEnd> {
        if let Some(until) = self.lingers_until {
            return now.reached_or_wake(until).then_some(DrainEnd::Lingered);
        }
        if self.is_overdue || !now.reached_or_wake(self.ended + Duration::from_nanos(1)) {
            return None;
        }
        let told = *self.told.get_or_insert(now.at);
        let allowed = config.drain_limit.unwrap_or(self.longer_grace.max(GRACE));
        if !now.reached_or_wake(told + allowed) {
            return None;
        }
        self.is_overdue = true;
        out.push(Output::Decision(self.shard.unwrap_or(0), Decision::Overdue));
        out.push(Output::Warning(self.warning(config, allowed)));
        config.drain_limit.map(|_| DrainEnd::GaveUp)
    }

    fn warning(&self, config: &Config, allowed: Duration) -> String {
        let (term, what) = match self.shard {
            Some(shard) => (format!("an ended term of shard {shard}"), "shard"),
            None => ("an ended term".to_owned(), "lock"),
        };
        if config.drain_limit.is_some() {
            return format!("work still holds {term} after the drain limit of {allowed:?}");
        }
        format!(
            "work still holds {term} after {allowed:?}. We neither release the {what} nor begin another term until \
             the work drops its `Term`, or this process exits"
        )
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_stall_before_the_work_is_told_takes_none_of_its_time() {
        let at = |seconds| Now::new(Moment::default() + Duration::from_secs(seconds), 0);
        let config = Config { drain_limit: Some(GRACE), ..Config::default() };
        let mut out = Outbox::new(&config, 0);
        let mut drain = Drain::default();
        drain.start(&at(1));
        let gave_up = [1, 31, 50, 51].map(|seconds| drain.review(&at(seconds), &config, &mut out).is_some());
        assert_eq!(gave_up, [false, false, false, true]);
    }
}
