//! When a machine campaigns, and how its terms begin, end and drain.

use super::state::{Life, Machine};
use crate::Error;
use crate::election::safety::{Kernel, KnownObject, Owner, Review, Stage};
use crate::election::{DrainEnd, Now, Output, StopReason};
use crate::error::Kind;

impl Machine {
    pub(super) fn try_to_campaign(&mut self, now: &Now) {
        let is_anothers =
            |object: &KnownObject| matches!(object.owner(), Owner::Theirs { .. }) && object.is_held(now);
        if self.kernel.objects().iter().any(is_anothers) {
            self.turns.another_holds();
            self.released = false;
        }
        let is_open = self.kernel.objects().iter().all(|object| object.is_open(now));
        self.turns.note_vacancy(now, is_open);
        self.turns.note_useless_hold(now, false);
        if self.wants_lock(now) {
            self.kernel.campaign(now);
            self.note_whom_we_follow(now);
        }
    }

    pub(super) fn try_to_begin(&mut self, now: &Now) {
        // After an outage, our record from before it is still there. It says nothing about this tenure.
        let is_claimed = |object: &KnownObject| match self.kernel.tenure() {
            Some(tenure) if self.config.objects == 1 => tenure.own(object).is_some(),
            _ => object.own().is_some(),
        };
        let is_useless = self.kernel.objects().iter().any(is_claimed) && !self.kernel.has_claimed_all(now);
        self.turns.note_useless_hold(now, is_useless);
        self.note_whom_we_follow(now);
        if !self.wants_lock(now) {
            self.kernel.give_up();
        } else if self.kernel.may_begin(now) && self.is_asked_to_yield(now) {
            self.kernel.give_up();
            self.turns.yielded_before_beginning(now);
        } else if let Some(begin) = self.kernel.begin(now) {
            self.out.push(Output::Renewed(None));
            self.out.queue.extend(self.tokens.check(begin.token()));
            self.term.begin(begin, &mut self.out);
        }
    }

    pub(super) fn review_term(&mut self, now: &Now) {
        let left = self.kernel.term_ends().map(|until| until - now.at);
        match self.kernel.review(now) {
            Review::Unchanged => {}
            Review::Lost(reason) => self.lose_term(now, reason),
            Review::Extended(extension) => {
                let renew_deadline = self.config.timing.renew_deadline();
                // With a wide margin, or a server that is just too slow would be reported at each renewal.
                let has_margin = left > Some(renew_deadline / 2);
                if has_margin && self.kernel.ride().is_none() {
                    self.reporter.at_risk_since = None;
                }
                // With deputies, an extension may come from a promise and not from a write.
                if self.config.deputies.is_none() {
                    let sent = extension.until() - renew_deadline;
                    self.out.push(Output::Renewed(Some(now.at - sent)));
                }
                self.term.extend(extension, &mut self.out);
            }
        }
    }

    /// A voluntary end.
    pub(super) fn end_term(&mut self, now: &Now, reason: StopReason) {
        if let Stage::Leading(..) = self.kernel.stage() {
            self.kernel.end();
            self.start_drain(now, reason);
        }
    }

    pub(super) fn lose_term(&mut self, now: &Now, reason: StopReason) {
        let stage = self.kernel.stage();
        self.kernel.lose();
        match stage {
            Stage::Leading(..) => self.start_drain(now, reason),
            Stage::Draining(..) => {
                self.out
                    .push(Output::Warning(format!("the lock was lost while the work drained ({reason})")));
            }
            _ => return,
        }
        self.term.expire(&mut self.out);
        self.idleness.note_stop(now.at);
    }

    fn start_drain(&mut self, now: &Now, reason: StopReason) {
        self.note_why_we_stop(reason);
        self.term.end(now, reason, &mut self.out);
        self.turns.term_ended(now, reason);
        if self.config.stop_on_loss && !matches!(reason, StopReason::Shutdown | StopReason::SteppedDown) {
            self.leave(now, Some(Error::new(Kind::Lost, format_args!("the lead was lost ({reason})"))));
        }
    }

    pub(super) fn finish_drain(&mut self, now: &Now, tell_kernel: impl FnOnce(&mut Kernel)) {
        match self.kernel.stage() {
            Stage::Draining(..) => {
                self.term.expire(&mut self.out);
                self.idleness.note_stop(now.at);
            }
            Stage::Lost => {}
            _ => return,
        }
        tell_kernel(&mut self.kernel);
        self.turns.work_stopped(now, self.is_asked_to_yield(now));
    }

    pub(super) fn review_drain(&mut self, now: &Now) {
        if self.term.is_lingering() && matches!(self.life, Life::Leaving { .. }) {
            // A shutdown does not wait. It leaves a record that makes the successor wait instead.
            return self.finish_drain(now, Kernel::work_lingers);
        }
        match self.term.review_drain(now, &self.config, &mut self.out) {
            Some(DrainEnd::Lingered) => self.finish_drain(now, Kernel::work_stopped),
            Some(DrainEnd::GaveUp) => self.give_up_on_work(now),
            None => {}
        }
    }

    fn give_up_on_work(&mut self, now: &Now) {
        let asked = self.is_asked_to_yield(now);
        self.finish_drain(now, |kernel| kernel.abandon(now.at));
        if asked {
            self.turns.abandoned_to_rival(now);
        }
    }
}
