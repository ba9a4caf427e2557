//! When a thread that follows a watch opens the next one, and whether it must list first. The informer and the router
//! decide that only here.

use std::time::{Duration, Instant};

use crate::error::{Error, Failures, end_of_watch};
use crate::sys::clock;
use crate::time::Backoff;

const BACKOFF: Backoff = Backoff { first: Duration::from_millis(100), longest: Duration::from_secs(5) };
const LONGEST_RETRY_AFTER: Duration = Duration::from_secs(30);
/// A watch that lasted this long shows that an outage is over.
const SOUND_WATCH: Duration = Duration::from_secs(5);

pub struct Rewatch {
    rng: fastrand::Rng,
    /// How often in a row we have had to wait.
    pauses: u32,
    pub failures: Failures,
}

/// What came of one watch, apart from its result.
#[derive(Default)]
pub struct WatchRun {
    pub opened: Option<Instant>,
    /// It has sent an event, if only a bookmark.
    pub has_delivered: bool,
    /// When it last told us of a change to an object.
    #[cfg(feature = "controller")]
    pub last_change: Option<Instant>,
}

impl Rewatch {
    pub fn new(rng: fastrand::Rng) -> Self {
        Self { rng, pauses: 0, failures: Failures::default() }
    }

    /// The server has shown that it works.
    pub fn reset(&mut self) {
        self.pauses = 0;
        self.failures.clear();
    }

    /// How long to wait after a watch that has ended with no error. That grows too, until a watch has lasted.
    pub fn pause(&mut self) -> Duration {
        self.pauses = self.pauses.saturating_add(1);
        BACKOFF.jittered(self.pauses, &mut self.rng)
    }

    /// How long to wait after a watch or a list that has failed.
    pub fn pause_after(&mut self, error: Error) -> Duration {
        self.failures.note(clock::now(), clock::now(), error);
        self.pause().max(self.failures.retry_after(LONGEST_RETRY_AFTER))
    }
}

impl WatchRun {
    pub fn has_lasted(&self) -> bool {
        self.opened.is_some_and(|opened| opened.elapsed() > SOUND_WATCH)
    }

    /// For a watch that has ended with no error.
    pub fn check_end(&self) -> Result<(), Error> {
        end_of_watch(Ok(()), self.has_lasted() || self.has_delivered)
    }

    /// A silent watch proves nothing, even if it sends bookmarks and ends cleanly. Its server may be cut off from etcd. Or
    /// etcd was restored, and our version lies in its future. So we ask for the server's version after a watch that
    /// has ended in silence, and after an outage.
    #[cfg(feature = "controller")]
    pub fn casts_doubt_on_version(&self) -> bool {
        let ended_in_silence =
            self.last_change.is_none_or(|change| change.elapsed() > Duration::from_secs(2));
        self.opened.is_none() || (self.has_lasted() && ended_in_silence)
    }

    /// Whether the version that it started from may be why it failed. The server may be unable to decode the next
    /// change, and then fails each watch from that version for ever.
    #[cfg(feature = "controller")]
    pub fn may_have_failed_for_its_version(&self, error: &Error) -> bool {
        let is_from_server = self.opened.is_some() || error.status() == Some(500);
        is_from_server && !self.has_lasted() && !self.has_delivered && error.retry_after().is_none()
    }
}

/// Whether no watch can go on from our version after this error.
#[cfg(feature = "controller")]
pub fn needs_list(error: &Error) -> bool {
    use crate::error::Kind;
    matches!(error.kind(), Kind::Gone | Kind::NoResource)
}
