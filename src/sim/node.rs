//! A machine with a clock of its own, the program that it runs, and the work that holds that program's terms.

use std::collections::{BTreeMap, BTreeSet, VecDeque};
use std::sync::Arc;
use std::time::Duration;

use super::balancer::Connections;
use super::server::{Key, LEASE};
use super::silence::Account;
use super::{ms, secs};
use crate::election::group::Member;
use crate::election::{
    Config, Deputies, Engine, GRACE, Id, Input, Ledger, Machine, Mode, Orders, Outcome, Policy, Priority,
    Transfer,
};
use crate::format::roster::Peer;
use crate::runtime::Stepper;
use crate::time::Moment;
use crate::{Error, Timing};

#[derive(Clone, Debug)]
pub struct Spec {
    pub identity: String,
    pub timing: Timing,
    /// Of its lock. A member of a group has none.
    pub objects: Vec<Key>,
    /// The group's count of shards, or 1 for a lock.
    pub count: usize,
    pub cap: usize,
    pub rolling: bool,
    /// Seconds on this node's clock for each true second.
    pub rate: f64,
    /// How long the work takes to stop.
    pub drain: Duration,
    /// If it differs on the odd shards.
    pub odd_drain: Option<Duration>,
    pub drain_limit: Option<Duration>,
    /// Its program takes no `Term`, and only asks whether it leads.
    pub only_asks: bool,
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
    /// It takes deputies, with this failover and ride-out.
    pub deputies: Option<(Duration, Duration)>,
    pub node_name: Option<&'static str>,
    /// A restart with the same number is in the same Pod.
    pub pod: u32,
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
    pub life: u32,
    pub id: u64,
    /// None while it is down.
    pub process: Option<Process>,
    pub finished: Option<Result<Outcome, Error>>,
    pub work: Vec<Work>,
    /// What its clock has gained by being read.
    pub skew: Duration,
    /// The driver's thread will stand still for this long between two of its steps.
    pub next_stall: Option<Duration>,
    pub stalled_until: Duration,
    pub paused_until: Duration,
    pub cut_until: Duration,
    /// Until then no datagram reaches it or leaves it.
    pub isolated_until: Duration,
    /// Added to each way between it and the server.
    pub lag: Duration,
    pub lose_next_request: bool,
    pub lose_next_reply: bool,
    pub loses_lists: bool,
    pub rule_cannot_run: bool,
    pub wall_offset: i64,
    pub wall_is_stuck: bool,
    /// Seconds by which the `Date` of each success is wrong.
    pub date_offset: i64,
    pub requests: u32,
    /// Its faults, recoveries and warnings, in order.
    pub reports: Vec<String>,
}

#[derive(Default)]
pub struct Process {
    /// None while it takes a step.
    pub stepper: Option<Stepper>,
    pub ledgers: Vec<Ledger>,
    pub orders: Orders,
    /// Each with whether it is a watch's word of tampering.
    pub inbox: VecDeque<(Input, bool)>,
    pub wake_at: Option<Duration>,
    /// It wanted to take a step, and was frozen or stalled.
    pub is_blocked: bool,
    /// The slots whose term has been announced, and whose end has not.
    pub in_term: BTreeSet<usize>,
    /// Requests that are neither answered nor cancelled.
    pub under_way: Vec<Id>,
    pub watches: Vec<Id>,
    pub connections: Connections,
    pub account: Account,
    /// The electors whose datagrams it lets in.
    pub trusted: Vec<u64>,
    pub newest_version: u64,
    /// For each object, when the latest of its claims to land there was sent.
    pub claims_sent: BTreeMap<Key, Moment>,
    /// One lease after it saw another's record vanish, or go back in time.
    pub vanished_until: Moment,
}

/// The holder of a term's handle. It works for all the time that it was promised, unless its record is tampered with.
pub struct Work {
    pub slot: usize,
    pub term: u64,
    pub reign: Reign,
    pub tenure: String,
    /// None before its first promise.
    pub until: Option<Moment>,
    pub ended_at: Option<Moment>,
}

/// Whose a term is, and where it lies in the chain of writes.
#[derive(Clone, Copy, Debug, Default)]
pub struct Reign {
    pub id: u64,
    pub first_write: u64,
    pub token: u64,
}

/// What the program's own threads do. They go on while the driver is stalled.
#[derive(Clone, Copy, Debug)]
pub enum Act {
    Start,
    Shutdown,
    StepDown,
    Pause,
    Resume,
    /// `try_term` gives no term.
    GiveUpTrying,
    /// Asks whether it leads.
    Look,
    /// Drops the handle of this slot's term of this number, ended or not.
    Finish(usize, u64),
    /// The work panics, or returns an error from `run`.
    Fail,
}

impl Default for Spec {
    fn default() -> Self {
        Self {
            identity: String::new(),
            timing: Timing::default(),
            objects: vec![LEASE],
            count: 1,
            cap: 1,
            rolling: false,
            odd_drain: None,
            rate: 1.0,
            drain: Duration::ZERO,
            drain_limit: None,
            only_asks: false,
            priority: None,
            arrogant: false,
            coordinated: false,
            version: None,
            observer: false,
            guarded: false,
            transfer: None,
            deputies: None,
            node_name: None,
            pod: 0,
            may_watch: true,
            release: true,
            reclaim: false,
            stop_on_loss: false,
            uses_run: false,
        }
    }
}

impl Spec {
    pub fn member() -> Self {
        Self { objects: Vec::new(), count: 12, cap: 12, ..Self::default() }
    }

    pub fn is_member(&self) -> bool {
        self.objects.is_empty()
    }

    /// Its count of shards, or 0 for a lock.
    pub fn form(&self) -> usize {
        if self.is_member() { self.count } else { 0 }
    }

    pub fn drain_of(&self, slot: usize) -> Duration {
        self.odd_drain.filter(|_| slot % 2 == 1).unwrap_or(self.drain)
    }

    pub fn limit_drain(&mut self, limit: Duration) {
        self.drain = self.drain.min(limit);
        self.odd_drain = self.odd_drain.map(|drain| drain.min(limit));
    }

    pub fn overruns_grace(&self) -> bool {
        self.drain_of(0).max(self.drain_of(1)) > self.drain_limit.unwrap_or(GRACE)
    }

    pub fn engine(&self, index: usize, id: u64) -> Box<dyn Engine> {
        let mode = match self {
            Self { observer: true, .. } | Self { transfer: Some(_), .. } => Mode::Observe,
            Self { coordinated: true, .. } => Mode::Coordinated,
            _ => Mode::Race,
        };
        // The port is the node's number.
        let address = ([10, 0, 0, 1], index as u16).into();
        let node = self.node_name.map(str::to_owned);
        let us = Peer { elector: id, identity: self.identity.clone(), key: String::new(), address, node };
        let network = Some(format!("pod {}", self.pod));
        let config = Arc::new(Config {
            objects: self.objects.len().max(1),
            release_on_shutdown: self.release,
            drain_limit: self.drain_limit,
            stop_on_loss: self.stop_on_loss,
            reclaim: self.reclaim,
            mode,
            priority_key: self.priority.map(|priority| priority.to_string()),
            address: Some(format!("address of n{index}")),
            deputies: self.deputies.map(|(failover, ride_out)| Deputies { us, network, failover, ride_out }),
            ..Config::plain(&self.identity, self.timing)
        });
        if self.is_member() {
            return Box::new(Member::new(config, id, self.count, self.cap, self.rolling));
        }
        let policy: Option<Box<dyn Policy>> = match (&self.transfer, &config.priority_key) {
            (Some(to), _) => Some(Box::new(Transfer::new(to.clone(), secs(30)))),
            (None, key) => key.clone().map(|key| Box::new(Priority::new(key)) as _),
        };
        Box::new(Machine::new(config, policy, id))
    }
}

impl Node {
    pub fn new(spec: Spec) -> Self {
        Self { spec, ..Self::default() }
    }

    pub fn clock(&self, now: Duration) -> Moment {
        Moment(1 + (now.as_nanos() as f64 * self.spec.rate) as u64) + self.skew
    }

    /// The true time at which its clock has reached `moment`.
    pub fn time_of(&self, moment: Moment) -> Duration {
        Duration::from_nanos((((moment - self.skew).0 as f64 / self.spec.rate) as u64).saturating_add(2))
    }

    /// Those that bear its claims.
    pub fn objects(&self) -> Vec<Key> {
        if self.spec.is_member() { vec![Key::Member(self.id)] } else { self.spec.objects.clone() }
    }

    pub fn engine(&self) -> &dyn Engine {
        &*self.process.as_ref().and_then(|process| process.stepper.as_ref()).unwrap().engine
    }

    /// The work that believes that nobody else has its slot.
    pub fn at_work(&self, now: Duration) -> impl Iterator<Item = &Work> {
        self.work.iter().filter(move |work| work.until > Some(self.clock(now)))
    }

    /// Whether the program would be told that a term has time left. Abandoned work is told that it has none.
    pub fn has_time_left(&self, now: Duration) -> bool {
        let mut terms = self.process.iter().flat_map(|process| &process.ledgers).filter_map(Ledger::latest);
        terms.any(|term| term.until > Some(self.clock(now)))
    }

    pub fn is_in_trouble(&self, now: Duration) -> bool {
        let is_out = self.process.as_ref().is_none_or(|process| process.orders.is_paused);
        let is_blind = self.spec.is_member() && (!self.spec.may_watch || self.loses_lists);
        let is_slow = self.next_stall.is_some() || self.lag > ms(0) || self.spec.overruns_grace();
        is_out
            || is_blind
            || is_slow
            || now < self.paused_until.max(self.cut_until).max(self.stalled_until).max(self.isolated_until)
    }
}
