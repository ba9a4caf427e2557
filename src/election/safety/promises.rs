//! Guarantee 13, the leader's side: how long a term lasts on the promises of its deputies.
//!
//! A claim that lists deputies states the long lease, which keeps everyone else out. Each deputy keeps out for `failover`
//! after the last ping that it answered. So the term lasts until the first of those limits, each cut by the margin for drift.

use std::sync::Arc;

use super::object::Object;
use crate::election::{Config, Now};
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
    pub(super) answers: Vec<Answer>,
    /// The limits of all our claims that may yet land, and the highest version that one of them is to replace.
    pub(super) unconfirmed: Option<(Limits, u64)>,
}

/// The latest answers of one deputy, each by when its ping was sent.
#[derive(Clone, Copy, Debug, Default)]
pub(super) struct Answer {
    pub deputy: u64,
    pub promised: Moment,
    pub resigned: Moment,
}

/// What one or more claims allow.
#[derive(Clone, Debug)]
pub(super) struct Limits {
    /// By the duration that they state.
    pub until: Moment,
    /// Each deputy that they list, its highest number, and when the first of those claims was sent.
    pub listed: Vec<(u64, Moment, Moment)>,
}

impl Limits {
    fn of(claim: &Claim, sent: Moment, config: &Config) -> Self {
        let long = config.deputies.as_ref().filter(|_| claim.is_long());
        let listed = claim.roster.iter().flat_map(|roster| &roster.listed);
        Self {
            until: sent
                + long.map_or(config.timing.renew_deadline(), |long| long.longest_term(&config.timing)),
            listed: listed.map(|listing| (listing.deputy.elector, listing.number, sent)).collect(),
        }
    }

    fn add(&mut self, other: Self) {
        self.until = self.until.min(other.until);
        for (deputy, number, sent) in other.listed {
            match self.listed.iter_mut().find(|(known, ..)| *known == deputy) {
                Some(known) => *known = (deputy, known.1.max(number), known.2.min(sent)),
                None => self.listed.push((deputy, number, sent)),
            }
        }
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
        object: &Object,
        config: &Config,
        present: Moment,
    ) -> Option<Moment> {
        let lasts = config.deputies.as_ref()?.promise_lasts(&config.timing);
        let limits = self.limits(object, config)?;
        let by_deputy = |&(deputy, number, sent): &(u64, Moment, Moment)| {
            let answer =
                self.answers.iter().find(|answer| answer.deputy == deputy).copied().unwrap_or_default();
            // A resignation is only of the listings before it. The deputy may have come back since, and been listed anew.
            if answer.resigned >= number { Moment::NEVER } else { sent.max(answer.promised) + lasts }
        };
        let allowed = limits.listed.iter().map(by_deputy).fold(limits.until, Moment::min);
        // We give the work one renew deadline at most, because time that it was given cannot be taken back. Say that we
        // gave it the whole long lease, and our next claim stated the usual lease or listed a new deputy. A successor
        // could then begin beside that work.
        let furthest = now.at + config.timing.renew_deadline();
        if allowed <= furthest {
            return Some(allowed);
        }
        Some(if now.reached_or_wake(present - config.timing.renew_deadline() / 2) {
            furthest
        } else {
            present
        })
    }

    /// Any unconfirmed claim may already be the record, so each of them limits the term. Otherwise such a claim could
    /// list a deputy that we have lost touch with, and that deputy would take the lock while we still went by the older
    /// claim.
    pub(super) fn limits(&self, object: &Object, config: &Config) -> Option<Limits> {
        let mut limits = Limits::of(object.claim()?, object.own()?.sent, config);
        if let Some((unconfirmed, _)) = &self.unconfirmed {
            limits.add(unconfirmed.clone());
        }
        Some(limits)
    }

    /// A claim can land until the version that it replaces is gone. Merely seeing that version again proves nothing.
    pub(super) fn observe(&mut self, object: &Object, config: &Config) {
        let version = object.stored().map_or(0, |stored| stored.version);
        self.unconfirmed.take_if(|(_, over)| version > *over);
        let listed = self.limits(object, config).map(|limits| limits.listed).unwrap_or_default();
        self.answers.retain(|answer| listed.iter().any(|(deputy, ..)| *deputy == answer.deputy));
    }

    /// Puts the roster into a claim, and stakes it. Only a running term has deputies: a claim that is still waiting for a
    /// displaced holder would let a deputy in beside that holder.
    pub(super) fn stake(
        &mut self,
        (now, serial): (Moment, u64),
        is_leading: bool,
        mut claim: Claim,
        object: &mut Object,
        config: &Config,
    ) -> Arc<Claim> {
        let Some(deputies) = &config.deputies else { return object.stake(now, serial, claim) };
        let old = object.claim().and_then(|old| old.roster.clone()).filter(|_| is_leading);
        // A deputy that was dropped from the list and is listed again gets a new number, which makes it wait a lease
        // again. While it was not listed, we may have told our work that a whole renew deadline is left. If the deputy
        // had missed that gap, it would take the lock after a few seconds of silence, while our work went on.
        let listing = |(old, deputy): (&Roster, &Peer)| Listing {
            deputy: deputy.clone(),
            number: old.listing(deputy.elector).map_or(now, |listing| listing.number),
        };
        let listed: Vec<_> = old
            .iter()
            .flat_map(|old| self.wanted.iter().map(move |deputy| (&**old, deputy)))
            .map(listing)
            .collect();
        // The claim that drops the last deputy still states the long lease. An unconfirmed claim limits our term (see
        // `limits`), so one with the usual lease would end the term after a renew deadline. With the long lease, the
        // term can outlast an outage if the deputy answers again.
        let long = !listed.is_empty() || old.is_some_and(|old| !old.listed.is_empty());
        if long {
            claim.seconds = Some(deputies.long_lease(&config.timing));
        }
        let millis = |span: std::time::Duration| span.as_nanos().div_ceil(1_000_000) as u64;
        let failover_millis = millis(deputies.failover);
        let lease_millis = millis(config.timing.lease_duration());
        claim.roster = Some(Arc::new(Roster {
            leader: deputies.us.clone(),
            failover_millis,
            lease_millis,
            long,
            listed,
        }));

        let is_repeat = long && object.unconfirmed.len() >= MOST_DIFFERENT_CLAIMS;
        if let Some(last) =
            object.unconfirmed.last().filter(|last| is_repeat && last.claim.roster == claim.roster)
        {
            return last.claim.clone();
        }
        let mut limits = Limits::of(&claim, now, config);
        let mut over = object.stored().map_or(0, |stored| stored.version);
        if let Some((earlier, earlier_over)) = self.unconfirmed.take() {
            limits.add(earlier);
            over = over.max(earlier_over);
        }
        self.unconfirmed = Some((limits, over));
        object.stake(now, serial, claim)
    }
}
