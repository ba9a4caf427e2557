//! Where the record of an election is kept.
//!
//! Most programs need none of this: the default is a Lease, and [`LockKind`](crate::LockKind) names the other
//! Kubernetes locks. [`MemoryLock`] is for tests, and [`Lock`] for a store of your own.

mod annotation;
#[cfg(feature = "coordinated")]
mod candidate;
#[cfg(feature = "shards")]
mod group;
mod interface;
pub(crate) mod kind;
mod lease;
mod link;
mod memory;
mod object;

#[cfg(test)]
pub(crate) use self::annotation::Annotated;
#[cfg(feature = "coordinated")]
pub(crate) use self::candidate::{Candidate, Versions};
#[cfg(feature = "shards")]
pub(crate) use self::group::GroupStore;
pub use self::interface::Lock;
#[cfg(feature = "shards")]
pub(crate) use self::link::Link;
pub use self::memory::MemoryLock;
#[cfg(feature = "routing")]
pub(crate) use self::object::Object;
#[cfg(any(feature = "routing", feature = "shards"))]
pub(crate) use self::object::parse;
#[cfg(feature = "shards")]
pub(crate) use self::object::{ObjectLock, annotation, set_annotation};
pub(crate) use self::object::{Place, Template};
#[cfg(any(test, feature = "shards"))]
pub(crate) use self::{lease::Lease, object::Format};
pub use crate::format::record::{Change, Record, Stored};
pub use crate::sys::call::Call;
