//! The guarantees, as an observer who knows the true time and every write would check them.

use std::collections::{BTreeMap, BTreeSet};
use std::fmt;
use std::sync::LazyLock;
use std::time::Duration;

use super::network::Network;
use super::node::{Node, Reign};
use super::server::{Key, LEASE, TABLE};
use super::world::{Happening, Pid, World};
use super::{secs, vacancy};
use crate::Timing;
use crate::election::StopReason;
use crate::election::safety::invariant::{self, Replica};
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
    pub changed: BTreeMap<Key, (Duration, Option<Pid>)>,
    /// The version of each tenure's first write.
    first_writes: BTreeMap<String, u64>,
    /// The tenures whose long lease a deputy has cut short.
    cut_short: BTreeSet<String>,
    /// A candidate has written a request to yield.
    pub asked: bool,
    /// For each slot.
    last_terms: BTreeMap<usize, Reign>,
    /// The highest token of each form.
    tokens: BTreeMap<usize, u64>,
    overlapping: bool,
    /// For how long two have led, as guarantee 6 allows.
    pub excused: Duration,
}

pub struct Tampering {
    pub object: Key,
    pub version: u64,
    /// It left no holder's record behind, so a newcomer has nothing to wait for.
    pub erased: bool,
}

impl Checks {
    /// The store's versions have fallen, so those from before say nothing about later tokens and writes.
    pub fn forget_versions(&mut self) {
        self.last_terms.clear();
        self.tokens.clear();
        for tampering in &mut self.tamperings {
            tampering.version = u64::MAX;
        }
    }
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
        let ours = (0..self.nodes.len()).filter(|&node| self.nodes[node].at_work(self.now).count() > 0);
        ours.chain(self.go.iter().filter(|go| go.leads_until > self.now).map(|_| usize::MAX)).collect()
    }

    /// How many active terms each node has.
    pub fn shares(&self) -> Vec<usize> {
        let share = |node: &Node| node.at_work(self.now).filter(|work| work.ended_at.is_none()).count();
        self.nodes.iter().map(share).collect()
    }

    fn is_group(&self) -> bool {
        self.nodes.iter().any(|node| node.spec.is_member())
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
        let now = self.now;
        let server = &self.server;
        let count = self.nodes[0].spec.count;
        let nodes = || self.nodes.iter().enumerate().filter(|(_, node)| node.spec.transfer.is_none());
        let is_go_cut_off = self.go.as_ref().is_some_and(|go| now < go.cut_until);
        let is_server_sick =
            server.refusal.is_some() || server.read_only.is_some() || self.is_any_server_sick();
        if self.network != Network::default()
            || is_server_sick
            || is_go_cut_off
            || nodes().any(|(_, node)| node.spec.count != count)
        {
            self.vacancies.note_storm(now);
        }
        for (index, _) in nodes().filter(|(_, node)| node.is_in_trouble(now)) {
            self.vacancies.note_sick(index, now);
        }
        let longest =
            |of: fn(&Timing) -> Duration| nodes().map(|(_, node)| of(&node.spec.timing)).max().unwrap();
        let lease =
            longest(Timing::lease_duration).max(secs(self.go.as_ref().map_or(0, |go| go.lease.into())));
        let stated = server.objects.values().filter_map(|stored| stored.record.claim.seconds).max();
        let lease = lease.max(secs(stated.unwrap_or_default().into()));
        let slowest = nodes().map(|(_, node)| node.spec.rate).fold(1.0, f64::min);
        let limit = (lease + longest(Timing::retry_period) * 3).div_f64(slowest);

        let has_room = nodes()
            .any(|(index, node)| Some(index) != self.vacancies.patient() && node.work.len() < node.spec.cap);
        let mut is_waited_for =
            vec![has_room && self.go.as_ref().is_none_or(|go| go.leads_until <= now); count];
        for node in &self.nodes {
            let overrunning = node.work.iter().filter(|_| node.spec.overruns_grace());
            for work in node.at_work(now).chain(overrunning) {
                is_waited_for[work.slot.min(count - 1)] = false;
            }
        }
        if let Err(breach) = self.vacancies.check(now, limit, &is_waited_for) {
            self.check(9, false, format_args!("{breach}"));
        }
    }

    /// That of the proof for deputies, which assumes that nobody tampers with the Lease.
    pub fn check_invariant(&mut self) {
        let has_deputies = self.nodes.iter().any(|node| node.spec.deputies.is_some());
        let is_in_force = has_deputies && self.checks.tamperings.is_empty() && HUNTED.is_none();
        let Some(record) = self.server.objects.get(&LEASE).filter(|_| is_in_force) else { return };
        let replicas = self.nodes.iter().filter_map(|node| {
            let kernel = node.process.as_ref()?.stepper.as_ref()?.engine.kernel()?;
            Some(Replica { kernel, now: node.clock(self.now) })
        });
        if let Err(breach) = invariant::check(record, &Vec::from_iter(replicas)) {
            self.check(1, false, format_args!("{}", breach.trim_start_matches("guarantee 1: ")));
        }
    }

    /// An overlap can only start where a term begins or is extended. Another [form](super::node::Spec::form) cuts the keys up differently, so
    /// any shard of that may overlap this one.
    pub fn check_one_owner(&mut self, slot: usize, form: usize) {
        let ours = self.nodes.iter().flat_map(|node| {
            node.at_work(self.now)
                .filter(move |work| work.slot == slot || node.spec.form() != form)
                .map(|work| (work.reign, node.spec.form()))
        });
        let go = self.go.iter().filter(|go| go.leads_until > self.now).map(|go| (go.reign, form));
        let owners: Vec<_> = ours.chain(go).collect();
        let clashes = |(index, a): (usize, &(Reign, usize))| {
            owners[..index].iter().any(|b| (a.1 == form || b.1 == form) && !self.is_excused(a.0, b.0))
        };
        let holds = !owners.iter().enumerate().any(clashes);
        let is_group = self.is_group();
        self.checks.overlapping = !is_group && owners.len() > 1;
        self.check(
            if self.nodes.iter().any(|node| node.spec.rolling) {
                14
            } else if is_group {
                12
            } else {
                1
            },
            holds,
            format_args!("slot {slot} has two owners: {owners:x?}"),
        );
    }

    /// The one overlap that guarantee 6 excuses: a lock's record was erased between the two terms' writes, or in a
    /// group both the table and one of the two Leases were tampered with. The earlier owner must still stop when it
    /// hears of that, and a later one that saw the holder must still wait: each has its own check.
    fn is_excused(&self, a: Reign, b: Reign) -> bool {
        let was_touched = |object| self.checks.tamperings.iter().any(|tampering| tampering.object == object);
        if self.is_group() {
            return was_touched(TABLE) && [a, b].iter().any(|reign| was_touched(Key::Member(reign.id)));
        }
        let is_between = |version| {
            (a.first_write..b.token).contains(&version) || (b.first_write..a.token).contains(&version)
        };
        self.checks.tamperings.iter().any(|tampering| tampering.erased && is_between(tampering.version))
    }

    /// Whether a hand from outside has been at the record of this node's term.
    pub fn was_tampered_with(&self, node: usize) -> bool {
        let node = &self.nodes[node];
        let objects = node.objects();
        let touches = |tampering: &Tampering| {
            (objects.contains(&tampering.object) || (node.spec.rolling && tampering.object == TABLE))
                && node.work.last().is_none_or(|work| tampering.version > work.reign.first_write)
        };
        self.checks.server_is_misled || self.checks.tamperings.iter().any(touches)
    }

    pub fn check_new_term(&mut self, index: usize, slot: usize, tenure: &str, token: u64) -> Reign {
        let node = &self.nodes[index];
        let first_write = self.checks.first_writes.get(tenure).copied().unwrap_or_default();
        let reign = Reign { id: node.id, first_write, token };
        let waited =
            node.process.as_ref().is_some_and(|process| node.clock(self.now) >= process.vanished_until);
        let has_room = self.shares()[index] < node.spec.cap || !node.spec.is_member();
        let last = self.checks.last_terms.insert(slot, reign).unwrap_or_default();
        let form = node.spec.form();
        let is_rolling = self.nodes.iter().any(|node| node.spec.rolling);
        let is_above_other_forms =
            self.checks.tokens.iter().all(|(&other, &highest)| other == form || token > highest);
        self.checks.tokens.entry(form).and_modify(|highest| *highest = token.max(*highest)).or_insert(token);
        self.check(
            7,
            is_above_other_forms || !is_rolling,
            format_args!("token {token} is below one of another form"),
        );
        let rises = token > last.token || self.is_excused(reign, last);
        self.check(7, rises, format_args!("in slot {slot}, token {token} follows {}", last.token));
        self.check(6, waited, format_args!("n{index} did not wait out a holder that vanished"));
        self.check(12, has_room, format_args!("n{index} is over its cap"));
        self.vacancies.note_term(slot, self.now);
        self.silence.was_worked = self.now;
        self.terms.push((self.now, index, token, slot));
        reign
    }

    /// A term has begun, or has been extended.
    pub fn check_promise(&mut self, index: usize, slot: usize, until: Moment) {
        let node = &self.nodes[index];
        let claims_sent = &node.process.as_ref().unwrap().claims_sent;
        let sent = node.objects().iter().map(|object| claims_sent.get(object).copied()).min().flatten();
        let deadline = node.spec.timing.renew_deadline();
        let form = node.spec.form();
        let longest = node.spec.deputies.map_or(deadline, |(_, ride_out)| ride_out + deadline * 2);
        let earned =
            sent.is_some_and(|sent| until <= sent + longest) && until <= node.clock(self.now) + deadline;
        self.check(2, earned, format_args!("n{index}'s term outlasts the deadline of its last write"));
        self.check_one_owner(slot, form);
    }

    pub fn check_stop(&mut self, node: usize, slot: usize, reason: StopReason) {
        // A leader that was frozen may wake to its deputy's write while its last ordinary claim still allows work.
        let was_cut_short =
            self.nodes[node].work.last().is_some_and(|work| self.checks.cut_short.contains(&work.tenure));
        let has_cause = match reason {
            StopReason::Replaced => was_cut_short || self.was_tampered_with(node),
            StopReason::Deleted => self.was_tampered_with(node),
            _ => true,
        };
        self.check(6, has_cause, format_args!("n{node} was {reason} with no tampering"));
        let is_asked = self.nodes[node].spec.coordinated || self.checks.asked || self.is_group();
        self.check(
            10,
            reason != StopReason::Yielded || is_asked,
            format_args!("n{node} yielded though nobody had asked"),
        );
        self.stops.push((self.now, node, reason, slot));
    }

    /// A write of one of our electors is about to change the claim in an object.
    pub fn check_write(&mut self, pid: Pid, object: Key, old: &Claim, new: &Claim) {
        let node = &self.nodes[pid.node];
        let name = pid.node;
        if let Key::Member(_) = object {
            return;
        }
        let (since, writer) = self.checks.changed.get(&object).copied().unwrap_or_default();
        let is_own = writer == Some(pid);
        let is_named = old.holder == node.spec.identity;
        let is_granted = is_named && (node.spec.reclaim || node.spec.coordinated);
        if new.is_free() {
            let is_held = node.life == pid.life
                && node.work.last().is_some_and(|work| Some(&work.tenure) == old.tenure.as_ref());
            self.check(
                5,
                is_own || is_granted,
                format_args!("n{name} released a record that it did not write"),
            );
            return self.check(5, !is_held, format_args!("n{name} released the lock under its work"));
        }
        if !is_own && old.is_long() && new.waiting && new.tenure.is_none() {
            self.checks.cut_short.extend(old.tenure.clone());
        }
        if is_own && old.tenure == new.tenure {
            self.check(
                4,
                old.renewed != new.renewed || old.seconds != new.seconds,
                format_args!("n{name} renewed with no change that client-go sees"),
            );
        } else if !is_own && !old.is_free() && !new.waiting && !is_granted {
            let stated =
                old.seconds.map_or(node.spec.timing.lease_duration(), |seconds| secs(seconds.into()));
            let as_deputy = old
                .roster
                .as_ref()
                .filter(|roster| roster.listing(node.id).is_some() || node.life != pid.life);
            let as_restart =
                old.roster.as_ref().filter(|roster| usize::from(roster.leader.address.port()) == name);
            let stated = as_restart.map_or(stated, |roster| roster.lease());
            let stated = as_deputy.map_or(stated, |roster| roster.quick_failover());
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
