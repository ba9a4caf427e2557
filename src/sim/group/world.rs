//! True time, the queue of things to happen, and the checks.

use std::collections::BTreeMap;
use std::fmt;
use std::time::Duration;

use super::node::{Act, Node, Spec, Work};
use super::server::{Request, Server};
use crate::Timing;
use crate::election::group::Input;
use crate::election::{Id, Reply, StopReason};
use crate::sim::checks::HUNTED;
use crate::sim::server::Network;
use crate::sim::vacancy::{self, Vacancies};
use crate::sim::world::Pid;

pub enum Happening {
    To(Pid, Message),
    Arrive(Option<(Pid, Id)>, Request),
    Boot(usize),
    CheckVacancy,
    /// A guard reads the Lease of a member that has died, and will do so that many times.
    Guard {
        member: u64,
        rounds: u32,
    },
}

pub enum Message {
    Wake,
    /// A freeze or a stall is over.
    Thaw,
    Reply(Id, Reply),
    Input(Input),
    Program(Act),
}

pub struct World {
    pub now: Duration,
    pub rng: fastrand::Rng,
    pub server: Server,
    pub network: Network,
    pub nodes: Vec<Node>,
    /// When, to which node, and which shard.
    pub gains: Vec<(Duration, usize, usize)>,
    pub losses: Vec<(usize, usize, StopReason)>,
    /// For each shard, the member and the token of its latest term.
    latest: BTreeMap<usize, (u64, u64)>,
    pub vacancies: Vacancies,
    pub violation: Option<String>,
    pub trace: Option<Vec<String>>,
    queue: BTreeMap<(Duration, u64), Happening>,
    serial: u64,
}

impl World {
    pub fn new(seed: u64, trace: bool) -> Self {
        Self {
            now: Duration::ZERO,
            rng: fastrand::Rng::with_seed(seed),
            server: Server::default(),
            network: Network::default(),
            nodes: Vec::new(),
            gains: Vec::new(),
            losses: Vec::new(),
            latest: BTreeMap::new(),
            vacancies: Vacancies::default(),
            violation: None,
            trace: trace.then(Vec::new),
            queue: BTreeMap::new(),
            serial: 0,
        }
    }

    pub fn add(&mut self, spec: Spec) -> usize {
        self.nodes.push(Node::new(spec));
        self.boot(self.nodes.len() - 1);
        self.nodes.len() - 1
    }

    pub fn after(&mut self, delay: Duration, happening: Happening) {
        self.serial += 1;
        self.queue.insert((self.now + delay, self.serial), happening);
    }

    pub fn run(&mut self, span: Duration) {
        let (end, mut steps) = (self.now + span, 0);
        while let Some(next) =
            self.queue.first_entry().filter(|next| next.key().0 <= end && self.violation.is_none())
        {
            let ((time, _), happening) = next.remove_entry();
            self.now = time;
            match happening {
                Happening::To(pid, message) => self.deliver(pid, message),
                Happening::Arrive(from, request) => self.serve(from, request),
                Happening::CheckVacancy => self.check_vacancy(),
                Happening::Boot(node) => self.boot(node),
                Happening::Guard { member, rounds } => self.guard(member, rounds),
            }
            steps += 1;
            self.check(
                9,
                steps < 5000 + 200 * span.as_secs(),
                format_args!("the members are in a busy loop"),
            );
        }
        self.now = end;
    }

    pub fn up_to(&mut self, longest: Duration) -> Duration {
        Duration::from_micros(self.rng.u64(0..=longest.as_micros() as u64))
    }

    pub fn log(&mut self, line: fmt::Arguments<'_>) {
        if let Some(trace) = &mut self.trace {
            trace.push(format!("{:9.3}  {line}", self.now.as_secs_f64()));
        }
    }

    pub fn story(&self) -> String {
        self.trace.as_deref().unwrap_or_default().join("\n")
    }

    pub fn check(&mut self, guarantee: u8, holds: bool, violation: fmt::Arguments<'_>) {
        if !holds && self.violation.is_none() && HUNTED.is_none_or(|hunted| hunted == guarantee) {
            self.log(format_args!("VIOLATION: {violation}"));
            self.violation = Some(format!("guarantee {guarantee}: {violation}"));
        }
    }

    /// How many shards each node has an active term of.
    pub fn shares(&self) -> Vec<usize> {
        let is_active = |node: &Node, work: &Work| !work.has_ended && work.until > node.clock(self.now);
        self.nodes.iter().map(|node| node.work.iter().filter(|work| is_active(node, work)).count()).collect()
    }

    /// Looks again and again, once it has been started.
    pub fn check_vacancy(&mut self) {
        self.after(vacancy::EVERY, Happening::CheckVacancy);
        let (now, nodes, count) = (self.now, &self.nodes, self.nodes[0].spec.count);
        let is_mixed = nodes.iter().any(|node| node.spec.count != count);
        if self.network != Network::default() || self.server.refusal.is_some() || is_mixed {
            self.vacancies.note_storm(now);
        }
        for (index, _) in nodes.iter().enumerate().filter(|(_, node)| node.is_in_trouble(now)) {
            self.vacancies.note_sick(index, now);
        }
        let longest =
            |of: fn(&Timing) -> Duration| nodes.iter().map(|node| of(&node.spec.timing)).max().unwrap();
        let slowest = nodes.iter().map(|node| node.spec.rate).fold(1.0, f64::min);
        let limit = (longest(Timing::lease_duration) + longest(Timing::retry_period) * 3).div_f64(slowest);
        let mut healthy =
            nodes.iter().enumerate().filter(|(index, _)| Some(*index) != self.vacancies.patient());
        let mut is_waited_for = vec![healthy.any(|(_, node)| node.work.len() < node.spec.cap); count];
        for node in nodes {
            let is_running = |work: &&Work| work.until > node.clock(now) || node.overruns_drain_limit();
            node.work
                .iter()
                .filter(is_running)
                .for_each(|work| is_waited_for[work.shard.min(count - 1)] = false);
        }
        if let Err(breach) = self.vacancies.check(now, limit, &is_waited_for) {
            self.check(9, false, format_args!("{breach}"));
        }
    }

    /// An overlap can only start where a term begins or is extended.
    pub fn check_one_owner(&mut self, shard: usize) {
        let now = self.now;
        let at_work = self.nodes.iter().flat_map(|node| {
            let has_time = move |work: &&Work| work.until > node.clock(now);
            // Another count cuts the keys up differently, so any of its shards may overlap this one.
            node.work.iter().filter(has_time).map(move |work| (node.id, node.spec.count, work.shard))
        });
        let at_work: Vec<_> = at_work.collect();
        let clash = at_work.iter().enumerate().filter(|(_, a)| a.2 == shard).find_map(|(index, a)| {
            let clashes = |&(other, b): &(usize, &(u64, usize, usize))| {
                other != index && (a.1 != b.1 || b.2 == shard) && !self.is_excused(a.0, b.0)
            };
            at_work.iter().enumerate().find(clashes).map(|(_, b)| (*a, *b))
        });
        self.check(12, clash.is_none(), format_args!("shard {shard} has two owners: {clash:x?}"));
    }

    pub fn check_gain(&mut self, node: usize, shard: usize, token: u64) {
        let member = self.nodes[node].id;
        let last = self.latest.insert(shard, (member, token));
        let rises = last.is_none_or(|(other, last)| token > last || self.is_excused(member, other));
        self.check(7, rises, format_args!("shard {shard} has token {token} after {last:?}"));
        self.vacancies.note_term(shard, self.now);
        self.gains.push((self.now, node, shard));
    }

    /// Only tampering with both the table and a member's Lease can hide that member from a newcomer.
    fn is_excused(&self, a: u64, b: u64) -> bool {
        self.server.table_was_tampered_with
            && [a, b].iter().any(|member| self.server.tampered.contains(member))
    }
}
