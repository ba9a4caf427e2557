//! True time, the queue of things to happen and the trace.

use std::collections::BTreeMap;
use std::fmt;
use std::time::Duration;

use super::balancer::ApiServer;
use super::checks::Checks;
use super::neighbours::GoElector;
use super::network::{Network, Request};
use super::node::{Act, Node, Spec};
use super::restore::Backup;
use super::server::{Key, Server};
use super::silence::Silence;
use super::vacancy::Vacancies;
use crate::election::{Input, StopReason, Write};
use crate::format::datagram::Datagram;
use crate::sys::death::Death;

/// Unix microseconds at which every world begins.
pub const EPOCH: i64 = 1_800_000_000_000_000;

/// A process: a node in one of its lives.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Pid {
    pub node: usize,
    pub life: u32,
}

pub enum Happening {
    /// `is_tampering` if it is a watch's word of that.
    Input {
        pid: Pid,
        input: Input,
        is_tampering: bool,
    },
    Act(Pid, Act),
    Wake(Pid),
    Arrive(Request),
    /// It has come to this node, whichever process runs there now.
    Datagram(usize, Datagram),
    Boot(usize),
    GoStep,
    Coordinate,
    CheckVacancy,
    CheckSilence,
    /// A guard reads the objects of a node that has died, and will do so that many times.
    Guard {
        objects: Vec<Key>,
        death: Death,
        rounds: u32,
    },
    GuardWrite(Key, Write),
}

pub struct World {
    pub now: Duration,
    pub rng: fastrand::Rng,
    /// The store, which all API servers share.
    pub server: Server,
    pub servers: Vec<ApiServer>,
    /// The latest that the chaos has made.
    pub backup: Option<Backup>,
    pub network: Network,
    pub nodes: Vec<Node>,
    pub go: Option<GoElector>,
    /// Each term that began: when, whose, its token and its slot.
    pub terms: Vec<(Duration, usize, u64, usize)>,
    /// Each that ended: when, whose, why and its slot.
    pub stops: Vec<(Duration, usize, StopReason, usize)>,
    pub checks: Checks,
    pub vacancies: Vacancies,
    pub silence: Silence,
    pub violation: Option<String>,
    pub trace: Option<Vec<String>>,
    queue: BTreeMap<(Duration, u64), Happening>,
    serial: u64,
}

impl World {
    pub fn new(seed: u64, trace: bool) -> Self {
        Self {
            vacancies: Vacancies::default(),
            silence: Silence::default(),
            servers: vec![ApiServer::default()],
            backup: None,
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
            queue: BTreeMap::from([((Duration::ZERO, 0), Happening::CheckSilence)]),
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

    pub fn pid(&self, node: usize) -> Pid {
        Pid { node, life: self.nodes[node].life }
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
                Happening::Input { pid, input, is_tampering } => self.deliver(pid, input, is_tampering),
                Happening::Act(pid, act) => self.run_program(pid, act),
                Happening::Wake(pid) => self.wake(pid),
                Happening::Arrive(request) => self.serve(request),
                Happening::Datagram(node, datagram) => self.receive_datagram(node, datagram),
                Happening::Boot(node) => self.boot(node),
                Happening::GoStep => self.go_step(),
                Happening::CheckVacancy => self.check_vacancy(),
                Happening::CheckSilence => self.check_silence(),
                Happening::Coordinate => self.coordinate(),
                Happening::Guard { objects, death, rounds } => self.guard(objects, death, rounds),
                Happening::GuardWrite(object, write) => self.guard_writes(object, &write),
            }
            self.check_invariant();
            steps += 1;
            self.check(9, steps < 5000 + 400 * span.as_secs(), format_args!("the nodes are in a busy loop"));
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
