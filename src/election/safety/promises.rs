//! Guarantee 13, the leader's side: how long a term lasts on the promises of its deputies.
//!
//! A claim that lists deputies states the long lease, which keeps everyone else out. Each deputy keeps out for `failover`
//! after the last ping that it answered. So the term lasts until the first of those limits, each cut by the margin for drift.

use std::sync::Arc;

use super::kernel::{Kernel, Ride};
use super::object::{Object, Owner};
use super::permit::{Dispatch, Write};
use crate::election::{Config, Now};
use crate::format::datagram::{Datagram, Kind};
use crate::format::record::{Claim, Record, Stored};
use crate::format::roster::{Listing, MOST_DEPUTIES, Peer, Roster};
use crate::format::time::format_time;
use crate::time::Moment;

/// With this many claims unconfirmed, we send the latest again. An outage would otherwise make more than we remember, and
/// one that we had forgotten would end the term if it landed.
const MOST_DIFFERENT_CLAIMS: usize = 16;
/// It ends the mark of the claim with which we leave.
const LEFT: &str = "-left";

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
    /// Each deputy counts, not just one: a deputy that is cut off from us takes the lock though the other still answers.
    /// And the long lease counts however well they answer, since a stranger takes the lock after it.
    pub(super) fn allow(
        &self,
        now: &Now,
        object: &Object,
        config: &Config,
        present: Moment,
    ) -> Option<Moment> {
        let (lasts, limits) =
            (config.deputies.as_ref()?.promise_lasts(&config.timing), self.limits(object, config)?);
        let by_deputy = |&(deputy, number, sent): &(u64, Moment, Moment)| {
            let answer =
                self.answers.iter().find(|answer| answer.deputy == deputy).copied().unwrap_or_default();
            // A resignation is only of the listings before it. The deputy may have come back since, and been listed anew.
            if answer.resigned >= number { Moment::NEVER } else { sent.max(answer.promised) + lasts }
        };
        let allowed = limits.listed.iter().map(by_deputy).fold(limits.until, Moment::min);
        // Work keeps the time that it was given. Had we given it the whole long lease, a later claim with the usual one,
        // or with a new deputy, would let a successor in beside it.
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

    /// Any unconfirmed claim may be the record. If it lists a deputy that we have lost touch with, that deputy takes the
    /// lock while we go by the claim before it.
    pub(super) fn limits(&self, object: &Object, config: &Config) -> Option<Limits> {
        let mut limits = Limits::of(object.claim()?, object.own()?.sent, config);
        self.unconfirmed.iter().for_each(|(unconfirmed, _)| limits.add(unconfirmed.clone()));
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
        // A deputy keeps its number only while each claim lists it. Otherwise one that had missed its dismissal would not
        // wait for the longer deadline that we gave our work in between.
        let listing = |(old, deputy): (&Roster, &Peer)| Listing {
            deputy: deputy.clone(),
            number: old.listing(deputy.elector).map_or(now, |listing| listing.number),
        };
        let listed: Vec<_> = old
            .iter()
            .flat_map(|old| self.wanted.iter().map(move |deputy| (&**old, deputy)))
            .map(listing)
            .collect();
        // A dismissal is long too, so that a deputy who comes back during an outage can still carry the term.
        let long = !listed.is_empty() || old.is_some_and(|old| !old.listed.is_empty());
        if long {
            claim.seconds = Some(deputies.long_lease(&config.timing));
        }
        let millis = |span: std::time::Duration| span.as_nanos().div_ceil(1_000_000) as u64;
        let (failover_millis, lease_millis) =
            (millis(deputies.failover), millis(config.timing.lease_duration()));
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
        let (mut limits, mut over) =
            (Limits::of(&claim, now, config), object.stored().map_or(0, |stored| stored.version));
        if let Some((earlier, earlier_over)) = self.unconfirmed.take() {
            limits.add(earlier);
            over = over.max(earlier_over);
        }
        self.unconfirmed = Some((limits, over));
        object.stake(now, serial, claim)
    }
}

impl Kernel {
    /// Chooses whom the next claims of this tenure list.
    pub fn want_deputies(&mut self, mut deputies: Vec<Peer>) {
        deputies.truncate(MOST_DEPUTIES);
        self.promises.wanted = deputies;
    }

    /// Whether the next claim would list others than our record does, or go back to the usual lease.
    pub fn has_new_roster(&self) -> bool {
        let roster = self.term_ends().and(self.objects[0].claim()).and_then(|claim| claim.roster.as_ref());
        roster.map(|roster| &**roster).is_some_and(|Roster { long, listed, .. }| {
            (*long && listed.is_empty())
                || !listed.iter().map(|listing| &listing.deputy).eq(&self.promises.wanted)
        })
    }

    /// Whether a claim that lists this elector is the record, or may be.
    pub fn counts_on(&self, deputy: u64) -> bool {
        let limits = self.promises.limits(&self.objects[0], &self.config);
        limits.is_some_and(|limits| limits.listed.iter().any(|(listed, ..)| *listed == deputy))
    }

    /// Whether a claim that lists a deputy may yet land.
    pub fn may_yet_list(&self) -> bool {
        self.promises.unconfirmed.as_ref().is_some_and(|(limits, _)| !limits.listed.is_empty())
    }

    pub fn ride(&self) -> Option<Ride> {
        let (object, deputies) = (&self.objects[0], self.config.deputies.as_ref()?);
        let own =
            self.term_ends().and(object.own()).filter(|_| object.claim().is_some_and(Claim::is_long))?;
        Some(Ride { renewed: own.sent, ends: own.sent + deputies.longest_term(&self.config.timing) })
    }

    /// It must not be sent before `now`.
    pub fn ping(&self, now: Moment, peer: &Peer) -> Option<Dispatch> {
        let tenure = self.term_ends().and(self.tenure())?.first_serial;
        let datagram = Datagram { kind: Kind::Ping, from: self.id, to: peer.elector, tenure, serial: now };
        Some(Dispatch { address: peer.address, datagram })
    }

    /// A promise counts from the sending of its ping. The deputy has been counting since it answered, so if the answer
    /// took 2 s to come, counting from now would carry our term past the deputy's wait.
    pub fn hear_answer(&mut self, now: Moment, answer: &Datagram) {
        let is_ours =
            answer.to == self.id && self.tenure().is_some_and(|tenure| tenure.first_serial == answer.tenure);
        if !is_ours || answer.serial > now || !self.counts_on(answer.from) {
            return;
        }
        let answers = &mut self.promises.answers;
        let mut known =
            answers.extract_if(.., |known| known.deputy == answer.from).next().unwrap_or_default();
        match answer.kind {
            Kind::Promise => known.promised = known.promised.max(answer.serial),
            Kind::Resignation => known.resigned = known.resigned.max(answer.serial),
            Kind::Ping => {}
        }
        answers.push(Answer { deputy: answer.from, ..known });
    }

    /// For a record of ours that is left to expire: the same with no deputies and the usual lease. Work that goes on was
    /// promised that lease, which a deputy would cut short. And with no deputy left, the long one would keep everyone out.
    pub fn take_leave(&self, now: &Now) -> Option<Write> {
        let previous =
            self.objects[0].stored.clone().filter(|_| matches!(self.stage, super::Stage::Following))?;
        let old = Some(&previous.record.claim).filter(|old| old.is_long())?;
        let mark = old.mark.as_ref().filter(|mark| mark.starts_with(&self.id()))?;
        let claim = Claim {
            seconds: Some(self.config.timing.lease_seconds()),
            renewed: format_time(now.wall),
            mark: Some(format!("{mark}{LEFT}")),
            roster: None,
            ..Claim::clone(old)
        };
        Some(Write {
            object: 0,
            record: Record { claim: claim.into(), ..previous.record.clone() },
            previous: Some(previous),
        })
    }

    /// Gives the object as it was. A long claim is ours for just as long as its term, whenever it was sent.
    pub(super) fn before_observing(&mut self, index: usize) -> Option<Stored> {
        let (until, object) = (self.term_ends().unwrap_or_default(), &mut self.objects[index]);
        if let (true, Owner::Ours(own)) = (object.claim().is_some_and(Claim::is_long), &mut object.owner) {
            own.until = until;
        }
        object.stored.clone()
    }

    /// Our parting claim is left to expire, like any record that we have abandoned.
    pub(super) fn recognise_leave(&mut self) {
        let mark = self.objects[0].claim().and_then(|claim| claim.mark.as_ref());
        let is_ours = mark.is_some_and(|mark| mark.ends_with(LEFT) && mark.starts_with(&self.id()));
        if let (true, Owner::Theirs { until }) = (is_ours, self.objects[0].owner) {
            self.objects[0].owner = Owner::Abandoned { until };
        }
    }
}
