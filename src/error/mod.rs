//! The crate's one error type, and the rules for errors that keep coming.

mod alarm;
mod failures;
mod kind;

pub(crate) use self::alarm::Alarm;
pub(crate) use self::failures::{Failures, end_of_watch};
pub use self::kind::Error;
pub(crate) use self::kind::{Kind, REFUSAL_LASTS};
