//! True time, the queue of things to happen and the trace.

use std::collections::BTreeMap;
use std::fmt;
use std::time::Duration;

use super::checks::Checks;
use super::neighbours::GoElector;
use super::node::{Node, Spec};
use super::server::{Network, Request, Server};
use super::vacancy::Vacancies;
use crate::election::{Death, Id, News, Reply, StopReason, Write};

/// Unix microseconds at which every world begins.
pub const EPOCH: i64 = 1_800_000_000_000_000;

/// A process: a node in one of its lives.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Pid {
    pub node: usize,
    pub life: u32,
}

pub enum Happening {
    To(Pid, Input),
    Arrive(Request),
    Boot(usize),
    GoStep,
    Coordinate,
    CheckVacancy,
    /// A guard reads the lock of a node that has died, and will do so that many times.
    Guard {
        node: usize,
        death: Death,
        rounds: u32,
    },
    GuardWrite {
        object: usize,
        write: Write,
    },
}

#[derive(Debug)]
pub enum Input {
    Wake,
    Reply(Id, Reply),
    News { id: Id, news: News, tampering: bool },
    Ranked(String),
    Program(Act),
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
    /// Drops the handle of a term, ended or not.
    Finish {
        term: u64,
    },
    /// The work panics, or returns an error from `run`.
    Fail,
}

pub struct World {
    pub now: Duration,
    pub rng: fastrand::Rng,
    pub server: Server,
    pub network: Network,
    pub nodes: Vec<Node>,
    pub go: Option<GoElector>,
    /// Each term that began: when, whose, and its token.
    pub terms: Vec<(Duration, usize, u64)>,
    pub stops: Vec<(Duration, usize, StopReason)>,
    pub checks: Checks,
    pub vacancies: Vacancies,
    pub violation: Option<String>,
    pub trace: Option<Vec<String>>,
    queue: BTreeMap<(Duration, u64), Happening>,
    serial: u64,
}

impl World {
    pub fn new(seed: u64, trace: bool) -> Self {
        Self {
            vacancies: Vacancies::default(),
            now: Duration::ZERO,
            rng: fastrand::Rng::with_seed(seed),
            server: Server::default(),
            network: Network::default(),
            nodes: Vec::new(),
            go: None,
            terms: Vec::new(),
            stops: Vec::new(),
            checks: Checks::default(),
            violation: None,
            trace: trace.then(Vec::new),
            queue: BTreeMap::new(),
            serial: 0,
        }
    }

    pub fn add(&mut self, mut spec: Spec) -> usize {
        if spec.identity.is_empty() {
            spec.identity = format!("n{}", self.nodes.len());
        }
        self.nodes.push(Node::new(spec));
        self.after(Duration::ZERO, Happening::Boot(self.nodes.len() - 1));
        self.nodes.len() - 1
    }

    pub fn after(&mut self, delay: Duration, happening: Happening) {
        self.serial += 1;
        self.queue.insert((self.now + delay, self.serial), happening);
    }

    pub fn run(&mut self, span: Duration) {
        let end = self.now + span;
        let mut steps = 0;
        while let Some(next) =
            self.queue.first_entry().filter(|next| next.key().0 <= end && self.violation.is_none())
        {
            let ((time, _), happening) = next.remove_entry();
            self.pass_time(time);
            match happening {
                Happening::To(pid, input) => self.deliver(pid, input),
                Happening::Arrive(request) => self.serve(request),
                Happening::Boot(node) => self.boot(node),
                Happening::GoStep => self.go_step(),
                Happening::CheckVacancy => self.check_vacancy(),
                Happening::Coordinate => self.coordinate(),
                Happening::Guard { node, death, rounds } => self.guard(node, death, rounds),
                Happening::GuardWrite { object, write } => self.guard_writes(object, &write),
            }
            steps += 1;
            self.check(
                9,
                steps < 2000 + 200 * span.as_secs(),
                format_args!("the electors are in a busy loop"),
            );
        }
        self.pass_time(end);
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
}
