//! A process: the real member, a ledger for each shard, a clock of its own, and work that holds each term.

use std::collections::VecDeque;
use std::sync::Arc;
use std::time::Duration;

use super::server::Request;
use super::world::{Happening, Message, World};
use crate::election::group::{Chore, Directive, Input, Member};
use crate::election::{Command, Config, DRAIN_LIMIT, Effect, Id, Ledger, Now, Op, Outcome, Reply};
use crate::format::share::Name;
use crate::sim::ms;
use crate::sim::world::{EPOCH, Pid};
use crate::time::Moment;
use crate::{Error, Timing};

#[derive(Clone, Debug)]
pub struct Spec {
    pub count: usize,
    pub cap: usize,
    pub timing: Timing,
    /// Seconds on this node's clock for each true second.
    pub rate: f64,
    /// How long the work takes to stop: on its even shards, and on the odd ones.
    pub drain: [Duration; 2],
    pub guarded: bool,
    pub may_watch: bool,
}

/// What the program's own threads do. They go on while the driver is stalled.
#[derive(Clone, Copy, Debug)]
pub enum Act {
    Tell(Command),
    /// Drops the handle of the shard's term of that number, ended or not.
    Finish(usize, u64),
    /// Asks whether it owns each shard.
    Look,
}

pub struct Node {
    pub spec: Spec,
    pub member: Option<Member>,
    ledgers: Vec<Ledger>,
    /// From the program, for the member.
    orders: VecDeque<Result<Input, Command>>,
    pub id: u64,
    pub life: u32,
    pub work: Vec<Work>,
    pub feed: Option<Id>,
    under_way: Vec<Id>,
    wake_at: Option<Duration>,
    pub paused_until: Duration,
    pub cut_until: Duration,
    /// The driver will stand still for this long between its next decision and passing it on.
    pub next_stall: Option<Duration>,
    stalled_until: Duration,
    /// What a freeze or a stall has held up. It keeps its order, as on a socket.
    held_up: VecDeque<Message>,
    thaw_at: Option<Duration>,
    /// Added to each way between it and the server.
    pub lag: Duration,
    pub lose_next_request: bool,
    pub loses_lists: bool,
    pub wall_offset: i64,
    pub requests: u32,
    pub reports: Vec<String>,
    pub finished: Option<Result<Outcome, Error>>,
}

/// The holder of a term's handle. It works for all the time that it was promised, unless its Lease is
/// tampered with.
pub struct Work {
    pub shard: usize,
    pub term: u64,
    pub until: Moment,
    pub has_ended: bool,
}

impl Default for Spec {
    fn default() -> Self {
        Self {
            count: 12,
            cap: 12,
            timing: Timing::default(),
            rate: 1.0,
            drain: [ms(0); 2],
            guarded: false,
            may_watch: true,
        }
    }
}

impl Node {
    pub fn new(spec: Spec) -> Self {
        Self {
            spec,
            member: None,
            ledgers: Vec::new(),
            orders: VecDeque::new(),
            id: 0,
            life: 0,
            work: Vec::new(),
            feed: None,
            under_way: Vec::new(),
            wake_at: None,
            paused_until: ms(0),
            cut_until: ms(0),
            next_stall: None,
            stalled_until: ms(0),
            held_up: VecDeque::new(),
            thaw_at: None,
            lag: ms(0),
            lose_next_request: false,
            loses_lists: false,
            wall_offset: 0,
            requests: 0,
            reports: Vec::new(),
            finished: None,
        }
    }

    pub fn overruns_drain_limit(&self) -> bool {
        self.spec.drain.iter().any(|&drain| drain > DRAIN_LIMIT)
    }

    pub fn is_in_trouble(&self, now: Duration) -> bool {
        let is_out = self.member.is_none() || !self.spec.may_watch || self.loses_lists;
        let is_slow = self.next_stall.is_some() || !self.lag.is_zero() || self.overruns_drain_limit();
        is_out || is_slow || now < self.paused_until.max(self.cut_until).max(self.stalled_until)
    }

    pub fn clock(&self, now: Duration) -> Moment {
        Moment(1 + (now.as_nanos() as f64 * self.spec.rate) as u64)
    }
}

impl World {
    pub fn boot(&mut self, index: usize) {
        self.crash(index);
        let node = &mut self.nodes[index];
        let Spec { count, cap, timing, .. } = node.spec;
        node.id = self.rng.u64(..);
        node.member =
            Some(Member::new(Arc::new(Config::plain(&format!("n{index}"), timing)), node.id, count, cap));
        node.ledgers = (0..count).map(|_| Ledger::new(timing)).collect();
        self.act(index, Act::Tell(Command::Start));
    }

    pub fn crash(&mut self, index: usize) {
        let node = &mut self.nodes[index];
        let fresh = Node { life: node.life + 1, cut_until: node.cut_until, ..Node::new(node.spec.clone()) };
        let dead = std::mem::replace(node, fresh);
        if dead.spec.guarded {
            self.after(ms(4), Happening::Guard { member: dead.id, rounds: 8 });
        }
        self.break_watch(index, true);
    }

    pub fn pid(&self, node: usize) -> Pid {
        Pid { node, life: self.nodes[node].life }
    }

    pub fn act(&mut self, node: usize, act: Act) {
        self.deliver(self.pid(node), Message::Program(act));
    }

    pub fn deliver(&mut self, pid: Pid, message: Message) {
        let node = &mut self.nodes[pid.node];
        if node.life != pid.life || node.member.is_none() {
            return;
        }
        if !matches!(message, Message::Thaw) {
            node.held_up.push_back(message);
        }
        loop {
            let (node, now) = (&mut self.nodes[pid.node], self.now);
            let (frozen, stalled) = (node.paused_until, node.paused_until.max(node.stalled_until));
            let due = |message: &Message| if let Message::Program(_) = message { frozen } else { stalled };
            match node.held_up.iter().position(|message| due(message) <= now) {
                Some(index) if node.member.is_some() => {
                    let message = node.held_up.remove(index).unwrap();
                    self.take_in(pid, message);
                }
                _ => {
                    let next = node.held_up.iter().map(due).filter(|&at| at > now).min();
                    if let Some(at) = next.filter(|&at| node.thaw_at.replace(at) != Some(at)) {
                        self.after(at - now, Happening::To(pid, Message::Thaw));
                    }
                    return;
                }
            }
        }
    }

    fn take_in(&mut self, pid: Pid, message: Message) {
        let node = &mut self.nodes[pid.node];
        match message {
            Message::Wake if node.wake_at.is_none_or(|at| at > self.now) => return,
            Message::Wake => node.wake_at = None,
            Message::Program(act) => self.run_program(pid, act),
            _ => {}
        }
        if self.now >= self.nodes[pid.node].stalled_until {
            self.drive(pid, message);
        }
    }

    /// As the handle does.
    fn run_program(&mut self, pid: Pid, act: Act) {
        self.log(format_args!("n{}     {act:?}", pid.node));
        let node = &mut self.nodes[pid.node];
        let command = match act {
            Act::Finish(shard, term) => {
                if node.work.extract_if(.., |work| (work.shard, work.term) == (shard, term)).count() > 0 {
                    self.with_ledger(pid, shard, |ledger, now| ledger.let_go(now, term, false));
                }
                return;
            }
            Act::Tell(command) => Some(command),
            Act::Look => None,
        };
        node.orders.extend(command.map(Err));
        for shard in 0..node.spec.count {
            self.with_ledger(pid, shard, |ledger, now| match command {
                Some(Command::Pause) => ledger.pause(now),
                Some(Command::Resume) => ledger.resume(),
                Some(Command::Shutdown) => ledger.shut_down(now),
                _ => {}
            });
        }
    }

    /// As the driver's thread does.
    fn drive(&mut self, pid: Pid, message: Message) {
        let node = &self.nodes[pid.node];
        let now = Now::new(node.clock(self.now), EPOCH + node.wall_offset + self.now.as_micros() as i64);
        self.pass_on(pid, &now); // What a stall has held up.
        let node = &mut self.nodes[pid.node];
        match (message, &mut node.member) {
            (Message::Reply(id, reply), Some(member)) => {
                node.under_way.retain(|other| *other != id);
                member.handle_reply(&now, id, &reply);
            }
            (Message::Input(input), Some(member)) => member.handle_input(&now, input),
            _ => {}
        }
        loop {
            let node = &mut self.nodes[pid.node];
            let Some(member) = &mut node.member else { return };
            for order in node.orders.drain(..) {
                match order {
                    Ok(input) => member.handle_input(&now, input),
                    Err(command) => member.handle_command(&now, command),
                }
            }
            let next = member.advance(&now);
            if !member.has_output() {
                let at = Duration::from_nanos(((next.0 as f64 / node.spec.rate) as u64).saturating_add(2));
                if next != Moment::NEVER && node.wake_at.is_none_or(|planned| at < planned) {
                    node.wake_at = Some(at);
                    self.after(at.saturating_sub(self.now), Happening::To(pid, Message::Wake));
                }
                return;
            } else if let Some(stall) = node.next_stall.take_if(|_| self.rng.bool()) {
                node.stalled_until = self.now + stall;
                node.wake_at = Some(node.stalled_until);
                return self.after(stall, Happening::To(pid, Message::Wake));
            }
            self.pass_on(pid, &now);
        }
    }

    fn pass_on(&mut self, pid: Pid, now: &Now) {
        while let Some(directive) = self.nodes[pid.node].member.as_mut().and_then(Member::poll) {
            let node = &mut self.nodes[pid.node];
            let ours = Name::Member(node.id);
            match directive {
                Directive::Shard(shard, output) => {
                    if let Some(order) =
                        self.with_ledger(pid, shard, |ledger, now| ledger.follow(now, &output))
                    {
                        self.nodes[pid.node]
                            .member
                            .as_mut()
                            .unwrap()
                            .handle_input(now, Input::Order(shard, order));
                    }
                }
                Directive::Send { id, op: Op::Write(write), .. } => {
                    self.request(pid, id, Request::Write(ours, write))
                }
                Directive::Send { id, .. } => self.request(pid, id, Request::Read(ours)),
                Directive::Chore { id, chore: Chore::Write(name, write), .. } => {
                    self.request(pid, id, Request::Write(name, write));
                }
                Directive::Chore { id, chore: Chore::Remove(member, stored), .. } => {
                    self.request(pid, id, Request::Remove(Name::Member(member), stored.version));
                }
                Directive::Follow(id) => {
                    node.feed = Some(id);
                    self.send(pid, id, Request::Follow);
                }
                Directive::Cancel(id) => {
                    node.feed.take_if(|feed| *feed == id);
                    node.under_way.retain(|other| *other != id);
                    self.server.watchers.retain(|watcher| (watcher.pid, watcher.id) != (pid, id));
                    let reply = Reply { result: Err(Error::other("cancelled")), server_time: None };
                    self.after(ms(1), Happening::To(pid, Message::Reply(id, reply)));
                }
                Directive::Renewed { .. } => {}
                Directive::Fault(fault) => {
                    node.reports.push(fault.map_or("recovered".to_owned(), |e| e.to_string()))
                }
                Directive::Warning(text) => node.reports.push(text),
                Directive::Finished(result) => {
                    (node.finished, node.member) = (Some(result), None);
                    self.break_watch(pid.node, true);
                }
            }
        }
    }

    fn request(&mut self, pid: Pid, id: Id, request: Request) {
        self.nodes[pid.node].under_way.push(id);
        let sockets = self.nodes[pid.node].under_way.len() + 1;
        self.check(9, sockets <= 8, format_args!("n{} needs {sockets} sockets", pid.node));
        self.send(pid, id, request);
    }

    fn with_ledger<T>(&mut self, pid: Pid, shard: usize, change: impl FnOnce(&mut Ledger, Moment) -> T) -> T {
        let node = &mut self.nodes[pid.node];
        let (clock, ledger) = (node.clock(self.now), &mut node.ledgers[shard]);
        ledger.lapse(clock);
        let result = change(ledger, clock);
        ledger.lapse(clock); // As the next reader would.
        while let Some(effect) = self.nodes[pid.node].ledgers[shard].poll() {
            self.announce(pid, shard, effect);
        }
        let node = &mut self.nodes[pid.node];
        let latest = node.ledgers[shard].latest().and_then(|term| Some((term.number, term.until?)));
        let work = latest.and_then(|(number, until)| {
            let is_extended =
                |work: &&mut Work| (work.shard, work.term) == (shard, number) && until > work.until;
            node.work.iter_mut().find(is_extended).map(|work| work.until = until)
        });
        if work.is_some() {
            self.check_one_owner(shard);
        }
        result
    }

    fn announce(&mut self, pid: Pid, shard: usize, effect: Effect) {
        if !matches!(effect, Effect::Order(_)) {
            self.log(format_args!("n{}     SHARD {shard}: {effect:?}", pid.node));
        }
        let node = &mut self.nodes[pid.node];
        let latest = node.work.iter_mut().rfind(|work| work.shard == shard);
        match effect {
            Effect::Order(order) => node.orders.extend(order.term.map(|_| Ok(Input::Order(shard, order)))),
            // A term can run out between the member's decision and here.
            Effect::Began { number, token } => {
                if node.ledgers[shard].take().is_some() {
                    node.work.push(Work { shard, term: number, until: Moment(0), has_ended: false });
                    let (cap, held) = (node.spec.cap, self.shares()[pid.node]);
                    self.check(12, held < cap, format_args!("n{} is over its cap", pid.node));
                    self.check_gain(pid.node, shard, token);
                }
            }
            Effect::Ended(reason) => {
                if let Some(work) = latest.filter(|work| !work.has_ended) {
                    work.has_ended = true;
                    let (finish, drain) = (Act::Finish(shard, work.term), node.spec.drain[shard % 2]);
                    self.after(drain, Happening::To(pid, Message::Program(finish)));
                }
                self.losses.push((pid.node, shard, reason));
            }
            Effect::Expired => {
                if let Some(work) = latest.filter(|_| self.server.tampered.contains(&node.id)) {
                    work.until = Moment(0);
                }
            }
        }
    }
}
