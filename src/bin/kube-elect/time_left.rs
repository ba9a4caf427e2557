//! How much time a healthy term always has left. A notice, and a promise to an HTTP client, must fit into that.

use std::time::Duration;

use kube_elect::for_the_program::{promise_lasts, renew_interval};

use crate::{Result, flags};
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
        Ok(Self {
            by_renewals: timing.renew_deadline() - renew_interval(&timing) * 5 / 4,
            promise: flags.deputies.as_ref().map(|_| promise_lasts(&timing, flags.failover)),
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
