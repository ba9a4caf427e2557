//! A group of threads that can be waited for, with or without a time limit.

use std::convert::Infallible;
use std::thread::{self, JoinHandle};
use std::time::Duration;

use crossbeam_channel::{Receiver, RecvTimeoutError, Sender};

use super::spawn::{Stack, spawn};
use crate::Error;

/// Covers the machine's patience with a release.
const BRIEFLY: Duration = Duration::from_secs(5);

/// How long to wait for a thread that has been told to end. It ends at once, unless it is still connecting or is in
/// the user's code.
pub const PATIENCE: Duration = Duration::from_millis(500);

#[derive(Default)]
pub struct Threads {
    handles: Vec<JoinHandle<()>>,
    /// Each thread holds a clone of the sender until it is done.
    alive: Option<(Sender<Infallible>, Receiver<Infallible>)>,
}

impl Threads {
    /// Forgets those that have finished.
    pub fn running(&mut self) -> usize {
        self.handles.retain(|handle| !handle.is_finished());
        self.handles.len()
    }

    /// Whether none has been started since the last wait.
    pub fn is_empty(&self) -> bool {
        self.alive.is_none()
    }

    pub fn spawn(
        &mut self,
        name: &str,
        stack: Stack,
        work: impl FnOnce() + Send + 'static,
    ) -> Result<(), Error> {
        self.running();
        let alive = self.alive.get_or_insert_with(|| crossbeam_channel::bounded(0)).0.clone();
        let work = move || {
            work();
            drop(alive);
        };
        spawn(name, stack, Box::new(work)).map(|handle| self.handles.push(handle))
    }

    pub fn wait_briefly(&mut self) {
        self.wait(BRIEFLY);
    }

    pub fn includes_current(&self) -> bool {
        self.handles.iter().any(|handle| handle.thread().id() == thread::current().id())
    }

    /// Those that outlast the wait are left to end by themselves.
    pub fn wait(&mut self, timeout: Duration) {
        // A thread of the group would wait for itself.
        let is_ours = self.includes_current();
        let handles = std::mem::take(&mut self.handles);
        let done = self.alive.take().map(|(_, done)| done);
        if !is_ours
            && done.is_some_and(|done| done.recv_timeout(timeout) == Err(RecvTimeoutError::Disconnected))
        {
            for handle in handles {
                let _ = handle.join();
            }
        }
    }
}
