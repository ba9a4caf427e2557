//! Arithmetic on time. Nothing here reads a clock.

mod backoff;
mod moment;

pub use self::backoff::{Backoff, jitter};
pub use self::moment::Moment;
