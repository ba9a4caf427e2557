//! The threads that drive the election, and the API that programs see.

mod assemble;
mod builder;
mod callbacks;
mod calls;
mod config;
mod driver;
mod events;
mod handle;
mod health;
mod identity;
mod inbox;
mod journal;
mod latch;
#[cfg(test)]
mod latch_check;
mod metrics;
mod running;
mod settings;
mod shared;
mod term;
#[cfg(test)]
mod tests;
mod token;

/// What `latch` is built from.
mod primitives {
    pub use std::sync::atomic::AtomicU64;
    pub use std::sync::{Mutex, MutexGuard};

    pub use crate::sys::clock::now;
}

/// What a group of shards is driven with, as an elector is.
#[cfg(feature = "shards")]
pub(crate) mod parts {
    pub use super::calls::{Calls, Targets};
    pub use super::events::TermInfo;
    pub use super::health::{check_threads, check_work, slack};
    pub use super::inbox::{Inbox, Message, Wake};
    pub use super::latch::{Books, Latch, Standing};
    pub use super::metrics::Counts;
    pub use super::term::{Holder, Issuer};
}

pub use self::builder::Builder;
pub use self::config::LeaderElectionConfig;
pub use self::events::Event;
pub use self::handle::Handle;
pub use self::identity::Identity;
pub use self::metrics::Metrics;
pub use self::running::Elector;
pub use self::term::Term;
pub use self::token::Token;
