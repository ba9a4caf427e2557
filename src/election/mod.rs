//! The rules of the election, with no I/O, clock or thread.
//!
//! `safety` decides what may be done, `policy` what we would like to do, and `net` when a request can
//! go. `machine` joins the three. `ledger` keeps the terms that result, and counts their handles.
//! `group` builds shards on all that.

mod config;
mod ending;
#[cfg(any(test, feature = "shards"))]
pub(crate) mod group;
mod io;
mod latest_term;
mod leader;
mod ledger;
mod machine;
mod net;
mod now;
mod orders;
mod policy;
pub(crate) mod safety;
mod timing;
mod tokens;
mod waits;

pub(crate) use self::config::{Config, Deputies, Mode};
pub use self::ending::{Outcome, StopReason};
pub(crate) use self::io::{Command, Decision, Engine, Id, Input, Op, Output, Reply, Target};
#[cfg(test)]
pub(crate) use self::latest_term::GRACE;
use self::latest_term::{DrainEnd, LatestTerm};
pub use self::leader::Leader;
use self::leader::OtherMember;
pub(crate) use self::leader::Overview;
pub(crate) use self::ledger::{HeldBy, Ledger, Transition};
pub(crate) use self::machine::Machine;
pub(crate) use self::now::Now;
pub(crate) use self::orders::Orders;
pub(crate) use self::policy::{Policy, Priority, Transfer};
#[cfg(test)]
pub(crate) use self::safety::{Begin, Extension, Write};
pub(crate) use self::safety::{Dispatch, GroupChange, Removal};
pub use self::timing::Timing;
#[cfg(test)]
pub(crate) use self::waits::{Cause, Wait};
