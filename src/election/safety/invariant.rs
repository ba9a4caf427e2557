//! The invariant that `tests/proof/deputies.py` proves of a model, stated of real kernels. The model check and the
//! simulation assert it in every state. Each clause here has the name that it has there.
//!
//! The proof has one clock, with the drift folded into its durations. Here each kernel has a clock of its own. So we compare
//! the time that a leader has left with what a follower has left to wait, less the margin for drift.

use std::time::Duration;

use super::kernel::Kernel;
use super::promises::Limits;
use crate::format::record::{Claim, Stored};
use crate::time::Moment;

/// The simulation's clocks gain a little each time that they are read.
const ROUNDING: Duration = Duration::from_micros(100);

/// A kernel, and the reading of its clock.
#[derive(Clone, Copy)]
pub struct Replica<'a> {
    pub kernel: &'a Kernel,
    pub now: Moment,
}

/// The leader's term, while it has time left.
struct RunningTerm<'a> {
    leader: Replica<'a>,
    until: Moment,
    replicas: &'a [Replica<'a>],
}

/// `record` is the true state of the Lease, which nobody may have deleted, edited or restored.
pub fn check(record: &Stored, replicas: &[Replica<'_>]) -> Result<(), &'static str> {
    for &leader in replicas.iter().filter(|replica| replica.kernel.config.deputies.is_some()) {
        if let Some(until) = leader.kernel.term_ends().filter(|&until| until > leader.now) {
            RunningTerm { leader, until, replicas }.check(record)?;
        }
    }
    Ok(())
}

fn require(holds: bool, breach: &'static str) -> Result<(), &'static str> {
    if holds { Ok(()) } else { Err(breach) }
}

impl RunningTerm<'_> {
    fn check(&self, record: &Stored) -> Result<(), &'static str> {
        let kernel = self.leader.kernel;
        let object = &kernel.objects[0];
        let deadline = kernel.config.timing.renew_deadline();
        require(self.until <= self.leader.now + deadline, "guarantee 1: the invariant `in_hand` fails")?;

        let own = object.claim().zip(object.own()).map(|(claim, own)| (claim, own.sent));
        let unconfirmed = object.unconfirmed.iter().map(|claim| (&*claim.claim, claim.sent));
        let landed = own.into_iter().chain(unconfirmed).find(|(claim, _)| **claim == *record.record.claim);
        let may_land = object.unconfirmed.iter().filter(|claim| claim.over == Some(record.version));
        for (claim, sent) in landed.into_iter().chain(may_land.map(|claim| (&*claim.claim, claim.sent))) {
            self.check_live_claim(claim, sent)?;
        }
        if landed.is_some() { self.check_followers(record) } else { Ok(()) }
    }

    /// The claim is the record, or may still become it.
    fn check_live_claim(&self, claim: &Claim, sent: Moment) -> Result<(), &'static str> {
        let config = &self.leader.kernel.config;
        let settings = config.deputies.as_ref().unwrap();
        let deadline = config.timing.renew_deadline();
        let promise = settings.promise_lasts(&config.timing);
        let limits = Limits::of(claim, sent, config);
        require(self.until <= limits.until, "guarantee 1: the invariant `stated` fails")?;

        let mut is_every_deputy_serving = !limits.listed.is_empty();
        let mut is_on_newest_promise = self.until <= sent + promise;
        for listed in &limits.listed {
            let deputy = self.replicas.iter().find(|replica| replica.kernel.id == listed.deputy);
            // One that has crashed can no longer tell us what it had promised.
            let Some(deputy) = deputy.filter(|deputy| !has_resigned(deputy.kernel, claim, listed.number))
            else {
                is_every_deputy_serving = false;
                continue;
            };
            let promised = deputy.kernel.deputy.promised;
            let is_on_own_promise = self.ends_before(deputy, promised + config.timing.lease_duration());
            require(
                self.until <= sent + deadline || is_on_own_promise,
                "guarantee 1: the invariant `oldest_promise` fails",
            )?;
            let is_new = self.until <= listed.number + deadline;
            require(
                is_new || self.until <= self.leader.now + promise,
                "guarantee 1: the invariant `little_in_hand` fails",
            )?;
            is_on_newest_promise |= is_new || self.ends_before(deputy, promised + settings.failover);
        }
        require(
            is_on_newest_promise || !is_every_deputy_serving,
            "guarantee 1: the invariant `newest_promise` fails",
        )
    }

    /// Whoever has seen the record would wait for long enough, and a voter's last promise has run out.
    fn check_followers(&self, record: &Stored) -> Result<(), &'static str> {
        let settings = self.leader.kernel.config.deputies.as_ref().unwrap();
        for follower in self.replicas {
            let object = &follower.kernel.objects[0];
            if object.claim() != Some(&record.record.claim) {
                continue;
            }
            if let Some(until) = object.held_until() {
                require(self.ends_before(follower, until), "guarantee 1: the invariant `writes` fails")?;
            }
            let deputy = &follower.kernel.deputy;
            let has_voted = deputy.voted == record.record.claim.mark;
            let is_silent = deputy.quiet_since() + settings.failover <= follower.now;
            require(is_silent || !has_voted, "guarantee 1: the invariant `votes` fails")?;
        }
        Ok(())
    }

    /// Whether the term ends before that replica's clock can reach `moment`.
    fn ends_before(&self, replica: &Replica<'_>, moment: Moment) -> bool {
        let left = self.until - self.leader.now;
        left <= self.leader.kernel.config.timing.less_drift(moment - replica.now) + ROUNDING
    }
}

fn has_resigned(deputy: &Kernel, claim: &Claim, number: Moment) -> bool {
    let resigned = deputy.deputy.resigned.as_ref();
    resigned
        .is_some_and(|resigned| Some(&resigned.tenure) == claim.tenure.as_ref() && number <= resigned.number)
}
