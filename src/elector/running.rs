//! An elector that has been started, and its end.

use std::fmt;
use std::ops::Deref;

use super::Handle;
use crate::runtime::Running;
use crate::{Error, Outcome};

/// A candidate in one election, running on a thread of its own. It has all the methods of its
/// [`Handle`].
///
/// Dropping it shuts it down and waits up to 5 s for the release. A deputy whose leader is in trouble waits up to two
/// lease durations, so that it leaves no long lease behind.
///
/// Dropping it does not wait for your work. If another thread still holds a [`Term`](crate::Term), the drop logs a
/// warning and returns at once. The lock is then released when that thread drops the `Term`, unless `main` has returned
/// first. So when work runs on another thread, call [`shutdown`](Handle::shutdown), and then [`join`](Self::join),
/// which waits for the work and the release.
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
    pub(super) running: Running,
}

impl Elector {
    /// Blocks until the elector has ended and its callbacks have returned, and says what became of
    /// the lock. It does not ask for the end: [`shutdown`](Handle::shutdown) does. Drop your
    /// [`Term`](crate::Term)s first.
    ///
    /// # Errors
    /// If the elector [lost the lead under `stop_on_loss`](Error::is_lost), or failed.
    ///
    /// Also if work still holds an ended term when its [grace](crate::Term::extend_grace) of 20 s is over. The elector
    /// then goes on renewing the lock, until that work drops the `Term` or the process exits.
    pub fn join(self) -> Result<Outcome, Error> {
        self.running.join()
    }

    /// A handle for other threads.
    pub fn handle(&self) -> Handle {
        self.handle.clone()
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
