//! What the handles of an elector and of a group have in common.

use std::ops::Deref;
use std::sync::{Arc, Mutex, Weak};
use std::time::{Duration, Instant};

use crossbeam_channel::Receiver;

use super::health;
use super::inbox::Inbox;
use super::metrics::Metrics;
use super::shared::Shared;
use super::slot::{Holder, Slot};
use super::subscribers::Events;
use super::term::Term;
use super::token::Token;
use crate::election::{Command, Config, Ledger};
use crate::sys::clock;
use crate::sys::sync::lock;
use crate::sys::threads::Pulse;
use crate::time::Moment;
use crate::{Error, Outcome};

pub struct Runtime {
    shared: Arc<Shared>,
    pub slots: Box<[Arc<Slot>]>,
    /// Held while a command is passed on, so that the slots and the engine end up agreeing.
    is_paused: Mutex<bool>,
}

impl Runtime {
    /// `shards` is None for a lock. The inbox is for its driver.
    pub fn new(
        namespace: String,
        name: String,
        config: Arc<Config>,
        shards: Option<usize>,
    ) -> (Arc<Self>, Inbox) {
        let (mailbox, inbox) = Inbox::new();
        let shared = Arc::new(Shared::new(namespace, name, config, shards, mailbox));
        let slots =
            (0..shards.unwrap_or(1)).map(|index| Arc::new(Slot::new(index, shared.clone()))).collect();
        (Arc::new(Self { shared, slots, is_paused: Mutex::new(false) }), inbox)
    }

    /// A handle to the slot's active term, if it has `token` or none is given.
    pub fn term(&self, slot: usize, token: Option<Token>, holder: Holder) -> Option<Term> {
        let slot = self.slots.get(slot)?;
        Some(Term::new(slot.clone(), slot.hold(token, holder)?, holder))
    }

    /// How many slots have an active term. Asking also ends those that have run out.
    pub fn count_active(&self) -> usize {
        self.slots.iter().filter(|slot| slot.is_active()).count()
    }

    pub fn subscribe<E: Events>(&self) -> Receiver<E> {
        self.count_active();
        let state = &mut *self.state();
        let receiver = state.subscribers.add(&state.status);
        if state.result.is_some() {
            state.subscribers.close(&state.status);
        }
        receiver
    }

    pub fn start(&self) {
        self.slots[0].with_ledger(|ledger, _| ledger.start());
    }

    /// A pause, a resumption or a shutdown.
    pub fn command(&self, command: Command) {
        let mut is_paused = lock(&self.is_paused);
        let tell_slots =
            || self.slots.iter().for_each(|slot| slot.with_ledger(|ledger, now| ledger.obey(now, command)));
        if command == Command::Resume {
            // A slot that was still paused would drop the term that the engine begins.
            *is_paused = false;
            tell_slots();
            return self.mailbox.send(command.into());
        }
        *is_paused |= command == Command::Pause;
        self.state().is_shutting_down |= command == Command::Shutdown;
        self.mailbox.send(command.into());
        tell_slots();
        self.publish(&mut self.state(), None);
    }

    /// The engine will decide no more.
    pub fn close(&self, result: Result<Outcome, Error>) {
        self.slots.iter().for_each(|slot| slot.with_ledger(Ledger::close));
        self.finish(result);
    }

    pub fn is_paused(&self) -> bool {
        *lock(&self.is_paused)
    }

    /// Makes [`health`](Self::health) fail when that thread is late by more than the time returned.
    pub fn depend_on(&self, pulse: &Arc<Pulse>) -> Duration {
        let pulses = &mut self.state().pulses;
        pulses.retain(|pulse| Weak::strong_count(pulse) > 0);
        pulses.push(Arc::downgrade(pulse));
        health::slack(&self.config)
    }

    pub fn health(&self) -> Result<(), Error> {
        self.health_at(clock::now(), Instant::now())
    }

    pub fn health_at(&self, now: Moment, instant: Instant) -> Result<(), Error> {
        health::check_threads(&self.config, &self.state(), instant)?;
        self.slots.iter().enumerate().try_for_each(|(shard, slot)| {
            let checked = slot.with_ledger(|ledger, _| health::check_work(&self.config, ledger, now));
            checked.map_err(
                |error| if self.is_group { error.context(format_args!("shard {shard}")) } else { error },
            )
        })
    }

    pub fn metrics(&self) -> Metrics {
        let (active, state, now) = (self.count_active(), self.state(), clock::now());
        let degraded = state.status.fault.is_some();
        #[cfg_attr(not(feature = "shards"), expect(unused_mut))]
        let mut metrics = Metrics::new(&self.namespace, &self.name, active > 0, degraded, &state.counts, now);
        #[cfg(feature = "shards")]
        if self.is_group {
            metrics.shards = Some(active);
            metrics.peers = Some(state.overview.others.iter().filter(|other| other.until > now).count());
        }
        metrics
    }

    #[cfg(feature = "lifeline")]
    pub fn keep_lifeline(
        self: &Arc<Self>,
        setup: crate::lifeline::Setup,
        threads: &mut crate::sys::threads::Threads,
    ) -> Result<(), Error> {
        let (runtime, ended) = (self.clone(), self.ended.receiver().clone());
        let file = setup.keep(ended, Box::new(move || runtime.state().result.clone()?.ok()), threads)?;
        self.state().lifeline = file;
        Ok(())
    }

    #[cfg(feature = "lifeline")]
    pub fn inherit_lifeline(&self) -> Result<Option<std::os::fd::OwnedFd>, Error> {
        let file = self.state().lifeline.clone();
        crate::lifeline::inherit(&file)
    }
}

impl Deref for Runtime {
    type Target = Shared;

    fn deref(&self) -> &Shared {
        &self.shared
    }
}
