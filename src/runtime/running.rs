//! An engine that has been started, and its end.

use std::sync::Arc;
use std::time::Duration;

use super::instance::Runtime;
use crate::election::Command;
use crate::sys::threads::Threads;
use crate::sys::{clock, logging};
use crate::{Error, Outcome};

/// Owns the engine's threads. Dropping it shuts the engine down.
pub struct Running {
    pub runtime: Arc<Runtime>,
    pub threads: Threads,
    /// Whether a drop leaves the wait for the release to whoever drops the program's last `Term`. The thread that drops
    /// an elector often holds its term too, and would wait for itself.
    pub leaves_wait_to_work: bool,
}

/// What ends the wait of a `join`.
enum JoinEnd {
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
                Some(JoinEnd::Ended(result)) => {
                    self.threads.wait(Duration::MAX);
                    return result;
                }
                Some(JoinEnd::Overdue(error)) => {
                    self.leave_wait_to_work();
                    self.threads = Threads::default(); // They go on renewing.
                    logging::flush();
                    return Err(error);
                }
                None => {}
            }
        }
    }

    fn leave_wait_to_work(&mut self) {
        if !self.leaves_wait_to_work {
            return;
        }
        self.runtime.slots[0].with_ledger(|ledger, _| {
            if ledger.is_held_by_program() {
                self.runtime.state().orphans = std::mem::take(&mut self.threads);
            }
        });
    }

    fn look_for_end(&self) -> Option<JoinEnd> {
        if let Some(result) = self.runtime.state().result.clone() {
            return Some(JoinEnd::Ended(result));
        }
        if self.runtime.config.drain_limit.is_some() {
            return None; // The engine itself stops waiting for overdue work.
        }
        self.runtime.check_overdue_work(clock::now(), Duration::ZERO).err().map(JoinEnd::Overdue)
    }
}

impl Drop for Running {
    fn drop(&mut self) {
        self.runtime.command(Command::Shutdown);
        if self.threads.is_empty() {
            return;
        }
        self.leave_wait_to_work();
        self.threads.wait_briefly();
        // If the process ended now, nobody might lead for minutes. The engine ends such a stay by itself.
        let stays_as_deputy = self.runtime.state().status.overview.stays_as_deputy;
        if stays_as_deputy {
            let _ = self.runtime.ended.receiver().recv();
        }
        let is_held = self
            .runtime
            .slots
            .iter()
            .any(|slot| slot.with_ledger(|ledger, _| ledger.stragglers().next().is_some()));
        if is_held && !self.runtime.ended.has_fired() {
            self.runtime.warn(self.runtime.wording.dropped_under_work);
            logging::flush();
        }
    }
}
