//! The kernel's calls that concern deputies. `promises` has the leader's rules behind them, and `deputy` the follower's.

use std::sync::Arc;

use super::kernel::{Kernel, Ride, Stage};
use super::object::Owner;
use super::permit::{Dispatch, Write};
use crate::election::Now;
use crate::format::datagram::{Datagram, DatagramKind};
use crate::format::record::{Claim, Record};
use crate::format::roster::{MOST_DEPUTIES, Peer, Roster, Vote};
use crate::format::succession::Why;
use crate::time::Moment;

/// What a listed deputy knows of its leader's silence.
#[derive(Clone, Copy)]
pub struct Service {
    /// When the leader will have been silent for its `failover`.
    pub silent_at: Moment,
    /// None if the leader knows no votes.
    pub may_vote_at: Option<Moment>,
}

impl Kernel {
    /// Chooses whom the next claims of this tenure list.
    pub fn want_deputies(&mut self, mut deputies: Vec<Peer>) {
        deputies.truncate(MOST_DEPUTIES);
        self.promises.wanted = deputies;
    }

    /// The roster in the record, while we have a term.
    pub fn own_roster(&self) -> Option<&Roster> {
        if !self.has_term() {
            return None;
        }
        self.objects[0].claim()?.roster.as_deref()
    }

    /// Whether the next claim would list others than our record does.
    pub fn has_new_roster(&self) -> bool {
        let Some(roster) = self.own_roster() else { return false };
        let listed = roster.listed.iter().map(|listing| &listing.deputy);
        listed.ne(&self.promises.wanted)
    }

    /// Whether a claim that lists this elector is the record, or may be.
    pub fn counts_on(&self, deputy: u64) -> bool {
        let limits = self.promises.limits(&self.objects[0], &self.config);
        limits.iter().any(|limits| limits.lists(deputy))
    }

    /// Whether a claim that lists a deputy may yet land.
    pub fn may_yet_list(&self) -> bool {
        self.promises.unconfirmed.iter().any(|limits| !limits.listed.is_empty())
    }

    /// None unless we have a term, and our record states the long lease.
    pub fn ride(&self) -> Option<Ride> {
        let object = &self.objects[0];
        let deputies = self.config.deputies.as_ref()?;
        if !self.has_term() || !object.claim()?.is_long() {
            return None;
        }
        let own = object.own()?;
        Some(Ride { renewed: own.sent, ends: own.sent + deputies.longest_term(&self.config.timing) })
    }

    /// It must not be sent before `now`.
    pub fn ping(&self, now: Moment, peer: &Peer) -> Option<Dispatch> {
        if !self.has_term() {
            return None;
        }
        let tenure = self.tenure()?.first_serial;
        let datagram =
            Datagram { kind: DatagramKind::Ping, from: self.id, to: peer.elector, tenure, serial: now };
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
        let mut known = self.promises.answer_of(answer.from);
        match answer.kind {
            DatagramKind::Promise | DatagramKind::Blind | DatagramKind::Leaving => {
                known.promised = known.promised.max(answer.serial)
            }
            DatagramKind::Resignation => known.resigned = known.resigned.max(answer.serial),
            DatagramKind::Ping => {}
        }
        self.promises.answers.retain(|other| other.deputy != known.deputy);
        self.promises.answers.push(known);
    }

    /// Before we leave a record to expire, this rewrites it with no deputies and the usual lease. If it still listed a
    /// deputy, that deputy could take the lock early, beside work of ours that goes on. If it still stated the long
    /// lease, nobody could lead for minutes.
    pub fn take_leave(&self, now: &Now) -> Option<Write> {
        // A restore may have brought our claim back while a later leader works. Its long lease then keeps newcomers out.
        if !matches!(self.stage, Stage::Following) || !self.objects[0].embargo_is_over(now) {
            return None;
        }
        let previous = self.objects[0].stored.clone()?;
        let held = &previous.record.claim;
        let is_ours = held.mark.as_ref().is_some_and(|mark| mark.starts_with(&self.id()));
        if !(is_ours && held.is_long()) {
            return None;
        }
        let claim = self.parting_claim(now, held, self.config.timing.lease_seconds());
        Some(Write {
            object: 0,
            record: Record { claim: claim.into(), ..previous.record.clone() },
            previous: Some(previous),
        })
    }

    /// None unless the holder's claim lists us, and we have not resigned.
    pub fn service(&self) -> Option<Service> {
        let object = &self.objects[0];
        let roster = self.deputy.roster_that_counts_on_us(object).filter(|_| object.can_end_early())?;
        Some(Service {
            silent_at: self.deputy.quiet_since() + roster.quick_failover(),
            may_vote_at: self.deputy.may_vote_at(object),
        })
    }

    /// Lets the other deputy take the lock without waiting a lease. It must not be sent before `now`.
    pub fn vote(&mut self, now: &Now) -> Option<Write> {
        let object = &self.objects[0];
        if !now.reached_or_wake(self.deputy.may_vote_at(object)?) {
            return None;
        }
        let previous = object.stored.clone()?;
        let mark = previous.record.claim.mark.clone()?;
        self.deputy.voted = Some(mark.clone());
        let vote = Vote { mark, elector: self.id };
        let record = Record { vote: Some(Arc::new(vote)), ..previous.record.clone() };
        Some(Write { object: 0, previous: Some(previous), record })
    }

    /// Replaces another's long lease by the time that we would still have to wait ourselves. So a deputy that does not want
    /// the lock passes its short wait on to everyone. As with a claim, we answer no ping while this may land.
    pub fn cut_short(&mut self, now: &Now, why: Why) -> Option<Write> {
        let object = &self.objects[0];
        let Owner::Theirs { until } = object.owner else { return None };
        let previous = object.stored.clone()?;
        let left = until.max(object.embargo.until) - now.at;
        let seconds = left.as_nanos().div_ceil(1_000_000_000).clamp(1, i32::MAX as u128) as u32;
        self.deputy.note_claim(object);
        self.serial += 1;
        let writer = format!("{}-{}", self.id(), self.serial);
        let claim = previous.record.claim.cut_short(&writer, seconds, why, self.wall(now));
        Some(Write { object: 0, previous: Some(previous), record: claim.into() })
    }

    /// If our present claim states the long lease, this records the end of our term as the time until which the object is
    /// surely ours. For an ordinary claim that time is a renew deadline after the claim was sent, but the deputies'
    /// promises may have taken the term far past that.
    pub(super) fn note_end_of_long_claim(&mut self, index: usize) {
        let until = self.term_ends().unwrap_or_default();
        let object = &mut self.objects[index];
        let is_long = object.claim().is_some_and(Claim::is_long);
        if is_long && let Owner::Ours(own) = &mut object.owner {
            own.until = until;
        }
    }

    /// The answer to a ping of the holder that we last saw, whether or not it lists us. `now` must have been read after the
    /// ping came.
    ///
    /// If we have sent a claim of our own, we do not answer until we have seen a newer version than the one that it was
    /// to replace. Until then our claim may land, and our answer would keep the old leader at work beside us.
    ///
    /// Nor do we answer under a claim that we have voted against. The other deputy counts on our silence.
    pub fn answer(&mut self, now: Moment, ping: &Datagram, kind: DatagramKind) -> Option<Dispatch> {
        let settings = self.config.deputies.as_ref()?;
        let deputy = &mut self.deputy;
        let object = &mut self.objects[0];
        let stored = object.stored()?;
        let claim = &stored.record.claim;
        let tenure = format!("{:016x}-{}", ping.from, ping.tenure);
        let is_holders =
            ping.kind == DatagramKind::Ping && ping.to == self.id && claim.tenure.as_ref() == Some(&tenure);
        let has_voted = deputy.voted == claim.mark;
        if !is_holders || deputy.refuses(&tenure, stored.version) || has_voted {
            return None;
        }
        let address = claim.roster.as_ref()?.leader.address;
        if kind == DatagramKind::Resignation {
            deputy.resign(tenure, ping.serial);
        } else {
            deputy.promised = now;
        }
        deputy.set_expiry(object, settings);
        Some(Dispatch { address, datagram: Datagram { kind, from: self.id, to: ping.from, ..*ping } })
    }
}
