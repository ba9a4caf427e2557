//! When the present term runs out, in a form that any thread reads without a lock.

use std::sync::atomic::{AtomicU64, Ordering::SeqCst};

use crate::time::Moment;

/// The lowest bit of a deadline, which costs it a nanosecond.
const ACTIVE: u64 = 1;

/// Written only under the lock of the shared state.
#[derive(Default)]
pub struct Deadline {
    number: AtomicU64,
    /// 0 once the term has expired.
    word: AtomicU64,
}

impl Deadline {
    /// The deadline of term `number`, or of whichever is the latest, and whether it is active.
    #[inline]
    pub fn get(&self, number: Option<u64>) -> Option<(Moment, bool)> {
        // In the opposite order to `begin`, so a later term's word is never taken for ours.
        let word = self.word.load(SeqCst);
        let ours = number.is_none_or(|number| number == self.number.load(SeqCst));
        (word != 0 && ours).then_some((Moment(word & !ACTIVE), word & ACTIVE != 0))
    }

    pub fn begin(&self, number: u64, until: Moment) {
        self.number.store(number, SeqCst);
        self.word.store(until.0 | ACTIVE, SeqCst);
    }

    /// An expired term stays expired.
    pub fn extend(&self, until: Moment) {
        if let Some((_, active)) = self.get(None) {
            self.word.store(until.0 & !ACTIVE | u64::from(active), SeqCst);
        }
    }

    pub fn end(&self) {
        self.word.fetch_and(!ACTIVE, SeqCst);
    }

    pub fn expire(&self) {
        self.word.store(0, SeqCst);
    }
}
