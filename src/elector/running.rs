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
/// Dropping it shuts it down and waits up to 5 s for the release. If a [`Term`](crate::Term) is still out, the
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
    /// [`Term`](crate::Term)s first, or this waits for the drain limit.
    ///
    /// # Errors
    /// If the elector [stopped at a loss](Error::is_lost) or failed.
    pub fn join(mut self) -> Result<Outcome, Error> {
        self.threads.take().into_iter().for_each(|threads| _ = threads.wait(Duration::MAX));
        let result = self.runtime.state().result.clone();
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
        let mut state = self.runtime.state();
        // The program's last handle to a term waits for the threads, if there is one.
        let threads = if state.program_handles > 0 { state.orphans.replace(threads) } else { Some(threads) };
        drop(state);
        let is_held = || self.runtime.slots[0].with_ledger(|ledger, _| ledger.straggler().is_some());
        if !threads.is_some_and(Threads::wait_briefly) && is_held() {
            let text = "the elector was dropped while work still holds its term, and only join() waits for that work: \
                        if the process ends first, the lock is left to expire";
            self.runtime.log(log::Level::Warn, format_args!("{text}"));
            logging::flush();
        }
    }
}
