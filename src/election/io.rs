//! What goes into the machine, and what comes out.

use std::time::Duration;

use super::ending::{Outcome, StopReason};
use super::safety::{Begin, Extension, Write};
use crate::Error;
use crate::format::record::Stored;

/// A command, and the number of the term that it is about. It is dropped if another has begun since.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Order {
    pub term: Option<u64>,
    pub command: Command,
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
    /// End the term, and stay out for at least this long.
    StepDown(Duration),
    /// A reader found the term expired, which an extension cannot undo.
    Lapsed,
    /// The last handle to the ended term is gone.
    Drained,
    Shutdown,
}

/// Names a request or a watch.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Id(pub u64);

/// What a request or a watch is about.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Target {
    /// An object of the lock.
    Lock(usize),
    /// Our LeaseCandidate.
    #[cfg(feature = "coordinated")]
    Candidate,
}

#[derive(Debug)]
pub enum Op {
    Read(Target),
    Write(Write),
    /// Creates or renews our LeaseCandidate, with this `renewTime`.
    #[cfg(feature = "coordinated")]
    Stand {
        previous: Option<Stored>,
        renewed: String,
    },
    /// Deletes it.
    #[cfg(feature = "coordinated")]
    Withdraw,
}

#[derive(Debug)]
pub struct Reply {
    pub result: Result<Option<Stored>, Error>,
    /// The reply's `Date`, in Unix seconds.
    #[cfg_attr(not(feature = "coordinated"), expect(dead_code))]
    pub server_time: Option<i64>,
}

/// What a watch has to tell.
#[derive(Debug)]
pub enum News {
    Changed(Stored),
    Deleted { version: u64 },
    Ended(Result<(), Error>),
}

#[derive(Debug)]
pub enum Output {
    Send {
        id: Id,
        op: Op,
        new_connection: bool,
    },
    Watch {
        id: Id,
        target: Target,
    },
    /// The request or watch is no longer wanted. A request is answered all the same, once it has ended.
    Cancel(Id),
    /// Answer with `Machine::handle_ranking`. The rule is the
    /// user's code, which must not run where time is kept.
    Rank(String),
    Begin(Begin),
    Extend(Extension),
    /// Tell the work to finish, and send [`Command::Drained`] when it has.
    End(StopReason),
    /// The term has no time left.
    Expire,
    Degraded(Error),
    Recovered,
    /// Watches do not work, for this reason.
    Polling(Error),
    /// For the log alone.
    Warning(String),
    Finished(Result<Outcome, Error>),
}
