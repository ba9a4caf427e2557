#![doc = include_str!("../README.md")]

mod call;
mod client;
#[cfg(feature = "controller")]
pub mod controller;
mod credentials;
mod election;
mod elector;
mod error;
mod go;
mod host;
#[cfg(feature = "lifeline")]
pub mod lifeline;
pub mod lock;
mod logging;
mod names;
mod record;
#[cfg(feature = "routing")]
pub mod routing;
#[cfg(feature = "shards")]
pub mod shards;
#[cfg(feature = "shards")]
mod share;
mod sweep;
mod sync;
mod threads;
mod time;
mod timing;

pub use crossbeam_channel;

pub use crate::client::{Client, ClientBuilder, ObjectRef, Recorder};
pub use crate::election::{Leader, Outcome, StopReason};
pub use crate::elector::{
    Builder, Elector, Event, Handle, Identity, LeaderElectionConfig, Metrics, Term, Token,
};
pub use crate::error::Error;
pub use crate::go::parse_duration;
pub use crate::lock::kind::LockKind;
pub use crate::timing::Timing;

#[cfg(all(doctest, feature = "controller"))]
#[doc = include_str!("../docs/controllers.md")]
struct ControllersPage;

#[cfg(all(doctest, feature = "shards"))]
#[doc = include_str!("../docs/shards.md")]
struct ShardsPage;
