//! Guarantee 13, the leader's side: how long a term lasts on the promises of its deputies.
//!
//! A claim that lists deputies states the long lease, which keeps everyone else out. The deputies keep out for `failover`
//! after the last ping that any of them answered, and each keeps out for the usual lease after its own last answer. So the
//! term lasts until the first of those limits, each cut by the margin for drift.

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
    /// Of our claims that may yet land. Claims that list the same deputies share an entry.
    pub(super) unconfirmed: Vec<Limits>,
    /// The highest version that one of those claims is to replace.
    pub(super) unconfirmed_over: u64,
}

/// The latest answers of one deputy, each by when its ping was sent.
#[derive(Clone, Copy, Debug, Default)]
pub(super) struct DeputysAnswers {
    pub deputy: u64,
    pub promised: Moment,
    pub resigned: Moment,
}

/// What one claim allows, or several that list the same deputies.
#[derive(Clone, Debug)]
pub(super) struct Limits {
    /// By the duration that they state.
    pub until: Moment,
    /// When the first of them was sent. That counts as a promise of each deputy, which waits anew when it sees a claim.
    pub first_sent: Moment,
    pub listed: Vec<ListedDeputy>,
}

#[derive(Clone, Copy, Debug)]
pub(super) struct ListedDeputy {
    pub deputy: u64,
    /// The highest of its numbers.
    pub number: Moment,
}

impl Limits {
    pub(super) fn of(claim: &Claim, sent: Moment, config: &Config) -> Self {
        let lasts = match &config.deputies {
            Some(deputies) if claim.is_long() => deputies.longest_term(&config.timing),
            _ => config.timing.renew_deadline(),
        };
        let listings = claim.roster.iter().flat_map(|roster| &roster.listed);
        let listed =
            listings.map(|listing| ListedDeputy { deputy: listing.deputy.elector, number: listing.number });
        Self { until: sent + lasts, first_sent: sent, listed: listed.collect() }
    }

    fn lists_the_same(&self, other: &Self) -> bool {
        let deputy = |listed: &ListedDeputy| listed.deputy;
        self.listed.iter().map(deputy).eq(other.listed.iter().map(deputy))
    }

    pub(super) fn lists(&self, deputy: u64) -> bool {
        self.listed.iter().any(|listed| listed.deputy == deputy)
    }
}

impl Promises {
    /// Until when the term may last, if we take deputies and the record is ours.
    ///
    /// The long lease limits the term even if all deputies answer, because a stranger takes the lock after it.
    pub(super) fn allow(
        &self,
        now: &Now,
        object: &KnownObject,
        config: &Config,
        present: Moment,
    ) -> Option<Moment> {
        let deputies = config.deputies.as_ref()?;
        let all_limits = self.limits(object, config);
        let allowed = all_limits.iter().map(|limits| self.allowed_by(limits, deputies, config)).min()?;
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

    /// One lost deputy is no emergency, because it waits the usual lease before it takes the lock by itself. But it does
    /// take the lock then, even while the other deputy still answers.
    fn allowed_by(&self, limits: &Limits, deputies: &Deputies, config: &Config) -> Moment {
        let mut promises = Vec::new();
        for listed in &limits.listed {
            let answer = self.answer_of(listed.deputy);
            // A resignation is only of the listings before it. The deputy may have come back since, and been listed anew.
            if answer.resigned < listed.number {
                promises.push(limits.first_sent.max(answer.promised));
            }
        }
        let (Some(&oldest), Some(&newest)) = (promises.iter().min(), promises.iter().max()) else {
            return limits.until;
        };
        let on_newest = newest + deputies.promise_lasts(&config.timing);
        let on_oldest = oldest + config.timing.renew_deadline();
        limits.until.min(on_newest).min(on_oldest)
    }

    pub(super) fn answer_of(&self, deputy: u64) -> DeputysAnswers {
        let known = self.answers.iter().find(|answer| answer.deputy == deputy);
        known.copied().unwrap_or(DeputysAnswers { deputy, ..DeputysAnswers::default() })
    }

    /// Any unconfirmed claim may already be the record, so each of them limits the term. Otherwise such a claim could
    /// list a deputy that we have lost touch with, and that deputy would take the lock while we still went by the older
    /// claim. Each is judged by itself, because the votes of its own deputies end it, whatever another claim's promise.
    ///
    /// It is empty unless the record is ours.
    pub(super) fn limits(&self, object: &KnownObject, config: &Config) -> Vec<Limits> {
        let Some((claim, own)) = object.claim().zip(object.own()) else { return Vec::new() };
        let mut limits = vec![Limits::of(claim, own.sent, config)];
        limits.extend(self.unconfirmed.clone());
        limits
    }

    /// A claim can land until the version that it replaces is gone. Merely seeing that version again proves nothing.
    pub(super) fn observe(&mut self, object: &KnownObject, config: &Config) {
        let version = object.stored().map_or(0, |stored| stored.version);
        if version > self.unconfirmed_over {
            self.unconfirmed.clear();
        }
        let limits = self.limits(object, config);
        self.answers.retain(|answer| limits.iter().any(|limits| limits.lists(answer.deputy)));
    }

    fn note_unconfirmed(&mut self, new: Limits, over: u64) {
        self.unconfirmed_over = self.unconfirmed_over.max(over);
        let Some(earlier) = self.unconfirmed.iter_mut().find(|earlier| earlier.lists_the_same(&new)) else {
            return self.unconfirmed.push(new);
        };
        for (known, new) in earlier.listed.iter_mut().zip(new.listed) {
            known.number = known.number.max(new.number);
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
        let over = object.stored().map_or(0, |stored| stored.version);
        self.note_unconfirmed(Limits::of(&claim, now, config), over);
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
        let millis = |span: Duration| span.as_nanos().div_ceil(1_000_000) as u64;
        let lease = config.timing.lease_duration();
        // A deputy of version 0.1 knows only this one wait, so it must be the one that needs no votes.
        let alone = if listed.len() > 1 { lease } else { deputies.failover };
        Roster {
            leader: deputies.us.clone(),
            network: deputies.network.clone(),
            failover_millis: millis(alone),
            quick_millis: Some(millis(deputies.failover)),
            lease_millis: millis(lease),
            long: !listed.is_empty(),
            listed,
        }
    }
}
