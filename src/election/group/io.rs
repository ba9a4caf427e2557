//! What goes into a member, and what comes out.

use std::collections::VecDeque;

use crate::Error;
use crate::election::config::Config;
use crate::election::ending::Outcome;
use crate::election::io::{Id, Op, Order, Output};
use crate::election::net::Outbox;
use crate::election::safety::{Update, Write};
use crate::format::record::Stored;
use crate::format::share::Name;
use crate::time::Moment;

/// Beside the orders and replies that a [`Machine`](crate::election::Machine) takes.
#[derive(Debug)]
pub enum Input {
    /// From one shard's ledger.
    Order(usize, Order),
    Update(Id, Update),
    FeedEnded(Id, Result<(), Error>),
}

/// A request about a Lease that is not ours.
#[derive(Debug)]
pub enum Chore {
    Write(Name, Write),
    /// Deletes a member's Lease, if it is still at this version.
    Remove(u64, Stored),
}

#[derive(Debug)]
pub enum Directive {
    /// For that shard's ledger.
    Shard(usize, Output),
    /// A request about our own Lease.
    Send {
        id: Id,
        op: Op,
        new_connection: bool,
    },
    Chore {
        id: Id,
        chore: Chore,
        new_connection: bool,
    },
    /// List the group's Leases, and watch them from there.
    Follow(Id),
    Cancel(Id),
    /// Our membership has begun, or was extended.
    Renewed {
        until: Moment,
    },
    /// None once it has passed.
    Fault(Option<Error>),
    Warning(String),
    Finished(Result<Outcome, Error>),
}

pub struct Directives {
    pub queue: VecDeque<Directive>,
    /// For its back-off and its timing.
    pub net: Outbox,
}

impl Directives {
    pub fn new(config: &Config, seed: u64) -> Self {
        Self { queue: VecDeque::new(), net: Outbox::new(config, seed) }
    }

    pub fn push(&mut self, directive: Directive) {
        self.queue.push_back(directive);
    }

    /// From the top down, since the machine's own count up.
    pub fn next_id(&mut self) -> Id {
        Id(!self.net.next_id().0)
    }
}
