//! A deterministic simulation in virtual time, around the real machine, ledger and formats.
//!
//! `world` is the clock, `server` the store and the network, `node` a process with an elector,
//! `neighbours` client-go and the server's coordinator, and `checks` the guarantees. `chaos` runs
//! seeded faults, and `scenarios` one story for each rule.

mod chaos;
mod checks;
mod neighbours;
mod node;
mod scenarios;
mod server;
mod trace;
mod world;

use std::time::Duration;

const fn ms(n: u64) -> Duration {
    Duration::from_millis(n)
}

const fn secs(n: u64) -> Duration {
    Duration::from_secs(n)
}
