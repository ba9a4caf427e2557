//! Why the lock moves, as far as a machine can know. That goes into its records, for people to read.

use std::sync::Arc;

use super::state::{LastHolder, Machine};
use crate::election::policy::request_for;
use crate::election::safety::{KnownObject, Owner};
use crate::election::{Mode, Now, StopReason};
use crate::format::record::Claim;
use crate::format::succession::{Succession, Why};

impl Machine {
    /// That is the Lease of a multi-lock.
    fn last_object(&self) -> &KnownObject {
        &self.kernel.objects()[self.config.objects - 1]
    }

    pub(super) fn note_holder(&mut self) {
        let object = self.last_object();
        let is_deleted = object.stored().is_none();
        let is_appointment = |claim: &Claim| claim.mark.is_none() && self.config.mode == Mode::Coordinated;
        let held = object.claim().filter(|claim| !claim.is_free() && !is_appointment(claim));
        if let Some(claim) = held {
            self.last_holder = Some(LastHolder { identity: claim.holder.clone(), is_deleted });
        } else if let Some(last) = &mut self.last_holder {
            last.is_deleted |= is_deleted;
        }
    }

    /// While we claim the lock. It stays as it is once a claim of ours has replaced the record that tells it.
    pub(super) fn note_whom_we_follow(&mut self, now: &Now) {
        let is_ours = self.kernel.tenure().is_some_and(|tenure| tenure.own(self.last_object()).is_some());
        if !is_ours {
            self.kernel.follows = self.predecessor(now);
            // If we give up before our term begins, our successor still follows that holder.
            self.kernel.ending = self.kernel.follows.clone();
        }
    }

    fn predecessor(&self, now: &Now) -> Option<Arc<Succession>> {
        let object = self.last_object();
        let claim = object.claim();
        if let Some(after) =
            claim.filter(|claim| claim.is_free() || claim.is_parting()).and_then(|claim| claim.after.clone())
        {
            return Some(after);
        }
        let roster = claim.and_then(|claim| claim.roster.as_deref());
        let is_our_restart =
            roster.zip(self.config.deputies.as_ref()).is_some_and(|(roster, us)| us.is_restart_of(roster));
        let last = self.last_holder.as_ref()?;
        let why = match object.owner() {
            Owner::Granted if self.config.mode == Mode::Coordinated => Why::Coordination,
            Owner::Granted => Why::Death,
            Owner::Nobody { .. } if last.is_deleted => Why::Deletion,
            Owner::Nobody { .. } => Why::Release,
            _ if object.is_held(now) => Why::Priority,
            _ if is_our_restart => Why::Death,
            _ if object.can_end_early() => Why::Silence,
            _ => Why::Expiry,
        };
        Some(Succession::new(&last.identity, why))
    }

    pub(super) fn note_why_we_stop(&mut self, reason: StopReason) {
        let objects = self.kernel.objects();
        let is_invited = |object: &KnownObject| {
            object.record().is_some_and(|record| record.invitation_for(&record.claim).is_some())
        };
        let why = match reason {
            StopReason::Shutdown => Why::Shutdown,
            StopReason::SteppedDown => Why::StepDown,
            StopReason::Yielded if self.cordon.is_set() => Why::Cordon,
            StopReason::Yielded if objects.iter().any(is_invited) => Why::Transfer,
            StopReason::Yielded if request_for(objects, self.last_object()).is_some() => Why::Priority,
            StopReason::Yielded => Why::Coordination,
            StopReason::Deleted => Why::Deletion,
            StopReason::Expired | StopReason::Replaced | StopReason::Failed => Why::Expiry,
        };
        self.kernel.ending = Some(Succession::new(&self.config.identity, why));
    }
}
