//! Seeded runs: a random cast, some minutes of faults, and then calm. `faults` has those that any node can meet.

mod deputies;
mod faults;
mod group;
mod lock;
mod pairs;
mod rolling;

pub use self::group::{LEASE_EDITS, TABLE_EDITS};
