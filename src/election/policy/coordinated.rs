//! Coordinated election: we stand as a LeaseCandidate, and the API server names the holder.

use std::time::Duration;

use super::interface::{Chore, Notice, Policy, Scene};
use super::turns::RANK_APART;
use crate::Error;
use crate::election::io::{Id, Op, Reply, Target};
use crate::election::net::{Outbox, View};
use crate::election::now::Now;
use crate::election::safety::{Object, Owner, Stage};
use crate::error::Kind;
use crate::format::record::Remark;
use crate::format::time::{format_time, parse_time};
use crate::time::Moment;

/// The server collects candidates that have not been renewed for half an hour.
const RENEW_EVERY: Duration = Duration::from_secs(300);
/// A ping must be answered within 5 s.
const SLOWEST_POLL: Duration = Duration::from_secs(2);

pub struct Candidacy {
    view: View,
    /// When our last successful registration or renewal was sent.
    renewed: Option<Moment>,
    /// We have tried to register, so the object may be ours to remove.
    stood: bool,
    /// When to delete our candidate and create it again, so that it cannot tie with the new holder's.
    requeue_at: Option<Moment>,
    /// The latest that the server's clock can have shown at a moment of ours.
    server_clock: Option<(i64, Moment)>,
}

impl Candidacy {
    pub fn new() -> Self {
        Self {
            view: View::new(Target::Candidate),
            renewed: None,
            stood: false,
            requeue_at: None,
            server_clock: None,
        }
    }

    /// `Date` is cut to whole seconds and stamped after we sent the request, so one second more,
    /// at the time of sending, is an upper bound. Erring late only lengthens our lease.
    fn note_server_time(&mut self, reply: &Reply, sent: Moment) {
        // An error may come from a proxy, dated by the proxy's clock.
        let is_servers = reply.result.is_ok();
        let is_latest = self.server_clock.is_none_or(|(_, then)| sent >= then);
        if let Some(seconds) = reply.server_time.filter(|_| is_servers && is_latest) {
            self.server_clock = Some((seconds.saturating_add(1).saturating_mul(1_000_000), sent));
        }
    }

    /// Fails if the server turns out to lack the feature.
    fn handle_reply(&mut self, now: &Now, id: Id, reply: &Reply, out: &mut Outbox) -> Result<(), Error> {
        let result = match reply.server_time {
            None if reply.result.is_ok() => Err(Error::invalid(
                "the reply has no Date header, which coordinated election needs: make the proxy pass it on",
            )),
            _ => reply.result.clone(),
        };
        let Some(landed) = self.view.handle_reply(now.at, id, &result, out) else { return Ok(()) };
        self.note_server_time(reply, landed.sent);
        if result.as_ref().is_err_and(Error::is_forbidden)
            && self.requeue_at.take_if(|at| *at <= landed.sent).is_some()
        {
            self.view.writes.forgive(); // The Role may lack `delete`, which must not keep us from answering pings.
        }
        if landed.wrote {
            self.renewed = matches!(result, Ok(Some(_))).then_some(landed.sent);
        }
        result
            .err()
            .filter(|error| error.kind() == Kind::Unsupported && !self.view.is_known())
            .map_or(Ok(()), Err)
    }

    /// The server never rewrites an expired Lease that names its favourite, so a record that an
    /// earlier process left in our name is ours once it has been waited out. That holds even if it
    /// prefers another, who may have left: we then release, and only that clears the preference.
    fn is_named(&self, scene: &Scene<'_>, lease: &Object) -> bool {
        let owes_release = lease.own().is_some()
            && matches!(scene.kernel.stage(), Stage::Following)
            && self.yields(scene, lease);
        lease.claim().is_some_and(|claim| claim.holder == scene.kernel.config().identity)
            && !owes_release
            && lease.is_open(scene.now)
    }

    /// We cannot read the holder's candidate, so we make ours the younger one whether or not the two tie.
    fn must_requeue(&mut self, scene: &Scene<'_>, lease: &Object) -> bool {
        let (Some(at), Some(record)) = (self.requeue_at, lease.record()) else { return false };
        let is_us = |name: &str| name == scene.kernel.config().identity;
        let is_due = scene.now.reached_or_wake(at);
        if is_us(&record.claim.holder) || (is_due && self.view.stored.is_none() && !self.view.is_writing()) {
            self.requeue_at = None;
        }
        // Not while the server is about to appoint someone, who may be us.
        let is_settled = lease.is_held(scene.now) && !record.preferred.as_deref().is_some_and(is_us);
        self.requeue_at.is_some() && is_due && is_settled && self.stood
    }

    /// The time of the server's ping, if we have not renewed since.
    fn unanswered_ping(&self) -> Option<i64> {
        let spec = &self.view.stored.as_ref()?.object.as_ref()?["spec"];
        let time = |field: &str| parse_time(spec[field].as_str()?);
        time("pingTime").filter(|&ping| Some(ping) >= time("renewTime"))
    }
}

impl Policy for Candidacy {
    fn wants(&self, scene: &Scene<'_>, index: usize) -> bool {
        // Clocks drift, so an old reading of the server's is not written into a Lease.
        let fresh_for = scene.kernel.config().timing.lease_duration();
        self.is_named(scene, &scene.kernel.objects()[index])
            && self.server_clock.is_some_and(|(_, then)| scene.now.at < then + fresh_for)
    }

    fn yields(&self, scene: &Scene<'_>, lease: &Object) -> bool {
        let preferred = lease.record().and_then(|record| record.preferred.as_deref());
        preferred.is_some_and(|preferred| preferred != scene.kernel.config().identity)
    }

    /// Registers, answers pings, renews and withdraws.
    fn act(&mut self, scene: &Scene<'_>, out: &mut Outbox) -> Vec<(usize, Remark)> {
        let (now, lease, exists) = (scene.now, &scene.kernel.objects()[0], self.view.stored.is_some());
        // The Lease is read first, so that an appointment can be told from an old record.
        let is_read = lease.owner() != Owner::Unknown;
        // The server leaves an expired Lease with a favourite that answers its pings. If we answered while we
        // wait out a record in our own name, a crash loop of ours would keep the Lease idle for good.
        let is_predecessors = matches!(lease.owner(), Owner::Theirs { .. })
            && lease.is_held(now)
            && lease.claim().is_some_and(|claim| claim.holder == scene.kernel.config().identity);
        let stands = scene.campaigning && is_read && !is_predecessors;
        let requeues = self.must_requeue(scene, lease);
        let ping = self.unanswered_ping();
        let due =
            !exists || ping.is_some() || self.renewed.is_none_or(|at| now.reached_or_wake(at + RENEW_EVERY));
        if stands && due && !requeues && self.view.can_write(now, out) {
            let wall = self.wall_clock(now).unwrap_or(now.wall);
            let renewed = format_time(ping.map_or(wall, |ping| wall.max(ping.saturating_add(1))));
            self.stood = true;
            self.view.send(now, Op::Stand { previous: self.view.stored.clone(), renewed }, out);
        } else if (requeues || !stands && self.stood) && exists && self.view.can_write(now, out) {
            self.view.send(now, Op::Withdraw, out);
        } else if !stands && !exists {
            self.view.writes.forgive();
        }

        let needs_time = stands && self.is_named(scene, lease) && !self.wants(scene, 0);
        let election_is_on = stands && lease.own().is_none() && !lease.is_held(now);
        let poll = if needs_time { Duration::ZERO } else { out.timing.retry_period().min(SLOWEST_POLL) };
        let quiet =
            if needs_time || election_is_on { poll } else { out.timing.lease_duration().saturating_mul(2) };
        self.view.refresh(now, quiet, poll, out);
        Vec::new()
    }

    fn notice(&mut self, now: &Now, notice: &Notice<'_>, out: &mut Outbox) -> Result<(), Error> {
        match *notice {
            Notice::Answered(reply, sent) => self.note_server_time(reply, sent),
            Notice::Reply(id, reply) => self.handle_reply(now, id, reply, out)?,
            Notice::Changed { old, new: Some(new), .. } if old.is_none_or(|old| old.holder != new.holder) => {
                self.requeue_at = (!new.is_free()).then_some(now.at + RANK_APART);
            }
            _ => {}
        }
        Ok(())
    }

    /// The candidate goes before the release does, or the server would name us again.
    fn chore(&self, scene: &Scene<'_>) -> Chore {
        let may_exist = self.view.stored.is_some() || self.view.is_writing() || self.view.is_outdated();
        if scene.campaigning || !self.stood || !may_exist {
            Chore::None
        } else if self.view.writes.failure().is_some() {
            Chore::BeforeFinishing
        } else {
            Chore::BeforeReleasing
        }
    }

    /// The server judges expiry by its own clock, so the times that we write follow that.
    fn wall_clock(&self, now: &Now) -> Option<i64> {
        self.server_clock.map(|(micros, then)| micros.saturating_add((now.at - then).as_micros() as i64))
    }

    fn view(&self) -> Option<&View> {
        Some(&self.view)
    }

    fn view_mut(&mut self) -> Option<&mut View> {
        Some(&mut self.view)
    }
}
