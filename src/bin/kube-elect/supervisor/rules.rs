//! How the command is run and stopped.

use std::ffi::OsString;
use std::sync::{Arc, OnceLock};
use std::time::Duration;

use signal_hook::consts::{SIGQUIT, SIGTERM};

use super::input::CommandInput;

/// What a Pod gets by default.
const USUAL_GRACE: Duration = Duration::from_secs(30);

pub struct Rules {
    pub command: Vec<OsString>,
    /// A keeper that is not well is found out within this time.
    pub lease: Duration,
    pub given_grace: Option<Duration>,
    pub given_notice: Option<Duration>,
    /// For a command that can be started again.
    pub usual_notice: Duration,
    pub given_stop_signal: i32,
    /// The signal that has told the supervisor itself to stop. It is set before the term ends.
    pub told_to_stop: Arc<OnceLock<i32>>,
    pub spares_descendants: bool,
    pub input: CommandInput,
}

impl Rules {
    /// With SIGTERM for all, no notice and no input.
    pub fn new(command: Vec<OsString>, lease: Duration, given_grace: Option<Duration>) -> Self {
        Self {
            command,
            lease,
            given_grace,
            given_notice: None,
            usual_notice: Duration::ZERO,
            given_stop_signal: SIGTERM,
            told_to_stop: Arc::default(),
            spares_descendants: false,
            input: CommandInput::None,
        }
    }

    /// From the stop signal to SIGKILL. Whoever tells us to stop knows best how long to wait, and kills us after that.
    pub fn grace(&self) -> Duration {
        let is_told_to_stop = self.told_to_stop.get().is_some();
        self.given_grace.unwrap_or(if is_told_to_stop { Duration::MAX } else { USUAL_GRACE })
    }

    /// How long its descendants may go on after a command that was told to stop has exited. One of them may never have
    /// got the signal, and nobody else need be waiting to kill it.
    pub fn leftovers_grace(&self) -> Duration {
        self.given_grace.unwrap_or(USUAL_GRACE)
    }

    /// The stop signal comes this long before the term would run out. That shortens the outage which the command
    /// survives, so one that cannot be started again gets a notice only if the user asks.
    pub fn notice(&self) -> Duration {
        self.given_notice
            .unwrap_or_else(|| if self.input.is_spent() { Duration::ZERO } else { self.usual_notice })
    }

    pub fn stop_signal(&self) -> i32 {
        match self.told_to_stop.get() {
            Some(&SIGQUIT) => SIGQUIT,
            _ => self.given_stop_signal,
        }
    }
}
