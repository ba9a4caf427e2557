//! The way between a node and the server, which loses and delays what it carries.

use std::time::Duration;

use super::ms;
use super::server::Key;
use super::world::{Happening, Pid, World};
use crate::Error;
use crate::election::{Dispatch, Id, Input, Op, Reply};
use crate::format::datagram::Datagram;
use crate::time::Moment;

#[derive(PartialEq)]
pub struct Network {
    pub latency: Duration,
    /// In percent, for requests and replies each.
    pub lost: u32,
    pub late: u32,
    /// The percentage of datagrams that are lost. As many are late, and as many come twice.
    pub disturbed: u32,
}

pub struct Request {
    pub pid: Pid,
    pub id: Id,
    /// The index of the API server that it goes to.
    pub server: usize,
    /// None for the list and watch of a group.
    pub op: Option<(Key, Op)>,
    /// On the sender's clock.
    pub sent: Moment,
}

impl Default for Network {
    fn default() -> Self {
        Self { latency: ms(2), lost: 0, late: 0, disturbed: 0 }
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

    /// `connecting` is how long the request waits for its connection.
    pub fn send(&mut self, request: Request, connecting: Duration) {
        let node = &mut self.nodes[request.pid.node];
        node.requests += 1;
        if std::mem::take(&mut node.lose_next_request) || self.is_dropped(request.pid.node) {
            return self.lose(request.pid, request.id);
        }
        let delay = self.delay(Some(request.pid.node));
        self.after(connecting + delay, Happening::Arrive(request));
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

    pub fn send_datagram(&mut self, from: usize, dispatch: Dispatch) {
        let (address, datagram) = dispatch.parts();
        let to = usize::from(address.port());
        let disturbed = self.network.disturbed;
        let [is_lost, is_late, is_repeated] = [(); 3].map(|()| self.rng.u32(0..100) < disturbed);
        if !is_lost && [from, to].iter().all(|&node| self.now >= self.nodes[node].isolated_until) {
            for is_late in [is_late].into_iter().chain(is_repeated.then_some(true)) {
                let delay = ms(1) + self.up_to(if is_late { ms(6000) } else { ms(1) });
                self.after(delay, Happening::Datagram(to, datagram));
            }
        }
    }

    /// The real port also drops replays. Here they get in, since safety must not rest on that.
    pub fn receive_datagram(&mut self, node: usize, datagram: Datagram) {
        let is_for_it = self.nodes[node].id == datagram.to;
        if self
            .process(self.pid(node))
            .is_some_and(|process| is_for_it && process.trusted.contains(&datagram.from))
        {
            self.deliver(self.pid(node), Input::Datagram(datagram), false);
        }
    }

    /// On a lossy network a loss sometimes shows as an error; otherwise there is only silence.
    fn lose(&mut self, pid: Pid, id: Id) {
        self.log(format_args!("net    loses #{} of n{}", id.0, pid.node));
        if self.network.lost > 0 && self.rng.bool() {
            self.answer(ms(5), pid, Input::Reply(id, Reply::failed(Error::other("connection reset"))));
        }
    }
}
