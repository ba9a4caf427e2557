//! Several API servers in front of the one store, behind a balancer that checks no health.
//!
//! A process keeps its idle connections by the rule of `client/idle.rs`, and races handshakes as `client/handshakes.rs` does.

use std::collections::BTreeMap;
use std::time::Duration;

use super::ms;
use super::server::Key;
use super::world::{Pid, World};
use crate::election::Id;
use crate::format::record::Stored;
use crate::time::{Moment, Reuse};

const HEAD_START: Duration = ms(200);

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Sickness {
    /// It finishes no handshake, and its connections are silent.
    Frozen,
    /// It cannot reach etcd. It takes connections, and opens watches from its cache. Other requests hang.
    CutOff,
    /// One of etcd's three members is frozen. The server asks them in turn, so a third of the requests hang.
    EtcdMemberFrozen,
    /// Its cache gets each change this much later. Other requests work.
    Lagging(Duration),
    /// etcd was restored under it. Its lists and watches show the time before that, and other requests work.
    Ahead,
}

#[derive(Default)]
pub struct ApiServer {
    sickness: Option<Sickness>,
    sick_until: Duration,
    /// The store as it was when the sickness began.
    pub cache: BTreeMap<Key, Stored>,
    pub cached_revision: u64,
}

/// Those of one process. Each is named by the index of its server.
#[derive(Default)]
pub struct Connections {
    /// The most recently used is last.
    idle: Vec<Idle>,
    doubted: Moment,
    busy: Vec<(Id, usize)>,
}

#[derive(Clone, Copy)]
struct Idle {
    server: usize,
    answered: Moment,
    /// It loses whatever is sent on it.
    is_dead: bool,
}

impl ApiServer {
    pub fn sickness(&self, now: Duration) -> Option<Sickness> {
        self.sickness.filter(|_| now < self.sick_until)
    }

    /// A request that needs etcd waits until then.
    pub fn hangs_until(&self, now: Duration, rng: &mut fastrand::Rng) -> Duration {
        match self.sickness(now) {
            Some(Sickness::EtcdMemberFrozen) if rng.u8(..3) == 0 => self.sick_until,
            Some(Sickness::Frozen | Sickness::CutOff) => self.sick_until,
            _ => now,
        }
    }

    /// When its cache gets a change that is made now.
    pub fn learns_at(&self, now: Duration) -> Duration {
        match self.sickness(now) {
            None | Some(Sickness::EtcdMemberFrozen) => now,
            Some(Sickness::Lagging(lag)) => now + lag,
            Some(_) => self.sick_until,
        }
    }
}

impl World {
    pub fn add_server(&mut self) {
        self.servers.push(ApiServer::default());
    }

    pub fn sicken_server(&mut self, index: usize, sickness: Sickness, span: Duration) {
        self.servers[index] = ApiServer {
            sickness: Some(sickness),
            sick_until: self.now + span,
            cache: self.server.objects.clone(),
            cached_revision: self.server.revision,
        };
    }

    pub fn is_any_server_sick(&self) -> bool {
        self.servers.iter().any(|server| server.sickness(self.now).is_some())
    }

    /// The server that the node's next request would go to, if it has an open connection.
    pub fn server_of(&mut self, node: usize) -> Option<usize> {
        Some(self.process(self.pid(node))?.connections.idle.last()?.server)
    }

    /// The node's open connections die with no sign of it. New ones work.
    pub fn kill_connections(&mut self, node: usize) {
        self.break_watches(node, true);
        for idle in self.process(self.pid(node)).into_iter().flat_map(|process| &mut process.connections.idle)
        {
            idle.is_dead = true;
        }
    }

    /// Gives the server of a new connection, and how long the handshakes with frozen servers have taken.
    pub fn connect(&mut self) -> (usize, Duration) {
        let mut took = Duration::ZERO;
        let mut gap = HEAD_START;
        loop {
            let index = if self.servers.len() == 1 { 0 } else { self.rng.usize(..self.servers.len()) };
            if self.servers[index].sickness(self.now + took) != Some(Sickness::Frozen) {
                return (index, took);
            }
            took += gap;
            gap += gap / 4;
        }
    }

    /// As `connect`, for a request that may use an idle connection.
    pub fn connect_request(&mut self, pid: Pid, id: Id, reuse: Reuse) -> (usize, Duration) {
        let connections = &mut self.process(pid).unwrap().connections;
        if let Reuse::IfAnsweredAfter(moment) = reuse {
            connections.doubted = connections.doubted.max(moment);
        }
        connections.idle.retain(|idle| idle.answered >= connections.doubted);
        let idle = connections.idle.pop_if(|_| reuse != Reuse::Never);
        self.nodes[pid.node].lose_next_request |= idle.is_some_and(|idle| idle.is_dead);
        let (server, took) = idle.map_or_else(|| self.connect(), |idle| (idle.server, Duration::ZERO));
        self.process(pid).unwrap().connections.busy.push((id, server));
        (server, took)
    }
}

impl Connections {
    /// The request has ended. `answered` is None if it has failed.
    pub fn end(&mut self, id: Id, answered: Option<Moment>) {
        let Some(index) = self.busy.iter().position(|(busy, _)| *busy == id) else { return };
        let (_, server) = self.busy.remove(index);
        if let Some(answered) = answered {
            self.idle.push(Idle { server, answered, is_dead: false });
        }
    }
}
