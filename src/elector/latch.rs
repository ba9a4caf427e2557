//! Guarantee 2 between threads: any of them reads the term's deadline without a lock, and the first
//! to find it passed ends the term for good.
//!
//! An extension is made under the lock, after a look at the clock. A reader that finds the deadline
//! passed takes the same lock before it answers. So either the extension came first and the reader
//! sees it, or the term has lapsed and the extension is void.

use std::ops::{Deref, DerefMut};
use std::sync::PoisonError;
use std::sync::atomic::Ordering::SeqCst;
use std::time::Duration;

// By this name, so that `latch_check` can compile this file again with loom's.
use super::primitives::{AtomicU64, Mutex, MutexGuard, now};
use crate::election::{Effect, Ledger};
use crate::time::Moment;

/// A deadline's lowest bit is set until the term has ended. That costs the deadline a nanosecond.
const ACTIVE: u64 = 1;

/// A ledger, and those who are told of its changes.
pub trait Books {
    fn ledger(&mut self) -> &mut Ledger;
    fn announce(&mut self, effect: Effect, now: Moment);
}

pub struct Latch<B> {
    books: Mutex<B>,
    /// Of the latest term. Both are written only under the lock.
    number: AtomicU64,
    /// 0 once the term has expired.
    deadline: AtomicU64,
}

pub struct Standing {
    pub active: bool,
    pub left: Duration,
}

/// Announces the ledger's changes when it is dropped.
pub struct Locked<'a, B: Books> {
    latch: &'a Latch<B>,
    books: MutexGuard<'a, B>,
    /// Read under the lock.
    pub now: Moment,
}

impl<B: Books> Latch<B> {
    pub fn new(books: B) -> Self {
        Self { books: Mutex::new(books), number: AtomicU64::new(0), deadline: AtomicU64::new(0) }
    }

    /// How term `number`, or the latest, stands now. None once it has expired.
    #[inline]
    pub fn standing(&self, number: Option<u64>) -> Option<Standing> {
        loop {
            // In the opposite order to the stores, so a later term's deadline is never taken for ours.
            let deadline = self.deadline.load(SeqCst);
            if deadline == 0 || number.is_some_and(|number| number != self.number.load(SeqCst)) {
                return None;
            }
            let (until, now) = (Moment(deadline & !ACTIVE), now());
            if now < until {
                return Some(Standing { active: deadline & ACTIVE != 0, left: until - now });
            }
            drop(self.lock());
        }
    }

    pub fn lock(&self) -> Locked<'_, B> {
        let books = self.books.lock().unwrap_or_else(PoisonError::into_inner);
        let mut locked = Locked { latch: self, books, now: now() };
        locked.books.ledger().lapse(locked.now);
        locked.settle();
        locked
    }
}

impl<B: Books> Locked<'_, B> {
    /// The deadline changes first, so that whoever is woken finds the term as announced.
    pub fn settle(&mut self) {
        if let Some(term) = self.books.ledger().latest() {
            let deadline =
                term.until.map_or(0, |until| until.0 & !ACTIVE | u64::from(term.ended_at.is_none()));
            self.latch.number.store(term.number, SeqCst);
            self.latch.deadline.store(deadline, SeqCst);
        }
        while let Some(effect) = self.books.ledger().poll() {
            self.books.announce(effect, self.now);
        }
    }
}

impl<B: Books> Deref for Locked<'_, B> {
    type Target = B;

    fn deref(&self) -> &B {
        &self.books
    }
}

impl<B: Books> DerefMut for Locked<'_, B> {
    fn deref_mut(&mut self) -> &mut B {
        &mut self.books
    }
}

impl<B: Books> Drop for Locked<'_, B> {
    fn drop(&mut self) {
        self.settle();
    }
}
