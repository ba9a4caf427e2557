//! The three durations of an election.

use std::time::Duration;

use crate::Error;

/// How long a lease lasts, and how often it is renewed. Valid by construction.
///
/// | duration | default | meaning | if too short |
/// |---|---|---|---|
/// | lease duration | 15 s | how long others wait for a silent leader | less room for clock drift |
/// | renew deadline | 10 s | how long a term lasts with no renewal | a slow server costs the lead |
/// | retry period | 2 s | time between renewals, and between polls | more load on the server |
///
/// ```
/// use std::time::Duration;
/// use kube_elect::Timing;
///
/// let timing = Timing::from_ttl(Duration::from_secs(60))?;
/// assert_eq!(timing.renew_deadline(), Duration::from_secs(30));
/// assert!(Timing::from_ttl(Duration::ZERO).is_err());
/// # Ok::<(), kube_elect::Error>(())
/// ```
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Timing {
    lease: Duration,
    deadline: Duration,
    retry: Duration,
}

/// A record states its duration as an `int32` of seconds.
const LONGEST_LEASE: Duration = Duration::from_secs(i32::MAX as u64);
const SHORTEST_RETRY: Duration = Duration::from_millis(1);

impl Timing {
    /// Three explicit durations. The lease is rounded up to whole seconds in the record.
    ///
    /// # Errors
    /// Unless lease duration > renew deadline > 1.2 × retry period, as client-go requires, the
    /// retry period is 1 ms or more, and the lease is under 68 years.
    pub fn new(
        lease_duration: Duration,
        renew_deadline: Duration,
        retry_period: Duration,
    ) -> Result<Self, Error> {
        let lease = lease_duration;
        let deadline = renew_deadline;
        let retry = retry_period;
        let problem = if retry < SHORTEST_RETRY {
            format!("the retry period ({retry:?}) is too short: make it {SHORTEST_RETRY:?} or more")
        } else if lease > LONGEST_LEASE {
            format!("the lease duration ({lease:?}) is too long: make it {LONGEST_LEASE:?} or less")
        } else if lease <= deadline {
            format!(
                "the lease duration ({lease:?}) must be longer than the renew deadline \
                 ({deadline:?}): raise the first or lower the second"
            )
        } else if deadline <= retry.saturating_add(retry / 5) {
            format!(
                "the renew deadline ({deadline:?}) must be longer than 1.2 times the retry period \
                 ({retry:?}): raise the first or lower the second"
            )
        } else {
            return Ok(Self { lease, deadline, retry });
        };
        Err(Error::invalid(problem))
    }

    /// A lease of 6 retry periods and a renew deadline of 5, for a program whose one setting is how often to renew.
    /// Without such a setting, use [`Timing::default`].
    ///
    /// # Errors
    /// As [`Timing::new`].
    pub fn from_retry_period(period: Duration) -> Result<Self, Error> {
        Self::new(period.saturating_mul(6), period.saturating_mul(5), period)
    }

    /// A lease of `ttl`, a renew deadline of half that, and a retry period of a quarter, for a program whose one
    /// setting is how long a crashed leader keeps the lock. The retired leader-elector sidecar read its `--ttl` in this
    /// way.
    ///
    /// # Errors
    /// As [`Timing::new`].
    pub fn from_ttl(ttl: Duration) -> Result<Self, Error> {
        Self::new(ttl, ttl / 2, ttl / 4).map_err(|e| e.context(format_args!("a TTL of {ttl:?}")))
    }

    /// How long others wait before they take the lock from a silent leader.
    pub fn lease_duration(&self) -> Duration {
        self.lease
    }

    /// How long a term lasts after its last successful write was sent.
    pub fn renew_deadline(&self) -> Duration {
        self.deadline
    }

    /// The retry period, as it was set. The leader renews this often, and more often if that is needed to fit three
    /// renewals into the renew deadline.
    pub fn retry_period(&self) -> Duration {
        self.retry
    }

    /// For an elector with no rivals, whose term must outlast any suspend.
    pub(crate) fn endless() -> Self {
        Self { lease: LONGEST_LEASE, deadline: LONGEST_LEASE / 2, ..Self::default() }
    }

    pub(crate) fn lease_seconds(&self) -> u32 {
        whole_seconds(self.lease)
    }

    /// How long a successor still waits after a term has run out.
    pub(crate) fn margin(&self) -> Duration {
        self.lease - self.deadline
    }

    /// The part of another replica's wait that we may count on. Its clock may run faster than ours, by as much as the
    /// lease duration exceeds the renew deadline.
    pub(crate) fn less_drift(&self, their_wait: Duration) -> Duration {
        let nanos = their_wait.as_nanos() * self.deadline.as_nanos() / self.lease.as_nanos();
        Duration::from_nanos(nanos.try_into().unwrap_or(u64::MAX))
    }

    /// The reverse: the duration that a record must state so that we may count on `term`.
    pub(crate) fn seconds_with_drift(&self, term: Duration) -> u32 {
        let nanos = term.as_nanos() * self.lease.as_nanos();
        nanos.div_ceil(self.deadline.as_nanos() * 1_000_000_000).min(i32::MAX as u128) as u32
    }

    pub(crate) fn margin_seconds(&self) -> u32 {
        whole_seconds(self.margin())
    }

    /// Leaves room for a second and a third attempt inside the deadline.
    pub(crate) fn renew_interval(&self) -> Duration {
        self.retry.min(self.deadline / 3)
    }

    /// The scale of back-off and of second attempts. A long lease is a reason to renew seldom, not to
    /// sit out a passing fault for minutes.
    pub(crate) fn patience(&self) -> Duration {
        self.renew_interval().min(Duration::from_secs(2))
    }

    /// The longest that a shutdown waits for the server to take a release.
    pub(crate) fn release_patience(&self) -> Duration {
        self.renew_deadline().min(Duration::from_secs(4))
    }
}

/// Rounded up.
fn whole_seconds(span: Duration) -> u32 {
    span.as_secs() as u32 + u32::from(span.subsec_nanos() > 0)
}

impl Default for Timing {
    fn default() -> Self {
        Self {
            lease: Duration::from_secs(15),
            deadline: Duration::from_secs(10),
            retry: Duration::from_secs(2),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn ms(n: u64) -> Duration {
        Duration::from_millis(n)
    }

    #[test]
    fn presets() {
        let explicit = |l, d, r| Timing::new(ms(l), ms(d), ms(r)).unwrap();
        assert_eq!(Timing::default(), explicit(15_000, 10_000, 2000));
        assert_eq!(Timing::from_retry_period(ms(100)).unwrap(), explicit(600, 500, 100));
        assert_eq!(Timing::from_ttl(ms(8000)).unwrap(), explicit(8000, 4000, 2000));
        assert_eq!(explicit(2001, 1500, 1000).lease_seconds(), 3);
        assert_eq!(explicit(2000, 1500, 1000).lease_seconds(), 2);
        assert_eq!(explicit(2000, 1500, 1000).renew_interval(), ms(500));
    }

    #[test]
    fn impossible_timings_name_the_setting() {
        let message = |l, d, r| Timing::new(l, d, r).unwrap_err().to_string();
        assert!(message(ms(10), ms(10), ms(1)).contains("lease duration (10ms)"));
        assert!(message(ms(20), ms(12), ms(10)).contains("renew deadline (12ms)"));
        assert!(message(ms(20), ms(12), ms(0)).contains("retry period (0ns)"));
        assert!(message(Duration::MAX, ms(12), ms(1)).contains("too long"));
        assert!(message(ms(20), ms(12), Duration::MAX).contains("retry period"));
        assert!(Timing::from_retry_period(Duration::MAX).is_err());
    }
}
