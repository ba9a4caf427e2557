//! Time, its formats and its clocks. It imports nothing else of this crate.

mod backoff;
pub mod clock;
mod format;
mod moment;

pub use self::backoff::{Backoff, jitter};
pub use self::clock::deadline_after;
pub use self::format::{format_time, parse_http_date, parse_time};
pub use self::moment::Moment;
