//! One request's time limit, and the means to break it off.

use std::convert::Infallible;
use std::fmt;
use std::panic::RefUnwindSafe;
use std::sync::{Arc, Mutex};
use std::thread::JoinHandle;
use std::time::{Duration, Instant};

use crossbeam_channel::Receiver;

use crate::Error;
use crate::sys::clock::deadline_after;
use crate::sys::sync::{Signal, lock};
use crate::sys::threads::{DEFAULT_STACK, spawn};
use crate::time::Reuse;

pub(crate) type Countdown = Arc<dyn TermLimit>;

/// What a term means for the requests that are made under it.
pub(crate) trait TermLimit: Send + Sync + RefUnwindSafe {
    /// How long one may take that begins now.
    fn left(&self) -> Duration;

    /// Has it cancelled if the term runs out sooner than that.
    fn adopt(&self, call: &Arc<Call>);
}

/// The circumstances of one call to a [`Lock`](crate::lock::Lock): how long it may take, and whether anyone still wants
/// the answer. In `read` and `write`, give your store [`time_left`](Self::time_left) as its timeout.
pub struct Call {
    deadline: Instant,
    /// A term can be cut short, so it is asked again each time.
    pub(crate) term: Option<Countdown>,
    cancelled: Signal,
    interrupt: Mutex<Interrupt>,
    pub(crate) reuse: Reuse,
    /// The server is told the time limit too. An election's writes need none, since each is a compare-and-swap.
    pub(crate) limits_server: bool,
    /// The last reply's `Date`, in Unix seconds.
    pub(crate) server_time: Mutex<Option<i64>>,
}

enum Interrupt {
    None,
    Ready(Box<dyn FnOnce() + Send>),
    /// The thread that is breaking the request off. The request's own thread waits for it.
    Running(JoinHandle<()>),
}

impl Call {
    /// A call with a time limit, for trying out a lock by hand.
    pub fn new(timeout: Duration) -> Self {
        Self {
            deadline: deadline_after(timeout),
            term: None,
            cancelled: Signal::default(),
            interrupt: Mutex::new(Interrupt::None),
            reuse: Reuse::Any,
            limits_server: false,
            server_time: Mutex::new(None),
        }
    }

    /// How much longer the call may take.
    pub fn time_left(&self) -> Duration {
        let left = self.deadline.saturating_duration_since(Instant::now());
        self.term.as_ref().map_or(left, |term| term.left().min(left))
    }

    /// Disconnects when the answer is no longer wanted.
    pub fn cancelled(&self) -> &Receiver<Infallible> {
        self.cancelled.receiver()
    }

    #[cfg(feature = "controller")]
    pub(crate) fn is_cancelled(&self) -> bool {
        self.cancelled.has_fired()
    }

    /// Whether its own limit has passed, whatever the term has left.
    pub(crate) fn is_overdue(&self) -> bool {
        Instant::now() >= self.deadline
    }

    pub(crate) fn check_time(&self) -> Result<(), Error> {
        if self.time_left().is_zero() {
            return Err(Error::other("the time limit had passed, so nothing was sent"));
        }
        Ok(())
    }

    /// For a request that the program asked for.
    pub(crate) fn under(term: Option<Countdown>, timeout: Duration) -> Arc<Self> {
        let call = Arc::new(Self { term, limits_server: true, ..Self::new(timeout) });
        if let Some(term) = &call.term {
            term.adopt(&call);
        }
        call
    }

    pub(crate) fn reusing(self, reuse: Reuse) -> Self {
        Self { reuse, ..self }
    }

    /// Never blocks. ureq calls the logger when it is interrupted, so that gets a thread of its own.
    /// If none can start, the request ends at its time limit.
    pub(crate) fn cancel(&self) {
        self.cancelled.fire();
        let mut interrupt = lock(&self.interrupt);
        *interrupt = match std::mem::replace(&mut *interrupt, Interrupt::None) {
            Interrupt::Ready(work) => {
                spawn("kube-elect-stop", DEFAULT_STACK, work).map_or(Interrupt::None, Interrupt::Running)
            }
            other => other,
        };
    }

    /// Runs `work` with a shorter call, which is cancelled along with this one.
    #[cfg(any(feature = "controller", feature = "shards"))]
    pub(crate) fn within<T>(
        &self,
        timeout: Duration,
        work: impl FnOnce(&Self) -> Result<T, Error>,
    ) -> Result<T, Error> {
        self.around(Self::new(timeout), work)
    }

    /// Gives `work` the `inner` call, which is cancelled when this one is.
    #[cfg(any(feature = "controller", feature = "routing", feature = "shards"))]
    pub(crate) fn around<T>(
        &self,
        inner: Self,
        work: impl FnOnce(&Self) -> Result<T, Error>,
    ) -> Result<T, Error> {
        let call = Arc::new(inner);
        let theirs = call.clone();
        self.interruptible(Box::new(move || theirs.cancel()), || work(&call))?
    }

    /// Runs `blocking`, which `interrupt` can break off. Fails if the call was cancelled.
    pub(crate) fn interruptible<T>(
        &self,
        interrupt: Box<dyn FnOnce() + Send>,
        blocking: impl FnOnce() -> T,
    ) -> Result<T, Error> {
        *lock(&self.interrupt) = Interrupt::Ready(interrupt);
        let result = (!self.cancelled.has_fired()).then(blocking);
        let interrupt = std::mem::replace(&mut *lock(&self.interrupt), Interrupt::None);
        let result = result.filter(|_| matches!(interrupt, Interrupt::Ready(_)));
        if let Interrupt::Running(thread) = interrupt {
            let _ = thread.join();
        }
        result.ok_or_else(|| match &self.term {
            Some(term) if term.left().is_zero() => {
                Error::other("the request was broken off, since its term has ended")
            }
            _ => Error::other("the request was cancelled"),
        })
    }
}

impl fmt::Debug for Call {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Call").field("time_left", &self.time_left()).finish_non_exhaustive()
    }
}
