//! Where the record of an election is kept.
//!
//! Most programs need none of this: the default is a Lease, and [`LockKind`](crate::LockKind) names the other
//! Kubernetes locks. [`MemoryLock`] is for tests, and [`Lock`] for a store of your own.

pub(crate) mod annotation;
#[cfg(feature = "coordinated")]
pub(crate) mod candidate;
#[cfg(feature = "shards")]
pub(crate) mod group;
#[cfg(any(test, feature = "shards"))]
#[cfg_attr(not(feature = "shards"), allow(dead_code, reason = "the simulation needs a part of it"))]
pub(crate) mod group_lease;
mod interface;
pub(crate) mod kind;
pub(crate) mod lease;
pub(crate) mod link;
mod memory;
pub(crate) mod object;

pub use self::interface::Lock;
pub use self::memory::MemoryLock;
pub use crate::format::record::{Change, Record, Stored};
pub use crate::sys::call::Call;
