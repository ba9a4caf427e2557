//! A member that has been started, and its end.

use std::fmt;
use std::ops::Deref;

use super::handle::Handle;
use crate::runtime::Running;
use crate::{Error, Outcome};

/// Our part in a group of shards, running on a thread of its own. It has all the methods of its [`Handle`].
///
/// Dropping it shuts it down, and waits up to 5 s for the terms to be dropped and the shards released. To
/// wait for longer work, call [`shutdown`](Handle::shutdown) and [`join`](Self::join).
#[must_use = "dropping a group leaves it"]
pub struct Group {
    pub(super) handle: Handle,
    pub(super) running: Running,
}

impl Group {
    /// Blocks until we have left, and says what became of our membership. It does not ask for that:
    /// [`shutdown`](Handle::shutdown) does. Drop your terms first.
    ///
    /// # Errors
    /// If our thread has failed, or we are not [rolling](super::Builder::rolling) and the other members use another
    /// count of shards.
    ///
    /// Also if work still holds an ended term when its [grace](crate::Term::extend_grace) of 20 s is over. We then keep
    /// that shard until the work drops the `Term`, or the process exits.
    pub fn join(self) -> Result<Outcome, Error> {
        self.running.join()
    }

    /// A handle for other threads.
    pub fn handle(&self) -> Handle {
        self.handle.clone()
    }
}

impl Deref for Group {
    type Target = Handle;

    fn deref(&self) -> &Handle {
        &self.handle
    }
}

impl fmt::Debug for Group {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("Group").field(&self.handle).finish()
    }
}
