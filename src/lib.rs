#![doc = include_str!("../README.md")]

mod client;
#[cfg(feature = "controller")]
pub mod controller;
mod credentials;
#[cfg(feature = "deputies")]
mod deputies;
mod election;
mod elector;
mod error;
mod format;
#[cfg(feature = "http")]
pub mod http;
#[cfg(feature = "lifeline")]
pub mod lifeline;
pub mod lock;
#[cfg(any(feature = "controller", feature = "http"))]
mod replica;
#[cfg(feature = "routing")]
pub mod routing;
mod runtime;
#[cfg(feature = "shards")]
pub mod shards;
#[cfg(test)]
mod sim;
mod sys;
mod time;

pub use crossbeam_channel;

pub use crate::client::{Client, ClientBuilder, ObjectRef, Recorder};
pub use crate::election::{Leader, Outcome, StopReason, Timing};
pub use crate::elector::{Builder, Elector, Event, Handle, LeaderElectionConfig};
pub use crate::error::Error;
pub use crate::format::go::parse_duration;
pub use crate::lock::kind::LockKind;
#[cfg(any(feature = "controller", feature = "http"))]
pub use crate::replica::Replica;
pub use crate::runtime::{Identity, Metrics, Term, Token};

#[cfg(all(doctest, feature = "controller"))]
#[doc = include_str!("../docs/controllers.md")]
struct ControllersPage;

#[cfg(all(doctest, feature = "shards"))]
#[doc = include_str!("../docs/shards.md")]
struct ShardsPage;

#[cfg(all(doctest, feature = "deputies", feature = "lifeline"))]
#[doc = include_str!("../docs/failover.md")]
struct FailoverPage;

#[cfg(all(doctest, unix))]
#[doc = include_str!("../docs/walkthrough.md")]
struct WalkthroughPage;
