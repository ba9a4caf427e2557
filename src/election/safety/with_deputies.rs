//! The kernel's calls that concern deputies. `promises` has the leader's rules behind them, and `deputy` the follower's.

use super::kernel::{Kernel, Ride, Stage};
use super::object::Owner;
use super::permit::{Dispatch, Write};
use super::promises::Answer;
use crate::election::Now;
use crate::format::datagram::{Datagram, Kind};
use crate::format::record::{Claim, Record, Stored};
use crate::format::roster::{MOST_DEPUTIES, Peer, Roster};
use crate::time::Moment;

impl Kernel {
    /// Chooses whom the next claims of this tenure list.
    pub fn want_deputies(&mut self, mut deputies: Vec<Peer>) {
        deputies.truncate(MOST_DEPUTIES);
        self.promises.wanted = deputies;
    }

    /// The roster in the record, while we have a term.
    pub fn own_roster(&self) -> Option<&Roster> {
        self.term_ends().and(self.objects[0].claim())?.roster.as_deref()
    }

    /// Whether the next claim would list others than our record does, or go back to the usual lease.
    pub fn has_new_roster(&self) -> bool {
        self.own_roster().is_some_and(|Roster { long, listed, .. }| {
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

    /// None unless we have a term, and our record states the long lease.
    pub fn ride(&self) -> Option<Ride> {
        let object = &self.objects[0];
        let deputies = self.config.deputies.as_ref()?;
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

    /// Before we leave a record to expire, this rewrites it with no deputies and the usual lease. If it still listed a
    /// deputy, that deputy could take the lock early, beside work of ours that goes on. If it still stated the long
    /// lease, nobody could lead for minutes.
    pub fn take_leave(&self, now: &Now) -> Option<Write> {
        let previous = self.objects[0].stored.clone().filter(|_| matches!(self.stage, Stage::Following))?;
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

    /// Returns the stored state that the observation is about to replace.
    ///
    /// If our present claim states the long lease, this also records the end of our term as the time until which the
    /// object is surely ours. For an ordinary claim that time is a renew deadline after the claim was sent, but the
    /// deputies' promises may have taken the term far past that.
    pub(super) fn before_observing(&mut self, index: usize) -> Option<Stored> {
        let until = self.term_ends().unwrap_or_default();
        let object = &mut self.objects[index];
        if let (true, Owner::Ours(own)) = (object.claim().is_some_and(Claim::is_long), &mut object.owner) {
            own.until = until;
        }
        object.stored.clone()
    }

    /// The answer to a ping of the holder that we last saw, whether or not it lists us. `now` must have been read after the
    /// ping came.
    ///
    /// If we have sent a claim of our own, we do not answer until we have seen a newer version than the one that it was
    /// to replace. Until then our claim may land, and our answer would keep the old leader at work beside us.
    pub fn answer(&mut self, now: Moment, ping: &Datagram, resigns: bool) -> Option<Dispatch> {
        let deputy = &mut self.deputy;
        let object = &mut self.objects[0];
        let stored = object.stored().filter(|stored| stored.version > deputy.claimed_over)?;
        let claim = &stored.record.claim;
        let tenure = format!("{:016x}-{}", ping.from, ping.tenure);
        let is_holders =
            ping.kind == Kind::Ping && ping.to == self.id && claim.tenure.as_ref() == Some(&tenure);
        let address = claim.roster.as_ref().filter(|_| is_holders)?.leader.address;
        if resigns {
            let earlier = deputy.resigned.take().filter(|(of, _)| *of == tenure).map(|(_, up_to)| up_to);
            deputy.resigned = Some((tenure, ping.serial.max(earlier.unwrap_or_default())));
        } else {
            deputy.promised = now;
        }
        deputy.set_expiry(object);
        let kind = if resigns { Kind::Resignation } else { Kind::Promise };
        Some(Dispatch { address, datagram: Datagram { kind, from: self.id, to: ping.from, ..*ping } })
    }
}
