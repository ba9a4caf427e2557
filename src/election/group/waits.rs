//! Whether every shard has an owner, as far as a member can see, and what it is waiting for if not.

use super::member::{is_lively, share_of};
use super::state::{Member, MemberLife};
use crate::election::safety::{Hold, KnownObject, lasts};
use crate::election::waits::{Cause, Wait, usual_lease};
use crate::election::{Now, Output};
use crate::time::Moment;

impl Member {
    pub(super) fn report_wait(&mut self, now: &Now) {
        self.note_signs_of_work(now);
        let is_candidate = matches!(self.life, MemberLife::Built | MemberLife::Looking | MemberLife::Joined);
        if self.idleness.is_long(now, &self.config) && is_candidate {
            let wait = self.wait(now);
            if let Some(idle_for) = self.idleness.tell(now, &wait, &self.config) {
                self.out.push(Output::Waiting { wait, idle_for });
            }
        }
    }

    fn note_signs_of_work(&mut self, now: &Now) {
        // When we saw its latest claim, and until when that is a sign of work.
        let signs = |object: &KnownObject| {
            let claim = object.claim()?;
            let seen = object.held_until()? - lasts(claim, &self.config);
            Some((seen, seen + usual_lease(claim, &self.config))).filter(|&(_, until)| until > now.at)
        };
        if self.stranger(now).is_some()
            && let Some((seen, until)) = signs(self.snapshot.record())
        {
            return self.idleness.note_work(seen, until);
        }
        let mut owned = self.terms.holdings.shards(|hold| matches!(hold, Hold::Owned | Hold::Draining)).len();
        let mut oldest_sign = now.at;
        let mut trusted_until = Moment::NEVER;
        for (_, peer) in self.snapshot.others() {
            if let Some(share) = share_of(peer, self.count).filter(|share| !share.shards.is_empty())
                && let Some((seen, until)) = signs(&peer.object)
            {
                owned += share.shards.len();
                oldest_sign = oldest_sign.min(seen);
                trusted_until = trusted_until.min(until);
            }
        }
        if owned >= self.count {
            self.idleness.note_work(oldest_sign, trusted_until);
        } else {
            self.idleness.note_stop(now.at);
        }
    }

    fn wait(&self, now: &Now) -> Wait {
        if let Some(cause) = self.own_reason_to_stay_out() {
            return Wait::open_ended(cause);
        }
        let has_failed_chore = self.chores.failures().any(|failures| failures.count() > 0);
        if self.snapshot.version().is_none() || self.watch.is_in_trouble() || has_failed_chore {
            return Wait::open_ended(Cause::Server);
        }
        let record = self.snapshot.record();
        if self.stranger(now).is_some()
            && let Some((claim, until)) = record.claim().zip(record.held_until())
        {
            return Wait::until(until, Cause::Holder(claim.holder.clone()));
        }
        if !self.snapshot.is_complete(now, self.count) {
            let until = Some(self.snapshot.waits_until()).filter(|&until| until > now.at);
            return Wait { cause: Cause::UnknownShares, until };
        }
        if self.is_rolling && !record.embargo_is_over(now) {
            return Wait::until(record.embargo_ends(), Cause::Embargo);
        }
        if matches!(self.life, MemberLife::Looking) {
            return Wait::open_ended(Cause::Server); // Only our write to the table's Lease is missing.
        }
        if self.terms.holdings.membership(now.at).is_none() {
            let for_shards = self.terms.wait(now, &self.vacancies).filter(|_| self.is_draining);
            return for_shards.unwrap_or_else(|| self.machine.wait(now));
        }
        self.terms.wait(now, &self.vacancies).unwrap_or_else(|| {
            Wait::open_ended(if self.room(now) < self.count { Cause::NoRoom } else { Cause::OtherMembers })
        })
    }

    fn own_reason_to_stay_out(&self) -> Option<Cause> {
        if matches!(self.life, MemberLife::Built) {
            Some(Cause::NotAsked)
        } else if self.orders.is_paused {
            Some(Cause::Paused)
        } else if self.cordon.is_set() {
            Some(Cause::Cordoned)
        } else {
            None
        }
    }

    /// How many shards the live members would take.
    fn room(&self, now: &Now) -> usize {
        let lively = self.snapshot.others().filter(|(_, peer)| is_lively(now, &self.config, peer));
        let caps = lively.filter_map(|(_, peer)| Some(share_of(peer, self.count)?.wish.cap));
        caps.fold(self.cap, usize::saturating_add)
    }
}
