//! Queries, subscriptions and requests, from any thread.

use std::fmt;
use std::sync::{Arc, Mutex, PoisonError};
use std::time::{Duration, Instant};

use crossbeam_channel::Receiver;

use super::board::Board;
use super::events::Event;
use super::format::shard_of;
use super::slot::Slot;
use crate::election::{Command, Ledger};
use crate::elector::parts::{Message, check_threads, check_work, slack};
use crate::error::Kind;
use crate::sys::clock;
use crate::sys::clock::deadline_after;
use crate::sys::sync::lock;
use crate::sys::threads::Pulse;
use crate::{Error, Leader, Metrics, Term, Token};

/// A [`Group`](super::Group)'s queries and requests, for any thread. It does not keep us in the group. Only
/// the methods that say so block.
#[derive(Clone)]
pub struct Handle(Arc<Shared>);

struct Shared {
    board: Arc<Board>,
    slots: Vec<Arc<Slot>>,
    /// Held while it is passed on, so that the shards and the member end up agreeing.
    paused: Mutex<bool>,
}

impl Handle {
    /// Who we are in the group.
    pub fn identity(&self) -> &str {
        &self.0.board.config.identity
    }

    /// The group's name.
    pub fn name(&self) -> &str {
        &self.0.board.name
    }

    /// The namespace of its Leases.
    pub fn namespace(&self) -> &str {
        &self.0.board.namespace
    }

    /// How many shards the group has.
    pub fn count(&self) -> usize {
        self.0.slots.len()
    }

    /// The shard that a key is in: its XXH64 with seed 0, modulo the count. That never changes.
    pub fn shard_of(&self, key: impl AsRef<[u8]>) -> usize {
        shard_of(key.as_ref(), self.count())
    }

    /// Whether we have an active term of the shard at this instant. Work should hold the [`Term`] instead:
    /// only that keeps the shard from moving under it.
    pub fn owns(&self, shard: usize) -> bool {
        self.0
            .slots
            .get(shard)
            .and_then(|slot| slot.present_standing())
            .is_some_and(|standing| standing.active)
    }

    /// Who has the shard, and what it advertises. `None` while it has no owner.
    ///
    /// ```
    /// # use kube_elect::shards::{Group, MemoryGroup};
    /// # let builder = Group::builder("tenants", 1).in_memory(MemoryGroup::new());
    /// let group = builder.advertise("http://10.0.0.7:8080").spawn()?;
    /// # let term = group.wait_for_shard()?;
    /// let shard = group.shard_of("team-7");
    /// match group.owner(shard) {
    ///     _ if group.owns(shard) => println!("serve it here"),
    ///     Some(owner) if !owner.is_us => println!("send it to {:?}", owner.address),
    ///     _ => println!("try again later"),
    /// }
    /// # Ok::<(), kube_elect::Error>(())
    /// ```
    pub fn owner(&self, shard: usize) -> Option<Leader> {
        if self.0.slots.get(shard)?.present_standing().is_some() {
            return Some(Leader::us(&self.0.board.config));
        }
        let (state, now) = (self.0.board.state(), clock::now());
        let owner =
            state.others.iter().find(|other| other.until > now && other.share.shards.contains(&shard));
        owner.map(|owner| owner.leader.clone())
    }

    /// A channel of [`Event`]s that starts with the shards that we own, and closes when we have left. A
    /// reader that falls 8,192 events behind misses whole terms, and is then told the present.
    ///
    /// ```
    /// # use kube_elect::shards::{Event, Group, MemoryGroup};
    /// # let group = Group::builder("tenants", 4).in_memory(MemoryGroup::new()).spawn()?;
    /// let mut terms = std::collections::HashMap::new();
    /// for event in group.subscribe() {
    ///     match event {
    ///         Event::Gained { shard, token, .. } => terms.extend(group.term(shard, token).map(|term| (shard, term))),
    ///         Event::Lost { shard, .. } => drop(terms.remove(&shard)), // The work has stopped: it may move.
    ///         _ => {}
    ///     }
    ///     # if terms.len() == 4 { group.shutdown() }
    /// }
    /// # Ok::<(), kube_elect::Error>(())
    /// ```
    pub fn subscribe(&self) -> Receiver<Event> {
        self.0.board.subscribe()
    }

    /// The shard's term with this token, or `None` if it is over.
    #[must_use = "dropping the last handle of a term gives the shard up"]
    pub fn term(&self, shard: usize, token: Token) -> Option<Term> {
        self.0.slots.get(shard)?.take_term(token)
    }

    /// Blocks until we have gained a shard, and gives it with its term. Each term is given once.
    ///
    /// # Errors
    /// When no shard will come: we [were shut down](Error::is_shut_down), were refused for our count of
    /// shards, or have failed.
    pub fn wait_for_shard(&self) -> Result<(usize, Term), Error> {
        loop {
            if let Some(gained) = self.wait_for_shard_timeout(Duration::MAX)? {
                return Ok(gained);
            }
        }
    }

    /// The same, but it gives `None` after `timeout`.
    ///
    /// # Errors
    /// As [`wait_for_shard`](Self::wait_for_shard).
    pub fn wait_for_shard_timeout(&self, timeout: Duration) -> Result<Option<(usize, Term)>, Error> {
        let (board, deadline) = (&self.0.board, deadline_after(timeout));
        let mut state = board.state();
        loop {
            if let Some(Err(error)) = &state.result {
                return Err(error.clone());
            } else if state.is_shutting_down {
                return Err(Error::new(Kind::ShutDown, "the member was shut down"));
            } else if let Some(shard) = state.unclaimed.pop_first() {
                let token = state.status.terms.get(&shard).map(|term| term.token);
                drop(state);
                if let Some(term) = token.and_then(|token| self.term(shard, token)) {
                    return Ok(Some((shard, term)));
                }
                state = board.state();
            } else if let Some(left) = deadline.checked_duration_since(Instant::now()) {
                state = board.changed.wait_timeout(state, left).unwrap_or_else(PoisonError::into_inner).0;
            } else {
                return Ok(None);
            }
        }
    }

    /// Joins the group, after [`Builder::build`](super::Builder::build).
    pub fn start(&self) {
        self.0.board.command(Command::Start);
    }

    /// Ends all our terms, and takes no shard until [`resume`](Self::resume). Each moves when its last
    /// [`Term`] is dropped.
    pub fn pause(&self) {
        let mut paused = lock(&self.0.paused);
        *paused = true;
        self.0.board.command(Command::Pause);
        self.0.slots.iter().for_each(|slot| slot.with_ledger(Ledger::pause));
    }

    /// Undoes [`pause`](Self::pause).
    pub fn resume(&self) {
        let mut paused = lock(&self.0.paused);
        *paused = false;
        self.0.slots.iter().for_each(|slot| slot.with_ledger(|ledger, _| ledger.resume()));
        self.0.board.command(Command::Resume);
    }

    /// Whether we are [paused](Self::pause).
    pub fn is_paused(&self) -> bool {
        *lock(&self.0.paused)
    }

    /// Ends all our terms and leaves the group. Each shard moves when its last [`Term`] is dropped;
    /// [`Group::join`](super::Group::join) waits for that.
    pub fn shutdown(&self) {
        self.0.board.state().is_shutting_down = true;
        self.0.board.changed.notify_all();
        self.0.board.command(Command::Shutdown);
        self.0.slots.iter().for_each(|slot| slot.with_ledger(Ledger::shut_down));
    }

    /// Shuts down when `signal` disconnects or holds a message, as [an elector does](crate::Handle::shutdown_on).
    pub fn shutdown_on<T: Send + 'static>(&self, signal: Receiver<T>) {
        let _ = self.0.board.inbox.send(Message::StopOn(Box::new(signal)));
    }

    /// As [an elector's](crate::Handle::inherit_lifeline).
    ///
    /// # Errors
    /// If the process has no descriptor left.
    #[cfg(feature = "lifeline")]
    pub fn inherit_lifeline(&self) -> Result<Option<std::os::fd::OwnedFd>, Error> {
        let file = self.0.board.state().lifeline.clone();
        crate::lifeline::inherit(&file)
    }

    /// For a liveness probe. A member with no shards is healthy, and so is one that cannot reach the server.
    ///
    /// # Errors
    /// As [an elector's](crate::Handle::health), for any shard.
    pub fn health(&self) -> Result<(), Error> {
        let (state, config) = (self.0.board.state(), &self.0.board.config);
        check_threads(config, state.result.as_ref(), &state.pulses, Instant::now())?;
        drop(state);
        self.0.slots.iter().enumerate().try_for_each(|(shard, slot)| {
            let checked = slot.with_ledger(|ledger, now| check_work(config, ledger, now));
            checked.map_err(|error| error.context(format_args!("shard {shard}")))
        })
    }

    /// The present figures.
    pub fn metrics(&self) -> Metrics {
        let owned = (0..self.count()).filter(|&shard| self.owns(shard)).count();
        let (state, now) = (self.0.board.state(), clock::now());
        let degraded = state.status.fault.is_some();
        let mut metrics =
            Metrics::new(self.namespace(), self.name(), owned > 0, degraded, &state.counts, now);
        metrics.shards = Some(owned);
        metrics.peers = Some(state.others.iter().filter(|other| other.until > now).count());
        metrics
    }

    /// Makes [`health`](Self::health) fail when that thread is late by more than the time returned.
    pub(crate) fn depend_on(&self, pulse: &Arc<Pulse>) -> Duration {
        let pulses = &mut self.0.board.state().pulses;
        pulses.retain(|pulse| pulse.strong_count() > 0);
        pulses.push(Arc::downgrade(pulse));
        slack(&self.0.board.config)
    }

    /// The error that we left with, if any.
    #[cfg(feature = "controller")]
    pub(crate) fn result(&self) -> Result<(), Error> {
        self.0.board.state().result.clone().transpose().map(drop)
    }

    pub(super) fn new(board: Arc<Board>, count: usize) -> Self {
        let slots = (0..count).map(|shard| Arc::new(Slot::new(shard, board.clone()))).collect();
        Self(Arc::new(Shared { board, slots, paused: Mutex::new(false) }))
    }

    pub(super) fn board(&self) -> &Arc<Board> {
        &self.0.board
    }

    pub(super) fn slots(&self) -> &[Arc<Slot>] {
        &self.0.slots
    }
}

impl fmt::Debug for Handle {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Handle")
            .field("namespace", &self.namespace())
            .field("name", &self.name())
            .field("identity", &self.identity())
            .field("count", &self.count())
            .finish()
    }
}
