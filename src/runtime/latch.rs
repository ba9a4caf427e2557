//! Guarantee 2 between threads: any of them reads the term's deadline without a lock, and the first
//! to find it passed ends the term for good.
//!
//! An extension is made under the lock, after a look at the clock. A reader that finds the deadline
//! passed takes the same lock before it answers. So either the extension came first and the reader
//! sees it, or the term has lapsed and the extension is void.

use std::sync::PoisonError;
use std::sync::atomic::Ordering::SeqCst;
use std::time::Duration;

// By this name, so that `latch_check` can compile this file again with loom's.
use super::primitives::{AtomicU64, Mutex, MutexGuard, now};
use crate::election::Ledger;
use crate::time::Moment;

/// A deadline's lowest bit is set until the term has ended. That costs the deadline a nanosecond.
const ACTIVE: u64 = 1;

/// A ledger, and those who are told of its changes.
pub trait HasLedger {
    fn ledger(&mut self) -> &mut Ledger;
    /// Passes on all that the ledger has to tell.
    fn announce(&mut self);
}

pub struct Latch<T> {
    inner: Mutex<T>,
    /// Of the latest term. Both are written only under the lock.
    number: AtomicU64,
    /// 0 once the term has expired.
    deadline: AtomicU64,
}

pub struct Standing {
    pub number: u64,
    pub active: bool,
    pub left: Duration,
}

/// Announces the ledger's changes when it is dropped.
pub struct Locked<'a, T: HasLedger> {
    latch: &'a Latch<T>,
    pub inner: MutexGuard<'a, T>,
    /// Read under the lock.
    pub now: Moment,
}

impl<T: HasLedger> Latch<T> {
    pub fn new(inner: T) -> Self {
        Self { inner: Mutex::new(inner), number: AtomicU64::new(0), deadline: AtomicU64::new(0) }
    }

    /// How term `number`, or the latest, stands now. None once it has expired.
    #[inline]
    pub fn standing(&self, number: Option<u64>) -> Option<Standing> {
        loop {
            // In the opposite order to the stores, so a later term's deadline is never taken for ours.
            let deadline = self.deadline.load(SeqCst);
            let latest = self.number.load(SeqCst);
            if deadline == 0 || number.is_some_and(|number| number != latest) {
                return None;
            }
            let until = Moment(deadline & !ACTIVE);
            let now = now();
            if now < until {
                return Some(Standing { number: latest, active: deadline & ACTIVE != 0, left: until - now });
            }
            drop(self.lock());
        }
    }

    pub fn lock(&self) -> Locked<'_, T> {
        let inner = self.inner.lock().unwrap_or_else(PoisonError::into_inner);
        let mut locked = Locked { latch: self, inner, now: now() };
        locked.inner.ledger().lapse(locked.now);
        locked.settle();
        locked
    }
}

impl<T: HasLedger> Locked<'_, T> {
    /// The deadline changes first, so that whoever is woken finds the term as announced.
    pub fn settle(&mut self) {
        if let Some(term) = self.inner.ledger().latest() {
            let deadline =
                term.until.map_or(0, |until| until.0 & !ACTIVE | u64::from(term.ended_at.is_none()));
            self.latch.number.store(term.number, SeqCst);
            self.latch.deadline.store(deadline, SeqCst);
        }
        self.inner.announce();
    }
}

impl<T: HasLedger> Drop for Locked<'_, T> {
    fn drop(&mut self) {
        self.settle();
    }
}
