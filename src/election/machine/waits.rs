//! What a machine takes for a sign of work, and what it is waiting for when there is none.

use super::state::{Life, Machine};
use crate::election::policy::is_reserved_for_another;
use crate::election::safety::{Owner, Stage};
use crate::election::waits::{Cause, Wait, usual_lease};
use crate::election::{Mode, Now, Output};
use crate::format::record::Record;

impl Machine {
    /// The object has a new claim.
    pub(super) fn note_signs_of_work(&mut self, now: &Now, index: usize) {
        let object = &self.kernel.objects()[index];
        let Some(claim) = object.claim() else { return };
        // A rolling group's claim always says that it is waiting.
        let is_waiting = claim.waiting && !claim.is_a_groups();
        let is_ours = claim.mark.as_ref().is_some_and(|mark| mark.starts_with(&self.kernel.id()));
        match object.owner() {
            Owner::Theirs { .. } if !is_waiting && !is_ours => {
                self.idleness.note_work(now.at, now.at + usual_lease(claim, &self.config))
            }
            Owner::Nobody { .. } => self.idleness.note_stop(now.at),
            _ => {}
        }
    }

    pub(super) fn report_wait(&mut self, now: &Now) {
        if let Some(ends) = self.kernel.term_ends() {
            return self.idleness.note_work(now.at, ends);
        }
        let is_candidate = matches!(self.life, Life::Running) && self.config.mode != Mode::Observe;
        if self.idleness.is_long(now, &self.config) && is_candidate {
            let wait = self.wait(now);
            if let Some(idle_for) = self.idleness.tell(now, &wait, &self.config) {
                self.out.push(Output::Waiting { wait, idle_for });
            }
        }
    }

    /// Why we have no term.
    pub(in crate::election) fn wait(&self, now: &Now) -> Wait {
        if let Some(cause) = self.own_reason_to_stay_out() {
            return Wait::open_ended(cause);
        }
        // What we know of the lock may then be out of date, so we do not quote it.
        if self.views.iter().any(|view| view.is_in_trouble(now, &self.config.timing)) {
            return Wait::open_ended(Cause::Server);
        }
        if let Some(wait) = self.wait_for_others(now).or_else(|| self.turns.wait(now)) {
            return wait;
        }
        let is_coordinated = self.config.mode == Mode::Coordinated && self.kernel.tenure().is_none();
        Wait::open_ended(if is_coordinated { Cause::Coordinator } else { Cause::Server })
    }

    fn own_reason_to_stay_out(&self) -> Option<Cause> {
        if matches!(self.kernel.stage(), Stage::Draining(..) | Stage::Lost) {
            Some(Cause::OwnWork)
        } else if self.orders.is_paused {
            Some(Cause::Paused)
        } else if self.cordon.is_set() {
            Some(Cause::Cordoned)
        } else if !self.turns.started {
            Some(Cause::NotAsked)
        } else {
            None
        }
    }

    /// Of all that the lock's objects make us wait for, that which ends last.
    fn wait_for_others(&self, now: &Now) -> Option<Wait> {
        let situation = self.situation(now);
        let mut waits = Vec::new();
        for object in self.kernel.objects() {
            waits.push(Wait::until(object.embargo_ends(), Cause::Embargo));
            if let Some((claim, until)) = object.claim().zip(object.held_until()) {
                let cause =
                    if claim.is_long() && !object.can_end_early() { Cause::LongLease } else { Cause::Holder };
                waits.push(Wait::until(until, cause(claim.holder.clone())));
            }
            if let Owner::Nobody { since } = object.owner()
                && let Some(ask) = object.record().and_then(Record::live_ask)
                && is_reserved_for_another(&situation, object)
            {
                let until = since + self.config.timing.lease_duration();
                waits.push(Wait::until(until, Cause::Reserved(ask.identity.clone())));
            }
        }
        waits.into_iter().filter(|wait| wait.until > Some(now.at)).max_by_key(|wait| wait.until)
    }
}
