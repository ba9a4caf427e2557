//! A running process: the driver's real step, the real ledgers, and a program that holds each term that it is given.

use std::time::Duration;

use super::ms;
use super::network::Request;
use super::node::{Act, Node, Process, Work};
use super::server::Key;
use super::silence::Account;
use super::trace::Short;
use super::world::{EPOCH, Happening, Pid, World};
use crate::Error;
use crate::election::{Command, Decision, HeldBy, Input, Ledger, Now, Op, Output, Reply, Target, Transition};
use crate::format::record::Change;
use crate::runtime::{Host, Step, Stepper};
use crate::sys::death::Death;
use crate::time::{Moment, Reuse};

/// No two readings of a clock are the same.
const READING_TAKES: Duration = Duration::from_nanos(10);

/// One process, as its driver sees it.
struct Surroundings<'a> {
    world: &'a mut World,
    pid: Pid,
    /// That of the claim which the engine last saw.
    tenure: String,
    has_heard_of_tampering: bool,
}

impl Host for Surroundings<'_> {
    fn now(&mut self) -> Now {
        let now = self.world.now;
        let node = &mut self.world.nodes[self.pid.node];
        node.skew += READING_TAKES;
        Now::new(
            node.clock(now),
            EPOCH + node.wall_offset + if node.wall_is_stuck { 0 } else { now.as_micros() as i64 },
        )
    }

    fn take_input(&mut self) -> Option<Input> {
        let now = self.world.now;
        let node = &self.world.nodes[self.pid.node];
        let id = node.id;
        let clock = node.clock(now);
        let process = self.world.process(self.pid)?;
        let (input, is_tampering) = process.inbox.pop_front()?;
        if !matches!(&input, Input::GroupChanged(watch, _) if !process.watches.contains(watch)) {
            process.account.note_input(now, id, &input);
        }
        let mut version = 0;
        match &input {
            Input::Reply(id, reply) => {
                version = reply.result.iter().flatten().map(|stored| stored.version).sum();
                process.under_way.retain(|other| other != id);
                let is_answer = reply.result.as_ref().err().is_none_or(Error::is_conflict);
                process.connections.end(*id, is_answer.then_some(clock));
            }
            Input::Changed(id, change) => {
                version = match change {
                    Change::Stored(stored) => stored.version,
                    Change::Deleted(version) => *version,
                };
                self.has_heard_of_tampering |=
                    is_tampering && version > process.newest_version && process.watches.contains(id);
            }
            Input::WatchEnded(id, _) => process.watches.retain(|other| other != id),
            _ => {}
        }
        process.newest_version = process.newest_version.max(version);
        self.world.log(format_args!("n{}     gets {}", self.pid.node, Short(&input)));
        Some(input)
    }

    fn follow(&mut self, slot: usize, decision: &Decision) -> Option<Input> {
        let orders = self.world.process(self.pid)?.orders;
        self.world
            .with_ledger(self.pid, slot, &self.tenure, |ledger, now| ledger.follow(now, decision, orders))
    }
}

impl World {
    pub fn boot(&mut self, index: usize) {
        self.crash(index);
        let node = &mut self.nodes[index];
        node.id = self.rng.u64(..);
        node.finished = None;
        self.silence.forms.insert(node.spec.form());
        let ledgers = (0..node.spec.count).map(|slot| Ledger::new(slot, node.spec.timing)).collect();
        let stepper = Some(Stepper::new(node.spec.engine(index, node.id)));
        node.process = Some(Process {
            stepper,
            ledgers,
            account: Account::new(self.now, node.spec.count),
            ..Process::default()
        });
        self.command(index, Act::Start);
    }

    pub fn crash(&mut self, index: usize) {
        let node = &mut self.nodes[index];
        (node.process, node.work, node.paused_until, node.stalled_until) = Default::default();
        node.life += 1;
        if node.spec.guarded {
            let objects = node.objects();
            let death = Death::assumed(node.id);
            self.after(Duration::ZERO, Happening::Guard { objects, death, rounds: 8 });
        }
        self.break_watches(index, true);
    }

    pub fn process(&mut self, pid: Pid) -> Option<&mut Process> {
        let Node { process, life, .. } = &mut self.nodes[pid.node];
        process.as_mut().filter(|_| *life == pid.life)
    }

    pub fn command(&mut self, node: usize, act: Act) {
        self.run_program(self.pid(node), act);
    }

    pub fn deliver(&mut self, pid: Pid, input: Input, is_tampering: bool) {
        let Some(process) = self.process(pid) else { return };
        process.inbox.push_back((input, is_tampering));
        self.drive(pid);
    }

    pub fn wake(&mut self, pid: Pid) {
        let now = self.now;
        if self.process(pid).is_some_and(|process| process.wake_at.take_if(|at| *at <= now).is_some()) {
            self.drive(pid);
        }
    }

    pub fn run_program(&mut self, pid: Pid, act: Act) {
        let frozen_for = self.nodes[pid.node].paused_until.saturating_sub(self.now);
        if self.process(pid).is_none() {
            return;
        } else if !frozen_for.is_zero() {
            return self.after(frozen_for, Happening::Act(pid, act));
        }
        self.log(format_args!("n{}     {act:?}", pid.node));
        let latest = self.nodes[pid.node].work.last().map(|work| (work.slot, work.term));
        match (act, latest) {
            (Act::Start, _) => self.with_ledger(pid, 0, "", |ledger, _| ledger.start()),
            (Act::Pause, _) => self.tell_all(pid, Some(Command::Pause)),
            (Act::Resume, _) => self.tell_all(pid, Some(Command::Resume)),
            (Act::Shutdown, _) => self.tell_all(pid, Some(Command::Shutdown)),
            (Act::GiveUpTrying, None) => self.with_ledger(pid, 0, "", |ledger, _| ledger.stop_trying()),
            (Act::StepDown, _) => self.with_ledger(pid, latest.unwrap_or_default().0, "", |ledger, now| {
                ledger.step_down(now, None, ms(0))
            }),
            (Act::Look | Act::GiveUpTrying, _) | (Act::Fail, None) => self.tell_all(pid, None),
            (Act::Fail, Some((slot, term))) => self.finish(pid, slot, term, true),
            (Act::Finish(slot, term), _) => self.finish(pid, slot, term, false),
        }
        self.drive(pid);
    }

    /// With no command, it only looks at each slot.
    fn tell_all(&mut self, pid: Pid, command: Option<Command>) {
        let process = self.process(pid).unwrap();
        if let Some(command) = command {
            process.orders.obey(command);
            process.inbox.push_back((command.into(), false));
        }
        let orders = process.orders;
        for slot in 0..process.ledgers.len() {
            self.with_ledger(pid, slot, "", |ledger, now| ledger.obey(now, orders));
        }
    }

    fn finish(&mut self, pid: Pid, slot: usize, term: u64, failed: bool) {
        let node = &mut self.nodes[pid.node];
        if node.work.extract_if(.., |work| (work.slot, work.term) == (slot, term)).count() == 0 {
            return;
        }
        let uses_run = node.spec.uses_run;
        self.with_ledger(pid, slot, "", |ledger, now| {
            if uses_run {
                ledger.run_ended(now, term, Duration::ZERO, failed);
            }
            ledger.let_go(now, term, HeldBy::Program, failed);
        });
        if !self.process(pid).unwrap().in_term.contains(&slot) {
            self.with_ledger(pid, slot, "", |ledger, _| assert_eq!(ledger.take(HeldBy::Program), None)); // It waits for the next.
        }
    }

    /// Takes steps as the driver's thread does, until it sleeps or stalls.
    fn drive(&mut self, pid: Pid) {
        let mut must_stop = false;
        while self.process(pid).is_some() {
            let node = &mut self.nodes[pid.node];
            if let Some(stall) = node.next_stall.take_if(|_| !must_stop && self.rng.u8(..4) == 0) {
                node.stalled_until = self.now + stall;
            }
            let blocked_until = node.paused_until.max(node.stalled_until);
            let is_blocked = self.now < blocked_until;
            self.process(pid).unwrap().is_blocked = is_blocked;
            if is_blocked {
                return self.wake_at(pid, blocked_until);
            }
            match self.step(pid, &mut must_stop) {
                Step::Output(output) => self.carry_out(pid, output),
                Step::Sleep(until) if self.process(pid).unwrap().inbox.is_empty() => {
                    let node = &self.nodes[pid.node];
                    let goes_on = must_stop && node.has_time_left(self.now);
                    let at = node.time_of(until);
                    self.check(6, !goes_on, format_args!("n{} saw tampering and leads on", pid.node));
                    if until != Moment::NEVER {
                        self.wake_at(pid, at);
                    }
                    return;
                }
                // A new term may begin before it sleeps.
                Step::Sleep(_) => must_stop &= self.nodes[pid.node].has_time_left(self.now),
                Step::Again => {}
            }
        }
    }

    fn step(&mut self, pid: Pid, must_stop: &mut bool) -> Step {
        let mut stepper = self.process(pid).unwrap().stepper.take().unwrap();
        let has_output = !stepper.engine.outputs().is_empty();
        let node = &self.nodes[pid.node];
        let objects = stepper.engine.objects();
        let saw_another = objects.iter().all(|stored| stored.record.claim.holder != node.spec.identity);
        let claim = objects.last().filter(|_| has_output).map(|stored| &stored.record.claim);
        let known = objects.len();
        let version = objects.last().map(|stored| stored.version);
        let tenure = claim.and_then(|claim| claim.tenure.clone()).unwrap_or_default();
        let waits_until = node.clock(self.now) + node.spec.timing.lease_duration();

        let mut host = Surroundings { world: self, pid, tenure, has_heard_of_tampering: false };
        let step = stepper.step(&mut host);
        *must_stop |= host.has_heard_of_tampering;
        let now = self.now;
        let id = self.nodes[pid.node].id;
        let process = self.process(pid).unwrap();
        let objects = stepper.engine.objects();
        process.account.note_claims(now, id, &objects);
        let has_gone_back = objects.len() == known && objects.last().map(|stored| stored.version) < version;
        if saw_another && (objects.len() < known || has_gone_back) {
            process.vanished_until = waits_until;
        }
        process.stepper = Some(stepper);
        step
    }

    fn wake_at(&mut self, pid: Pid, at: Duration) {
        let planned = &mut self.process(pid).unwrap().wake_at;
        if planned.is_none_or(|planned| at < planned) {
            *planned = Some(at);
            self.after(at.saturating_sub(self.now), Happening::Wake(pid));
        }
    }

    /// `tenure` is that of any term which begins.
    fn with_ledger<T>(
        &mut self,
        pid: Pid,
        slot: usize,
        tenure: &str,
        change: impl FnOnce(&mut Ledger, Moment) -> T,
    ) -> T {
        let clock = self.nodes[pid.node].clock(self.now);
        let ledger = &mut self.process(pid).unwrap().ledgers[slot];
        ledger.lapse(clock);
        let result = change(ledger, clock);
        ledger.lapse(clock); // As the next reader would.
        while let Some(transition) = self.process(pid).unwrap().ledgers[slot].poll_transition() {
            self.announce(pid, slot, tenure, transition);
        }
        let Process { ledgers, inbox, .. } = self.process(pid).unwrap();
        inbox.extend(std::iter::from_fn(|| Some((ledgers[slot].poll_input()?, false))));

        let Some((number, until)) = ledgers[slot].latest().map(|term| (term.number, term.until)) else {
            return result;
        };
        let is_extended = |work: &&mut Work| (work.slot, work.term) == (slot, number) && until > work.until;
        if let Some(work) = self.nodes[pid.node].work.iter_mut().find(is_extended) {
            let revived = std::mem::replace(&mut work.until, until).is_some_and(|old| old <= clock);
            self.check(2, !revived, format_args!("n{} revived a term", pid.node));
            self.check_promise(pid.node, slot, until.unwrap());
        }
        result
    }

    fn announce(&mut self, pid: Pid, slot: usize, tenure: &str, transition: Transition) {
        let name = pid.node;
        let clock = self.nodes[pid.node].clock(self.now);
        self.log(format_args!("n{name}     SLOT {slot}: {transition:?}"));
        let latest = self.nodes[name].work.iter().rposition(|work| work.slot == slot);
        match transition {
            Transition::Began { number, token } => {
                let limit = self.nodes[name].spec.drain_limit.unwrap_or(Duration::MAX);
                let is_overdue = |work: &Work| work.ended_at.is_some_and(|at| clock >= at + limit);
                let only_asks = self.nodes[name].spec.only_asks;
                let waited = latest.is_none_or(|index| is_overdue(&self.nodes[name].work[index]));
                let uses_run = self.nodes[name].spec.uses_run;
                let process = self.process(pid).unwrap();
                let paired = process.in_term.insert(slot);
                let ledger = &mut process.ledgers[slot];
                assert!(!process.orders.is_paused);
                // A term can run out between the engine's decision and here.
                if only_asks {
                    ledger.ask();
                    self.check_new_term(name, slot, tenure, token);
                } else if ledger.latest().is_some_and(|term| term.until.is_some())
                    && ledger.take(HeldBy::Program).is_some()
                {
                    if uses_run {
                        ledger.run_began();
                    }
                    let reign = self.check_new_term(name, slot, tenure, token);
                    let tenure = tenure.to_owned();
                    self.nodes[name].work.push(Work {
                        slot,
                        term: number,
                        reign,
                        tenure,
                        until: None,
                        ended_at: None,
                    });
                }
                self.check(8, paired, format_args!("n{name} began a term before the last had ended"));
                self.check(5, waited, format_args!("n{name} began a term beside its own old work"));
            }
            Transition::Ended(reason) => {
                let paired = self.process(pid).unwrap().in_term.remove(&slot);
                let node = &mut self.nodes[name];
                if let Some(work) =
                    latest.map(|index| &mut node.work[index]).filter(|work| work.ended_at.is_none())
                {
                    work.ended_at = Some(clock);
                    let finish = Act::Finish(slot, work.term);
                    let drain = node.spec.drain_of(slot);
                    self.after(drain, Happening::Act(pid, finish));
                }
                self.check(8, paired, format_args!("n{name} ended a term twice"));
                self.check_stop(name, slot, reason);
            }
            Transition::Overdue => {}
            // Work keeps the time that it was promised, unless there is a reason to take it back.
            Transition::Expired => {
                if let Some(index) = latest.filter(|_| self.was_tampered_with(name)) {
                    self.nodes[name].work[index].until = Some(Moment(0));
                }
            }
        }
    }

    fn carry_out(&mut self, pid: Pid, output: Output) {
        self.log(format_args!("n{}     {}", pid.node, Short(&output)));
        let node = &mut self.nodes[pid.node];
        let objects = node.objects();
        let sent = node.clock(self.now);
        let place = |target| match target {
            Target::Lock(index) => objects[index],
            Target::Candidate => Key::Candidate(pid.node),
            Target::Group => unreachable!("a group is listed, not read"),
        };
        let process = node.process.as_mut().unwrap();
        match output {
            Output::Send { id, op, reuse } => {
                let object = match &op {
                    Op::Read(target) => place(*target),
                    Op::Write(write) => objects[write.object()],
                    Op::Stand { .. } | Op::Withdraw => place(Target::Candidate),
                    Op::WriteToGroup(name, _) => Key::of(*name),
                    Op::Remove(removal) => Key::Member(removal.member()),
                };
                process.under_way.push(id);
                let sockets = process.under_way.len() + if node.spec.is_member() { 1 } else { 2 };
                self.check(9, sockets <= 8, format_args!("n{} needs {sockets} sockets", pid.node));
                let (server, connecting) = self.connect_request(pid, id, reuse);
                self.send(Request { pid, id, server, op: Some((object, op)), sent }, connecting);
            }
            Output::Watch { id, target } => {
                process.watches.push(id);
                match target {
                    Target::Group => {
                        let (server, connecting) = self.connect_request(pid, id, Reuse::Any);
                        self.process(pid).unwrap().connections.end(id, None); // The watch keeps it.
                        self.send(Request { pid, id, server, op: None, sent }, connecting)
                    }
                    _ => self.open_watch(pid, id, place(target)),
                }
            }
            Output::Cancel(id) => {
                process.under_way.retain(|other| *other != id);
                process.watches.retain(|other| *other != id);
                self.server.watchers.retain(|watcher| (watcher.pid, watcher.id) != (pid, id));
                self.answer(ms(1), pid, Input::Reply(id, Reply::failed(Error::other("cancelled"))));
            }
            Output::Rank(key) => {
                let outranked = node.spec.arrogant || node.spec.priority > key.parse().ok();
                let outranked = (!node.rule_cannot_run).then_some(outranked);
                self.answer(ms(1), pid, Input::Ranked { key, outranked });
            }
            Output::Dispatch(dispatch) => self.send_datagram(pid.node, dispatch),
            Output::Trust(peers) => process.trusted = peers.iter().map(|peer| peer.elector).collect(),
            Output::Fault(Some(error)) => node.reports.push(format!("degraded: {error}")),
            Output::Fault(None) => node.reports.push("recovered".to_owned()),
            Output::Polling(_) => node.reports.push("polling".to_owned()),
            Output::Waiting { wait, .. } => self.check_statement(pid, wait),
            Output::Warning(text) => node.reports.push(text),
            Output::Finished(result) => {
                node.finished = Some(result);
                node.process = None;
                self.break_watches(pid.node, true);
            }
            Output::Decision(..) | Output::Renewed(_) => {}
        }
    }
}
