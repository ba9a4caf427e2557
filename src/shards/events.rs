//! A group's events, and how each subscriber is kept up with the present in bounded memory.

use std::collections::BTreeMap;
use std::sync::Arc;

use crossbeam_channel::{Receiver, Sender};

use crate::elector::parts::TermInfo;
use crate::sys::sweep::Arrival;
use crate::{Error, StopReason, Token};

/// A subscriber with this many unread events is told of no more gains until it reads. It has room for
/// every shard of the largest group to come and go.
const BACKLOG: usize = 8192;

/// What [`Handle::subscribe`](super::Handle::subscribe) delivers.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub enum Event {
    /// A shard's term began. Pass both to [`Handle::term`](super::Handle::term) to hold it.
    #[non_exhaustive]
    Gained {
        /// From 0 to one less than the count.
        shard: usize,
        /// The term's fencing token.
        token: Token,
    },
    /// The term ended. One follows each `Gained`.
    #[non_exhaustive]
    Lost {
        /// The shard that it was of.
        shard: usize,
        /// The token that it had.
        token: Token,
        /// Why it ended.
        reason: StopReason,
    },
    /// Requests keep failing, or are so slow that our shards are at risk. The member goes on trying.
    #[non_exhaustive]
    Degraded {
        /// The cause and its remedy.
        error: Error,
    },
    /// Requests succeed again.
    Recovered,
    /// Nothing has happened: see [`Event::Ping`](crate::Event::Ping).
    Ping,
}

/// What events are about.
#[derive(Default)]
pub struct Status {
    /// Those that are active.
    pub terms: BTreeMap<usize, Arc<TermInfo>>,
    pub fault: Option<Arc<Error>>,
}

pub struct Subscriber {
    sender: Sender<Event>,
    told: Status,
    /// It has missed something.
    lags: bool,
    pub arrival: Arrival,
}

impl Subscriber {
    pub fn new(arrival: Arrival) -> (Self, Receiver<Event>) {
        let (sender, receiver) = crossbeam_channel::unbounded();
        (Self { sender, told: Status::default(), lags: true, arrival }, receiver)
    }

    /// This and the rest give false if it has gone.
    pub fn probe(&self) -> bool {
        !self.sender.is_empty() || self.sender.send(Event::Ping).is_ok()
    }

    pub fn tell_gain(&mut self, shard: usize, term: &Arc<TermInfo>) -> bool {
        self.lags |= self.sender.len() >= BACKLOG;
        self.lags
            || self.told.terms.insert(shard, term.clone()).is_some()
            || self.sender.send(Event::Gained { shard, token: term.token }).is_ok()
    }

    /// It is never held back: the reader may be working on the strength of the gain.
    pub fn tell_loss(&mut self, shard: usize, reason: StopReason) -> bool {
        let term = self.told.terms.remove(&shard);
        term.is_none_or(|term| self.sender.send(Event::Lost { shard, token: term.token, reason }).is_ok())
    }

    pub fn catch_up(&mut self, present: &Status) -> bool {
        if self.sender.len() >= BACKLOG {
            return true;
        }
        let told = std::mem::replace(&mut self.told.fault, present.fault.clone());
        let degraded = |error: &Error| Event::Degraded { error: error.clone() };
        let is_there = told.as_ref().map(Arc::as_ptr) == present.fault.as_ref().map(Arc::as_ptr)
            || self.sender.send(present.fault.as_deref().map_or(Event::Recovered, degraded)).is_ok();
        let lagged = std::mem::take(&mut self.lags);
        is_there && (!lagged || present.terms.iter().all(|(&shard, term)| self.tell_gain(shard, term)))
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::sys::sweep::Sweeper;

    #[test]
    fn a_slow_reader_misses_whole_terms_and_is_then_told_the_present() {
        let ((mut subscriber, events), mut status) =
            (Subscriber::new(Sweeper::default().arrive()), Status::default());
        subscriber.catch_up(&status);
        for token in 0..50_000 {
            let (shard, term) = (token as usize % 3, TermInfo::new(0, token.into()));
            subscriber.tell_loss(shard, StopReason::Yielded);
            subscriber.tell_gain(shard, &term);
            status.terms.insert(shard, term);
            subscriber.catch_up(&status);
        }
        assert!(events.len() <= BACKLOG + 3);
        let mut held = BTreeMap::new();
        for _ in 0..2 {
            events.try_iter().for_each(|event| match event {
                Event::Gained { shard, token } => assert_eq!(held.insert(shard, token.get()), None),
                Event::Lost { shard, token, .. } => assert_eq!(held.remove(&shard), Some(token.get())),
                other => panic!("{other:?}"),
            });
            subscriber.catch_up(&status);
        }
        assert_eq!(held, [(0, 49_998), (1, 49_999), (2, 49_997)].into());
    }
}
