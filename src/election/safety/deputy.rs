//! Guarantee 13, the follower's side: what it may promise the leader, and when it may take the lock as a deputy.
//!
//! A deputy is an elector for which the holder's lease runs out early. All that this file does to the lock is to move
//! that moment, in [`Owner::Theirs`].

use std::time::Duration;

use super::object::{KnownObject, Owner};
use crate::format::record::{Claim, Stored};
use crate::time::Moment;

#[derive(Debug, Default)]
#[cfg_attr(test, derive(Clone))]
pub struct Deputy {
    pub(super) refusal: Option<Refusal>,
    /// When we first saw the present claim, and when it runs out for a stranger.
    pub(super) seen: Moment,
    pub(super) stated_until: Moment,
    /// Our entry in that claim's list of deputies.
    pub(super) listing: Option<ListingId>,
    /// Since when we have known of that entry.
    pub(super) listed_since: Moment,
    pub(super) promised: Moment,
    /// We have resigned up to here: no listing of this tenure with this number or a lower one lets us take the lock
    /// early.
    pub(super) resigned: Option<ListingId>,
}

/// We answer no ping of this tenure, as long as the lock is at this version or a lower one.
///
/// It names the tenure because versions fall when etcd is restored. We would otherwise answer no later leader either.
#[derive(Clone, Debug)]
pub(super) struct Refusal {
    pub tenure: String,
    pub up_to: u64,
}

#[derive(Clone, Debug, PartialEq)]
pub(super) struct ListingId {
    /// The leader's.
    pub tenure: String,
    /// The leader's clock at the moment when it listed the deputy.
    pub number: Moment,
}

impl ListingId {
    fn of(claim: &Claim, deputy: u64) -> Option<Self> {
        let number = claim.roster.as_ref()?.listing(deputy)?.number;
        Some(Self { tenure: claim.tenure.clone()?, number })
    }
}

impl Deputy {
    /// `old` is what the object was before.
    pub(super) fn observe(&mut self, now: Moment, old: Option<&Stored>, object: &mut KnownObject, us: u64) {
        if old.map(|old| &*old.record.claim) != object.claim() {
            self.seen = now;
            self.stated_until = object.held_until().unwrap_or_default();
        }
        let listing = object.claim().and_then(|claim| ListingId::of(claim, us));
        if listing != self.listing {
            self.listed_since = now;
        }
        self.listing = listing;
        self.set_expiry(object);
    }

    /// From now on, no listing of this tenure up to `number` lets us take the lock early.
    pub(super) fn resign(&mut self, tenure: String, number: Moment) {
        match &mut self.resigned {
            Some(earlier) if earlier.tenure == tenure => earlier.number = earlier.number.max(number),
            _ => self.resigned = Some(ListingId { tenure, number }),
        }
    }

    /// A claim of ours is to replace this version of the object.
    pub(super) fn note_claim(&mut self, object: &KnownObject) {
        self.refuse(object, object.stored().map_or(0, Stored::version));
    }

    /// The holder's claim has been undone by a restore. An earlier claim of its tenure may be back, which does not list
    /// us. If we went on promising, the holder would work on while we waited only for that claim to expire.
    pub(super) fn forsake_holder(&mut self, object: &KnownObject) {
        self.refuse(object, u64::MAX);
    }

    pub(super) fn refuses(&self, tenure: &str, version: u64) -> bool {
        self.refusal.as_ref().is_some_and(|refusal| refusal.tenure == tenure && version <= refusal.up_to)
    }

    fn refuse(&mut self, object: &KnownObject, up_to: u64) {
        let pinging = object.claim().filter(|claim| claim.roster.is_some() && object.own().is_none());
        let Some(tenure) = pinging.and_then(|claim| claim.tenure.clone()) else { return };
        if !self.refuses(&tenure, up_to) {
            self.refusal = Some(Refusal { tenure, up_to });
        }
    }

    pub(super) fn set_expiry(&self, object: &mut KnownObject) {
        let early = self.may_take_at(object).unwrap_or(Moment::NEVER);
        object.lists_us = early != Moment::NEVER;
        if let Owner::Theirs { until } = &mut object.owner {
            *until = self.stated_until.min(early);
        }
    }

    /// When we may take the lock as a deputy. `failover` is how long a deputy waits for a silent leader, 3 s by
    /// default. Three rules apply.
    ///
    /// We wait `failover` from when we last saw a new claim or answered a ping. The leader counts a little less than
    /// that from when it sent the claim or the ping, so it stops first.
    ///
    /// We wait a lease from when we learned that we are listed. Just before it listed us, the leader may have told its
    /// work that a whole renew deadline is left.
    ///
    /// If we have resigned, we never take the lock early, because the leader no longer asks for our promises.
    fn may_take_at(&self, object: &KnownObject) -> Option<Moment> {
        let roster = object.claim()?.roster.as_ref()?;
        let listing = self.listing.as_ref()?;
        let covers_listing =
            |resigned: &ListingId| resigned.tenure == listing.tenure && listing.number <= resigned.number;
        if self.resigned.as_ref().is_some_and(covers_listing) {
            return None;
        }
        let after_silence = self.seen.max(self.promised) + Duration::from_millis(roster.failover_millis);
        let after_first_lease = self.listed_since + roster.lease();
        Some(after_silence.max(after_first_lease))
    }
}
