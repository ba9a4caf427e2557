//! What a term's handles and its subscribers wait on.

use std::sync::{Arc, OnceLock};

use super::token::Token;
use crate::StopReason;
use crate::sys::sync::Signal;

pub struct TermInfo {
    /// As in the ledger.
    pub number: u64,
    pub token: Token,
    pub reason: OnceLock<StopReason>,
    pub ended: Signal,
    pub expired: Signal,
}

impl TermInfo {
    pub fn new(number: u64, token: Token) -> Arc<Self> {
        let (reason, ended, expired) = Default::default();
        Arc::new(Self { number, token, reason, ended, expired })
    }
}
