//! Guarantee 13, the follower's side: what it may promise the leader, and when it may take the lock as a deputy.
//!
//! A deputy is an elector for which the holder's lease runs out early. All that this file does to the lock is to move
//! that moment, in [`Owner::Theirs`].

use std::time::Duration;

use super::object::{KnownObject, Owner};
use crate::election::Deputies;
use crate::format::record::{Claim, Stored};
use crate::format::roster::Roster;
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
    /// The mark of the latest claim that we have voted against.
    pub(super) voted: Option<String>,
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
    pub(super) fn observe(
        &mut self,
        now: Moment,
        old: Option<&Stored>,
        object: &mut KnownObject,
        settings: &Deputies,
    ) {
        let us = settings.us.elector;
        if old.map(|old| &*old.record.claim) != object.claim() {
            self.seen = now;
            self.stated_until = object.held_until().unwrap_or_default();
        }
        let listing = object.claim().and_then(|claim| ListingId::of(claim, us));
        if listing != self.listing {
            self.listed_since = now;
        }
        self.listing = listing;
        self.set_expiry(object, settings);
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

    /// The holder's claim is gone, or has been undone by a restore. An earlier claim of its tenure may come back, which does
    /// not list us. If we went on promising, the holder would work on while we waited only for that claim to expire.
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

    pub(super) fn set_expiry(&self, object: &mut KnownObject, settings: &Deputies) {
        let as_deputy = self.may_take_at(object, settings.us.elector).unwrap_or(Moment::NEVER);
        let as_restart = self.predecessor_stops_at(object, settings).unwrap_or(Moment::NEVER);
        let early = as_deputy.min(as_restart);
        object.can_end_early = early != Moment::NEVER;
        if let Owner::Theirs { until } = &mut object.owner {
            *until = self.stated_until.min(early);
        }
    }

    /// We have bound the holder's own UDP address, so its socket is closed and its elector has ended. Its term then has no
    /// more than a renew deadline left. The same address in another network namespace, or after a reboot of another
    /// machine, would prove nothing. Nor does it say anything of a holder that this one has displaced.
    fn predecessor_stops_at(&self, object: &KnownObject, settings: &Deputies) -> Option<Moment> {
        let roster = object.claim().filter(|claim| !claim.waiting)?.roster.as_ref()?;
        settings.is_restart_of(roster).then_some(self.seen + roster.lease())
    }

    /// When we may take the lock as a deputy. We count from when we last saw a new claim or answered a ping. The leader
    /// counts from when it sent that claim or that ping, and allows for drift, so it stops first.
    ///
    /// The leader works for a short time on the newest promise of any deputy, and for a renew deadline on the oldest.
    /// So the short wait is enough only if every other deputy has voted, and will promise no more.
    fn may_take_at(&self, object: &KnownObject, us: u64) -> Option<Moment> {
        let roster = self.roster_that_counts_on_us(object)?;
        let voter = object.record()?.voter();
        let mut deputies = roster.listed.iter().map(|listing| listing.deputy.elector);
        let have_all_voted = deputies.all(|deputy| deputy == us || Some(deputy) == voter);
        let wait = if have_all_voted {
            roster.quick_failover()
        } else {
            Duration::from_millis(roster.failover_millis)
        };
        Some(self.after_silence(wait, roster))
    }

    pub(super) fn may_vote_at(&self, object: &KnownObject) -> Option<Moment> {
        let roster = self.roster_that_counts_on_us(object).filter(|roster| roster.quick_millis.is_some())?;
        Some(self.after_silence(roster.quick_failover(), roster))
    }

    pub(super) fn quiet_since(&self) -> Moment {
        self.seen.max(self.promised)
    }

    /// We also wait a lease from when we learned that we are listed. Just before it listed us, the leader may have told its
    /// work that a whole renew deadline is left.
    fn after_silence(&self, wait: Duration, roster: &Roster) -> Moment {
        let after_first_lease = self.listed_since + roster.lease();
        after_first_lease.max(self.quiet_since() + wait)
    }

    /// None if we have resigned, because the leader then no longer asks for our promises.
    pub(super) fn roster_that_counts_on_us<'a>(&self, object: &'a KnownObject) -> Option<&'a Roster> {
        let listing = self.listing.as_ref()?;
        let covers_listing =
            |resigned: &ListingId| resigned.tenure == listing.tenure && listing.number <= resigned.number;
        if self.resigned.as_ref().is_some_and(covers_listing) {
            return None;
        }
        object.claim()?.roster.as_deref()
    }
}
