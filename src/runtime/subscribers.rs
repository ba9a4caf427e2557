//! How each subscriber is kept up with the present in bounded memory.

use std::sync::Arc;

use crossbeam_channel::{Receiver, Sender};

use super::token::Token;
use crate::election::Overview;
use crate::sys::sweep::{Arrival, SubscriptionCount};
use crate::{Error, Leader, StopReason};

/// The public events of an elector, or of a group.
pub trait Events: Sized + Send + 'static {
    /// A subscriber with this many unread events is told only of the end of terms, until it reads.
    const BACKLOG: usize;
    const PING: Self;

    fn began(slot: usize, token: Token) -> Self;
    fn ended(slot: usize, token: Token, reason: StopReason) -> Self;
    /// None is a recovery.
    fn fault(error: Option<&Error>) -> Self;
    fn leader(leader: Option<&Leader>) -> Option<Self>;
}

/// What events are about.
#[derive(Default)]
pub struct Status {
    /// For each slot, the token of its active term.
    pub terms: Vec<Option<Token>>,
    pub overview: Overview,
    pub fault: Option<Arc<Error>>,
}

/// The part of a status that one subscriber has been told.
struct Told {
    terms: Vec<Option<Token>>,
    leader: Option<Leader>,
    fault: Option<Arc<Error>>,
}

#[derive(Default)]
pub struct Subscribers {
    all: Vec<Box<dyn Subscription>>,
    sweeper: SubscriptionCount,
}

/// A [`Subscriber`] to either kind of event. The calls that send give false if the receiver has gone.
trait Subscription: Send {
    fn catch_up(&mut self, present: &Status, slot: Option<usize>, is_last: bool) -> bool;
    fn tell_end(&mut self, slot: usize, reason: StopReason) -> bool;
    fn probe(&self, sweeper: &SubscriptionCount) -> bool;
    fn lags(&self) -> bool;
}

struct Subscriber<E> {
    sender: Sender<E>,
    told: Told,
    /// It may have missed the start of any slot's term.
    lags: bool,
    arrival: Arrival,
}

impl Status {
    pub fn new(slots: usize) -> Self {
        Self { terms: vec![None; slots], ..Self::default() }
    }

    pub fn leader(&self) -> Option<&Leader> {
        self.overview.leader.as_ref().map(|(leader, _)| leader)
    }
}

impl Subscribers {
    pub fn add<E: Events>(&mut self, present: &Status) -> Receiver<E> {
        let (sender, receiver) = crossbeam_channel::unbounded();
        let arrival = self.sweeper.arrive();
        if self.sweeper.is_due() {
            self.all.retain(|old| old.probe(&self.sweeper));
        }
        let told = Told { terms: vec![None; present.terms.len()], leader: None, fault: None };
        let mut subscriber = Subscriber { sender, told, lags: true, arrival };
        subscriber.catch_up(present, None, false);
        self.all.push(Box::new(subscriber));
        receiver
    }

    /// `slot` has just begun a term. Naming it saves a pass over all slots.
    pub fn catch_up(&mut self, present: &Status, slot: Option<usize>) {
        self.all.retain_mut(|subscriber| subscriber.catch_up(present, slot, false));
    }

    /// It is never held back: the reader may be working on the strength of the start.
    pub fn tell_end(&mut self, slot: usize, reason: StopReason) {
        self.all.retain_mut(|subscriber| subscriber.tell_end(slot, reason));
    }

    /// Tells even the slow ones the last state, and closes their channels.
    pub fn close(&mut self, last: &Status) {
        for mut subscriber in self.all.drain(..) {
            let _ = subscriber.catch_up(last, None, true);
        }
    }

    pub fn has_slow_reader(&self) -> bool {
        self.all.iter().any(|subscriber| subscriber.lags())
    }

    #[cfg(test)]
    pub fn len(&self) -> usize {
        self.all.len()
    }
}

impl<E: Events> Subscription for Subscriber<E> {
    fn catch_up(&mut self, present: &Status, slot: Option<usize>, is_last: bool) -> bool {
        let is_full = self.sender.len() >= E::BACKLOG && !is_last;
        let has_lagged = std::mem::replace(&mut self.lags, is_full);
        if is_full {
            return true;
        }
        let told = &mut self.told;
        let mut events = Vec::new();
        if told.fault.as_ref().map(Arc::as_ptr) != present.fault.as_ref().map(Arc::as_ptr) {
            events.push(E::fault(present.fault.as_deref()));
        }
        told.fault = present.fault.clone();
        if told.leader.as_ref() != present.leader() {
            events.extend(E::leader(present.leader()));
            told.leader = present.leader().cloned();
        }
        let slots = match slot {
            _ if has_lagged => 0..told.terms.len(),
            Some(slot) => slot..slot + 1,
            None => 0..0,
        };
        for slot in slots {
            if let (None, Some(token)) = (told.terms[slot], present.terms[slot]) {
                told.terms[slot] = Some(token);
                events.push(E::began(slot, token));
            }
        }
        events.into_iter().all(|event| self.sender.send(event).is_ok())
    }

    fn tell_end(&mut self, slot: usize, reason: StopReason) -> bool {
        self.told.terms[slot]
            .take()
            .is_none_or(|token| self.sender.send(E::ended(slot, token, reason)).is_ok())
    }

    /// Unread events go with their receiver, so they show that it is there.
    fn probe(&self, sweeper: &SubscriptionCount) -> bool {
        !sweeper.should_probe(self.arrival) || !self.sender.is_empty() || self.sender.send(E::PING).is_ok()
    }

    fn lags(&self) -> bool {
        self.lags
    }
}

#[cfg(all(test, feature = "shards"))]
mod tests {
    use std::collections::BTreeMap;

    use super::*;
    use crate::shards::Event;

    #[test]
    fn a_slow_reader_misses_whole_terms_and_is_then_told_the_present() {
        let mut subscribers = Subscribers::default();
        let mut status = Status::new(3);
        let events = subscribers.add(&status);
        for token in 0..50_000 {
            let shard = token as usize % 3;
            subscribers.tell_end(shard, StopReason::Yielded);
            status.terms[shard] = Some(token.into());
            subscribers.catch_up(&status, Some(shard));
        }
        assert!(events.len() <= Event::BACKLOG + 3);
        let mut held = BTreeMap::new();
        for _ in 0..2 {
            for event in events.try_iter() {
                match event {
                    Event::Gained { shard, token } => assert_eq!(held.insert(shard, token.get()), None),
                    Event::Lost { shard, token, .. } => assert_eq!(held.remove(&shard), Some(token.get())),
                    other => panic!("{other:?}"),
                };
            }
            subscribers.catch_up(&status, None);
        }
        assert_eq!(held, [(0, 49_998), (1, 49_999), (2, 49_997)].into());
    }
}
