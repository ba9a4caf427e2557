//! A group of threads that can be waited for, with or without a time limit.

use std::convert::Infallible;
use std::thread::{self, JoinHandle};
use std::time::Duration;

use crossbeam_channel::{Receiver, RecvTimeoutError, Sender};

use super::spawn::spawn;
use crate::Error;

/// Covers the machine's patience with a release.
const BRIEFLY: Duration = Duration::from_secs(5);

/// How long to wait for a thread that has been told to end. It ends at once, unless it is still connecting or is in
/// the user's code.
pub const PATIENCE: Duration = Duration::from_millis(500);

pub struct Threads {
    handles: Vec<JoinHandle<()>>,
    /// Each thread holds a clone until it is done.
    alive: Sender<Infallible>,
    done: Receiver<Infallible>,
}

impl Threads {
    pub fn new() -> Self {
        let (alive, done) = crossbeam_channel::bounded(0);
        Self { handles: Vec::new(), alive, done }
    }

    /// Forgets those that have finished.
    pub fn running(&mut self) -> usize {
        self.handles.retain(|handle| !handle.is_finished());
        self.handles.len()
    }

    pub fn spawn(
        &mut self,
        name: &str,
        stack: Option<usize>,
        work: Box<dyn FnOnce() + Send>,
    ) -> Result<(), Error> {
        self.running();
        let alive = self.alive.clone();
        let work = move || {
            work();
            drop(alive);
        };
        spawn(name, stack, Box::new(work)).map(|handle| self.handles.push(handle))
    }

    pub fn wait_briefly(self) -> bool {
        self.wait(BRIEFLY)
    }

    /// Whether all have ended. Those that outlast the wait are left to end by themselves.
    pub fn wait(self, timeout: Duration) -> bool {
        drop(self.alive);
        let (ours, others): (Vec<_>, Vec<_>) =
            self.handles.into_iter().partition(|handle| handle.thread().id() == thread::current().id());
        // A thread of the group would wait for itself.
        let ended = ours.is_empty() && self.done.recv_timeout(timeout) == Err(RecvTimeoutError::Disconnected);
        if ended {
            others.into_iter().for_each(|handle| _ = handle.join());
        }
        ended
    }
}
