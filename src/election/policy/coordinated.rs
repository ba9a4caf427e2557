//! Coordinated election: we stand as a LeaseCandidate, and the API server names the holder.

use std::time::Duration;

use super::interface::{CandidateRequest, LeavingWork, Policy, PolicyRequest, Situation};
use super::turns::RANK_APART;
use crate::Error;
use crate::election::Now;
use crate::election::safety::{KnownObject, Owner};
use crate::format::record::{Claim, Stored};
use crate::format::time::parse_time;
use crate::time::Moment;

/// The server collects candidates that have not been renewed for half an hour.
const RENEW_EVERY: Duration = Duration::from_secs(300);
/// A ping must be answered within 5 s.
const SLOWEST_POLL: Duration = Duration::from_secs(2);

#[derive(Default)]
pub struct Candidacy {
    /// When our last successful registration or renewal was sent.
    renewed: Option<Moment>,
    /// We have tried to register, so the object may be ours to remove.
    stood: bool,
    /// When to delete our candidate and create it again, so that it cannot tie with the new holder's.
    requeue_at: Option<Moment>,
    /// That deletion was refused.
    may_not_requeue: bool,
}

impl Candidacy {
    /// The server never rewrites an expired Lease that names its favourite, so a record that an
    /// earlier process left in our name is ours once it has been waited out. That holds even if it
    /// prefers another, who may have left: we then release, and only that clears the preference.
    fn is_named(&self, situation: &Situation<'_>, lease: &KnownObject) -> bool {
        let must_release = lease.own().is_some() && situation.is_following() && self.yields(situation, lease);
        lease.claim().is_some_and(|claim| claim.holder == situation.config().identity)
            && !must_release
            && lease.is_open(situation.now)
    }

    /// We cannot read the holder's candidate, so we make ours the younger one whether or not the two tie.
    fn must_requeue(&mut self, situation: &Situation<'_>, lease: &KnownObject) -> bool {
        let Some(at) = self.requeue_at else { return false };
        let Some(record) = lease.record() else { return false };
        let is_us = |name: &str| name == situation.config().identity;
        let candidate = &situation.candidate;
        let is_due = situation.now.reached_or_wake(at);
        if is_us(&record.claim.holder)
            || (is_due && candidate.stored.is_none() && !candidate.is_being_written)
        {
            self.requeue_at = None;
        }
        // Not while the server is about to appoint someone, who may be us.
        let is_settled = lease.is_held(situation.now) && !record.preferred.as_deref().is_some_and(is_us);
        self.requeue_at.is_some() && is_due && is_settled && self.stood
    }
}

impl Policy for Candidacy {
    fn wants(&self, situation: &Situation<'_>, index: usize) -> bool {
        self.is_named(situation, &situation.objects()[index]) && situation.knows_the_time()
    }

    fn yields(&self, situation: &Situation<'_>, lease: &KnownObject) -> bool {
        let preferred = lease.record().and_then(|record| record.preferred.as_deref());
        preferred.is_some_and(|preferred| preferred != situation.config().identity)
    }

    /// Registers, answers pings, renews and withdraws.
    fn requests(&mut self, situation: &Situation<'_>) -> Vec<PolicyRequest> {
        let Situation { now, candidate, .. } = situation;
        let lease = &situation.objects()[0];
        let exists = candidate.stored.is_some();
        // The Lease is read first, so that an appointment can be told from an old record.
        let is_read = lease.owner() != Owner::Unknown;
        // The server leaves an expired Lease with a favourite that answers its pings. If we answered while we
        // wait out a record in our own name, a crash loop of ours would keep the Lease idle for good.
        let is_predecessors = matches!(lease.owner(), Owner::Theirs { .. })
            && lease.is_held(now)
            && lease.claim().is_some_and(|claim| claim.holder == situation.config().identity);
        let stands = situation.campaigning && is_read && !is_predecessors;
        let requeues = self.must_requeue(situation, lease);
        let ping = candidate.stored.and_then(unanswered_ping);
        let due =
            !exists || ping.is_some() || self.renewed.is_none_or(|at| now.reached_or_wake(at + RENEW_EVERY));
        let write = if std::mem::take(&mut self.may_not_requeue) || (!stands && !exists) {
            Some(CandidateRequest::Forgive)
        } else if stands && due && !requeues && candidate.can_be_written {
            self.stood = true;
            Some(CandidateRequest::Stand { ping })
        } else {
            // Not for a record in our name: its writer may be a live twin, who has the same candidate.
            ((requeues || !situation.campaigning && self.stood) && exists)
                .then_some(CandidateRequest::Withdraw)
        };

        let needs_time = stands && self.is_named(situation, lease) && !situation.knows_the_time();
        let election_is_on = stands && lease.own().is_none() && !lease.is_held(now);
        let timing = situation.config().timing;
        let poll = if needs_time { Duration::ZERO } else { timing.retry_period().min(SLOWEST_POLL) };
        let quiet =
            if needs_time || election_is_on { poll } else { timing.lease_duration().saturating_mul(2) };
        write
            .into_iter()
            .chain([CandidateRequest::Refresh { quiet, poll }])
            .map(PolicyRequest::Candidate)
            .collect()
    }

    /// The candidate goes before the release does, or the server would name us again.
    fn clean_up(&self, situation: &Situation<'_>) -> LeavingWork {
        if situation.campaigning || !self.stood || !situation.candidate.may_exist {
            LeavingWork::None
        } else if situation.candidate.has_failed_write {
            LeavingWork::BeforeFinishing
        } else {
            LeavingWork::BeforeReleasing
        }
    }

    fn on_claim(&mut self, now: &Now, _: usize, old: Option<&Claim>, new: &Claim) {
        if old.is_none_or(|old| old.holder != new.holder) {
            self.requeue_at = (!new.is_free()).then_some(now.at + RANK_APART);
        }
    }

    fn on_candidate_reply(&mut self, sent: Moment, result: Result<bool, &Error>) {
        match result {
            Ok(exists) => self.renewed = exists.then_some(sent),
            // The Role may lack `delete`, which must not keep us from answering pings.
            Err(error) => {
                self.may_not_requeue =
                    self.requeue_at.take_if(|at| error.is_forbidden() && *at <= sent).is_some()
            }
        }
    }
}

/// The time of the server's ping, if we have not renewed since.
fn unanswered_ping(candidate: &Stored) -> Option<i64> {
    let spec = &candidate.object.as_ref()?["spec"];
    let time = |field: &str| parse_time(spec[field].as_str()?);
    time("pingTime").filter(|&ping| Some(ping) >= time("renewTime"))
}
