//! An engine that has been started, and its end.

use std::sync::Arc;
use std::time::Duration;

use super::handle::Runtime;
use crate::election::Command;
use crate::sys::threads::Threads;
use crate::sys::{clock, logging};
use crate::{Error, Outcome};

/// Owns the engine's threads. Dropping it shuts the engine down.
pub struct Running {
    pub runtime: Arc<Runtime>,
    pub threads: Threads,
}

/// What ends the wait of a `join`.
enum End {
    Ended(Result<Outcome, Error>),
    Overdue(Error),
}

impl Running {
    /// Blocks until the threads have ended, or the work is overdue.
    pub fn join(mut self) -> Result<Outcome, Error> {
        if self.threads.includes_current() {
            return Err(Error::invalid("an elector cannot be joined from its own callback"));
        }
        loop {
            match self.runtime.wait_for(Duration::MAX, &mut || self.look_for_end()) {
                Some(End::Ended(result)) => {
                    self.threads.wait(Duration::MAX);
                    return result;
                }
                Some(End::Overdue(error)) => {
                    // The threads go on renewing. Whoever drops the last `Term` waits for the release.
                    self.runtime.state().orphans = std::mem::take(&mut self.threads);
                    logging::flush();
                    return Err(error);
                }
                None => {}
            }
        }
    }

    fn look_for_end(&self) -> Option<End> {
        if let Some(result) = self.runtime.state().result.clone() {
            return Some(End::Ended(result));
        }
        if self.runtime.config.drain_limit.is_some() {
            return None; // The engine itself stops waiting for overdue work.
        }
        self.runtime.check_overdue_work(clock::now(), Duration::ZERO).err().map(End::Overdue)
    }
}

impl Drop for Running {
    fn drop(&mut self) {
        self.runtime.command(Command::Shutdown);
        if self.threads.is_empty() {
            return;
        }
        let mut state = self.runtime.state();
        // The thread that drops an elector often holds its term too. So the program's last handle waits instead.
        if state.program_handles > 0 && !self.runtime.is_group {
            state.orphans = std::mem::take(&mut self.threads);
        }
        drop(state);
        self.threads.wait_briefly();
        let is_held = self
            .runtime
            .slots
            .iter()
            .any(|slot| slot.with_ledger(|ledger, _| ledger.stragglers().next().is_some()));
        if is_held && !self.runtime.ended.has_fired() {
            let (who, term, lock) = if self.runtime.is_group {
                ("group", "a shard", "shard")
            } else {
                ("elector", "its term", "lock")
            };
            self.runtime.warn(format_args!(
                "the {who} was dropped while work still holds {term}, and only join() waits for that work: if the \
                 process ends first, the {lock} is left to expire"
            ));
            logging::flush();
        }
    }
}

/// Gives an `Elector` or a `Group` the methods of the `Handle` in its field `handle`.
macro_rules! owns_handle {
    ($owner:ident) => {
        impl $owner {
            /// A handle for other threads.
            pub fn handle(&self) -> Handle {
                self.handle.clone()
            }
        }

        impl std::ops::Deref for $owner {
            type Target = Handle;

            fn deref(&self) -> &Handle {
                &self.handle
            }
        }

        impl std::fmt::Debug for $owner {
            fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
                f.debug_tuple(stringify!($owner)).field(&self.handle).finish()
            }
        }
    };
}
pub(crate) use owns_handle;
