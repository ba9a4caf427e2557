//! The rules of the election, with no I/O, clock or thread.
//!
//! `safety` decides what may be done, `policy` what we would like to do, and `net` when a request can
//! go. `machine` joins the three. `ledger` keeps the terms that result, and counts their handles.
//! `group` builds shards on all that.

mod config;
mod drain;
mod ending;
#[cfg(feature = "shards")]
pub(crate) mod group;
mod io;
mod leader;
mod ledger;
mod machine;
mod net;
mod now;
mod policy;
mod safety;
mod timing;

pub(crate) use self::config::{Config, DRAIN_LIMIT, Mode};
pub use self::ending::{Outcome, StopReason};
#[cfg(any(test, feature = "shards"))]
pub(crate) use self::io::Command;
pub(crate) use self::io::{Id, News, Op, Order, Output, Reply, Target};
pub use self::leader::Leader;
pub(crate) use self::ledger::{Effect, Ledger};
pub(crate) use self::machine::Machine;
pub(crate) use self::now::Now;
pub(crate) use self::policy::{Policy, Priority, Transfer};
#[cfg(feature = "lifeline")]
pub(crate) use self::safety::Death;
#[cfg(test)]
pub(crate) use self::safety::{Begin, Extension, Write};
pub use self::timing::Timing;
