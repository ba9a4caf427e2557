//! Guarantee 13, the leader's side: how long a term lasts on the promises of its deputies.
//!
//! A claim that lists deputies states the long lease, which keeps everyone else out. Each deputy keeps out for `failover`
//! after the last ping that it answered. So the term lasts until the first of those limits, each cut by the margin for drift.

use std::sync::Arc;
use std::time::Duration;

use super::object::KnownObject;
use crate::election::{Config, Deputies, Now};
use crate::format::record::Claim;
use crate::format::roster::{Listing, Peer, Roster};
use crate::time::Moment;

/// With this many claims unconfirmed, we send the latest one again in place of a new one. We remember only so many
/// claims, and a long outage would otherwise go past that number. If a claim that we had forgotten landed, we would
/// take it for a rival's, and end the term.
const MOST_DIFFERENT_CLAIMS: usize = 16;

/// Those of the present tenure.
#[derive(Debug, Default)]
#[cfg_attr(test, derive(Clone))]
pub struct Promises {
    /// Whom the next claim lists.
    pub(super) wanted: Vec<Peer>,
    pub(super) answers: Vec<DeputysAnswers>,
    pub(super) unconfirmed: Option<UnconfirmedLimits>,
}

/// The limits of all our claims that may yet land.
#[derive(Clone, Debug)]
pub(super) struct UnconfirmedLimits {
    pub limits: Limits,
    /// The highest version that one of those claims is to replace.
    pub over: u64,
}

/// The latest answers of one deputy, each by when its ping was sent.
#[derive(Clone, Copy, Debug, Default)]
pub(super) struct DeputysAnswers {
    pub deputy: u64,
    pub promised: Moment,
    pub resigned: Moment,
}

/// What one or more claims allow.
#[derive(Clone, Debug)]
pub(super) struct Limits {
    /// By the duration that they state.
    pub until: Moment,
    pub listed: Vec<ListedDeputy>,
}

/// A deputy that one or more claims list.
#[derive(Clone, Copy, Debug)]
pub(super) struct ListedDeputy {
    pub deputy: u64,
    /// The highest of its numbers.
    pub number: Moment,
    /// When the first of those claims was sent.
    pub first_sent: Moment,
}

impl Limits {
    fn of(claim: &Claim, sent: Moment, config: &Config) -> Self {
        let lasts = match &config.deputies {
            Some(deputies) if claim.is_long() => deputies.longest_term(&config.timing),
            _ => config.timing.renew_deadline(),
        };
        let listings = claim.roster.iter().flat_map(|roster| &roster.listed);
        let listed = listings.map(|listing| ListedDeputy {
            deputy: listing.deputy.elector,
            number: listing.number,
            first_sent: sent,
        });
        Self { until: sent + lasts, listed: listed.collect() }
    }

    fn add(&mut self, other: Self) {
        self.until = self.until.min(other.until);
        for new in other.listed {
            match self.listed.iter_mut().find(|known| known.deputy == new.deputy) {
                Some(known) => {
                    known.number = known.number.max(new.number);
                    known.first_sent = known.first_sent.min(new.first_sent);
                }
                None => self.listed.push(new),
            }
        }
    }

    pub(super) fn lists(&self, deputy: u64) -> bool {
        self.listed.iter().any(|listed| listed.deputy == deputy)
    }
}

impl Promises {
    /// Until when the term may last, if we take deputies and the record is ours.
    ///
    /// Every deputy limits the term, because one that is cut off from us takes the lock even while the other still
    /// answers. The long lease limits the term too, even if all deputies answer, because a stranger takes the lock
    /// after it.
    pub(super) fn allow(
        &self,
        now: &Now,
        object: &KnownObject,
        config: &Config,
        present: Moment,
    ) -> Option<Moment> {
        let lasts = config.deputies.as_ref()?.promise_lasts(&config.timing);
        let limits = self.limits(object, config)?;
        let mut allowed = limits.until;
        for listed in &limits.listed {
            let answer = self.answer_of(listed.deputy);
            // A resignation is only of the listings before it. The deputy may have come back since, and been listed anew.
            if answer.resigned < listed.number {
                let promised = listed.first_sent.max(answer.promised);
                allowed = allowed.min(promised + lasts);
            }
        }
        // We give the work one renew deadline at most, because time that it was given cannot be taken back. Say that we
        // gave it the whole long lease, and our next claim stated the usual lease or listed a new deputy. A successor
        // could then begin beside that work.
        let furthest = now.at + config.timing.renew_deadline();
        if allowed <= furthest {
            return Some(allowed);
        }
        // Such a term is extended only when half of its time has gone, or each look at the clock would extend it.
        let is_half_gone = now.reached_or_wake(present - config.timing.renew_deadline() / 2);
        Some(if is_half_gone { furthest } else { present })
    }

    pub(super) fn answer_of(&self, deputy: u64) -> DeputysAnswers {
        let known = self.answers.iter().find(|answer| answer.deputy == deputy);
        known.copied().unwrap_or(DeputysAnswers { deputy, ..DeputysAnswers::default() })
    }

    /// Any unconfirmed claim may already be the record, so each of them limits the term. Otherwise such a claim could
    /// list a deputy that we have lost touch with, and that deputy would take the lock while we still went by the older
    /// claim.
    pub(super) fn limits(&self, object: &KnownObject, config: &Config) -> Option<Limits> {
        let mut limits = Limits::of(object.claim()?, object.own()?.sent, config);
        if let Some(unconfirmed) = &self.unconfirmed {
            limits.add(unconfirmed.limits.clone());
        }
        Some(limits)
    }

    /// A claim can land until the version that it replaces is gone. Merely seeing that version again proves nothing.
    pub(super) fn observe(&mut self, object: &KnownObject, config: &Config) {
        let version = object.stored().map_or(0, |stored| stored.version);
        if self.unconfirmed.as_ref().is_some_and(|unconfirmed| version > unconfirmed.over) {
            self.unconfirmed = None;
        }
        match self.limits(object, config) {
            Some(limits) => self.answers.retain(|answer| limits.lists(answer.deputy)),
            None => self.answers.clear(),
        }
    }

    /// Puts the roster into a claim, and stakes it. Only a running term has deputies: a claim that is still waiting for a
    /// displaced holder would let a deputy in beside that holder.
    pub(super) fn stake(
        &mut self,
        now: Moment,
        serial: u64,
        is_leading: bool,
        mut claim: Claim,
        object: &mut KnownObject,
        config: &Config,
    ) -> Arc<Claim> {
        let Some(deputies) = &config.deputies else { return object.stake(now, serial, claim) };
        let old = if is_leading { object.claim().and_then(|old| old.roster.as_deref()) } else { None };
        let roster = self.next_roster(now, old, deputies, config);
        let is_long = roster.long;
        if is_long {
            claim.seconds = Some(deputies.long_lease(&config.timing));
        }
        claim.roster = Some(Arc::new(roster));

        if is_long
            && object.unconfirmed.len() >= MOST_DIFFERENT_CLAIMS
            && let Some(last) = object.unconfirmed.last()
            && last.claim.roster == claim.roster
        {
            return last.claim.clone();
        }
        let mut limits = Limits::of(&claim, now, config);
        let mut over = object.stored().map_or(0, |stored| stored.version);
        if let Some(earlier) = self.unconfirmed.take() {
            limits.add(earlier.limits);
            over = over.max(earlier.over);
        }
        self.unconfirmed = Some(UnconfirmedLimits { limits, over });
        object.stake(now, serial, claim)
    }

    /// `old` is the roster of our running term. With none, the new roster lists nobody.
    fn next_roster(&self, now: Moment, old: Option<&Roster>, deputies: &Deputies, config: &Config) -> Roster {
        let mut listed = Vec::new();
        if let Some(old) = old {
            for deputy in &self.wanted {
                // A deputy that was dropped from the list and is listed again gets a new number, which makes it wait a
                // lease again. While it was not listed, we may have told our work that a whole renew deadline is left. If
                // the deputy had missed that gap, it would take the lock after a few seconds of silence, beside that work.
                let number = old.listing(deputy.elector).map_or(now, |listing| listing.number);
                listed.push(Listing { deputy: deputy.clone(), number });
            }
        }
        // The claim that drops the last deputy still states the long lease. An unconfirmed claim limits our term (see
        // `limits`), so one with the usual lease would end the term after a renew deadline. With the long lease, the
        // term can outlast an outage if the deputy answers again.
        let long = !listed.is_empty() || old.is_some_and(|old| !old.listed.is_empty());
        let millis = |span: Duration| span.as_nanos().div_ceil(1_000_000) as u64;
        Roster {
            leader: deputies.us.clone(),
            failover_millis: millis(deputies.failover),
            lease_millis: millis(config.timing.lease_duration()),
            long,
            listed,
        }
    }
}
