//! How a term ends, and how an elector does.

use std::fmt;

/// Why a term ended. Its [`Display`](fmt::Display) is one lower-case word.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum StopReason {
    /// The elector was shut down.
    Shutdown,
    /// The program stepped down, or dropped its last [`Term`](crate::Term).
    SteppedDown,
    /// We gave way to another replica. That replica has a higher priority, was invited by a transfer, or is preferred
    /// by a coordinating API server. Or someone has barred us from leading with `kube-elect cordon`, or a shard has
    /// moved to even out a group's shares.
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

    /// True for `Shutdown`, `SteppedDown` and `Yielded`. The lock is still ours after those, so the work has time to
    /// finish. After any other reason it must stop at once.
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
