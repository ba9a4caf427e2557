//! The latest term of a lock or of one shard: what the program is told of it, and how long its work may take to stop.
//!
//! The kernel has permitted each step before it is taken here.

use std::time::Duration;

use super::config::Config;
use super::ending::StopReason;
use super::io::{Decision, Output};
use super::net::Outbox;
use super::now::Now;
use super::safety::{Begin, Extension};
use crate::time::Moment;

/// How long the work has to stop, unless it asks for more. That is inside a Pod's 30 s.
pub const GRACE: Duration = Duration::from_secs(20);

#[derive(Clone, Copy, Default)]
pub struct LatestTerm {
    /// None for a lock.
    shard: Option<usize>,
    /// How many terms have begun. A command from the program names the term that it is for by this number.
    number: u64,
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

impl LatestTerm {
    pub fn of_shard(shard: usize) -> Self {
        Self { shard: Some(shard), ..Self::default() }
    }

    pub fn number(&self) -> u64 {
        self.number
    }

    pub fn begin(&mut self, begin: Begin, out: &mut Outbox) {
        *self = Self { shard: self.shard, number: self.number + 1, ..Self::default() };
        self.tell(Decision::Begin(begin), out);
    }

    pub fn extend(&self, extension: Extension, out: &mut Outbox) {
        self.tell(Decision::Extend(extension), out);
    }

    /// The work is to stop. The term drains from now on.
    pub fn end(&mut self, now: &Now, reason: StopReason, out: &mut Outbox) {
        self.ended = now.at;
        self.tell(Decision::End(reason), out);
    }

    /// The term has no time left, even to drain.
    pub fn expire(&self, out: &mut Outbox) {
        self.tell(Decision::Expire, out);
    }

    fn tell(&self, decision: Decision, out: &mut Outbox) {
        out.push(Output::Decision(self.shard.unwrap_or(0), decision));
    }

    pub fn extend_grace(&mut self, grace: Duration) {
        self.longer_grace = self.longer_grace.max(grace);
    }

    /// Nothing will tell us when the work has stopped, so it gets the time that an expiry would give it.
    pub fn linger(&mut self, now: &Now, config: &Config) {
        self.lingers_until = Some(now.at + config.timing.margin());
    }

    pub fn is_lingering(&self) -> bool {
        self.lingers_until.is_some()
    }

    /// Tells the program once that its work is overdue. Only a drain limit makes us stop waiting for that work.
    pub fn review_drain(&mut self, now: &Now, config: &Config, out: &mut Outbox) -> Option<DrainEnd> {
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
        self.tell(Decision::Overdue, out);
        out.push(Output::Warning(self.warning(config, allowed)));
        config.drain_limit.map(|_| DrainEnd::GaveUp)
    }

    fn warning(&self, config: &Config, allowed: Duration) -> String {
        let what = if self.shard.is_some() { "shard" } else { "lock" };
        let term = match self.shard {
            Some(shard) => format!("an ended term of shard {shard}"),
            None => "an ended term".to_owned(),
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
        let mut term = LatestTerm::default();
        term.end(&at(1), StopReason::SteppedDown, &mut out);
        let gave_up =
            [1, 31, 50, 51].map(|seconds| term.review_drain(&at(seconds), &config, &mut out).is_some());
        assert_eq!(gave_up, [false, false, false, true]);
    }
}
