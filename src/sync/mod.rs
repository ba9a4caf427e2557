//! Small helpers for threads.

mod pulse;
mod sweep;
mod threads;

use std::convert::Infallible;
use std::sync::{Mutex, MutexGuard, PoisonError};
use std::thread::{self, JoinHandle};
use std::time::{Duration, Instant};

use crossbeam_channel::{Receiver, RecvTimeoutError, Sender, TryRecvError};

pub use self::pulse::Pulse;
pub use self::sweep::{Arrival, Sweeper};
pub use self::threads::Threads;
use crate::Error;

/// Enough for a TLS handshake in an unoptimised build. Only the pages used become resident.
pub const SMALL_STACK: Option<usize> = Some(256 * 1024);
/// For threads that run the user's code.
pub const DEFAULT_STACK: Option<usize> = None;

/// Fires once, by disconnecting, which wakes every waiter.
pub struct Signal {
    sender: Mutex<Option<Sender<Infallible>>>,
    receiver: Receiver<Infallible>,
}

impl Signal {
    pub fn new() -> Self {
        let (sender, receiver) = crossbeam_channel::bounded(0);
        Self { sender: Mutex::new(Some(sender)), receiver }
    }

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

/// No user code runs under our locks, and what they guard is valid after every statement.
pub fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}

pub fn deadline_after(timeout: Duration) -> Instant {
    const A_CENTURY: Duration = Duration::from_secs(100 * 365 * 86_400);
    Instant::now() + timeout.min(A_CENTURY)
}

// Takes a box so that the thread machinery is compiled once.
pub fn spawn(
    name: &str,
    stack: Option<usize>,
    work: Box<dyn FnOnce() + Send>,
) -> Result<JoinHandle<()>, Error> {
    let mut builder = thread::Builder::new().name(name.to_owned());
    if let Some(size) = stack {
        builder = builder.stack_size(size);
    }
    builder.spawn(work).map_err(|error| Error::other(format_args!("cannot start a thread: {error}")))
}

pub fn random() -> Result<u64, Error> {
    let mut bytes = [0; 8];
    let filled = getrandom::getrandom(&mut bytes).map(|()| u64::from_ne_bytes(bytes));
    filled.map_err(|error| Error::other(format_args!("the system gives no random numbers: {error}")))
}

/// Runs code that may be the user's, and turns its panic into an error.
pub fn catch<T>(who: &str, work: impl FnOnce() -> T) -> Result<T, Error> {
    std::panic::catch_unwind(std::panic::AssertUnwindSafe(work)).map_err(|panic| {
        let text =
            panic.downcast_ref::<String>().map(String::as_str).or(panic.downcast_ref::<&str>().copied());
        Error::other(format_args!("{who} panicked: {}", text.unwrap_or("no message")))
    })
}
