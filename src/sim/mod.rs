//! A deterministic simulation in virtual time, of locks and of groups. It runs the real engines, ledgers and formats,
//! and the driver's own step.
//!
//! `world` is the clock, `network` and `server` what requests meet, `node` and `process` an elector or a member with
//! its work, `neighbours` those who are not ours, and `checks` and `vacancy` the guarantees. `chaos` runs seeded
//! faults, and `scenarios` one story for each rule.

mod chaos;
mod checks;
mod neighbours;
mod network;
mod node;
mod process;
mod scenarios;
mod server;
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
