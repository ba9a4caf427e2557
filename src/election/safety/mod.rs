//! The safety kernel: whose each object of the lock is, and until when. `docs/safety.md` has the
//! argument that it keeps, and `model` checks it. The guarantees are numbered as on that page.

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
