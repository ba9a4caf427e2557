//! Coordinated election: we stand as a LeaseCandidate, and the API server names the holder.

use std::time::Duration;

use super::Machine;
use super::half::Half;
use super::io::{Id, Op, Outbox, Reply};
use super::now::{Now, project};
use super::rule::{Rule, keep};
use super::view::View;
use crate::Error;
use crate::error::Kind;
use crate::record::Claim;
use crate::time::{Moment, format_time, parse_time};

/// The server collects candidates that have not been renewed for half an hour.
const RENEW_EVERY: Duration = Duration::from_secs(300);
/// A ping must be answered within 5 s.
const SLOWEST_POLL: Duration = Duration::from_secs(2);
/// The server ranks equal versions by the second in which their candidates were created, and those of
/// one second at random. So whoever yields withdraws for this long, and comes back ranking last.
const STAND_BACK: Duration = Duration::from_secs(1);

pub struct Candidacy {
    pub view: View,
    /// When our last successful registration or renewal was sent.
    renewed: Option<Moment>,
    /// We have tried to register, so the object may be ours to remove.
    stood: bool,
    /// The latest that the server's clock can have shown at a moment of ours.
    server_clock: Option<(i64, Moment)>,
}

impl Candidacy {
    pub fn new(object: usize) -> Self {
        Self { view: View::new(object), renewed: None, stood: false, server_clock: None }
    }

    /// `Date` is cut to whole seconds and stamped after we sent the request, so one second more,
    /// at the time of sending, is an upper bound. Erring late only lengthens our lease.
    pub fn note_server_time(&mut self, reply: &Reply, sent: Moment) {
        // An error may come from a proxy, dated by the proxy's clock.
        let is_servers = reply.result.is_ok() || !keep(Rule::NoTimeFromErrors);
        let is_latest = self.server_clock.is_none_or(|(_, then)| sent >= then);
        if let Some(seconds) = reply.server_time.filter(|_| is_servers && is_latest) {
            self.server_clock = Some((seconds.saturating_add(1).saturating_mul(1_000_000), sent));
        }
    }

    /// Returns the error that ends the election, if the server turns out to lack the feature.
    pub fn handle_reply(&mut self, now: &Now, id: Id, mut reply: Reply, out: &mut Outbox) -> Option<Error> {
        if reply.result.is_ok() && reply.server_time.is_none() {
            let message =
                "the reply has no Date header, which coordinated election needs: make the proxy pass it on";
            reply.result = Err(Error::invalid(message));
        }
        let landed = self.view.handle_reply(now.at, id, &reply.result, out)?;
        self.note_server_time(&reply, landed.sent);
        if landed.wrote {
            self.renewed = matches!(reply.result, Ok(Some(_))).then_some(landed.sent);
        }
        reply.result.err().filter(|error| error.kind() == Kind::Unsupported && !self.view.is_known())
    }

    /// Whether our candidate exists, or may be about to.
    pub fn is_standing(&self) -> bool {
        self.stood && (self.view.stored.is_some() || self.view.is_writing() || self.view.is_outdated())
    }

    /// Clocks drift, so an old reading of the server's is not written into a Lease.
    fn knows_server_time(&self, now: &Now, fresh_for: Duration) -> bool {
        self.server_clock.is_some_and(|(_, then)| now.at < then + fresh_for)
    }
}

impl Machine {
    /// The time to write into records.
    pub(super) fn wall_clock(&self, now: &Now) -> i64 {
        match self.candidacy.as_ref().and_then(|candidacy| candidacy.server_clock) {
            Some(reading) if keep(Rule::FollowServerClock) => project(reading, now.at),
            _ => now.wall,
        }
    }

    pub(super) fn is_appointed(&self, now: &Now, half: &Half) -> bool {
        let knows_time = |candidacy: &Candidacy| candidacy.knows_server_time(now, self.lease());
        self.is_named(now, half) && self.candidacy.as_ref().is_some_and(knows_time)
    }

    /// The server never rewrites an expired Lease that names its favourite, so a record that an
    /// earlier process left in our name is ours once it has been waited out. That holds even if it
    /// prefers another, who may have left: we then release, and only that clears the preference.
    fn is_named(&self, now: &Now, half: &Half) -> bool {
        let owes_release = half.own.is_some()
            && matches!(self.phase, super::phase::Phase::Following)
            && self.server_prefers_another(half);
        half.claim().is_some_and(|claim| claim.holder == self.config.identity)
            && !owes_release
            && half.is_open(now, &self.config)
    }

    pub(super) fn server_prefers_another(&self, half: &Half) -> bool {
        let preferred = half.view.record().and_then(|record| record.preferred.as_deref());
        self.candidacy.is_some() && preferred.is_some_and(|preferred| preferred != self.config.identity)
    }

    /// How long to stay out of the election after yielding.
    pub(super) fn rest_after_yielding(&self) -> Duration {
        if self.candidacy.is_some() { STAND_BACK } else { Duration::ZERO }
    }

    /// The candidate goes before the release does, or the server would name us again.
    pub(super) fn is_withdrawing(&self, now: &Now) -> bool {
        let on_its_way =
            |candidacy: &Candidacy| candidacy.is_standing() && candidacy.view.writes.failure().is_none();
        !self.is_campaigning(now) && self.candidacy.as_ref().is_some_and(on_its_way)
    }

    /// Registers, answers pings, renews and withdraws.
    pub(super) fn tend_candidacy(&mut self, now: &Now) {
        let (Some(_), [lease]) = (&self.candidacy, &self.halves[..]) else { return };
        // The Lease is read first, so that an appointment can be told from an old record.
        let stands = self.is_campaigning(now) && lease.view.is_known();
        let needs_time = stands && self.is_named(now, lease) && !self.is_appointed(now, lease);
        let election_is_on = stands && lease.own.is_none() && !lease.is_held(now, &self.config);
        let (wall, idle) = (self.wall_clock(now), self.lease().saturating_mul(2));
        let Some(candidacy) = &mut self.candidacy else { return };

        let record = candidacy.view.record();
        let ping = record
            .and_then(|record| record.pinged.filter(|&ping| Some(ping) >= parse_time(&record.claim.renewed)));
        let due = record.is_none()
            || ping.is_some()
            || candidacy.renewed.is_none_or(|at| now.reached(at + RENEW_EVERY));
        if stands && due && candidacy.view.can_write(now, &self.out) {
            let renewed = format_time(ping.map_or(wall, |ping| wall.max(ping.saturating_add(1))));
            candidacy.stood = true;
            candidacy.view.write(now, Claim { renewed, ..Claim::default() }.into(), &mut self.out);
        } else if !stands && candidacy.stood && record.is_some() && candidacy.view.can_write(now, &self.out) {
            candidacy.view.send(now, Op::Delete, &mut self.out);
        } else if !stands && record.is_none() {
            candidacy.view.writes.forgive();
        }

        let poll =
            if needs_time { Duration::ZERO } else { self.config.timing.retry_period().min(SLOWEST_POLL) };
        let quiet = if needs_time || election_is_on { poll } else { idle };
        candidacy.view.refresh(now, quiet, poll, &mut self.out);
    }
}
