//! The way to the server: requests in flight, back-off, watches, and what to report of them.
//!
//! The kernel may be shown a lock's versions in any order, so no mistake here can give two leaders. But guarantee 6
//! needs `view` to ignore old news, which would look like tampering, and guarantee 9 needs the second attempts.

mod attempts;
mod outbox;
mod report;
pub mod schedule;
mod view;
mod watch;

pub use self::attempts::Attempts;
#[allow(unused_imports, reason = "only a group's member needs it")]
pub use self::attempts::QUICK_TRIES;
pub use self::outbox::Outbox;
pub use self::report::Reporter;
pub use self::view::View;
pub use self::watch::Watch;
