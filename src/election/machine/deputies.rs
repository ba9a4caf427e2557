//! Joins the two policies for deputies to the kernel.

use std::time::Duration;

use super::state::Machine;
use crate::election::leader::RideReport;
use crate::election::policy::PolicyRequest;
use crate::election::policy::deputies::{DeputyRequest, Dismissal};
use crate::election::safety::{Kernel, Write};
use crate::election::{Now, Op, Output};
use crate::format::datagram::{Datagram, DatagramKind};
use crate::format::record::Remark;
use crate::format::roster::Peer;
use crate::format::succession::Why;

impl Machine {
    pub(super) fn handle_datagram(&mut self, now: &Now, datagram: Datagram) {
        if datagram.kind == DatagramKind::Ping {
            self.idleness.note_work(now.at, now.at + self.config.timing.lease_duration());
            let mut volunteer = std::mem::take(&mut self.peers.volunteer);
            let answer = volunteer.hear(&self.situation(now), datagram);
            self.peers.volunteer = volunteer;
            if let Some(answer) = answer {
                self.grant_for_deputies(now, answer);
            }
        } else {
            self.kernel.hear_answer(now.at, &datagram);
            self.peers.recruits.hear(now, &datagram);
        }
    }

    pub(super) fn tend_deputies(&mut self, now: &Now) {
        let config = self.config.clone();
        let Some(settings) = &config.deputies else { return };
        let mut peers = std::mem::take(&mut self.peers);
        let situation = self.situation(now);
        let mut requests = peers.recruits.requests(&situation, settings);
        requests.extend(peers.volunteer.requests(&situation, settings));
        peers.dismissal = peers.recruits.dismissal(&situation).map(|(_, dismissal)| dismissal);
        self.kernel.want_deputies(peers.recruits.next_list(&situation));

        let roster = self.kernel.objects()[0].claim().and_then(|claim| claim.roster.as_ref());
        let leader =
            roster.map(|roster| &roster.leader).filter(|leader| leader.elector != settings.us.elector);
        if !peers.recruits.peers().chain(leader).eq(&peers.trusted) {
            peers.trusted = peers.recruits.peers().chain(leader).cloned().collect();
            self.out.push(Output::Trust(peers.trusted.clone()));
        }
        self.peers = peers;
        for request in requests {
            self.grant_for_deputies(now, request);
        }
    }

    fn grant_for_deputies(&mut self, now: &Now, request: DeputyRequest) {
        let dispatch = match request {
            DeputyRequest::Ping(peer) => self.kernel.ping(now.at, &peer),
            DeputyRequest::Answer { ping, kind } => self.kernel.answer(now.at, &ping, kind),
            DeputyRequest::Vote => return self.write_as_deputy(now, |kernel| kernel.vote(now)),
            DeputyRequest::CutShort => {
                return self.write_as_deputy(now, |kernel| kernel.cut_short(now, Why::Silence));
            }
            DeputyRequest::Offer(offer) => {
                return self.grant(now, PolicyRequest::Remark(0, Remark::Offer(offer)));
            }
            DeputyRequest::Warn(text) => return self.out.push(Output::Warning(text)),
        };
        self.out.queue.extend(dispatch.map(Output::Dispatch));
    }

    /// The kernel binds us by the permit, so we ask for it only when it can be sent.
    fn write_as_deputy(&mut self, now: &Now, permit: impl FnOnce(&mut Kernel) -> Option<Write>) {
        if self.views[0].can_write(now, &self.out)
            && let Some(write) = permit(&mut self.kernel)
        {
            self.views[0].send(now, Op::Write(write), &mut self.out);
        }
    }

    pub(super) fn must_stay_as_deputy(&self, now: &Now) -> bool {
        self.peers.volunteer.must_stay(&self.situation(now))
    }

    pub(super) fn resign_as_deputy(&mut self, now: &Now) {
        for request in self.peers.volunteer.resign() {
            self.grant_for_deputies(now, request);
        }
    }

    /// How soon an unanswered write is repeated while our term rests on a silent deputy's last promise.
    pub(super) fn rush(&self) -> Option<Duration> {
        let settings =
            self.config.deputies.as_ref().filter(|_| self.peers.dismissal == Some(Dismissal::Urgent))?;
        Some(settings.promise_lasts(&self.config.timing) / 8)
    }

    /// With deputies, most extensions come from a promise, and a renewal need not give one.
    pub(super) fn note_renewal(&mut self, now: &Now) {
        let sent = self.kernel.term_ends().and(self.kernel.objects()[0].own()).map(|own| own.sent);
        if let Some(sent) = sent.filter(|&sent| self.config.deputies.is_some() && sent > self.peers.renewed) {
            self.peers.renewed = sent;
            self.out.push(Output::Renewed(Some(now.at - sent)));
            if self.kernel.ride().is_some() {
                self.reporter.at_risk_since = None;
            }
        }
    }

    pub(super) fn ride_report(&self) -> Option<RideReport> {
        self.config.deputies.as_ref()?;
        let roster = self.kernel.own_roster();
        let is_listed = |peer: &&Peer| roster.is_some_and(|roster| roster.listing(peer.elector).is_some());
        let deputies = self.peers.recruits.wanted().iter().filter(is_listed).count();
        Some(RideReport { deputies, ends: self.kernel.ride().map(|ride| ride.ends) })
    }
}
