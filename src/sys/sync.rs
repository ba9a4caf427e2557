//! A signal and a mutex, for threads that wait on each other.

use std::convert::Infallible;
use std::sync::{Mutex, MutexGuard, PoisonError};
use std::time::Duration;

use crossbeam_channel::{Receiver, RecvTimeoutError, Sender, TryRecvError};

/// Fires once, by disconnecting, which wakes every waiter.
pub struct Signal {
    sender: Mutex<Option<Sender<Infallible>>>,
    receiver: Receiver<Infallible>,
}

impl Default for Signal {
    fn default() -> Self {
        let (sender, receiver) = crossbeam_channel::bounded(0);
        Self { sender: Mutex::new(Some(sender)), receiver }
    }
}

impl Signal {
    pub fn fire(&self) {
        lock(&self.sender).take();
    }

    pub fn receiver(&self) -> &Receiver<Infallible> {
        &self.receiver
    }

    pub fn has_fired(&self) -> bool {
        self.receiver.try_recv() == Err(TryRecvError::Disconnected)
    }

    /// Whether it fired in time.
    pub fn wait(&self, timeout: Duration) -> bool {
        self.receiver.recv_timeout(timeout) == Err(RecvTimeoutError::Disconnected)
    }
}

/// A poisoned lock is used all the same, since what ours guard is valid after every statement. The only code of the
/// user's that runs under one is the `Drop` of an object that leaves an informer's cache.
pub fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}
