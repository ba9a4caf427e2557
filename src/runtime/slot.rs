//! The terms of one lock, or of one shard, in this process.

use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering::SeqCst};

use super::latch::{HasLedger, Latch, Standing};
use super::shared::Shared;
use super::term_info::TermInfo;
use super::token::Token;
use crate::election::{HeldBy, Ledger, Transition};
use crate::time::Moment;

pub struct Slot {
    terms: Latch<SlotTerms>,
    /// The number of the latest term that the ledger knows the program to have asked about.
    asked: AtomicU64,
    pub shared: Arc<Shared>,
}

struct SlotTerms {
    index: usize,
    shared: Arc<Shared>,
    ledger: Ledger,
    /// Until it has expired.
    latest: Option<Arc<TermInfo>>,
}

impl Slot {
    pub fn new(index: usize, shared: Arc<Shared>) -> Self {
        let ledger = Ledger::new(index, shared.config.timing);
        let terms = Latch::new(SlotTerms { index, shared: shared.clone(), ledger, latest: None });
        Self { terms, asked: AtomicU64::new(0), shared }
    }

    /// How term `number`, or the latest, stands now. None once it has expired.
    #[inline]
    pub fn standing(&self, number: Option<u64>) -> Option<Standing> {
        self.terms.standing(number)
    }

    #[inline]
    pub fn is_active(&self) -> bool {
        self.standing(None).is_some_and(|standing| standing.active)
    }

    /// As [`is_active`](Self::is_active), for a program that may work on the answer. The first yes of each term is
    /// given by the ledger, so the term cannot end without its knowing of that work.
    #[inline]
    pub fn ask(&self) -> bool {
        match self.standing(None) {
            Some(standing) if standing.active => {
                standing.number == self.asked.load(SeqCst) || self.ask_ledger()
            }
            _ => false,
        }
    }

    #[cold]
    fn ask_ledger(&self) -> bool {
        let Some(number) = self.with_ledger(|ledger, _| ledger.ask()) else { return false };
        self.asked.store(number, SeqCst);
        true
    }

    pub fn time_left(&self, number: u64) -> std::time::Duration {
        self.standing(Some(number)).map(|standing| standing.left).unwrap_or_default()
    }

    pub fn with_ledger<T>(&self, change: impl FnOnce(&mut Ledger, Moment) -> T) -> T {
        let mut locked = self.terms.lock();
        let result = change(&mut locked.inner.ledger, locked.now);
        drop(locked); // This announces what has changed, and wakes whoever waits for a term.
        result
    }

    /// Counts a handle to the active term, if there is one, and it has `token` or none is given.
    pub fn hold(&self, token: Option<Token>, held_by: HeldBy) -> Option<Arc<TermInfo>> {
        let terms = &mut self.terms.lock().inner;
        let active = terms.latest.clone().filter(|term| term.reason.get().is_none());
        if token.is_some() && token != active.as_ref().map(|term| term.token) {
            return None;
        }
        terms.ledger.take(held_by)?;
        active
    }

    pub fn let_go(&self, number: u64, held_by: HeldBy) {
        let is_last = self.with_ledger(|ledger, now| {
            ledger.let_go(now, number, held_by, std::thread::panicking());
            !ledger.is_held_by_program()
        });
        if is_last {
            let mut orphans = std::mem::take(&mut self.shared.state().orphans);
            orphans.wait_briefly();
        }
    }
}

impl HasLedger for SlotTerms {
    fn ledger(&mut self) -> &mut Ledger {
        &mut self.ledger
    }

    fn announce(&mut self) {
        while let Some(transition) = self.ledger.poll_transition() {
            match (transition, &self.latest) {
                (Transition::Began { number, token }, _) => {
                    let token = Token(if self.shared.config.alone { 0 } else { token });
                    let term = TermInfo::new(number, token);
                    let until = self.ledger.latest().and_then(|term| term.until).unwrap_or_default();
                    self.shared.begin_term(self.index, self.latest.insert(term), until);
                }
                (Transition::Ended(reason), Some(term)) => self.shared.end_term(self.index, term, reason),
                (Transition::Ended(_), None) => {}
                (Transition::Overdue, _) => self.shared.note_overdue_work(),
                (Transition::Expired, _) => {
                    if let Some(term) = self.latest.take() {
                        term.expire();
                    }
                }
            }
        }
        // Sent under the lock, so that they arrive in the order of the changes.
        while let Some(input) = self.ledger.poll_input() {
            self.shared.mailbox.send(input);
        }
    }
}
