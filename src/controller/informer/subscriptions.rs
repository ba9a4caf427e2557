//! The one thread that fills the channels of all of an informer's subscribers.

use std::time::Instant;

use crossbeam_channel::{Receiver, Select, Sender, TrySendError};

use super::feed::{Change, Feed};
use crate::sys::sweep::{Arrival, SubscriptionCount};
use crate::sys::sync::Signal;
use crate::sys::threads::catch;

/// What is in a channel cannot be merged any more, so a busy object delays others by this many turns.
pub const CAPACITY: usize = 8;

pub type NewSubscription<T> = (Feed<T>, Sender<Change<T>>);

struct FeedSubscription<T> {
    feed: Feed<T>,
    sender: Sender<Change<T>>,
    /// The change that the channel had no room for.
    unsent: Option<Change<T>>,
    arrival: Arrival,
}

pub fn serve<T>(requests: &Receiver<NewSubscription<T>>, closed: &Signal) {
    let mut all = Vec::<FeedSubscription<T>>::new();
    let mut sweeper = SubscriptionCount::default();
    while !closed.has_fired() {
        for (feed, sender) in requests.try_iter() {
            let arrival = sweeper.arrive();
            if sweeper.is_due() {
                let old =
                    all.iter_mut().filter(|old| sweeper.should_probe(old.arrival) && old.unsent.is_none());
                for old in old {
                    old.feed.repeat_one();
                }
            }
            all.push(FeedSubscription { feed, sender, unsent: None, arrival });
        }
        // Objects are dropped here, which is the user's code.
        all.retain_mut(|subscription| catch("a subscription", || subscription.fill()).unwrap_or(false));

        let mut select = Select::new();
        let mut resync = None::<Instant>;
        select.recv(requests);
        select.recv(closed.receiver());
        for subscription in &all {
            if subscription.unsent.is_some() {
                select.send(&subscription.sender);
            } else {
                let (bell, at) = subscription.feed.bell();
                select.recv(bell);
                resync = Some(resync.map_or(at, |earlier| earlier.min(at)));
            }
        }
        match resync {
            Some(at) => _ = select.ready_deadline(at),
            None => _ = select.ready(),
        }
    }
}

impl<T> FeedSubscription<T> {
    /// Sends a channelful at most, so that a quick reader cannot starve the others. False if the
    /// receiver has gone.
    fn fill(&mut self) -> bool {
        let _ = self.feed.bell().0.try_recv();
        for _ in 0..CAPACITY {
            let Some(change) = self.unsent.take().or_else(|| self.feed.poll()) else { return true };
            match self.sender.try_send(change) {
                Ok(()) => {}
                Err(TrySendError::Disconnected(_)) => return false,
                Err(TrySendError::Full(change)) => {
                    self.unsent = Some(change);
                    return true;
                }
            }
        }
        self.unsent = self.feed.poll();
        true
    }
}
