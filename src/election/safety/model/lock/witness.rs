//! What the check notes of a candidate from outside, so that it can say which guarantee a step breaches.
//!
//! Nothing here goes into a state's hash, so it adds no states. A breach that it reports is real. It may miss one, if
//! the search has reached the same state by another path, but the check that two are never at work misses none.

use std::time::Duration;

use super::{State, Trouble};
use crate::election::safety::Write;
use crate::election::safety::model::DEADLINE;
use crate::time::Moment;

/// The arrays have a place for each of [`State::objects`], and their times are by the candidate's clock.
#[derive(Clone, Copy, Debug, Default)]
pub struct Witness {
    /// When the candidate last sent a claim.
    pub claimed: [Moment; 2],
    /// When it last saw the claim change.
    pub saw_change: [Moment; 2],
    /// Its kernel has said that the latest term is lost.
    pub has_lost: bool,
}

impl State {
    /// The candidate's term has just begun, or has been extended.
    pub(super) fn judge_term(&mut self, index: usize) {
        let candidate = &self.candidates[index];
        let witness = candidate.witness;
        let claims = &witness.claimed[2 - candidate.kernel.objects.len()..];
        let is_renewed = claims.iter().all(|&sent| candidate.works_until <= sent + DEADLINE);
        self.require(
            is_renewed || self.bound.has(Trouble::Deputies),
            "guarantee 2: a term lasts past the renew deadline of its latest claim",
        );
        self.require(!witness.has_lost, "guarantee 6: a term that was lost goes on");
    }

    /// A claim over another's record must either come after that record's lease, or say that it waits.
    pub(super) fn judge_claim(&mut self, index: usize, object: usize, write: &Write) {
        let Some(previous) = write.previous() else { return };
        let old = &previous.record.claim;
        let new = &write.record.claim;
        let candidate = &self.candidates[index];
        let is_own = self.writer(old).is_some_and(|(id, ..)| id == candidate.kernel.id);
        let lease = Duration::from_secs(old.seconds.unwrap().into());
        let has_expired = candidate.clock >= candidate.witness.saw_change[object] + lease;
        // A deputy may take the lock early.
        if old.is_free() || is_own || has_expired || new.waiting || self.bound.has(Trouble::Deputies) {
            return;
        }
        if old.holder == new.holder {
            let goes_by_name = candidate.kernel.config.reclaim || self.bound.has(Trouble::Coordinator);
            self.require(goes_by_name, "guarantee 4: a twin's record is taken for our own");
        } else {
            self.require(false, "guarantee 3: a holder is taken for expired before its lease is over");
        }
    }

    pub(super) fn judge_release(&mut self, index: usize, write: &Write) {
        let candidate = &self.candidates[index];
        let is_at_work = candidate.works_until.max(candidate.straggles_until) > candidate.clock;
        let is_own = write.previous().unwrap().record.claim.holder == candidate.kernel.config.identity;
        self.require(!is_at_work, "guarantee 5: the lock is released while its work goes on");
        self.require(is_own, "guarantee 5: the lock is released under another's work");
    }
}
