//! The safety kernel. It knows who holds each object of the lock and until when, and it alone can permit a write or a
//! term. `docs/safety.md` has the argument that this code keeps, and a glossary. The guarantees are numbered as on that
//! page, and `model` checks them.
//!
//! The examples in these comments use the default timing: a lease of 15 s, a renew deadline of 10 s and a renewal every
//! 2 s. With a small l, "a lease" is that length of time. "A Lease" is the Kubernetes object.

#[cfg(feature = "lifeline")]
mod death;
#[cfg(feature = "deputies")]
mod deputy;
#[cfg(feature = "shards")]
mod holdings;
mod kernel;
#[cfg(test)]
mod model;
mod object;
mod permit;
#[cfg(feature = "deputies")]
mod promises;
#[cfg(feature = "shards")]
mod rolling;
mod server_clock;
#[cfg(feature = "shards")]
mod snapshot;
mod tenure;
#[cfg(feature = "deputies")]
mod with_deputies;

#[cfg(feature = "lifeline")]
pub use self::death::release_for_dead;
pub use self::kernel::{Kernel, Review, Stage};
pub use self::object::{Object, Owner, lasts};
#[cfg(feature = "deputies")]
pub use self::permit::Dispatch;
pub use self::permit::{Begin, Extension, Write};
#[cfg(feature = "shards")]
pub use self::{
    holdings::{Hold, Holdings},
    permit::Removal,
    snapshot::{GroupChange, Peer, Snapshot},
};
