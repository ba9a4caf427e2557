//! What the driver, the shards and the program's threads all share. A shard's lock comes before this one's.

use std::collections::BTreeSet;
use std::sync::{Arc, Condvar, Mutex, MutexGuard, Weak};

use crossbeam_channel::{Receiver, Sender};

use super::events::{Event, Status, Subscriber};
use crate::election::group::Owner;
use crate::election::{Command, Config, Order};
use crate::elector::parts::{Counts, Message, TermInfo};
use crate::sys::logging;
use crate::sys::sweep::Sweeper;
use crate::sys::sync::lock;
use crate::sys::threads::Pulse;
use crate::{Error, Outcome, StopReason};

pub struct Board {
    pub name: String,
    pub namespace: String,
    pub config: Arc<Config>,
    pub inbox: Sender<Message>,
    state: Mutex<State>,
    /// For those who wait for a shard.
    pub changed: Condvar,
}

#[derive(Default)]
pub struct State {
    pub status: Status,
    /// The shards whose term `wait_for_shard` has yet to hand out.
    pub unclaimed: BTreeSet<usize>,
    pub others: Vec<Owner>,
    /// The shards that were gained (None) or lost since the last line of the log.
    unlogged: Vec<(Option<StopReason>, usize)>,
    subscribers: Vec<Subscriber>,
    sweeper: Sweeper,
    pub counts: Counts,
    /// The threads without which this member is of no use.
    pub pulses: Vec<Weak<Pulse>>,
    pub is_shutting_down: bool,
    pub result: Option<Result<Outcome, Error>>,
    #[cfg(feature = "lifeline")]
    pub lifeline: Weak<std::fs::File>,
}

impl Board {
    pub fn new(namespace: String, name: String, config: Arc<Config>, inbox: Sender<Message>) -> Self {
        Self { name, namespace, config, inbox, state: Mutex::default(), changed: Condvar::new() }
    }

    pub fn state(&self) -> MutexGuard<'_, State> {
        lock(&self.state)
    }

    pub fn command(&self, command: Command) {
        let _ = self.inbox.send(Message::Order(Order { term: None, command }));
    }

    pub fn log(&self, level: log::Level, text: std::fmt::Arguments<'_>) {
        logging::log(level, format_args!("{}/{}: {text}", self.namespace, self.name));
    }

    pub fn subscribe(&self) -> Receiver<Event> {
        let state = &mut *self.state();
        let (mut subscriber, receiver) = Subscriber::new(state.sweeper.arrive());
        if state.sweeper.is_due() {
            state.subscribers.retain(|old| !state.sweeper.should_probe(old.arrival) || old.probe());
        }
        subscriber.catch_up(&state.status);
        if state.result.is_none() {
            state.subscribers.push(subscriber);
        }
        receiver
    }

    pub fn gain(&self, shard: usize, term: Arc<TermInfo>) {
        self.log(log::Level::Debug, format_args!("gained shard {shard}, with token {}", term.token));
        let mut state = self.state();
        state.subscribers.retain_mut(|subscriber| subscriber.tell_gain(shard, &term));
        state.status.terms.insert(shard, term);
        state.unclaimed.insert(shard);
        state.unlogged.push((None, shard));
        state.counts.terms += 1;
        self.changed.notify_all();
    }

    pub fn lose(&self, shard: usize, reason: StopReason) {
        self.log(log::Level::Debug, format_args!("lost shard {shard} ({reason})"));
        let mut state = self.state();
        state.status.terms.remove(&shard).inspect(|term| term.end(reason));
        state.unclaimed.remove(&shard);
        state.subscribers.retain_mut(|subscriber| subscriber.tell_loss(shard, reason));
        state.unlogged.push((Some(reason), shard));
        state.counts.count_stop(reason);
    }

    /// One line, as in `gained shards 0-3, 9; we now own 5`.
    pub fn log_changes(&self, state: &mut State) {
        let mut changes = std::mem::take(&mut state.unlogged);
        changes.sort_by_key(|&(reason, shard)| (reason.is_none(), reason.map(|reason| reason as u8), shard));
        let describe = |alike: &[(Option<StopReason>, usize)]| {
            let runs = alike.chunk_by(|a, b| a.1 + 1 == b.1).map(|run| match run {
                [first, .., last] => format!("{}-{}", first.1, last.1),
                _ => run[0].1.to_string(),
            });
            let (plural, shards) = (if alike.len() > 1 { "s" } else { "" }, Vec::from_iter(runs).join(", "));
            match alike[0].0 {
                Some(reason) => format!("lost shard{plural} {shards} ({reason}); "),
                None => format!("gained shard{plural} {shards}; "),
            }
        };
        let text: String = changes.chunk_by(|a, b| a.0 == b.0).map(describe).collect();
        if !text.is_empty() {
            self.log(log::Level::Info, format_args!("{text}we now own {}", state.status.terms.len()));
        }
    }

    pub fn finish(&self, result: Result<Outcome, Error>) {
        let mut state = self.state();
        state.result = Some(result);
        state.others.clear();
        self.log_changes(&mut state);
        state.publish();
        state.subscribers.clear();
        self.changed.notify_all();
    }
}

impl State {
    pub fn publish(&mut self) {
        self.subscribers.retain_mut(|subscriber| subscriber.catch_up(&self.status));
    }
}
