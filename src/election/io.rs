//! What goes into the machine, and what comes out.

use std::collections::VecDeque;
use std::fmt;
use std::time::Duration;

use crate::record::{Record, Stored};
use crate::time::{Backoff, Moment, jitter};
use crate::{Error, Timing};

/// Each takes a socket, as does the watch of each of one or two objects: 8 in all.
const MOST_FLIGHTS: usize = 6;

pub struct Config {
    pub identity: String,
    pub timing: Timing,
    /// How many objects make up the lock: 1, or 2 for a multi-lock, primary first.
    pub halves: usize,
    pub release_on_shutdown: bool,
    pub drain_limit: Duration,
    pub stop_on_loss: bool,
    pub reclaim: bool,
    /// The lock is private, so there is nobody to keep out or to fence.
    pub alone: bool,
    pub mode: Mode,
}

pub enum Mode {
    /// Whoever finds the lock open takes it. With a key, we may also claim it from a lower one.
    Race(Option<String>),
    /// The server chooses. Our LeaseCandidate is the object after the halves.
    #[cfg_attr(not(any(test, feature = "coordinated")), expect(dead_code))]
    Coordinated,
    Observe,
}

/// What the program wants.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Command {
    Start,
    /// Campaign no more until the next `Start`.
    Pause,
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

#[derive(Clone, Debug)]
pub enum Op {
    Read,
    Write { previous: Option<Stored>, record: Record },
    Delete,
}

#[derive(Debug)]
pub struct Reply {
    pub result: Result<Option<Stored>, Error>,
    /// The reply's `Date`, in Unix seconds.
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
        object: usize,
        op: Op,
        new_connection: bool,
    },
    Watch {
        id: Id,
        object: usize,
    },
    /// The request or watch is no longer wanted. A request is answered all the same, once it has ended.
    Cancel(Id),
    /// Answer with [`Machine::handle_ranking`](super::Machine::handle_ranking). The rule is the
    /// user's code, which must not run where time is kept.
    Rank(String),
    Begin {
        token: u64,
        until: Moment,
    },
    Extend {
        until: Moment,
        latency: Duration,
    },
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

/// Why a term ended. Its [`Display`](fmt::Display) is one lower-case word.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum StopReason {
    /// The elector was shut down.
    Shutdown,
    /// The program stepped down, or dropped its last [`Term`](crate::Term).
    SteppedDown,
    /// A candidate of higher priority asked for the lock, or the API server prefers another.
    Yielded,
    /// No renewal succeeded within the renew deadline.
    Expired,
    /// Someone else overwrote the record.
    Replaced,
    /// Someone deleted the lock.
    Deleted,
    /// The elector's own thread died.
    Failed,
}

/// What became of the lock when an elector ended.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum Outcome {
    /// We held it last and released it, so a successor could lead at once.
    Released,
    /// It may still bear our record, so a successor has to wait out the lease.
    LeftToExpire,
    /// It was not ours to release.
    NotHeld,
}

impl StopReason {
    pub(crate) const ALL: [Self; 7] = [
        Self::Shutdown,
        Self::SteppedDown,
        Self::Yielded,
        Self::Expired,
        Self::Replaced,
        Self::Deleted,
        Self::Failed,
    ];

    /// Whether the lock was still ours when the term ended, so that work may drain.
    pub fn is_voluntary(self) -> bool {
        matches!(self, Self::Shutdown | Self::SteppedDown | Self::Yielded)
    }
}

impl fmt::Display for StopReason {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(match self {
            Self::Shutdown => "shutdown",
            Self::SteppedDown => "stepdown",
            Self::Yielded => "yielded",
            Self::Expired => "expired",
            Self::Replaced => "replaced",
            Self::Deleted => "deleted",
            Self::Failed => "failed",
        })
    }
}

/// What every part of the machine needs in order to act.
pub(super) struct Outbox {
    pub timing: Timing,
    pub queue: VecDeque<Output>,
    /// How many requests each object may have under way.
    pub most_flights: usize,
    rng: fastrand::Rng,
    serial: u64,
}

impl Outbox {
    pub fn new(config: &Config, seed: u64) -> Self {
        let objects = config.halves + usize::from(matches!(config.mode, Mode::Coordinated));
        Self {
            timing: config.timing,
            most_flights: MOST_FLIGHTS / objects,
            queue: VecDeque::new(),
            rng: fastrand::Rng::with_seed(seed),
            serial: 0,
        }
    }

    pub fn push(&mut self, output: Output) {
        self.queue.push_back(output);
    }

    pub fn next_serial(&mut self) -> u64 {
        self.serial += 1;
        self.serial
    }

    /// A percentage by which to stretch a wait, so that candidates do not move in step.
    pub fn jitter(&mut self) -> u32 {
        jitter(&mut self.rng)
    }

    /// A wait that doubles with each failure, up to `cap`. It starts small however long the timing is.
    pub fn backoff(&mut self, failures: u32, cap: Duration) -> Duration {
        Backoff { first: self.timing.patience() / 8, longest: cap }.jittered(failures, &mut self.rng)
    }
}
