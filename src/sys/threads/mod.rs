//! The library's own threads: starting them, feeding them, and knowing that they live.

mod group;
mod pulse;
mod queue;
mod spawn;

pub use self::group::{PATIENCE, Threads};
pub use self::pulse::Pulse;
pub use self::queue::ThreadQueue;
#[cfg(feature = "controller")]
pub use self::spawn::spawn_scoped;
pub use self::spawn::{DEFAULT_STACK, SMALL_STACK, Stack, attempt, catch, spawn};
