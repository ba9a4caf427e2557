//! A process: the real machine and ledger, a clock of its own, and work that holds each term.

use std::collections::{BTreeMap, BTreeSet, VecDeque};
use std::sync::Arc;
use std::time::Duration;

use super::checks::Reign;
use super::server::{CANDIDATES, LEASE, Request};
use super::trace::Short;
use super::world::{Act, EPOCH, Happening, Input, Pid, World};
use super::{ms, secs};
use crate::election::{
    Config, Death, Effect, Id, Ledger, Machine, Mode, News, Now, Op, Order, Outcome, Output, Policy,
    Priority, Reply, Target, Transfer,
};
use crate::time::Moment;
use crate::{Error, Timing};

pub const DRAIN_LIMIT: Duration = secs(20);

#[derive(Clone)]
pub struct Spec {
    pub identity: String,
    pub timing: Timing,
    pub objects: Vec<usize>,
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
    /// It has a lifeline, and a guard beside it.
    pub guarded: bool,
    /// It is there to transfer the lead, to this identity or to any.
    pub transfer: Option<Option<String>>,
    pub may_watch: bool,
    pub release: bool,
    pub reclaim: bool,
    pub stop_on_loss: bool,
    /// Its work is a closure given to `run`.
    pub uses_run: bool,
}

#[derive(Default)]
pub struct Node {
    pub spec: Spec,
    pub machine: Option<Machine>,
    ledger: Option<Ledger>,
    /// From the ledger, for the machine.
    orders: VecDeque<Order>,
    /// The driver's thread will stand still for this long between its next decision and passing it on.
    pub next_stall: Option<Duration>,
    stalled_until: Duration,
    pub life: u32,
    id: u64,
    pub paused_until: Duration,
    pub cut_until: Duration,
    /// Added to each way between it and the server.
    pub lag: Duration,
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
    pub work: Option<Work>,
    /// The terms that it holds.
    handles: BTreeSet<u64>,
    /// A term has been announced, and its end has not.
    in_term: bool,
    /// For each object, when the latest of this life's claims to land there was sent.
    pub claims_sent: BTreeMap<usize, Moment>,
    /// One lease after it saw another's record vanish.
    pub vanished_until: Moment,
    /// Requests that are neither answered nor cancelled.
    under_way: Vec<Id>,
    wake_at: Option<Duration>,
    newest_version: u64,
}

/// The holder of the latest term's handle.
pub struct Work {
    pub term: u64,
    pub reign: Reign,
    pub tenure: String,
    /// What it was promised.
    until: Moment,
    /// It has had its first promise.
    is_under_way: bool,
    ended_at: Option<Moment>,
}

impl Default for Spec {
    fn default() -> Self {
        Self {
            identity: String::new(),
            timing: Timing::default(),
            objects: vec![LEASE],
            rate: 1.0,
            drain: Duration::ZERO,
            priority: None,
            arrogant: false,
            coordinated: false,
            version: None,
            observer: false,
            guarded: false,
            transfer: None,
            may_watch: true,
            release: true,
            reclaim: false,
            stop_on_loss: false,
            uses_run: false,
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

    pub fn is_in_trouble(&self, now: Duration) -> bool {
        let is_out = self.machine.is_none() || self.ledger.as_ref().is_some_and(Ledger::is_paused);
        let is_slow = self.next_stall.is_some() || !self.lag.is_zero() || self.spec.drain > DRAIN_LIMIT;
        is_out || is_slow || now < self.paused_until.max(self.cut_until).max(self.stalled_until)
    }

    pub fn has_time_left(&self, now: Duration) -> bool {
        self.work.as_ref().is_some_and(|work| work.until > self.clock(now))
    }
}

impl World {
    pub fn boot(&mut self, index: usize) {
        self.crash(index);
        let node = &mut self.nodes[index];
        let spec = &node.spec;
        let mode = match spec {
            Spec { observer: true, .. } | Spec { transfer: Some(_), .. } => Mode::Observe,
            Spec { coordinated: true, .. } => Mode::Coordinated,
            _ => Mode::Race,
        };
        let config = Config {
            objects: spec.objects.len(),
            release_on_shutdown: spec.release,
            drain_limit: DRAIN_LIMIT,
            stop_on_loss: spec.stop_on_loss,
            reclaim: spec.reclaim,
            mode,
            priority_key: spec.priority.map(|priority| priority.to_string()),
            address: Some(format!("address of n{index}")),
            ..Config::plain(&spec.identity, spec.timing)
        };
        node.ledger = Some(Ledger::new(spec.timing));
        let policy: Option<Box<dyn Policy>> = match (&spec.transfer, &config.priority_key) {
            (Some(to), _) => Some(Box::new(Transfer::new(to.clone(), secs(30)))),
            (None, key) => key.clone().map(|key| Box::new(Priority::new(key)) as _),
        };
        node.id = self.rng.u64(..);
        node.machine = Some(Machine::new(Arc::new(config), policy, node.id));
        node.finished = None;
        self.command(index, Act::Start);
    }

    pub fn crash(&mut self, index: usize) {
        if self.nodes[index].spec.guarded {
            let death = Death { elector: format!("{:016x}", self.nodes[index].id) };
            self.after(Duration::ZERO, Happening::Guard { node: index, death, rounds: 8 });
        }
        let node = &mut self.nodes[index];
        (node.machine, node.work, node.wake_at, node.newest_version, node.in_term) = Default::default();
        (node.under_way, node.orders, node.claims_sent, node.vanished_until, node.stalled_until) =
            Default::default();
        node.handles.clear();
        node.life += 1;
        self.break_watches(index, true);
    }

    pub fn command(&mut self, node: usize, act: Act) {
        self.deliver(Pid { node, life: self.nodes[node].life }, Input::Program(act));
    }

    pub fn deliver(&mut self, pid: Pid, input: Input) {
        let node = &mut self.nodes[pid.node];
        if node.life != pid.life || node.machine.is_none() {
            return;
        }
        let stalled_until = if let Input::Program(_) = input { Duration::ZERO } else { node.stalled_until };
        let frozen_for = node.paused_until.max(stalled_until).saturating_sub(self.now);
        if !frozen_for.is_zero() {
            return self.after(frozen_for, Happening::To(pid, input));
        }
        match input {
            Input::Wake if node.wake_at.is_none_or(|at| at > self.now) => return,
            Input::Wake => node.wake_at = None,
            _ => self.log(format_args!("n{}     gets {}", pid.node, Short(&input))),
        }
        if let Input::Program(act) = input {
            self.run_program(pid, act);
        }
        if self.now >= self.nodes[pid.node].stalled_until {
            self.drive(pid, input);
        }
    }

    fn run_program(&mut self, pid: Pid, act: Act) {
        let node = &mut self.nodes[pid.node];
        let uses_run = node.spec.uses_run;
        let (term, failed) = match (act, &node.work) {
            (Act::Start, _) => return self.with_ledger(pid, |ledger, _| ledger.start()),
            (Act::Pause, _) => return self.with_ledger(pid, Ledger::pause),
            (Act::Resume, _) => return self.with_ledger(pid, |ledger, _| ledger.resume()),
            (Act::GiveUpTrying, None) => return self.with_ledger(pid, |ledger, _| ledger.stop_trying()),
            (Act::Shutdown, _) => return self.with_ledger(pid, Ledger::shut_down),
            (Act::StepDown, _) => {
                return self.with_ledger(pid, |ledger, now| ledger.step_down(now, None, Duration::ZERO));
            }
            (Act::Look | Act::GiveUpTrying, _) | (Act::Fail, None) => {
                return self.with_ledger(pid, |_, _| {});
            }
            (Act::Fail, Some(work)) => (work.term, true),
            (Act::Finish { term }, _) => (term, false),
        };
        if !node.handles.remove(&term) {
            return;
        }
        node.work.take_if(|work| work.term == term);
        self.with_ledger(pid, |ledger, now| {
            if uses_run {
                ledger.run_ended(now, term, Duration::ZERO, failed);
            }
            ledger.let_go(now, term, failed);
        });
        if !self.nodes[pid.node].in_term {
            self.with_ledger(pid, |ledger, _| assert_eq!(ledger.take(), None)); // It waits for the next.
        }
    }

    /// As the driver's thread does.
    fn drive(&mut self, pid: Pid, input: Input) {
        let node = &self.nodes[pid.node];
        let wall =
            EPOCH + node.wall_offset + if node.wall_is_stuck { 0 } else { self.now.as_micros() as i64 };
        let now = Now::new(node.clock(self.now), wall);
        self.pass_on(pid, &now); // What a stall has held up.
        let must_stop = self.feed(pid, &now, input);
        loop {
            let node = &mut self.nodes[pid.node];
            let Some(machine) = &mut node.machine else { return };
            if let Some(stall) =
                node.next_stall.take_if(|_| machine.has_output() && !must_stop && self.rng.bool())
            {
                node.stalled_until = self.now + stall;
                node.wake_at = Some(node.stalled_until);
                return self.after(stall, Happening::To(pid, Input::Wake));
            }
            self.pass_on(pid, &now);
            let node = &mut self.nodes[pid.node];
            let Some(machine) = &mut node.machine else { return };
            let next = machine.advance(&now);
            if machine.has_output() {
                continue;
            } else if let Some(order) = node.orders.pop_front() {
                machine.handle_order(&now, order);
                continue;
            }
            let at = Duration::from_nanos(((next.0 as f64 / node.spec.rate) as u64).saturating_add(2));
            if next != Moment::NEVER && node.wake_at.is_none_or(|planned| at < planned) {
                node.wake_at = Some(at);
                self.after(at.saturating_sub(self.now), Happening::To(pid, Input::Wake));
            }
            let goes_on = must_stop && self.nodes[pid.node].has_time_left(self.now);
            return self.check(6, !goes_on, format_args!("n{} saw tampering and leads on", pid.node));
        }
    }

    /// Whether it has thereby heard of tampering.
    fn feed(&mut self, pid: Pid, now: &Now, input: Input) -> bool {
        let node = &mut self.nodes[pid.node];
        let Some(machine) = &mut node.machine else { return false };
        let known = machine.objects().count();
        let saw_another = machine.objects().all(|stored| stored.record.claim.holder != node.spec.identity);
        let mut must_stop = false;
        match input {
            Input::Wake | Input::Program(_) => {}
            Input::Reply(id, reply) => {
                let version = reply.result.iter().flatten().map(|stored| stored.version).next();
                node.newest_version = node.newest_version.max(version.unwrap_or_default());
                node.under_way.retain(|other| *other != id);
                machine.handle_reply(now, id, &reply);
            }
            Input::News { id, news, tampering } => {
                let version = match &news {
                    News::Changed(stored) => stored.version,
                    News::Deleted { version } => *version,
                    News::Ended(_) => 0,
                };
                must_stop = tampering && version > node.newest_version && machine.is_watching(id);
                node.newest_version = node.newest_version.max(version);
                machine.handle_news(now, id, news);
            }
            Input::Ranked(key) => {
                let outranked = node.spec.arrogant || node.spec.priority > key.parse().ok();
                machine.handle_ranking(now, &key, (!node.rule_cannot_run).then_some(outranked));
            }
        }
        if saw_another && machine.objects().count() < known {
            node.vanished_until = now.at + node.spec.timing.lease_duration();
        }
        must_stop
    }

    fn pass_on(&mut self, pid: Pid, now: &Now) {
        while let Some(output) = self.nodes[pid.node].machine.as_mut().and_then(Machine::poll) {
            self.log(format_args!("n{}     {}", pid.node, Short(&output)));
            if let Some(order) = self.with_ledger(pid, |ledger, now| ledger.follow(now, &output)) {
                self.nodes[pid.node].machine.as_mut().unwrap().handle_order(now, order);
            }
            self.act(pid, now.at, output);
        }
    }

    fn with_ledger<T>(&mut self, pid: Pid, change: impl FnOnce(&mut Ledger, Moment) -> T) -> T {
        let node = &mut self.nodes[pid.node];
        let (clock, ledger) = (node.clock(self.now), node.ledger.as_mut().unwrap());
        ledger.lapse(clock);
        let result = change(ledger, clock);
        ledger.lapse(clock); // As the next reader would.
        while let Some(effect) = self.nodes[pid.node].ledger.as_mut().and_then(Ledger::poll) {
            self.announce(pid, clock, effect);
        }
        let node = &mut self.nodes[pid.node];
        let promised = node.ledger.as_ref().and_then(|ledger| ledger.latest()?.until);
        if let Some((work, until)) =
            node.work.as_mut().zip(promised).filter(|(work, until)| *until > work.until)
        {
            let revived = std::mem::replace(&mut work.until, until) <= clock && work.is_under_way;
            work.is_under_way = true;
            self.check(2, !revived, format_args!("n{} revived a term", pid.node));
            self.check_promise(pid.node, until);
        }
        result
    }

    fn announce(&mut self, pid: Pid, clock: Moment, effect: Effect) {
        let (name, tampered) = (pid.node, self.was_tampered_with(pid.node));
        let node = &mut self.nodes[name];
        let is_overdue = |work: &Work| work.ended_at.is_some_and(|at| clock >= at + DRAIN_LIMIT);
        match effect {
            Effect::Order(order) => node.orders.push_back(order),
            Effect::Began { number, token } => {
                let paired = !std::mem::replace(&mut node.in_term, true);
                let waited = node.work.as_ref().is_none_or(is_overdue);
                let ledger = node.ledger.as_mut().unwrap();
                assert!(!ledger.is_paused());
                // A term can run out between the machine's decision and here.
                if ledger.latest().is_some_and(|term| term.until.is_some()) && ledger.take().is_some() {
                    if node.spec.uses_run {
                        ledger.run_began();
                    }
                    node.handles.insert(number);
                    let last = node.machine.as_ref().unwrap().objects().last();
                    let tenure =
                        last.and_then(|stored| stored.record.claim.tenure.clone()).unwrap_or_default();
                    let reign = self.reign(&tenure, token);
                    let work = Work {
                        term: number,
                        reign,
                        tenure,
                        until: Moment(0),
                        is_under_way: false,
                        ended_at: None,
                    };
                    self.nodes[name].work = Some(work);
                    self.check_new_term(name, reign, clock);
                }
                self.check(8, paired, format_args!("n{name} began a term before the last had ended"));
                self.check(5, waited, format_args!("n{name} began a term beside its own old work"));
            }
            Effect::Ended(reason) => {
                let paired = std::mem::replace(&mut node.in_term, false);
                if let Some(work) = node.work.as_mut().filter(|work| work.ended_at.is_none()) {
                    work.ended_at = Some(clock);
                    let (finish, drain) = (Act::Finish { term: work.term }, node.spec.drain);
                    self.after(drain, Happening::To(pid, Input::Program(finish)));
                }
                self.check(8, paired, format_args!("n{name} ended a term twice"));
                self.check_stop(name, reason);
            }
            // Work keeps the time that it was promised, unless there is a reason to take it back.
            Effect::Expired => {
                if let Some(work) = node.work.as_mut().filter(|work| tampered || is_overdue(work)) {
                    work.until = Moment(0);
                }
            }
        }
    }

    fn act(&mut self, pid: Pid, clock: Moment, output: Output) {
        let node = &mut self.nodes[pid.node];
        let place = |target| match target {
            Target::Lock(index) => node.spec.objects[index],
            Target::Candidate => CANDIDATES + pid.node,
        };
        match output {
            Output::Send { id, op, .. } => {
                let object = place(match &op {
                    Op::Read(target) => *target,
                    Op::Write(write) => Target::Lock(write.object()),
                    Op::Stand { .. } | Op::Withdraw => Target::Candidate,
                });
                node.under_way.push(id);
                let sockets = node.under_way.len() + 2;
                self.check(9, sockets <= 8, format_args!("n{} needs {sockets} sockets", pid.node));
                self.send(Request { pid, id, object, op, sent: clock });
            }
            Output::Watch { id, target } => {
                let object = place(target);
                self.open_watch(pid, id, object);
            }
            Output::Cancel(id) => {
                node.under_way.retain(|other| *other != id);
                self.server.watchers.retain(|watcher| (watcher.pid, watcher.id) != (pid, id));
                let reply = Reply { result: Err(Error::other("cancelled")), server_time: None };
                self.after(ms(1), Happening::To(pid, Input::Reply(id, reply)));
            }
            Output::Rank(key) => self.after(ms(1), Happening::To(pid, Input::Ranked(key))),
            Output::Degraded(error) => node.reports.push(format!("degraded: {error}")),
            Output::Recovered => node.reports.push("recovered".to_owned()),
            Output::Polling(_) => node.reports.push("polling".to_owned()),
            Output::Finished(result) => {
                node.finished = Some(result);
                node.machine = None;
                self.break_watches(pid.node, true);
            }
            Output::Begin(_) | Output::Extend(_) | Output::End(_) | Output::Expire | Output::Warning(_) => {}
        }
    }
}
