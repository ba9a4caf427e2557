//! When the next request of one kind may go: second attempts, back-off, and lasting faults.

use std::time::Duration;

use super::outbox::Outbox;
use crate::election::{Id, Now};
use crate::error::Failures;
use crate::format::record::Record;
use crate::time::{Backoff, Moment, Reuse};
use crate::{Error, Timing};

/// After so many tries have met silence, each gets twice the time of the last. Until then we suspect one sick server, and
/// not that all are slow.
pub const QUICK_TRIES: u32 = 4;
const LONGEST_RETRY_AFTER: Duration = Duration::from_secs(300);

/// The reads, or the writes, of one object.
#[derive(Default)]
pub struct Attempts {
    pub(super) flights: Vec<Flight>,
    failures: Failures,
    retry_at: Moment,
    /// When the latest request that succeeded was sent.
    proven: Moment,
    /// When the newest request that has ended was sent, whether it succeeded or failed.
    timed: Moment,
    /// That request ended quickly. So if the next meets silence, the cause is hardly load.
    was_prompt: bool,
    /// If that request was slow, the next gets a little longer than it took. A second attempt would only add to the load.
    least_wait: Duration,
    /// A term ends then, unless one of these requests gets through.
    needed_by: Moment,
    /// The first wait before another attempt, while there is no time for the usual one.
    pub rush: Option<Duration>,
}

/// A request that has not been answered.
pub struct Flight {
    pub id: Id,
    pub sent: Moment,
    /// The epoch of the view that it started from.
    pub epoch: u64,
    pub wrote: Option<Record>,
    /// It was broken off to make room, and counts until its socket is closed.
    pub cancelled: bool,
}

impl Attempts {
    /// Whether a request may go now. One from an outdated view holds nothing back.
    pub fn is_ready(&self, now: &Now, epoch: u64, timing: &Timing) -> bool {
        let waiting = self.flights.iter().filter(|flight| flight.epoch == epoch);
        let second_attempt = match waiting.enumerate().last() {
            None => Moment::default(),
            // A server that is cut off from etcd takes connections and answers nothing. Each further attempt has a fair
            // chance of reaching another server, so a leader makes several while its term lasts.
            Some((1.., last)) if self.was_prompt && now.at < self.needed_by => {
                last.sent + timing.patience() / 2
            }
            Some((earlier, last)) => {
                let wait = timing.patience() * (1 << earlier.min(16));
                last.sent + wait.max(self.least_wait)
            }
        };
        let usual = second_attempt.max(self.retry_at);
        now.reached_or_wake(usual.min(self.rushed_attempt(epoch).unwrap_or(Moment::NEVER)))
    }

    fn rushed_attempt(&self, epoch: u64) -> Option<Moment> {
        let unanswered = self.flights.iter().filter(|flight| flight.epoch == epoch);
        let attempts = unanswered.clone().count() as u32 + self.failures.count();
        let latest = unanswered.map(|flight| flight.sent).max().max(self.failure().map(|(_, at)| at))?;
        Some(latest + Backoff { first: self.rush?, longest: Duration::MAX }.after(attempts))
    }

    pub fn is_waiting(&self, epoch: u64) -> bool {
        self.flights.iter().any(|flight| flight.epoch == epoch)
    }

    /// Which connections the next attempt may use. A server that has refused us may be sick, but it says nothing against
    /// the connections that other requests use.
    pub fn reuse(&self, epoch: u64) -> Reuse {
        if let Some(unanswered) = self.flights.iter().rfind(|flight| flight.epoch == epoch) {
            return Reuse::IfAnsweredAfter(unanswered.sent);
        }
        match self.failure() {
            None => Reuse::Any,
            Some((error, _)) if error.status().is_some() => Reuse::Never,
            Some((_, failed)) => Reuse::IfAnsweredAfter(failed),
        }
    }

    pub fn was_prompt(&self) -> bool {
        self.was_prompt
    }

    /// Whether a request is taking long, or has failed and is still to be repeated.
    pub fn is_in_trouble(&self, now: &Now, epoch: u64, timing: &Timing) -> bool {
        let is_late = |flight: &Flight| {
            flight.epoch == epoch && now.reached_or_wake(flight.sent + timing.patience() / 4)
        };
        let is_failing = self.failure().is_some() && now.at <= self.retry_at + timing.patience();
        is_failing || self.flights.iter().any(is_late)
    }

    pub fn note_latency(&mut self, now: Moment, sent: Moment, timing: &Timing) {
        if sent < self.timed {
            return; // A later request has overtaken this one, so this one was stuck and says nothing about load.
        }
        self.timed = sent;
        let latency = now - sent;
        self.was_prompt = latency < timing.patience() / 4;
        self.least_wait = (latency + latency / 4).min(timing.patience() * 2);
    }

    /// The request that we can best do without: an outdated one, else the second. The first is the
    /// likeliest to land on a slow server, and the last on one that has just come back.
    pub fn spare(&mut self, epoch: u64) -> Option<&mut Flight> {
        let index = self.flights.iter().position(|flight| flight.epoch != epoch).unwrap_or(1);
        self.flights.get_mut(index)
    }

    pub fn land(&mut self, id: Id) -> Option<Flight> {
        let index = self.flights.iter().position(|flight| flight.id == id)?;
        Some(self.flights.remove(index))
    }

    /// A request that has outlived its own timeout, as one to a custom lock might.
    pub fn overdue(&self, now: &Now, timing: &Timing) -> Option<Id> {
        let oldest = self.flights.first()?;
        now.reached_or_wake(oldest.sent + timing.renew_deadline() + timing.renew_interval())
            .then_some(oldest.id)
    }

    pub fn succeed(&mut self, sent: Moment) {
        self.proven = self.proven.max(sent);
        self.forgive();
    }

    pub fn forgive(&mut self) {
        self.failures.clear();
        self.retry_at = Moment::default();
    }

    pub fn fail(&mut self, now: Moment, sent: Moment, error: Error, out: &mut Outbox) {
        if sent < self.proven {
            return; // A later request got through, so this one says nothing about the present.
        }
        self.failures.note(sent, now, error);
        self.retry_at = now + pause_after(&self.failures, out);
    }

    /// Cuts the wait short so that a request can still get through by `ends`. The wait may have been
    /// asked of a follower, for whom nothing was at stake.
    pub fn hurry(&mut self, ends: Moment, timing: &Timing) {
        self.needed_by = ends;
        let Some((_, latest)) = self.failure() else { return };
        let left = ends - latest;
        let patience = timing.patience();
        let asked_for = self.failures.retry_after(Duration::MAX).max(patience / 2);
        let affordable = left.saturating_sub(timing.renew_interval()).max(left / 2).max(patience / 8);
        self.retry_at = self.retry_at.min(latest + asked_for.min(affordable));
    }

    /// The last error and its time, until a request succeeds.
    pub fn failure(&self) -> Option<(&Error, Moment)> {
        self.failures.latest()
    }

    pub fn failures(&self) -> &Failures {
        &self.failures
    }
}

/// How long to wait after the latest of these.
pub fn pause_after(failures: &Failures, out: &mut Outbox) -> Duration {
    // The first failure is most often a keep-alive connection that the server had closed.
    let backoff = match failures.count() - 1 {
        0 => Duration::ZERO,
        again => out.backoff(again, out.timing.patience() * 2),
    };
    backoff.max(failures.retry_after(LONGEST_RETRY_AFTER))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_request_that_another_has_overtaken_is_no_sign_of_load() {
        let at = |seconds| Moment::default() + Duration::from_secs(seconds);
        let timing = Timing::default();
        let mut attempts = Attempts::default();
        // It need not succeed: only its reply may have been lost.
        attempts.note_latency(at(3), at(3), &timing);
        attempts.note_latency(at(11), at(1), &timing);
        assert!(attempts.was_prompt());
        attempts.note_latency(at(15), at(5), &timing);
        assert!(!attempts.was_prompt());
    }
}
