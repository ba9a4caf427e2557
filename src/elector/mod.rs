//! The public face of one lock.

mod assemble;
mod builder;
mod callbacks;
mod config;
mod events;
#[cfg(feature = "cli")]
pub(crate) mod force_unlock;
mod handle;
mod journal;
mod running;
mod settings;
#[cfg(test)]
mod tests;

pub use self::builder::Builder;
pub use self::config::LeaderElectionConfig;
pub use self::events::Event;
pub use self::handle::Handle;
pub use self::running::Elector;
