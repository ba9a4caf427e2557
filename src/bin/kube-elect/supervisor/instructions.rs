//! What a supervisor tells its keeper, one line of JSON at a time.

use std::time::Duration;

use rustix::time::{ClockId, clock_gettime};
use serde::{Deserialize, Serialize};

use super::deadline::Deadline;

/// In the environment, it makes this program a keeper.
pub const IS_KEEPER: &str = "KUBE_ELECT_KEEPER";

#[derive(Serialize, Deserialize)]
pub enum Instruction {
    Start {
        token: u64,
    },
    /// When the term runs out, by [`uptime`]. So a supervisor that is frozen still has its command killed.
    KillAt(Deadline),
    /// For the command alone.
    Signal(i32),
    /// SIGTERM for all.
    Stop,
}

/// A clock that both processes read, and that counts a suspend.
pub fn uptime() -> Duration {
    clock_gettime(ClockId::Boottime).try_into().unwrap_or_default()
}
