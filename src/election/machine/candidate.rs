//! The requests about our LeaseCandidate, in coordinated election. Its view comes after those of the lock.

use super::state::Machine;
use crate::Error;
use crate::election::policy::CandidateRequest;
use crate::election::{Id, Now, Op, Reply};
use crate::error::Kind;
use crate::format::time::format_time;

impl Machine {
    pub(super) fn grant_for_candidate(&mut self, now: &Now, request: CandidateRequest) {
        let Some(view) = self.views.get_mut(self.config.objects) else { return };
        let out = &mut self.out;
        match request {
            CandidateRequest::Refresh { quiet, poll } => view.refresh(now, quiet, poll, out),
            CandidateRequest::Forgive => view.writes.forgive(),
            _ if !view.can_write(now, out) => {}
            CandidateRequest::Withdraw => view.send(now, Op::Withdraw, out),
            CandidateRequest::Stand { ping } => {
                let after_ping = ping.map_or(0, |ping| ping.saturating_add(1));
                let renewed = format_time(self.kernel.wall(now).max(after_ping));
                view.send(now, Op::Stand { previous: view.stored.clone(), renewed }, out);
            }
        }
    }

    pub(super) fn handle_candidates_reply(&mut self, now: &Now, id: Id, reply: &Reply) {
        let Some(view) = self.views.get_mut(self.config.objects) else { return };
        let result = match reply.server_time {
            None if reply.result.is_ok() => Err(Error::invalid(
                "the reply has no Date header, which coordinated election needs: make the proxy pass it on",
            )),
            _ => reply.result.clone(),
        };
        let Some(landed) = view.handle_reply(now.at, id, &result, &mut self.out) else { return };
        if let Some(date) = reply.server_time {
            self.kernel.hear_date(landed.sent, date, reply.result.is_ok());
        }
        match result.as_ref().map(Option::is_some) {
            Err(error) if error.kind() == Kind::Unsupported && !view.is_known() => {
                self.leave(now, Some(error.clone()))
            }
            Ok(_) if !landed.wrote => {}
            result => {
                for policy in &mut self.policies {
                    policy.on_candidate_reply(landed.sent, result);
                }
            }
        }
    }
}
