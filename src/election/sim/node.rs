//! A process: the real machine, a clock of its own, and work that holds each term.

use std::time::Duration;

use super::server::{CANDIDATES, LEASE, Request};
use super::trace::Short;
use super::world::{EPOCH, Happening, Input, Pid, World};
use super::{ms, secs};
use crate::election::{Command, Config, Id, Machine, Mode, News, Now, Outcome, Output, Reply, StopReason};
use crate::time::Moment;
use crate::{Error, Timing};

pub const DRAIN_LIMIT: Duration = secs(20);

#[derive(Clone)]
pub struct Spec {
    pub identity: String,
    pub timing: Timing,
    pub halves: Vec<usize>,
    /// Seconds on this node's clock for each true second.
    pub rate: f64,
    /// How long the work takes to stop.
    pub drain: Duration,
    pub priority: Option<u32>,
    /// Its rule says that it outranks every other key.
    pub arrogant: bool,
    pub coordinated: bool,
    /// In coordinated election. Default: the node's number.
    pub version: Option<usize>,
    pub observer: bool,
    pub may_watch: bool,
    pub release: bool,
    pub reclaim: bool,
    pub stop_on_loss: bool,
}

#[derive(Default)]
pub struct Node {
    pub spec: Spec,
    pub machine: Option<Machine>,
    pub life: u32,
    pub paused_until: Duration,
    pub cut_until: Duration,
    pub lose_next_request: bool,
    pub lose_next_reply: bool,
    pub rule_cannot_run: bool,
    pub wall_offset: i64,
    pub wall_is_stuck: bool,
    /// Seconds by which the `Date` of each success is wrong.
    pub date_offset: i64,
    pub requests: u32,
    /// `Degraded`, `Recovered` and `Polling`, in order.
    pub reports: Vec<String>,
    pub finished: Option<Result<Outcome, Error>>,
    term: Option<Term>,
    /// Requests that are neither answered nor cancelled.
    under_way: Vec<Id>,
    wake_at: Option<Duration>,
    newest_version: u64,
}

struct Term {
    token: u64,
    until: Moment,
    ended_at: Option<Moment>,
}

impl Default for Spec {
    fn default() -> Self {
        Self {
            identity: String::new(),
            timing: Timing::default(),
            halves: vec![LEASE],
            rate: 1.0,
            drain: Duration::ZERO,
            priority: None,
            arrogant: false,
            coordinated: false,
            version: None,
            observer: false,
            may_watch: true,
            release: true,
            reclaim: false,
            stop_on_loss: false,
        }
    }
}

impl Node {
    pub fn new(spec: Spec) -> Self {
        Self { spec, ..Self::default() }
    }

    pub fn clock(&self, now: Duration) -> Moment {
        Moment(1 + (now.as_nanos() as f64 * self.spec.rate) as u64)
    }

    pub fn has_time_left(&self, now: Duration) -> bool {
        self.term.as_ref().is_some_and(|term| term.until > self.clock(now))
    }
}

impl World {
    pub fn boot(&mut self, index: usize) {
        self.crash(index);
        let node = &mut self.nodes[index];
        let spec = &node.spec;
        let mode = match spec {
            Spec { observer: true, .. } => Mode::Observe,
            Spec { coordinated: true, .. } => Mode::Coordinated,
            _ => Mode::Race(spec.priority.map(|priority| priority.to_string())),
        };
        let config = Config {
            identity: spec.identity.clone(),
            timing: spec.timing,
            halves: spec.halves.len(),
            release_on_shutdown: spec.release,
            drain_limit: DRAIN_LIMIT,
            stop_on_loss: spec.stop_on_loss,
            reclaim: spec.reclaim,
            alone: false,
            mode,
        };
        (node.machine, node.finished) = (Some(Machine::new(config, self.rng.u64(..))), None);
        self.command(index, Command::Start);
    }

    pub fn crash(&mut self, index: usize) {
        let node = &mut self.nodes[index];
        (node.machine, node.term, node.wake_at, node.newest_version) = (None, None, None, 0);
        node.under_way.clear();
        node.life += 1;
        self.break_watches(index, true);
    }

    pub fn command(&mut self, node: usize, command: Command) {
        self.deliver(Pid { node, life: self.nodes[node].life }, Input::Command(command));
    }

    pub fn deliver(&mut self, pid: Pid, input: Input) {
        let node = &mut self.nodes[pid.node];
        if node.life != pid.life || node.machine.is_none() {
            return;
        }
        if let Some(rest) = node.paused_until.checked_sub(self.now).filter(|rest| !rest.is_zero()) {
            return self.after(rest, Happening::To(pid, input));
        }
        match input {
            Input::Wake if node.wake_at.is_none_or(|at| at > self.now) => return,
            Input::Wake => node.wake_at = None,
            _ => self.log(format_args!("n{}     gets {}", pid.node, Short(&input))),
        }
        let node = &mut self.nodes[pid.node];
        let wall =
            EPOCH + node.wall_offset + if node.wall_is_stuck { 0 } else { self.now.as_micros() as i64 };
        let now = Now::new(node.clock(self.now), wall);
        let Some(machine) = &mut node.machine else { return };
        let mut must_stop = false;
        match input {
            Input::Wake => {}
            Input::Command(command) => machine.handle_command(&now, command),
            Input::Reply(id, reply) => {
                let version = reply.result.iter().flatten().map(|stored| stored.version).next();
                node.newest_version = node.newest_version.max(version.unwrap_or_default());
                node.under_way.retain(|other| *other != id);
                machine.handle_reply(&now, id, reply);
            }
            Input::News { id, news, tampering } => {
                let version = match &news {
                    News::Changed(stored) => stored.version,
                    News::Deleted { version } => *version,
                    News::Ended(_) => 0,
                };
                must_stop = tampering
                    && version > node.newest_version
                    && machine.views().any(|view| view.watch.is(id));
                node.newest_version = node.newest_version.max(version);
                machine.handle_news(&now, id, news);
            }
            Input::Ranked(key) => {
                let outranked = node.spec.arrogant || node.spec.priority > key.parse().ok();
                machine.handle_ranking(&now, &key, (!node.rule_cannot_run).then_some(outranked));
            }
            Input::WorkDone { token } => {
                if node.term.take_if(|term| term.token == token).is_some() {
                    machine.handle_command(&now, Command::Drained);
                }
            }
        }
        let next = machine.advance(&now);
        if next != Moment::NEVER {
            let at = Duration::from_nanos((next.0 as f64 / node.spec.rate) as u64 + 2);
            if node.wake_at.is_none_or(|planned| at < planned) {
                node.wake_at = Some(at);
                self.after(at.saturating_sub(self.now), Happening::To(pid, Input::Wake));
            }
        }
        while let Some(output) = self.nodes[pid.node].machine.as_mut().and_then(Machine::poll) {
            self.log(format_args!("n{}     {}", pid.node, Short(&output)));
            self.act(pid, now.at, output);
        }
        let goes_on = must_stop && self.nodes[pid.node].has_time_left(self.now);
        self.check(!goes_on, format_args!("n{} saw tampering and leads on", pid.node));
    }

    fn act(&mut self, pid: Pid, clock: Moment, output: Output) {
        let node = &mut self.nodes[pid.node];
        let place = |object: usize| node.spec.halves.get(object).copied().unwrap_or(CANDIDATES + pid.node);
        let tampered = self.now < self.tampered_until;
        match output {
            Output::Send { id, object, op, .. } => {
                let object = place(object);
                node.under_way.push(id);
                let sockets = node.under_way.len() + 2;
                self.check(sockets <= 8, format_args!("n{} needs {sockets} sockets", pid.node));
                self.send(Request { pid, id, object, op });
            }
            Output::Watch { id, object } => {
                let object = place(object);
                self.open_watch(pid, id, object);
            }
            Output::Cancel(id) => {
                node.under_way.retain(|other| *other != id);
                self.server.watchers.retain(|watcher| (watcher.pid, watcher.id) != (pid, id));
                let reply = Reply { result: Err(Error::other("cancelled")), server_time: None };
                self.after(ms(1), Happening::To(pid, Input::Reply(id, reply)));
            }
            Output::Rank(key) => self.after(ms(1), Happening::To(pid, Input::Ranked(key))),
            Output::Begin { token, until } => {
                let old = node.term.replace(Term { token, until, ended_at: None });
                let waited = old.is_none_or(|old| old.ended_at.is_some_and(|at| clock >= at + DRAIN_LIMIT));
                self.check(waited, format_args!("n{} began a term beside its own old work", pid.node));
                self.record_term(pid.node, token);
            }
            Output::Extend { until, .. } => {
                let term = node.term.as_mut().filter(|term| term.until > clock);
                let alive = term.map(|term| term.until = until).is_some();
                self.check(alive, format_args!("n{} revived a term", pid.node));
                self.check_one_leader();
            }
            Output::End(reason) => {
                let term =
                    node.term.as_mut().filter(|term| term.ended_at.is_none()).expect("stops are paired");
                term.ended_at = Some(clock);
                let (token, drain) = (term.token, node.spec.drain);
                self.after(drain, Happening::To(pid, Input::WorkDone { token }));
                self.stops.push((self.now, pid.node, reason));
                let needs_cause = matches!(reason, StopReason::Replaced | StopReason::Deleted);
                self.check(
                    !needs_cause || tampered,
                    format_args!("n{} was {reason} with no tampering", pid.node),
                );
            }
            // Work keeps the time that it was promised, unless there is a reason to take it back.
            Output::Expire => {
                let overdue = |term: &Term| term.ended_at.is_some_and(|at| clock >= at + DRAIN_LIMIT);
                if let Some(term) = node.term.as_mut().filter(|term| tampered || overdue(term)) {
                    term.until = Moment(0);
                }
            }
            Output::Degraded(error) => node.reports.push(format!("degraded: {error}")),
            Output::Recovered => node.reports.push("recovered".to_owned()),
            Output::Polling(_) => node.reports.push("polling".to_owned()),
            Output::Warning(_) => {}
            Output::Finished(result) => {
                node.finished = Some(result);
                node.machine = None;
                self.break_watches(pid.node, true);
            }
        }
    }
}
