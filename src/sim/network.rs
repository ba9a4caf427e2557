//! The way between a node and the server, which loses and delays what it carries.

use std::time::Duration;

use super::ms;
use super::server::Key;
use super::world::{Happening, Pid, World};
use crate::Error;
use crate::election::{Id, Input, Op, Reply};
use crate::time::Moment;

#[derive(PartialEq)]
pub struct Network {
    pub latency: Duration,
    /// In percent, for requests and replies each.
    pub lost: u32,
    pub late: u32,
}

pub struct Request {
    pub pid: Pid,
    pub id: Id,
    /// None for the list and watch of a group.
    pub op: Option<(Key, Op)>,
    /// On the sender's clock.
    pub sent: Moment,
}

impl Default for Network {
    fn default() -> Self {
        Self { latency: ms(2), lost: 0, late: 0 }
    }
}

impl World {
    /// For one way. None is someone with no lag of their own.
    pub fn delay(&mut self, node: Option<usize>) -> Duration {
        let Network { latency, late, .. } = self.network;
        let longest = if self.rng.u32(0..100) < late { ms(25_000) } else { latency / 4 };
        latency + self.up_to(longest) + node.map_or(ms(0), |node| self.nodes[node].lag)
    }

    pub fn is_dropped(&mut self, node: usize) -> bool {
        self.now < self.nodes[node].cut_until || self.rng.u32(0..100) < self.network.lost
    }

    pub fn send(&mut self, request: Request) {
        let node = &mut self.nodes[request.pid.node];
        node.requests += 1;
        if std::mem::take(&mut node.lose_next_request) || self.is_dropped(request.pid.node) {
            return self.lose(request.pid, request.id);
        }
        let delay = self.delay(Some(request.pid.node));
        self.after(delay, Happening::Arrive(request));
    }

    pub fn reply(&mut self, pid: Pid, id: Id, reply: Reply) {
        if std::mem::take(&mut self.nodes[pid.node].lose_next_reply) || self.is_dropped(pid.node) {
            return self.lose(pid, id);
        }
        let delay = self.delay(Some(pid.node));
        self.answer(delay, pid, Input::Reply(id, reply));
    }

    pub fn answer(&mut self, delay: Duration, pid: Pid, input: Input) {
        self.after(delay, Happening::Input { pid, input, is_tampering: false });
    }

    /// On a lossy network a loss sometimes shows as an error; otherwise there is only silence.
    fn lose(&mut self, pid: Pid, id: Id) {
        self.log(format_args!("net    loses #{} of n{}", id.0, pid.node));
        if self.network.lost > 0 && self.rng.bool() {
            self.answer(ms(5), pid, Input::Reply(id, Reply::failed(Error::other("connection reset"))));
        }
    }
}
