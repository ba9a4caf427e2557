//! Events, and how each subscriber is kept up with the present in bounded memory.

use std::sync::{Arc, OnceLock};

use crossbeam_channel::{Receiver, Sender};

use super::token::Token;
use crate::sys::sweep::Arrival;
use crate::sys::sync::Signal;
use crate::{Error, Leader, StopReason};

/// A subscriber with this many unread events is told no more until it reads.
const BACKLOG: usize = 1024;

/// What [`Handle::subscribe`](super::Handle::subscribe) delivers.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub enum Event {
    /// A term began. Pass the token to [`Handle::term`](super::Handle::term) to hold it.
    #[non_exhaustive]
    Started {
        /// The term's fencing token.
        token: Token,
    },
    /// The term ended. One follows each `Started`.
    #[non_exhaustive]
    Stopped {
        /// The token that the term had.
        token: Token,
        /// Why it ended.
        reason: StopReason,
    },
    /// The lock has a new holder, who may be us, or its holder has a new address.
    #[non_exhaustive]
    NewLeader {
        /// The holder's identity.
        identity: String,
        /// What it advertises: see [`Leader::address`].
        address: Option<String>,
        /// Whether it is this very elector.
        is_us: bool,
    },
    /// The holder released the lock, or expired.
    NoLeader,
    /// Requests keep failing, or are so slow that the term is at risk. The elector goes on trying.
    #[non_exhaustive]
    Degraded {
        /// The cause and its remedy.
        error: Error,
    },
    /// Requests succeed again.
    Recovered,
    /// Nothing has happened. It is sent only after hundreds of calls of `subscribe`, to find the
    /// receivers that were dropped.
    Ping,
}

/// What a term's handles and its subscribers wait on.
pub struct TermInfo {
    /// As in the ledger.
    pub number: u64,
    pub token: Token,
    pub reason: OnceLock<StopReason>,
    pub ended: Signal,
    pub expired: Signal,
}

/// What events are about.
#[derive(Clone, Default)]
pub struct Status {
    /// The term, while it is active.
    pub term: Option<Arc<TermInfo>>,
    pub leader: Option<Arc<Leader>>,
    pub fault: Option<Arc<Error>>,
}

pub struct Subscriber {
    sender: Sender<Event>,
    told: Status,
    pub lags: bool,
    pub arrival: Arrival,
}

impl TermInfo {
    pub fn new(number: u64, token: Token) -> Arc<Self> {
        Arc::new(Self {
            number,
            token,
            reason: OnceLock::new(),
            ended: Signal::new(),
            expired: Signal::new(),
        })
    }

    pub fn end(&self, reason: StopReason) {
        let _ = self.reason.set(reason);
        self.ended.fire();
    }
}

impl Subscriber {
    pub fn new(arrival: Arrival) -> (Self, Receiver<Event>) {
        let (sender, receiver) = crossbeam_channel::unbounded();
        (Self { sender, told: Status::default(), lags: false, arrival }, receiver)
    }

    /// False if it has gone. Unread events go with their receiver, so they show that it is there.
    pub fn probe(&self) -> bool {
        !self.sender.is_empty() || self.sender.send(Event::Ping).is_ok()
    }

    /// Sends the difference between what it was told and the present. False if it has gone.
    pub fn catch_up(&mut self, present: &Status, is_last: bool) -> bool {
        let mut events = Vec::new();
        // A stop is never held back: the reader may be working on the strength of the start.
        if let Some(term) = self.told.term.take_if(|term| term.reason.get().is_some()) {
            events.extend(term.reason.get().map(|&reason| Event::Stopped { token: term.token, reason }));
        }
        self.lags = self.sender.len() >= BACKLOG && !is_last;
        if !self.lags {
            let told = std::mem::replace(&mut self.told, present.clone());
            if told.fault.as_ref().map(Arc::as_ptr) != present.fault.as_ref().map(Arc::as_ptr) {
                let degraded = |error: &Error| Event::Degraded { error: error.clone() };
                events.push(present.fault.as_deref().map_or(Event::Recovered, degraded));
            }
            if told.leader != present.leader {
                let new_leader = |leader: &Leader| {
                    let Leader { identity, address, is_us } = leader.clone();
                    Event::NewLeader { identity, address, is_us }
                };
                events.push(present.leader.as_deref().map_or(Event::NoLeader, new_leader));
            }
            if let (None, Some(term)) = (told.term, &present.term) {
                events.push(Event::Started { token: term.token });
            }
        }
        events.into_iter().all(|event| self.sender.send(event).is_ok())
    }
}
