//! How much time a healthy term always has left. A notice, and a promise to an HTTP client, must fit into that.

use std::time::Duration;

use crate::{Result, flags};

/// The library's default.
const FAILOVER: Duration = Duration::from_secs(3);
const USUAL_VALID_FOR: Duration = Duration::from_secs(1);

pub struct TimeLeft {
    /// Between two renewals, with some room for a write to be answered.
    by_renewals: Duration,
    /// With deputies, how long one of their promises lasts.
    promise: Option<Duration>,
}

impl TimeLeft {
    pub fn of(flags: &flags::Candidate) -> Result<Self> {
        let timing = flags.lock.timing()?;
        let deadline = timing.renew_deadline();
        let between_renewals = timing.retry_period().min(deadline / 3);
        let failover = flags.failover.unwrap_or(FAILOVER).min(timing.lease_duration());
        let promise = failover.as_millis() * deadline.as_nanos() / timing.lease_duration().as_nanos();
        Ok(Self {
            by_renewals: deadline - between_renewals * 5 / 4,
            promise: flags.deputies.is_some().then_some(Duration::from_millis(promise as u64)),
        })
    }

    /// A dead deputy is dismissed when half of its promise is left, and we allow a tenth of the promise for that write.
    pub fn longest_notice(&self) -> Duration {
        self.least(2)
    }

    /// `given` is `--valid-for`. The leader pings its deputies six times in each promise.
    pub fn valid_for(&self, given: Option<Duration>) -> Result<Duration> {
        let longest = self.least(4);
        match given {
            None => Ok(USUAL_VALID_FOR.min(longest)),
            Some(given) if given <= longest => Ok(given),
            Some(given) => Err(self.refuse(given, "--valid-for cannot be promised to a client", longest)),
        }
    }

    pub fn refuse(&self, given: Duration, problem: &str, longest: Duration) -> crate::Error {
        let setting = if longest < self.by_renewals { "--failover" } else { "--renew-deadline" };
        format!(
            "a healthy term can have less than {given:?} left, so this {problem}: use {longest:?} or less, or raise \
             {setting}"
        )
        .into()
    }

    /// If a term with deputies has at least so many fifths of a promise left.
    fn least(&self, fifths: u64) -> Duration {
        let Some(promise) = self.promise else { return self.by_renewals };
        Duration::from_millis(promise.as_millis() as u64 * fifths / 5).min(self.by_renewals)
    }
}
