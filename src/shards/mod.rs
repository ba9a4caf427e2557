//! Spreads a fixed number of shards over replicas, each with one owner. Needs the feature `shards`.
//!
//! A member of a [`Group`] is handed a [`Term`](crate::Term) for each shard that it gains, with the same token,
//! clock check and drain as a leader's.
//!
//! ```no_run
//! # use std::time::Duration;
//! let group = kube_elect::shards::Group::builder("tenants", 16).spawn()?;
//! while let Ok((shard, term)) = group.wait_for_shard() {
//!     std::thread::spawn(move || while term.sleep(Duration::from_secs(1)) { println!("working on {shard}") });
//! }
//! # Ok::<(), kube_elect::Error>(())
//! ```

mod builder;
mod cluster;
mod events;
mod group;
mod handle;
mod journal;
mod memory;

pub use self::builder::Builder;
pub use self::events::Event;
pub use self::group::Group;
pub use self::handle::Handle;
pub use self::memory::MemoryGroup;
