//! A deterministic simulation in virtual time, around the real machine, ledger and formats.
//!
//! `world` is the clock, `server` the store and the network, `node` a process with an elector,
//! `neighbours` client-go and the server's coordinator, and `checks` the guarantees. `chaos` runs
//! seeded faults, and `scenarios` one story for each rule. `group` does the same for shards.

mod chaos;
mod checks;
mod group;
mod neighbours;
mod node;
mod scenarios;
mod server;
mod trace;
mod vacancy;
mod world;

use std::time::Duration;

const fn ms(n: u64) -> Duration {
    Duration::from_millis(n)
}

const fn secs(n: u64) -> Duration {
    Duration::from_secs(n)
}

/// `SEEDS=1000000` runs more; `SEEDS=7..8` runs one.
fn seeds() -> std::ops::Range<u64> {
    let wanted = std::env::var("SEEDS").unwrap_or_else(|_| "300".to_owned());
    let (from, to) = wanted.split_once("..").unwrap_or(("0", &wanted));
    from.parse().unwrap()..to.parse().unwrap()
}
