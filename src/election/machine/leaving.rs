//! How a machine ends: what it waits for, and what it says became of the lock.

use super::state::{Life, Machine};
use crate::Error;
use crate::election::net::View;
use crate::election::policy::LeavingWork;
use crate::election::safety::{KnownObject, Owner};
use crate::election::{Now, Outcome, Output, StopReason};

impl Machine {
    pub(super) fn leave(&mut self, now: &Now, error: Option<Error>) {
        if let Life::Running = self.life {
            self.life = Life::Leaving { error, give_up_at: None };
        }
        self.end_term(now, StopReason::Shutdown);
    }

    pub(super) fn try_to_finish(&mut self, now: &Now) {
        let indices = || 0..self.config.objects;
        let unsettled = indices().any(|index| self.has_unsettled_claim(index));
        let busy = indices().any(|index| self.wants_to_release(now, index))
            || (unsettled && self.config.release_on_shutdown)
            || (self.remarked && self.views.iter().any(View::is_writing))
            || self.clean_up(now) != LeavingWork::None;
        let busy = busy
            || self.parting_claim(now).is_some()
            || (self.kernel.may_yet_list() && self.views[0].is_unsettled());
        let must_stay = self.must_stay_as_deputy(now);
        self.peers.is_staying = must_stay;
        if !must_stay {
            self.resign_as_deputy(now);
        }
        let Life::Leaving { error, give_up_at } = &mut self.life else { return };
        let give_up_at = *give_up_at.get_or_insert(now.at + self.config.timing.release_patience());
        if must_stay || (busy && !now.reached_or_wake(give_up_at)) {
            return;
        }
        // A claim that we have cut short bears our mark, but another's name.
        let is_left = |object: &KnownObject| {
            let has_our_name = object.claim().is_some_and(|claim| claim.holder == self.config.identity);
            has_our_name && matches!(object.owner(), Owner::Ours(_) | Owner::Abandoned { .. })
        };
        let outcome = if unsettled || self.kernel.objects().iter().any(is_left) {
            Outcome::LeftToExpire
        } else if self.released {
            Outcome::Released
        } else {
            Outcome::NotHeld
        };
        self.out.push(Output::Finished(error.take().map_or(Ok(outcome), Err)));
        self.life = Life::Finished;
    }

    /// Whether a claim of ours may have landed, or may yet, without our knowing.
    pub(super) fn has_unsettled_claim(&self, index: usize) -> bool {
        self.kernel.objects()[index].has_unconfirmed_claim() && self.views[index].is_unsettled()
    }
}
