//! Arithmetic on time. Nothing here reads a clock.

mod backoff;
mod moment;
mod reuse;

pub use self::backoff::{Backoff, jitter};
pub use self::moment::Moment;
pub use self::reuse::Reuse;
