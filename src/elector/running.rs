//! An elector that has been started, and its end.

use std::fmt;
use std::ops::Deref;
use std::time::Duration;

use super::Handle;
use crate::sys::logging;
use crate::sys::threads::Threads;
use crate::{Error, Outcome};

/// A candidate in one election, running on a thread of its own. It has all the methods of its
/// [`Handle`].
///
/// Dropping it shuts it down and waits up to 5 s for the release. If a [`Term`](super::Term) is still out, the
/// drop logs a warning and returns at once, and whoever drops the last `Term` waits instead. So
/// when work runs on another thread, call [`shutdown`](Handle::shutdown) and [`join`](Self::join):
/// only `join` waits for it, and returning from `main` would end it with the lock still held.
///
/// ```no_run
/// let elector = kube_elect::Elector::builder("billing").spawn()?;
/// while let Ok(term) = elector.wait_for_term() {
///     println!("leading with token {}", term.token());
///     term.wait();
/// }
/// # Ok::<(), kube_elect::Error>(())
/// ```
#[must_use = "dropping an elector shuts it down"]
pub struct Elector {
    pub(super) handle: Handle,
    pub(super) threads: Option<Threads>,
}

impl Elector {
    /// A handle for other threads.
    pub fn handle(&self) -> Handle {
        self.handle.clone()
    }

    /// Blocks until the elector has ended and its callbacks have returned, and says what became of
    /// the lock. It does not ask for the end: [`shutdown`](Handle::shutdown) does. Drop your
    /// [`Term`](super::Term)s first, or this waits for the drain limit.
    ///
    /// # Errors
    /// If the elector [stopped at a loss](Error::is_lost) or failed.
    pub fn join(mut self) -> Result<Outcome, Error> {
        self.threads.take().into_iter().for_each(|threads| _ = threads.wait(Duration::MAX));
        let result = self.handle.0.state().result.clone();
        result.unwrap_or_else(|| Err(Error::invalid("an elector cannot be joined from its own callback")))
    }
}

impl Deref for Elector {
    type Target = Handle;

    fn deref(&self) -> &Handle {
        &self.handle
    }
}

impl fmt::Debug for Elector {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("Elector").field(&self.handle).finish()
    }
}

impl Drop for Elector {
    fn drop(&mut self) {
        self.shutdown();
        let Some(threads) = self.threads.take() else { return };
        let finished = self.handle.0.leave_to_last_handle(threads).is_some_and(Threads::wait_briefly);
        if !finished && self.handle.0.state().ledger.straggler().is_some() {
            logging::warn(format_args!(
                "{}/{}: the elector was dropped while work still holds its term, and only join() waits for \
                 that work: if the process ends first, the lock is left to expire",
                self.namespace(),
                self.name()
            ));
            logging::flush();
        }
    }
}
