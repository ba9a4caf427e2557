//! Queries, subscriptions and requests, from any thread.

use std::fmt;
use std::sync::Arc;
use std::time::Duration;

use crossbeam_channel::Receiver;

use super::events::Event;
use crate::election::{Command, HeldBy};
use crate::lock::group_lease::shard_of;
use crate::runtime::Runtime;
use crate::sys::clock;
use crate::{Error, Leader, Metrics, Term, Token};

/// A [`Group`](super::Group)'s queries and requests, for any thread. It does not keep us in the group. Only
/// the methods that say so block.
#[derive(Clone)]
pub struct Handle {
    pub(crate) runtime: Arc<Runtime>,
}

impl Handle {
    /// Who we are to the other members.
    pub fn identity(&self) -> &str {
        &self.runtime.config.identity
    }

    /// The group's name.
    pub fn name(&self) -> &str {
        &self.runtime.name
    }

    /// The namespace of the group's Leases.
    pub fn namespace(&self) -> &str {
        &self.runtime.namespace
    }

    /// Starts to take part, after [`Builder::build`](super::Builder::build).
    pub fn start(&self) {
        self.runtime.start();
    }

    /// Ends each of our terms, and begins none until [`resume`](Self::resume). Neither `start` nor a wait for a shard
    /// ends the pause. Each shard moves when its last [`Term`] is dropped.
    pub fn pause(&self) {
        self.runtime.command(Command::Pause);
    }

    /// Undoes [`pause`](Self::pause).
    pub fn resume(&self) {
        self.runtime.command(Command::Resume);
    }

    /// Whether we are [paused](Self::pause).
    pub fn is_paused(&self) -> bool {
        self.runtime.orders().is_paused
    }

    /// Ends each of our terms, and leaves the group for good. Each shard moves when its last [`Term`] is dropped, and
    /// [`join`](super::Group::join) waits for that.
    pub fn shutdown(&self) {
        self.runtime.command(Command::Shutdown);
    }

    /// Shuts down on SIGTERM or SIGINT, as [an elector does](crate::Handle::shutdown_on_signals). Unix only.
    ///
    /// # Errors
    /// If the process cannot open a descriptor or start a thread.
    #[cfg(unix)]
    pub fn shutdown_on_signals(&self) -> Result<(), Error> {
        self.shutdown_on(crate::sys::stop_signals::stop_signal()?);
        Ok(())
    }

    /// Shuts down when a message is sent on `signal`, or its last sender is dropped, as
    /// [an elector does](crate::Handle::shutdown_on).
    pub fn shutdown_on<T: Send + 'static>(&self, signal: Receiver<T>) {
        self.runtime.mailbox.stop_on(signal);
    }

    /// Lets child processes share our [`lifeline`](super::Builder::lifeline), as
    /// [an elector does](crate::Handle::inherit_lifeline).
    ///
    /// # Errors
    /// If the process has no descriptor left.
    #[cfg(feature = "lifeline")]
    pub fn inherit_lifeline(&self) -> Result<Option<std::os::fd::OwnedFd>, Error> {
        crate::lifeline::inherit(&self.runtime)
    }

    /// For a liveness probe. A member with no shard is healthy, and so is one that cannot reach the server.
    ///
    /// # Errors
    /// In the same cases as [an elector's](crate::Handle::health).
    pub fn health(&self) -> Result<(), Error> {
        self.runtime.health()
    }

    /// The present figures.
    pub fn metrics(&self) -> Metrics {
        Metrics::of(&self.runtime)
    }

    /// How many shards the group has.
    pub fn count(&self) -> usize {
        self.runtime.slots.len()
    }

    /// The shard that a key is in: its XXH64 with seed 0, modulo the count. That never changes.
    pub fn shard_of(&self, key: impl AsRef<[u8]>) -> usize {
        shard_of(key.as_ref(), self.count())
    }

    /// Whether we have an active term of the shard at this instant.
    ///
    /// Work should hold the [`Term`] instead, because only that tells us when the work has stopped. If this call has
    /// said true and you take no `Term`, the shard moves 5 s late, as [a lock does](crate::Handle::is_leader).
    pub fn owns(&self, shard: usize) -> bool {
        self.runtime.slots.get(shard).is_some_and(|slot| slot.ask())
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
        if self.runtime.slots.get(shard)?.standing(None).is_some() {
            return Some(Leader::us(&self.runtime.config));
        }
        let state = self.runtime.state();
        let owner = state
            .status
            .overview
            .live_members(clock::now())
            .find(|other| other.share.shards.contains(&shard));
        owner.map(|owner| owner.leader.clone())
    }

    /// Whom a [rolling](super::Builder::rolling) member is waiting for, in words for people, such as `the members with
    /// 8 shards`. It is `None` once they have stopped.
    pub fn waiting_for(&self) -> Option<String> {
        self.runtime.state().status.overview.waiting_for.clone()
    }

    /// A channel of [`Event`]s that starts with the shards that we own, and closes when we have left. A reader that
    /// falls 8,192 events behind misses whole terms. It then gets the events that describe the present state, as a new
    /// subscriber does.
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
        self.runtime.subscribe()
    }

    /// The shard's term with this token, or `None` if it is over.
    #[must_use = "dropping the last handle of a term gives the shard up"]
    pub fn term(&self, shard: usize, token: Token) -> Option<Term> {
        self.runtime.term(shard, Some(token), HeldBy::Program)
    }

    /// Blocks until we have gained a shard, and gives it with its term. Each term is given only once, so the next call
    /// waits for the next gain. That differs from an elector's [`wait_for_term`](crate::Handle::wait_for_term), which
    /// returns the same term again while it is active.
    ///
    /// # Errors
    /// When no shard will come: we [were shut down](Error::is_shut_down), or we have left with the error that
    /// [`join`](super::Group::join) gives.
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
        let untaken = || {
            let mut state = self.runtime.state();
            state.untaken.pop_first().map(|shard| (shard, state.status.terms[shard]))
        };
        let mut gained = None;
        self.runtime.wait_until(timeout, &mut || {
            let take = |(shard, token): (usize, Option<Token>)| Some((shard, self.term(shard, token?)?));
            gained = std::iter::from_fn(untaken).find_map(take);
            gained.is_some()
        })?;
        Ok(gained)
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
