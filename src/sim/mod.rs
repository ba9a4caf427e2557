//! A deterministic simulation in virtual time, of locks and of groups. It runs the real engines, ledgers and formats,
//! and the driver's own step.
//!
//! `world` is the clock. `network`, `balancer` and `server` are what requests meet, and `restore` takes the store back in
//! time. `node` and `process` are an elector or a member with its work, and `neighbours` are those who are not ours.
//! `checks`, `vacancy` and `silence` check the guarantees. `chaos` runs seeded faults, and `scenarios` has one story for
//! each rule.

mod balancer;
mod chaos;
mod checks;
mod neighbours;
mod network;
mod node;
mod process;
mod restore;
mod scenarios;
mod server;
mod silence;
mod trace;
mod vacancy;
mod world;

pub use self::checks::HUNTED;

use std::time::Duration;

const fn ms(n: u64) -> Duration {
    Duration::from_millis(n)
}

const fn secs(n: u64) -> Duration {
    Duration::from_secs(n)
}
