//! The terms of a member's shards: when each begins, drains and is given up.

use std::collections::BTreeMap;
use std::ops::Range;
use std::sync::Arc;
use std::time::Duration;

use super::plan::Plan;
use super::vacancies::Vacancies;
use crate::election::net::Outbox;
use crate::election::safety::{Extension, Hold, Holdings, Snapshot};
use crate::election::waits::{Cause, Wait};
use crate::election::{Command, Config, DrainEnd, LatestTerm, Now, Output, StopReason};
use crate::time::Moment;

pub struct ShardTerms {
    pub holdings: Holdings,
    config: Arc<Config>,
    rest: Duration,
    /// The shards that the program gave up, and until when we leave them alone unless another has had them.
    resting: BTreeMap<usize, Moment>,
    /// A claim of ours has met another's while we could begin nothing, for example because the table cannot be written. A
    /// clash usually ends because the earlier writer begins. If neither can, the two would dodge each other without end.
    is_blocked: bool,
    /// The work on a shard has failed, and we want no new shard during this time.
    back_off: Range<Moment>,
    terms: Vec<LatestTerm>,
}

impl ShardTerms {
    pub fn new(config: &Arc<Config>, count: usize, is_rolling: bool) -> Self {
        let timing = config.timing;
        Self {
            holdings: if is_rolling {
                Holdings::rolling(count, timing)
            } else {
                Holdings::new(count, timing.lease_duration())
            },
            config: config.clone(),
            rest: config.timing.retry_period(),
            resting: BTreeMap::new(),
            is_blocked: false,
            back_off: Range::default(),
            terms: (0..count).map(LatestTerm::of_shard).collect(),
        }
    }

    /// Whether the program has stepped down from the shard.
    pub fn obey(&mut self, now: &Now, shard: usize, term: u64, command: Command, out: &mut Outbox) -> bool {
        if term != self.terms[shard].number() {
            return false;
        }
        match command {
            Command::StepDown(pause) => {
                self.back_off = now.at..self.back_off.end.max(now.at + pause);
                self.resting.insert(shard, now.at + self.rest);
                self.end(now, shard, StopReason::SteppedDown, out);
                return true;
            }
            Command::Lapsed => {
                // Otherwise the membership or the group's claim has run out too, which is told once for all shards.
                if self.holdings.membership(now.at).is_some() && now.at < self.holdings.until() {
                    out.push(Output::Warning(format!("shard {shard} ran out just before a late renewal")));
                }
                self.end(now, shard, StopReason::Expired, out);
                self.expire(shard, out);
            }
            Command::Drained if self.holdings.hold(shard) != Some(Hold::Owned) => {
                self.work_stopped(shard, out)
            }
            Command::Linger => self.terms[shard].linger(now, &self.config),
            Command::ExtendGrace(grace) => self.terms[shard].extend_grace(grace),
            _ => {}
        }
        false
    }

    pub fn end_all(&mut self, now: &Now, reason: StopReason, out: &mut Outbox) {
        for shard in self.holdings.shards(|_| true) {
            self.holdings.withdraw(shard);
            self.end(now, shard, reason, out);
        }
    }

    pub fn expire_all(&mut self, out: &mut Outbox) {
        for shard in self.holdings.shards(|_| true) {
            self.expire(shard, out);
        }
    }

    /// In a rolling group, the terms last only as long as the group's claim.
    pub fn follow_record(&mut self, now: &Now, snapshot: &Snapshot, out: &mut Outbox) {
        match self.holdings.review_cover(now, snapshot) {
            Ok(extensions) => self.extend(extensions, out),
            Err(reason) => {
                self.end_all(now, reason, out);
                self.expire_all(out);
                // We may only have lost sight of the claim, while other members go on renewing it.
                let cause = match reason {
                    StopReason::Expired => "we have not seen the group renew the lock's Lease in time",
                    _ => "the group no longer holds the lock's Lease",
                };
                out.push(Output::Warning(format!("all our shards have ended, because {cause} ({reason})")));
            }
        }
    }

    pub fn follow_membership(&mut self, extension: &Extension, out: &mut Outbox) {
        let extensions = self.holdings.extend(extension);
        self.extend(extensions, out);
    }

    pub fn review_drains(&mut self, now: &Now, out: &mut Outbox) {
        for shard in self.holdings.shards(|hold| matches!(hold, Hold::Draining | Hold::Lost)) {
            match self.terms[shard].review_drain(now, &self.config, out) {
                Some(DrainEnd::Lingered) => self.work_stopped(shard, out),
                Some(DrainEnd::GaveUp) => {
                    self.expire(shard, out);
                    self.holdings.abandon(now.at, shard);
                }
                None => {}
            }
        }
        self.holdings.free_expired(now);
    }

    /// Whether no work holds a `Term` of any shard that is left.
    pub fn are_all_lingering(&self) -> bool {
        self.holdings.shards(|_| true).into_iter().all(|shard| self.terms[shard].is_lingering())
    }

    fn work_stopped(&mut self, shard: usize, out: &mut Outbox) {
        self.expire(shard, out);
        self.holdings.work_stopped(shard);
    }

    /// Begins those that the kernel permits, and withdraws the claims that meet another's.
    pub fn resolve_claims(&mut self, now: &Now, snapshot: &Snapshot, out: &mut Outbox) {
        self.resting.retain(|&shard, until| !now.reached_or_wake(*until) && !snapshot.is_anothers(shard));
        let is_in_table = self.holdings.membership(now.at).is_some_and(|token| snapshot.is_in_table(token));
        let can_begin = is_in_table && self.holdings.is_covered(now, snapshot);
        self.is_blocked &= !can_begin;
        for shard in self.claimed() {
            if let Some(begin) = self.holdings.begin(now, snapshot, shard) {
                self.terms[shard].begin(begin, out);
            } else if snapshot.is_anothers(shard) || !snapshot.is_complete(now, self.terms.len()) {
                self.holdings.withdraw(shard);
                self.is_blocked = !can_begin;
            }
        }
    }

    /// Returns the shards that it has claimed.
    pub fn carry_out(&mut self, now: &Now, plan: &Plan, out: &mut Outbox) -> Vec<usize> {
        // A claim is given up before a term.
        let kept = [self.holdings.shards(|hold| hold == Hold::Owned), self.claimed()].concat();
        for &shard in kept.iter().skip(plan.keep) {
            self.holdings.withdraw(shard);
            self.end(now, shard, StopReason::Yielded, out);
        }
        let is_wanted = |shard: &usize| !self.is_blocked && !self.resting.contains_key(shard);
        let wanted: Vec<_> = plan.gain.iter().copied().filter(is_wanted).collect();
        for &shard in &wanted {
            self.holdings.claim(now.at, shard);
            self.back_off = Range::default();
        }
        wanted
    }

    /// We stay off a shard so that another member can do better. If none has taken it for a lease, none will.
    pub fn is_backing_off(&self, now: &Now, vacancies: &Vacancies) -> bool {
        now.at < self.back_off.end && !now.reached_or_wake(self.back_at(vacancies))
    }

    /// A back-off ends early if nobody else has taken a free shard for a lease.
    fn back_at(&self, vacancies: &Vacancies) -> Moment {
        let lease = self.config.timing.lease_duration();
        let Some(free_since) = vacancies.oldest() else { return self.back_off.end };
        self.back_off.end.min(free_since.max(self.back_off.start) + lease)
    }

    /// Why a shard that is ours to take has no term.
    pub fn wait(&self, now: &Now, vacancies: &Vacancies) -> Option<Wait> {
        if self.is_blocked || !self.claimed().is_empty() {
            return Some(Wait::open_ended(Cause::Server));
        }
        for shard in self.holdings.shards(|_| true) {
            match self.holdings.hold(shard) {
                Some(Hold::Lost) => return Some(Wait::open_ended(Cause::OwnWork)),
                Some(Hold::Abandoned { until }) => return Some(Wait::until(until, Cause::Abandoned)),
                _ => {}
            }
        }
        let back_at = self.back_at(vacancies);
        if vacancies.oldest().is_none() || back_at <= now.at {
            return None;
        }
        Some(Wait::until(back_at, Cause::BackOff))
    }

    fn claimed(&self) -> Vec<usize> {
        self.holdings.shards(|hold| matches!(hold, Hold::Claimed { .. }))
    }

    fn end(&mut self, now: &Now, shard: usize, reason: StopReason, out: &mut Outbox) {
        if self.holdings.end(shard) {
            self.terms[shard].end(now, reason, out);
        }
    }

    fn expire(&mut self, shard: usize, out: &mut Outbox) {
        if self.holdings.lose(shard) {
            self.terms[shard].expire(out);
        }
    }

    fn extend(&self, extensions: Vec<(usize, Extension)>, out: &mut Outbox) {
        for (shard, extension) in extensions {
            self.terms[shard].extend(extension, out);
        }
    }
}
