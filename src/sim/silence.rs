//! The check that no wait is silent. When nobody has worked for longer than a lease, each live replica must have said
//! what it waits for. What it says must be true, and an end that it has named must not pass without a further word.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;
use std::time::Duration;

use super::network::Network;
use super::node::{Node, Process, Work};
use super::server::Key;
use super::world::{Happening, Pid, World};
use super::{ms, secs};
use crate::election::{Cause, Command, GRACE, GroupChange, Input, Wait};
use crate::format::record::{Claim, Stored};
use crate::format::share::{Name, Share, rolling_count};
use crate::runtime::Stepper;

const EVERY: Duration = ms(500);

/// Each of these is the last time at which it was so.
#[derive(Default)]
pub struct Silence {
    pub was_worked: Duration,
    was_stormy: Duration,
    lacked_room: Duration,
    /// For each identity that has been the holder of some object.
    was_holder: BTreeMap<String, Duration>,
    /// The longest usual lease that any claim has stated.
    longest_lease: Duration,
    /// Each count of shards that a process has had.
    pub forms: BTreeSet<usize>,
    /// How many statements have been checked.
    pub statements: u64,
}

/// What one process has said, and what has happened to it. The times are as in [`Silence`].
#[derive(Default)]
pub struct Account {
    pub said: Option<Wait>,
    /// It started, stood still, or heard of another's claim. It cannot know for a while that nobody works.
    was_excused: Duration,
    was_troubled: Option<Duration>,
    was_paused: Option<Duration>,
    stepped_down: bool,
    is_started: bool,
    /// Of its group's shards.
    count: usize,
    /// The claims that its engine last had in the lock's objects.
    claims: Vec<Arc<Claim>>,
    /// Those that it has been shown in a group's Leases, as far as they were signs of work.
    leases: BTreeMap<Name, Arc<Claim>>,
}

impl Account {
    pub fn new(now: Duration, count: usize) -> Self {
        Self { was_excused: now, count, ..Self::default() }
    }

    pub fn note_trouble(&mut self, now: Duration) {
        self.was_troubled = Some(now);
    }

    /// `us` is the process's id.
    pub fn note_input(&mut self, now: Duration, us: u64, input: &Input) {
        match input {
            Input::Command { command: Command::Start, .. } => self.is_started = true,
            Input::Command { command: Command::Stop, .. } => self.is_started = false,
            Input::Command { command: Command::StepDown(_), .. } => self.stepped_down = true,
            Input::Command { command: Command::Resume, .. } => self.was_paused = Some(now),
            Input::Reply(_, reply) if reply.result.is_err() => self.note_trouble(now),
            Input::WatchEnded(..) => self.note_trouble(now),
            Input::GroupChanged(_, GroupChange::Changed(name, stored)) => {
                self.note_lease(now, us, *name, stored)
            }
            Input::GroupChanged(_, GroupChange::Deleted(name, _)) => {
                self.note_gone(now, |known| known == name)
            }
            Input::GroupChanged(_, GroupChange::Listed { objects, .. }) => {
                self.note_gone(now, |known| !objects.contains_key(known));
                for (name, stored) in objects {
                    self.note_lease(now, us, *name, stored);
                }
            }
            Input::Datagram(_) => self.was_excused = now,
            _ => {}
        }
    }

    fn note_gone(&mut self, now: Duration, is_gone: impl Fn(&Name) -> bool) {
        if self.leases.extract_if(.., |name, _| is_gone(name)).count() > 0 {
            self.was_excused = now;
        }
    }

    fn note_lease(&mut self, now: Duration, us: u64, name: Name, stored: &Stored) {
        let claim = &stored.record.claim;
        if name == Name::Member(us) {
            return;
        }
        let lists_shards = Share::of(claim).is_some_and(|share| !share.shards.is_empty());
        let is_another_form =
            name == Name::Table && !claim.is_free() && rolling_count(claim) != Some(self.count);
        if !lists_shards && !is_another_form {
            return self.note_gone(now, |known| *known == name);
        }
        if self.leases.insert(name, claim.clone()).as_ref() != Some(claim) {
            self.was_excused = now;
        }
    }

    pub fn note_claims(&mut self, now: Duration, us: u64, objects: &[&Stored]) {
        let claims = Vec::from_iter(objects.iter().map(|stored| stored.record.claim.clone()));
        let is_ours =
            |claim: &Claim| claim.mark.as_ref().is_some_and(|mark| mark.starts_with(&format!("{us:016x}")));
        if claims != self.claims && !claims.iter().chain(&self.claims).all(|claim| is_ours(claim)) {
            self.was_excused = now;
        }
        self.claims = claims;
    }
}

impl World {
    /// Looks again and again.
    pub fn check_silence(&mut self) {
        self.after(EVERY, Happening::CheckSilence);
        self.note_facts();
        let limit = self.time_to_speak();
        for index in 0..self.nodes.len() {
            let node = &self.nodes[index];
            let Some(process) = node.process.as_ref().filter(|process| is_candidate(node, process)) else {
                continue;
            };
            let account = &process.account;
            if self.now < self.silence.was_worked.max(account.was_excused) + limit {
                continue;
            }
            let is_past = |until| node.time_of(until) + node.spec.timing.retry_period() * 2 < self.now;
            let problem = match &account.said {
                None => "has said nothing".to_owned(),
                Some(wait) if wait.until.is_some_and(is_past) => format!("last said {wait:?}, which is over"),
                Some(_) => continue,
            };
            self.check(
                9,
                false,
                format_args!("nobody has worked for over {limit:.1?}, and n{index} {problem}"),
            );
        }
    }

    pub fn check_statement(&mut self, pid: Pid, wait: Wait) {
        self.note_facts();
        let is_true = self.is_true(pid.node, &wait.cause);
        self.check(9, is_true, format_args!("n{} says {wait:?}, which is not so", pid.node));
        self.silence.statements += 1;
        self.process(pid).unwrap().account.said = Some(wait);
    }

    /// The longest lease that anyone uses and a moment to speak, on the slowest clock.
    fn time_to_speak(&self) -> Duration {
        let ours = self.nodes.iter().map(|node| {
            let lease = node.spec.timing.lease_duration();
            if node.spec.rolling { lease * 2 } else { lease }
        });
        let go = self.go.iter().map(|go| secs(go.lease.into()));
        let lease = ours.chain(go).fold(self.silence.longest_lease, Duration::max);
        let slowest = self.nodes.iter().map(|node| node.spec.rate).fold(1.0, f64::min);
        (lease + secs(2)).div_f64(slowest)
    }

    pub fn note_facts(&mut self) {
        let now = self.now;
        let is_lingering = |node: &Node| node.spec.only_asks && node.has_time_left(now);
        // `calm_down` shortens the drain in each spec. Work that had begun a long drain before then still overruns its grace.
        let is_overrunning = |node: &Node| {
            let is_past_grace =
                |work: &Work| work.ended_at.is_some_and(|ended| node.clock(now) > ended + GRACE);
            node.work.iter().any(|work| node.spec.overruns_grace() || is_past_grace(work))
        };
        if !self.leaders().is_empty()
            || self.nodes.iter().any(|node| is_lingering(node) || is_overrunning(node))
        {
            self.silence.was_worked = now;
        }
        if self.network != Network::default() || self.is_any_server_sick() {
            self.silence.was_stormy = now;
        }
        let may_renew = |node: &Node| self.server.read_only != Some(Key::Member(node.id));
        let sound = self.nodes.iter().filter(|node| !node.is_in_trouble(now) && may_renew(node));
        let count = self.nodes.iter().map(|node| node.spec.count).max().unwrap_or_default();
        let cap = |node: &Node| {
            Some(Share::of(&self.server.objects.get(&Key::Member(node.id))?.record.claim)?.wish.cap)
        };
        if count > 1 && sound.filter_map(cap).sum::<usize>() < count {
            self.silence.lacked_room = now;
        }
        for stored in self.server.objects.values() {
            let claim = &stored.record.claim;
            self.silence.was_holder.insert(claim.holder.clone(), now);
            // A rolling group's claim always says that it is waiting, and it outlasts the members that wrote it.
            let is_usual = claim.is_a_groups() || !(claim.is_long() || claim.waiting);
            if let Some(seconds) = claim.seconds.filter(|_| is_usual) {
                self.silence.longest_lease = self.silence.longest_lease.max(secs(seconds.into()));
            }
        }
        for node in &mut self.nodes {
            let is_slow = node.lag > ms(0) || node.loses_lists || now < node.cut_until;
            let clock = node.clock(now);
            let Some(process) = &mut node.process else { continue };
            let stands_still = process.is_blocked || now < node.paused_until.max(node.stalled_until) + EVERY;
            // What it said before it saw work again is about an earlier wait.
            let has_seen_work = |stepper: &Stepper| stepper.engine.overview(clock).idle_since.is_none();
            if process.account.said.is_some() && process.stepper.as_ref().is_some_and(has_seen_work) {
                process.account.said = None;
            }
            if stands_still {
                process.account.was_excused = now;
            }
            if stands_still || is_slow {
                process.account.note_trouble(now);
            }
        }
    }

    /// A replica learns of things late, so it is enough that the cause was true a short while ago.
    fn is_true(&self, index: usize, cause: &Cause) -> bool {
        let node = &self.nodes[index];
        let process = node.process.as_ref().unwrap();
        let account = &process.account;
        let limit = self.time_to_speak();
        let is_recent = |at: Duration| self.now < at + limit;
        let is_stormy = self.silence.was_stormy > ms(0) && self.now < self.silence.was_stormy + limit * 2;
        let is_troubled = is_stormy || account.was_troubled.is_some_and(is_recent);
        let has_stood_still = self.now < node.paused_until.max(node.stalled_until) + EVERY;
        let was_tampered_with = !self.checks.tamperings.is_empty();
        let has_other_forms = self.silence.forms.len() > 1;
        let is_other_member = |object: &Key| matches!(object, Key::Member(id) if *id != node.id);
        let is_true = match cause {
            Cause::NotAsked => !account.is_started,
            Cause::Paused => process.orders.is_paused || account.was_paused.is_some_and(is_recent),
            Cause::Cordoned => self.server.objects.values().any(|stored| stored.record.cordoned.is_some()),
            Cause::OwnWork => !node.work.is_empty() || node.spec.only_asks,
            Cause::Abandoned => node.reports.iter().any(|report| report.contains("drain limit")),
            Cause::Server => is_troubled || !process.under_way.is_empty(),
            Cause::Holder(holder) | Cause::LongLease(holder) => {
                is_stormy || self.silence.was_holder.get(holder).copied().is_some_and(is_recent)
            }
            Cause::Embargo => {
                // client-go and a coordinating server may overwrite a claim before it has expired by our count.
                let may_be_overwritten =
                    node.spec.priority.is_some() || node.spec.coordinated || self.go.is_some();
                was_tampered_with || self.server.deleted.contains(&node.objects()[0]) || may_be_overwritten
            }
            Cause::BackOff => account.stepped_down || is_troubled || node.spec.coordinated,
            Cause::OthersTurn => {
                self.stops.iter().any(|stop| stop.1 == index) || self.checks.asked || node.spec.is_member()
            }
            Cause::Reserved(_) => self.checks.asked,
            Cause::Coordinator => node.spec.coordinated,
            // A member that was out of touch may also have missed the release of a Lease that has been deleted since.
            Cause::UnknownShares => was_tampered_with || has_other_forms || !self.server.deleted.is_empty(),
            Cause::NoRoom => is_recent(self.silence.lacked_room) || is_troubled,
            Cause::OtherMembers => is_stormy || self.server.objects.keys().any(is_other_member),
        };
        is_true || has_stood_still
    }
}

fn is_candidate(node: &Node, process: &Process) -> bool {
    !(node.spec.observer || node.spec.transfer.is_some() || process.orders.is_shutting_down)
}
