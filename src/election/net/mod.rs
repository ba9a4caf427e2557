//! The way to the server: requests in flight, back-off, watches, and what to report of them. Nothing
//! here bears on safety.

mod lane;
mod outbox;
mod report;
pub mod schedule;
mod view;
mod watch;

#[cfg(feature = "shards")]
pub use self::lane::Lane;
pub use self::outbox::Outbox;
pub use self::report::Reporter;
pub use self::view::{Landed, View};
