//! What the driver, the slots and the program's threads all share. A slot's lock is taken before this one.

use std::sync::{Arc, Condvar, Mutex, MutexGuard, Weak};
use std::time::{Duration, Instant};

use super::inbox::Mailbox;
use super::settings::Settings;
use super::subscribers::{Status, Subscribers};
use super::term_info::TermInfo;
use super::wording::Wording;
use crate::client::NeedOfRestart;
use crate::election::{Config, Orders, Overview};
use crate::error::Kind;
use crate::sys::clock::deadline_after;
use crate::sys::logging;
use crate::sys::sync::{Signal, lock};
use crate::sys::threads::{Pulse, Threads};
use crate::time::Moment;
use crate::{Error, Leader, Outcome, StopReason};

pub struct Shared {
    pub namespace: String,
    pub name: String,
    pub config: Arc<Config>,
    /// None for a lock.
    pub shard_count: Option<usize>,
    pub wording: &'static Wording,
    pub mailbox: Mailbox,
    pub need_of_restart: NeedOfRestart,
    /// Fires when the engine has ended.
    pub ended: Signal,
    state: Mutex<State>,
    changed: Condvar,
}

#[derive(Default)]
pub struct State {
    pub status: Status,
    /// The shards whose term `wait_for_shard` has yet to hand out.
    #[cfg(feature = "shards")]
    pub untaken: std::collections::BTreeSet<usize>,
    pub subscribers: Subscribers,
    /// Counts what may end a wait.
    changes: u64,
    pub counts: Counts,
    /// The threads without which the engine is of no use.
    pub pulses: Vec<Weak<Pulse>>,
    #[cfg(feature = "controller")]
    pub workloads: super::workload::Workloads,
    #[cfg(feature = "controller")]
    pub caches: super::freshness::Caches,
    pub orders: Orders,
    /// Some work has been overdue, and may still be. Only the slots know, and a group has thousands to ask.
    pub has_had_overdue_work: bool,
    pub result: Option<Result<Outcome, Error>>,
    #[cfg(feature = "lifeline")]
    pub lifeline: Weak<std::fs::File>,
    /// The threads of a dropped elector. Whoever drops the program's last `Term` waits for them.
    pub orphans: Threads,
}

/// For the metrics.
#[derive(Default)]
pub struct Counts {
    pub terms: u64,
    pub stops: [u64; StopReason::ALL.len()],
    pub failed_requests: u64,
    pub renewed: Option<Moment>,
    pub latency: Option<Duration>,
}

impl Shared {
    pub fn new(settings: &Settings, mailbox: Mailbox) -> Self {
        Self {
            namespace: settings.namespace.as_deref().unwrap_or("default").to_owned(),
            name: settings.name.clone(),
            config: Arc::new(settings.config.clone()),
            shard_count: settings.shards,
            wording: settings.wording,
            mailbox,
            need_of_restart: settings.need_of_restart.clone(),
            ended: Signal::default(),
            state: Mutex::new(State {
                status: Status::new(settings.shards.unwrap_or(1)),
                ..State::default()
            }),
            changed: Condvar::new(),
        }
    }

    pub fn state(&self) -> MutexGuard<'_, State> {
        lock(&self.state)
    }

    pub fn log(&self, level: log::Level, text: std::fmt::Arguments<'_>) {
        logging::log(level, format_args!("{}/{}: {text}", self.namespace, self.name));
    }

    pub fn warn(&self, text: impl std::fmt::Display) {
        self.log(log::Level::Warn, format_args!("{text}"));
    }

    pub fn begin_term(&self, slot: usize, term: &TermInfo, until: Moment) {
        let mut state = self.state();
        state.status.terms[slot] = Some(term.token);
        state.counts.terms += 1;
        #[cfg(feature = "shards")]
        state.untaken.insert(slot);
        // So that subscribers hear of the new leader before they hear of its term.
        state.status.overview.leader = Some((Leader::us(&self.config), until));
        self.publish(&mut state, Some(slot));
    }

    pub fn end_term(&self, slot: usize, term: &TermInfo, reason: StopReason) {
        let mut state = self.state();
        state.status.terms[slot] = None;
        state.counts.stops[reason as usize] += 1;
        let _ = term.reason.set(reason);
        term.ended.fire();
        state.subscribers.tell_end(slot, reason);
        self.publish(&mut state, None);
    }

    pub fn note_overdue_work(&self) {
        let mut state = self.state();
        state.has_had_overdue_work = true;
        self.publish(&mut state, None);
    }

    /// Takes in what the engine knows. Says whether a subscriber is too far behind to be told.
    pub fn show(&self, overview: Overview) -> bool {
        let mut state = self.state();
        state.status.overview = overview;
        self.publish(&mut state, None);
        state.subscribers.has_slow_reader()
    }

    /// None is a recovery. Subscribers are told under the same lock, so that the metrics are never ahead of the events.
    pub fn show_fault(&self, fault: Option<Error>) {
        let mut state = self.state();
        state.status.fault = fault.map(Arc::new);
        self.publish(&mut state, None);
    }

    pub fn finish(&self, result: Result<Outcome, Error>) {
        let state = &mut *self.state();
        state.result = Some(result);
        state.status.overview.others.clear();
        self.publish(state, None);
        state.subscribers.close(&state.status);
        self.ended.fire();
    }

    /// Brings the subscribers up to date, and wakes whoever waits. `slot` has just begun a term.
    pub fn publish(&self, state: &mut State, slot: Option<usize>) {
        state.subscribers.catch_up(&state.status, slot);
        state.changes += 1;
        self.changed.notify_all();
    }

    /// Waits until `is_found`, which is called with no lock held. False if the time ran out, and an error if no
    /// term can come.
    pub fn wait_until(&self, timeout: Duration, is_found: &mut dyn FnMut() -> bool) -> Result<bool, Error> {
        let found = self.wait_for(timeout, &mut || match self.check_running() {
            Ok(()) => is_found().then_some(Ok(())),
            Err(error) => Some(Err(error)),
        });
        Ok(found.transpose()?.is_some())
    }

    /// Calls `find` after each change, with no lock held, until it gives something or the time has run out.
    pub fn wait_for<T>(&self, timeout: Duration, find: &mut dyn FnMut() -> Option<T>) -> Option<T> {
        let deadline = deadline_after(timeout);
        loop {
            let seen = self.state().changes;
            if let Some(found) = find() {
                return Some(found);
            }
            let left = deadline.checked_duration_since(Instant::now())?;
            drop(self.changed.wait_timeout_while(self.state(), left, |state| state.changes == seen));
        }
    }

    /// Fails once no term can come.
    pub fn check_running(&self) -> Result<(), Error> {
        let state = self.state();
        if let Some(Err(error)) = &state.result {
            return Err(error.clone());
        }
        if state.orders.is_shutting_down {
            let who = self.wording.replica;
            return Err(Error::new(Kind::ShutDown, format_args!("the {who} was shut down")));
        }
        Ok(())
    }
}
