//! When a member of a rolling group takes, renews and releases the record that keeps a lock and other counts out.

use super::state::{Member, MemberLife};
use crate::election::Now;
use crate::election::safety::{Write, lasts};
use crate::format::share::rolling_count;

impl Member {
    /// Who holds the record, in words, if we are rolling and it is not our group.
    pub(super) fn stranger(&self, now: &Now) -> Option<String> {
        let record = self.snapshot.record();
        let claim =
            record.claim().filter(|claim| self.is_rolling && rolling_count(claim) != Some(self.count))?;
        if !record.is_held(now) {
            return None;
        }
        Some(match rolling_count(claim) {
            Some(count) => format!("the members with {count} shards"),
            None => format!("the lock's leader {:?}", claim.holder),
        })
    }

    /// The write to the table's Lease that is due. `mend` is the one that the table alone calls for.
    pub(super) fn record_write(&self, now: &Now, mend: Option<Write>, tidies: bool) -> Option<Write> {
        let snapshot = &self.snapshot;
        let holdings = &self.terms.holdings;
        if let MemberLife::Parting { .. } = self.life {
            return snapshot.release_record(now, self.count);
        }
        // A group that can do no work lets the record expire, so that the other form can.
        let wants_work = !self.orders.is_paused
            && !self.cordon.is_set()
            && (matches!(self.life, MemberLife::Looking) || holdings.membership(now.at).is_some());
        if snapshot.table_lease().is_none() {
            // This puts the group's label on a lock's Lease, so that we see it.
            return snapshot.mend_table(now).filter(|_| wants_work && snapshot.version().is_some()).or(mend);
        }
        let is_due = match snapshot.group_claim(self.count) {
            // Members of another count may hold no record. If we took it, we would sit on it until they stop.
            None => wants_work && snapshot.is_complete(now, self.count),
            Some(_) => {
                let is_active = wants_work && matches!(self.life, MemberLife::Joined);
                // A newcomer can begin nothing until it has seen a claim that is later than a write of its own.
                let needs_proof =
                    !holdings.is_covered(now, snapshot) && snapshot.record().embargo_is_over(now);
                (is_active && (mend.is_some() || needs_proof))
                    || ((is_active || holdings.is_at_work()) && self.is_our_turn(now, tidies))
            }
        };
        if !is_due {
            return mend;
        }
        snapshot.claim_record(now, self.count).or(mend)
    }

    /// The member that tidies up renews the record. The others step in, one after another, only if it is late. Even the
    /// last of them does so early enough that the claim is not what ends a term.
    fn is_our_turn(&self, now: &Now, tidies: bool) -> bool {
        let record = self.snapshot.record();
        let timing = &self.config.timing;
        let Some(claim) = record.claim() else { return false };
        let Some(expires) = record.held_until() else { return false };
        let quarter = timing.renew_deadline().saturating_sub(timing.renew_interval()) / 4;
        let delay =
            if tidies { Default::default() } else { quarter + quarter / 256 * (self.id % 256) as u32 };
        now.reached_or_wake(expires - lasts(claim, &self.config) + timing.renew_interval() + delay)
    }
}
