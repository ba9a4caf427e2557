//! The guarantees, as an observer who knows the true time and every write would check them.

use std::collections::BTreeMap;
use std::fmt;
use std::sync::LazyLock;
use std::time::Duration;

use super::node::DRAIN_LIMIT;
use super::server::Network;
use super::world::{Happening, Pid, World};
use super::{secs, vacancy};
use crate::Timing;
use crate::election::StopReason;
use crate::format::record::Claim;
use crate::time::Moment;

/// With `BREACH=N`, only a breach of guarantee N counts. That is how a broken rule is hunted.
pub static HUNTED: LazyLock<Option<u8>> = LazyLock::new(|| std::env::var("BREACH").ok()?.parse().ok());

#[derive(Default)]
pub struct Checks {
    pub tamperings: Vec<Tampering>,
    /// The server is told wrong times, and so takes the Lease from live holders.
    pub server_is_misled: bool,
    /// For each object, when its claim last changed, and by whose write if by one of ours.
    pub changed: BTreeMap<usize, (Duration, Option<Pid>)>,
    /// The version of each tenure's first write.
    first_writes: BTreeMap<String, u64>,
    /// A candidate has written a request to yield.
    pub asked: bool,
    last_term: Reign,
    overlapping: bool,
    /// For how long two have led, as guarantee 6 allows.
    pub excused: Duration,
}

pub struct Tampering {
    pub object: usize,
    pub version: u64,
    /// It left no holder's record behind, so a newcomer has nothing to wait for.
    pub erased: bool,
}

/// Where a term lies in the chain of writes.
#[derive(Clone, Copy, Default)]
pub struct Reign {
    pub first_write: u64,
    pub token: u64,
}

impl World {
    pub fn check(&mut self, guarantee: u8, holds: bool, violation: fmt::Arguments<'_>) {
        if !holds && self.violation.is_none() && HUNTED.is_none_or(|hunted| hunted == guarantee) {
            self.log(format_args!("VIOLATION: {violation}"));
            self.violation = Some(format!("guarantee {guarantee}: {violation}"));
        }
    }

    /// Everyone who believes that nobody else can lead. client-go counts as `usize::MAX`.
    pub fn leaders(&self) -> Vec<usize> {
        let ours = (0..self.nodes.len()).filter(|&node| self.nodes[node].has_time_left(self.now));
        ours.chain(self.go.iter().filter(|go| go.leads_until > self.now).map(|_| usize::MAX)).collect()
    }

    pub fn pass_time(&mut self, until: Duration) {
        self.checks.overlapping = self.checks.overlapping && self.leaders().len() > 1;
        if self.checks.overlapping {
            self.checks.excused += until - self.now;
        }
        self.now = until;
    }

    /// Looks again and again, once it has been started.
    pub fn check_vacancy(&mut self) {
        self.after(vacancy::EVERY, Happening::CheckVacancy);
        let (now, server) = (self.now, &self.server);
        let is_go_cut_off = self.go.as_ref().is_some_and(|go| now < go.cut_until);
        if self.network != Network::default()
            || server.refusal.is_some()
            || server.read_only.is_some()
            || is_go_cut_off
        {
            self.vacancies.note_storm(now);
        }
        let candidates = || self.nodes.iter().enumerate().filter(|(_, node)| node.spec.transfer.is_none());
        for (index, _) in candidates().filter(|(_, node)| node.is_in_trouble(now)) {
            self.vacancies.note_sick(index, now);
        }
        let longest =
            |of: fn(&Timing) -> Duration| candidates().map(|(_, node)| of(&node.spec.timing)).max().unwrap();
        let lease =
            longest(Timing::lease_duration).max(secs(self.go.as_ref().map_or(0, |go| go.lease.into())));
        let slowest = candidates().map(|(_, node)| node.spec.rate).fold(1.0, f64::min);
        let limit = (lease + longest(Timing::retry_period) * 3).div_f64(slowest);
        let is_served = !self.leaders().is_empty()
            || self.nodes.iter().any(|node| node.work.is_some() && node.spec.drain > DRAIN_LIMIT);
        if let Err(breach) = self.vacancies.check(now, limit, &[!is_served]) {
            self.check(9, false, format_args!("{breach}"));
        }
    }

    /// An overlap can only start where a term begins or is extended.
    pub fn check_one_leader(&mut self) {
        let leaders = self.leaders();
        let reign = |leader: usize| match self.nodes.get(leader) {
            Some(node) => node.work.as_ref().unwrap().reign,
            None => self.go.as_ref().unwrap().reign,
        };
        let excused =
            |a: usize| leaders.iter().all(|&b| a == b || self.was_erased_between(reign(a), reign(b)));
        let holds = leaders.iter().copied().all(excused);
        self.checks.overlapping = leaders.len() > 1;
        self.check(1, holds, format_args!("two leaders: {leaders:?}"));
    }

    /// The one overlap that guarantee 6 excuses. The earlier leader must still stop when it hears of
    /// it, and a later one that saw the holder must still wait: each has its own check.
    fn was_erased_between(&self, a: Reign, b: Reign) -> bool {
        let is_between = |version| {
            (a.first_write..b.token).contains(&version) || (b.first_write..a.token).contains(&version)
        };
        self.checks.tamperings.iter().any(|tampering| tampering.erased && is_between(tampering.version))
    }

    /// Whether a hand from outside has been at the record of this node's term.
    pub fn was_tampered_with(&self, node: usize) -> bool {
        let node = &self.nodes[node];
        let touches = |tampering: &Tampering| {
            node.spec.objects.contains(&tampering.object)
                && node.work.as_ref().is_none_or(|work| tampering.version > work.reign.first_write)
        };
        self.checks.server_is_misled || self.checks.tamperings.iter().any(touches)
    }

    pub fn reign(&self, tenure: &str, token: u64) -> Reign {
        Reign { first_write: self.checks.first_writes.get(tenure).copied().unwrap_or_default(), token }
    }

    pub fn check_new_term(&mut self, node: usize, reign: Reign, clock: Moment) {
        let last = std::mem::replace(&mut self.checks.last_term, reign);
        let rises = reign.token > last.token || self.was_erased_between(reign, last);
        self.check(7, rises, format_args!("token {} follows {}", reign.token, last.token));
        let waited = clock >= self.nodes[node].vanished_until;
        self.check(6, waited, format_args!("n{node} did not wait out a holder that vanished"));
        self.vacancies.note_term(0, self.now);
        self.terms.push((self.now, node, reign.token));
    }

    /// A term has begun, or has been extended.
    pub fn check_promise(&mut self, index: usize, until: Moment) {
        let node = &self.nodes[index];
        let sent =
            node.spec.objects.iter().map(|object| node.claims_sent.get(object).copied()).min().flatten();
        let earned = sent.is_some_and(|sent| until <= sent + node.spec.timing.renew_deadline());
        self.check(2, earned, format_args!("n{index}'s term outlasts the deadline of its last write"));
        self.check_one_leader();
    }

    pub fn check_stop(&mut self, node: usize, reason: StopReason) {
        let has_cause =
            !matches!(reason, StopReason::Replaced | StopReason::Deleted) || self.was_tampered_with(node);
        self.check(6, has_cause, format_args!("n{node} was {reason} with no tampering"));
        let is_asked = self.nodes[node].spec.coordinated || self.checks.asked;
        self.check(
            10,
            reason != StopReason::Yielded || is_asked,
            format_args!("n{node} yielded though nobody had asked"),
        );
        self.stops.push((self.now, node, reason));
    }

    /// A write of one of our electors is about to change the claim in an object.
    pub fn check_write(&mut self, pid: Pid, object: usize, old: &Claim, new: &Claim) {
        let (node, name) = (&self.nodes[pid.node], pid.node);
        let (since, writer) = self.checks.changed.get(&object).copied().unwrap_or_default();
        let is_own = writer == Some(pid);
        let is_named = old.holder == node.spec.identity;
        let is_granted = is_named && (node.spec.reclaim || node.spec.coordinated);
        if new.is_free() {
            let is_held = node.life == pid.life
                && node.work.as_ref().is_some_and(|work| Some(&work.tenure) == old.tenure.as_ref());
            self.check(
                5,
                is_own || is_granted,
                format_args!("n{name} released a record that it did not write"),
            );
            return self.check(5, !is_held, format_args!("n{name} released the lock under its work"));
        }
        if is_own && old.tenure == new.tenure {
            self.check(
                4,
                old.renewed != new.renewed,
                format_args!("n{name} renewed with no change that client-go sees"),
            );
        } else if !is_own && !old.is_free() && !new.waiting && !is_granted {
            let stated =
                old.seconds.map_or(node.spec.timing.lease_duration(), |seconds| secs(seconds.into()));
            let waited = node.clock(self.now) - node.clock(since) >= stated;
            self.check(
                if is_named { 4 } else { 3 },
                waited,
                format_args!("n{name} took {}'s record early", old.holder),
            );
        }
        self.checks
            .first_writes
            .entry(new.tenure.clone().unwrap_or_default())
            .or_insert(self.server.revision + 1);
    }
}
