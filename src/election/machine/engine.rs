//! How a machine takes inputs in, and the order in which it applies its rules.

use std::collections::VecDeque;
use std::mem::discriminant;

use super::state::{Life, Machine};
use crate::Error;
use crate::election::policy::request_for;
use crate::election::safety::{Kernel, KnownObject, Owner, Stage};
use crate::election::{Command, Engine, Id, Input, Leader, Now, Output, Overview, Reply, StopReason};
use crate::format::record::Stored;
use crate::format::succession::Succession;
use crate::time::Moment;

#[derive(Clone, Copy)]
enum Source {
    Watch,
    Reply,
}

impl Engine for Machine {
    fn handle(&mut self, now: &Now, input: Input) {
        let watched = |id| self.views.iter().position(|view| view.watch.is(id));
        match input {
            Input::Command { term, command, .. } => {
                self.review_term(now);
                if term.is_none_or(|term| term == self.term.number()) {
                    self.obey(now, command);
                }
            }
            Input::Reply(id, reply) => self.handle_reply(now, id, &reply),
            Input::Changed(id, change) => {
                let Some(index) = watched(id) else { return };
                if self.views[index].handle_change(now.at, change, &mut self.out)
                    && index < self.config.objects
                {
                    self.observe(now, index, Source::Watch);
                }
            }
            Input::WatchEnded(id, result) => {
                let Some(index) = watched(id) else { return };
                self.views[index].watch.ended(now.at, result, &mut self.out);
            }
            Input::Ranked { key, outranked } => self.with_policies(now, |policies, situation| {
                for policy in policies.iter_mut() {
                    policy.on_ranking(situation, &key, outranked);
                }
            }),
            Input::GroupChanged(..) => {}
            Input::Datagram(datagram) => self.handle_datagram(now, datagram),
        }
        self.review_term(now);
    }

    /// It goes on until nothing more follows from the rules.
    fn advance(&mut self, now: &Now) -> Moment {
        while !matches!(self.life, Life::Finished) {
            now.take_next(); // Forgets the times at which the last pass wanted to be woken.
            let before = self.fingerprint();
            self.fail_overdue_requests(now);
            self.review_term(now);
            self.tend_deputies(now);
            self.move_on(now);
            if !matches!(self.life, Life::Finished) {
                self.send_requests(now);
            }
            if let Some(verdict) = self.policies.iter().find_map(|policy| policy.verdict()) {
                self.leave(now, verdict.err());
            }
            self.report(now);
            if before == self.fingerprint() {
                return now.take_next();
            }
        }
        Moment::NEVER
    }

    fn outputs(&mut self) -> &mut VecDeque<Output> {
        &mut self.out.queue
    }

    /// The rules run after each input, so that the program is told of each holder.
    fn batch(&self) -> usize {
        1
    }

    fn overview(&self, now: Moment) -> Overview {
        Overview {
            leader: Leader::of(&self.kernel, now),
            signs_of_life: self.signs_of_life,
            is_cordoned: self.cordon.is_set(),
            ride: self.ride_report(),
            stays_as_deputy: self.peers.is_staying,
            idle_since: self.idleness.since(now),
            wait_ends: self.idleness.wait_ends(),
            ..Overview::default()
        }
    }

    fn follows(&self) -> Option<&Succession> {
        self.kernel.follows.as_deref()
    }

    #[cfg(test)]
    fn kernel(&self) -> Option<&Kernel> {
        Some(&self.kernel)
    }

    fn objects(&self) -> Vec<&Stored> {
        self.kernel.objects().iter().filter_map(KnownObject::stored).collect()
    }
}

impl Machine {
    fn obey(&mut self, now: &Now, command: Command) {
        self.orders.obey(command);
        match command {
            Command::Start => self.turns.started = true,
            Command::Stop => self.turns.started = false,
            Command::Pause => self.end_term(now, StopReason::SteppedDown),
            Command::Resume => {}
            Command::StepDown(pause) => {
                let has_term = !matches!(self.kernel.stage(), Stage::Following | Stage::Claiming(_));
                self.turns.step_down(now, pause, has_term);
                self.end_term(now, StopReason::SteppedDown);
            }
            Command::Lapsed => self.lose_term(now, StopReason::Expired),
            Command::Drained => self.finish_drain(now, Kernel::work_stopped),
            Command::Linger if self.config.alone => self.finish_drain(now, Kernel::work_stopped),
            Command::Linger => self.term.linger(now, &self.config),
            Command::ExtendGrace(grace) => self.term.extend_grace(grace),
            Command::Shutdown => self.leave(now, None),
        }
    }

    fn handle_reply(&mut self, now: &Now, id: Id, reply: &Reply) {
        if reply.result.is_ok() {
            self.reporter.alarm.note_success();
        }
        for index in 0..self.config.objects {
            if let Some(landed) = self.views[index].handle_reply(now.at, id, &reply.result, &mut self.out) {
                if let Some(date) = reply.server_time {
                    self.kernel.hear_date(landed.sent, date, reply.result.is_ok());
                }
                // A claim of ours is recognised in `observe`, from this reply or from the watch, whichever comes first.
                if landed.changed {
                    self.observe(now, index, Source::Reply);
                }
            }
        }
        self.handle_candidates_reply(now, id, reply);
    }

    fn observe(&mut self, now: &Now, index: usize, source: Source) {
        let stored = self.views[index].stored.clone();
        let object = &self.kernel.objects()[index];
        let was_ours = object.own().is_some();
        let was_claiming = object.has_unconfirmed_claim();
        let [old, new] = [object.stored(), stored.as_ref()].map(|stored| Some(stored?.record.claim.clone()));
        let was_known = object.owner() != Owner::Unknown;
        if index + 1 == self.config.objects {
            self.tokens.observe(object.stored(), stored.as_ref());
        }
        match (stored, source) {
            (None, Source::Watch) => self.kernel.observe_deletion(now.at, index),
            (stored, _) => self.kernel.observe(now.at, index, stored),
        }
        let records = self.kernel.objects().iter().filter_map(KnownObject::record);
        self.out.queue.extend(self.cordon.update(records, &self.config));
        self.note_renewal(now);
        self.note_holder();
        if old == new {
            self.reporter.overtaken[index] =
                self.reporter.overtaken[index].saturating_add(was_claiming.into());
            return;
        }
        // A holder that has been asked to yield renews too, but the lock is about to come free.
        let object = &self.kernel.objects()[index];
        let holds_on = matches!(object.owner(), Owner::Theirs { .. })
            && request_for(self.kernel.objects(), object).is_none();
        self.signs_of_life += u64::from(was_known && holds_on);
        self.note_signs_of_work(now, index);
        self.reporter.overtaken[index] = 0;
        self.released = was_ours && new.as_ref().is_some_and(|new| new.is_free());
        if let Some(new) = new {
            for policy in &mut self.policies {
                policy.on_claim(now, index, old.as_deref(), &new);
            }
        }
    }

    /// It changes when a pass over the rules has done something that may let another rule act.
    fn fingerprint(&self) -> impl PartialEq + use<> {
        (
            self.out.queue.len(),
            discriminant(&self.kernel.stage()),
            discriminant(&self.life),
            self.reporter.needs_proof,
        )
    }

    fn move_on(&mut self, now: &Now) {
        match self.kernel.stage() {
            Stage::Following if matches!(self.life, Life::Leaving { .. }) => self.try_to_finish(now),
            Stage::Following => self.try_to_campaign(now),
            Stage::Claiming(_) => self.try_to_begin(now),
            Stage::Leading(..) if self.cordon.is_set() || self.is_asked_to_yield(now) => {
                self.end_term(now, StopReason::Yielded)
            }
            Stage::Draining(..) | Stage::Lost => self.review_drain(now),
            _ => {}
        }
    }

    /// Those that have outlived their own time limit, as one to a custom lock might.
    fn fail_overdue_requests(&mut self, now: &Now) {
        while let Some(id) = self.views.iter().find_map(|view| view.overdue(now, &self.out)) {
            self.out.push(Output::Cancel(id));
            let silence = self.config.timing.renew_deadline();
            self.handle_reply(
                now,
                id,
                &Reply::failed(Error::other(format_args!("the lock gave no answer within {silence:?}"))),
            );
        }
    }

    fn report(&mut self, now: &Now) {
        for index in 0..self.config.objects {
            let view = &self.views[index];
            if view.writes.failure().is_some_and(|(_, at)| view.heard > at)
                && self.is_anothers_by_right(now, index)
            {
                self.views[index].writes.forgive(); // We had no need of that write after all.
            }
        }
        self.reporter.report(now, &self.kernel, &self.views, self.is_campaigning(now), &mut self.out);
        self.report_wait(now);
    }

    fn is_anothers_by_right(&self, now: &Now, index: usize) -> bool {
        let object = &self.kernel.objects()[index];
        object.is_held(now)
            && object
                .claim()
                .is_some_and(|claim| claim.holder != self.config.identity || claim.mark.is_some())
            && !self.policies.iter().any(|policy| policy.contests(&self.situation(now), index))
    }
}
