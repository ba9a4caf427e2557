//! What goes into an engine, and what comes out. The engine of a lock is a `Machine`, and that of a group a `Member`.
//!
//! The work that an engine hands out is divided into slots. A lock has only slot 0, and a group has one for each shard.

use std::collections::VecDeque;
use std::time::Duration;

use super::ending::{Outcome, StopReason};
use super::leader::Overview;
use super::now::Now;
use super::safety::{Begin, Extension, Write};
use super::safety::{GroupChange, Removal};
use super::waits::Wait;
use crate::Error;
use crate::format::record::{Change, Stored};
use crate::format::share::Name;
use crate::time::{Moment, Reuse};

pub trait Engine: Send {
    fn handle(&mut self, now: &Now, input: Input);

    /// Applies the rules, and returns when to call it again. Calling it early is harmless.
    fn advance(&mut self, now: &Now) -> Moment;

    /// Those that have yet to be carried out, in order.
    fn outputs(&mut self) -> &mut VecDeque<Output>;

    /// How many inputs it may take in before the rules have to run.
    fn batch(&self) -> usize;

    /// Who holds what, for the program.
    fn overview(&self, now: Moment) -> Overview;

    /// The objects that bear our claims, as last seen.
    fn objects(&self) -> Vec<&Stored>;

    /// Whom our latest term followed, and why.
    fn follows(&self) -> Option<&crate::format::succession::Succession> {
        None
    }

    /// That of a lock, for the simulation's check of the invariant.
    #[cfg(test)]
    fn kernel(&self) -> Option<&super::safety::Kernel> {
        None
    }
}

#[derive(Debug)]
pub enum Input {
    /// `term` is the number of the slot's term that the command is about, if it is about one. The command is
    /// dropped if another has begun since.
    Command {
        slot: usize,
        term: Option<u64>,
        command: Command,
    },
    Reply(Id, Reply),
    /// From the watch of one object.
    Changed(Id, Change),
    GroupChanged(Id, GroupChange),
    WatchEnded(Id, Result<(), Error>),
    /// It bears the signature of a peer that we [trust](Output::Trust), and is no replay.
    Datagram(crate::format::datagram::Datagram),
    /// What the user's priority rule says of a key. None if it could not be run.
    Ranked {
        key: String,
        outranked: Option<bool>,
    },
}

/// What the program wants.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Command {
    Start,
    /// Campaign no more until the next `Start`.
    Stop,
    /// End the term, and campaign no more until `Resume`, whatever else is said.
    Pause,
    Resume,
    /// End the term, and stay out for this long, or until nobody else has taken the work up for a lease.
    StepDown(Duration),
    /// A reader found the term expired, which an extension cannot undo.
    Lapsed,
    /// The last handle to the ended term is gone.
    Drained,
    /// The ended term never had a handle, but the program was told that it leads. Its last step may still be running.
    Linger,
    /// Once the term has ended, its work may take this long to stop.
    ExtendGrace(Duration),
    Shutdown,
}

/// Names a request or a watch.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Id(pub u64);

/// What a read or a watch is about.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Target {
    /// An object of the lock, or a member's own Lease.
    Lock(usize),
    /// Our LeaseCandidate.
    Candidate,
    /// All of the group's Leases. Its watch starts with a list, and it is never read.
    Group,
}

impl Default for Target {
    fn default() -> Self {
        Self::Lock(0)
    }
}

/// A request to the server.
#[derive(Debug)]
pub enum Op {
    Read(Target),
    Write(Write),
    /// Creates or renews our LeaseCandidate, with this `renewTime`.
    Stand {
        previous: Option<Stored>,
        renewed: String,
    },
    /// Deletes it.
    Withdraw,
    /// To the group's table, or to another member's Lease.
    WriteToGroup(Name, Write),
    Remove(Removal),
}

#[derive(Debug)]
pub struct Reply {
    pub result: Result<Option<Stored>, Error>,
    /// The reply's `Date`, in Unix seconds.
    pub server_time: Option<i64>,
}

#[derive(Debug)]
pub enum Output {
    /// For that slot's ledger.
    Decision(usize, Decision),
    Send {
        id: Id,
        op: Op,
        reuse: Reuse,
    },
    Watch {
        id: Id,
        target: Target,
    },
    /// The request or watch is no longer wanted. A request is answered all the same, once it has ended.
    Cancel(Id),
    /// Answer with [`Input::Ranked`]. The rule is the user's code, which must not run where time is kept.
    Rank(String),
    Dispatch(super::safety::Dispatch),
    /// From now on, let in the datagrams of these and no others.
    Trust(Vec<crate::format::roster::Peer>),
    /// A claim of ours was confirmed. If it was a renewal, it took this long.
    Renewed(Option<Duration>),
    /// None once it has passed.
    Fault(Option<Error>),
    /// Watches do not work, for this reason.
    Polling(Error),
    /// Nobody has worked for `idle_for`, which is a lease or more.
    Waiting {
        wait: Wait,
        idle_for: Duration,
    },
    /// For the log alone.
    Warning(String),
    Finished(Result<Outcome, Error>),
}

/// What an engine has decided about a slot's term.
#[derive(Debug)]
pub enum Decision {
    Begin(Begin),
    Extend(Extension),
    /// Tell the work to finish, and send [`Command::Drained`] when it has.
    End(StopReason),
    /// The work has had its time to stop, and still holds the term.
    Overdue,
    /// The term has no time left.
    Expire,
}

impl From<Command> for Input {
    /// For the engine as a whole.
    fn from(command: Command) -> Self {
        Self::Command { slot: 0, term: None, command }
    }
}

impl Reply {
    pub fn failed(error: Error) -> Self {
        Self { result: Err(error), server_time: None }
    }
}
