//! What a machine sends: the policies' requests, claims and releases, and the reads that keep its views fresh.

use std::time::Duration;

use super::state::{Life, Machine};
use crate::election::net::schedule;
use crate::election::policy::{LeavingWork, PolicyRequest, request_for};
use crate::election::safety::Owner;
use crate::election::{Mode, Now, Op, Output};

impl Machine {
    pub(super) fn send_requests(&mut self, now: &Now) {
        let give_up_at = if let Life::Leaving { give_up_at, .. } = self.life { give_up_at } else { None };
        if let Some(ends) = schedule::must_write_by(now, &self.kernel, give_up_at) {
            let all_attempts = self.views.iter_mut().flat_map(|view| [&mut view.reads, &mut view.writes]);
            for attempts in all_attempts {
                attempts.hurry(ends, &self.config.timing);
            }
        }
        self.views[0].writes.rush = self.rush();
        let requests: Vec<_> = self.with_policies(now, |policies, situation| {
            policies.iter_mut().flat_map(|policy| policy.requests(situation)).collect()
        });
        for request in requests {
            self.grant(now, request);
        }
        for index in 0..self.config.objects {
            self.write(now, index);
            let view = &self.views[index];
            let leaving = !matches!(self.life, Life::Running);
            let may_have_to_release = leaving && self.has_unsettled_claim(index) && !view.is_writing();
            let (quiet, poll) = if may_have_to_release || self.reporter.needs_proof {
                (Duration::ZERO, Duration::ZERO)
            } else {
                schedule::silence_allowed(now, &self.kernel, index, view, self.is_campaigning(now))
            };
            self.views[index].refresh(now, quiet, poll, &mut self.out);
        }
    }

    pub(super) fn grant(&mut self, now: &Now, request: PolicyRequest) {
        match request {
            PolicyRequest::Remark(index, remark) => {
                if let Some(write) =
                    self.kernel.remark(index, remark).filter(|_| self.views[index].can_write(now, &self.out))
                {
                    self.views[index].send(now, Op::Write(write), &mut self.out);
                    self.remarked = true;
                }
            }
            PolicyRequest::Rank(key) => self.out.push(Output::Rank(key)),
            PolicyRequest::Candidate(request) => self.grant_for_candidate(now, request),
        }
    }

    fn write(&mut self, now: &Now, index: usize) {
        let claims = schedule::is_claim_due(now, &self.kernel, index) || self.peers.dismissal.is_some();
        let releases =
            self.wants_to_release(now, index) && self.clean_up(now) != LeavingWork::BeforeReleasing;
        if let Some(write) = self.parting_claim(now)
            && self.views[index].can_write(now, &self.out)
        {
            return self.views[index].send(now, Op::Write(write), &mut self.out);
        }
        if !(claims || releases) || !self.views[index].can_write(now, &self.out) {
            return;
        }
        let write = if claims {
            self.kernel.claim(now, index)
        } else {
            let ask = request_for(self.kernel.objects(), &self.kernel.objects()[index]).cloned();
            self.kernel.release(now, index, ask)
        };
        self.remarked = false;
        if let Some(write) = write {
            self.views[index].send(now, Op::Write(write), &mut self.out);
        }
    }

    pub(super) fn parting_claim(&self, now: &Now) -> Option<crate::election::safety::Write> {
        self.kernel.take_leave(now).filter(|_| !self.wants_to_release(now, 0))
    }

    pub(super) fn wants_to_release(&self, now: &Now, index: usize) -> bool {
        let object = &self.kernel.objects()[index];
        let declines_appointment = self.config.mode == Mode::Coordinated && !self.is_campaigning(now);
        (matches!(self.life, Life::Running) || self.config.release_on_shutdown)
            && (object.owner() != Owner::Granted || declines_appointment)
            && self.kernel.may_release(now, object)
    }
}
