//! What an election is set up with.

use std::time::Duration;

use crate::Timing;

/// The default, which is inside a pod's 30 s of grace.
pub const DRAIN_LIMIT: Duration = Duration::from_secs(20);

#[derive(Clone, Debug)]
pub struct Config {
    pub identity: String,
    pub timing: Timing,
    /// How many objects make up the lock: 1, or 2 for a multi-lock, primary first.
    pub objects: usize,
    pub release_on_shutdown: bool,
    pub drain_limit: Duration,
    pub stop_on_loss: bool,
    pub reclaim: bool,
    /// The lock is private, so there is nobody to keep out or to fence.
    pub alone: bool,
    pub mode: Mode,
    pub priority_key: Option<String>,
    pub address: Option<String>,
}

#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub enum Mode {
    /// Whoever finds the lock open takes it.
    #[default]
    Race,
    /// The server appoints the holder.
    Coordinated,
    Observe,
}

#[cfg(test)]
impl Config {
    pub fn plain(identity: &str, timing: Timing) -> Self {
        Self { identity: identity.to_owned(), timing, ..Self::default() }
    }
}

impl Default for Config {
    fn default() -> Self {
        Self {
            identity: String::new(),
            timing: Timing::default(),
            objects: 1,
            release_on_shutdown: true,
            drain_limit: DRAIN_LIMIT,
            stop_on_loss: false,
            reclaim: false,
            alone: false,
            mode: Mode::Race,
            priority_key: None,
            address: None,
        }
    }
}
