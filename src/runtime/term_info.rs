//! What a term's handles and its subscribers wait on.

use std::sync::{Arc, Mutex, OnceLock, Weak};

use super::token::Token;
use crate::StopReason;
use crate::sys::call::Call;
use crate::sys::sync::{Signal, lock};

pub struct TermInfo {
    /// As in the ledger.
    pub number: u64,
    pub token: Token,
    pub reason: OnceLock<StopReason>,
    pub ended: Signal,
    pub expired: Signal,
    /// The requests to break off when it expires.
    pub calls: Mutex<Vec<Weak<Call>>>,
}

impl TermInfo {
    pub fn new(number: u64, token: Token) -> Arc<Self> {
        let (reason, ended, expired, calls) = Default::default();
        Arc::new(Self { number, token, reason, ended, expired, calls })
    }

    pub fn expire(&self) {
        self.expired.fire();
        for call in lock(&self.calls).drain(..).filter_map(|call| call.upgrade()) {
            call.cancel();
        }
    }
}
