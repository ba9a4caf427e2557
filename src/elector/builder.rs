//! An elector's settings.

use std::fmt;
use std::sync::Arc;
use std::time::Duration;

use super::callbacks::Callbacks;
use super::settings::{LockSettings, Store};
use super::{Elector, LeaderElectionConfig, assemble, journal};
use crate::election::{Priority, Transfer};
use crate::lock::{Lock, Template};
use crate::runtime::Settings;
use crate::{Client, Error, Identity, Leader, LockKind, ObjectRef, Outcome, StopReason, Term, Timing};

/// Settings for an [`Elector`]. They are checked by [`spawn`](Self::spawn) or [`build`](Self::build).
#[must_use]
pub struct Builder(LockSettings);

impl Elector {
    /// Settings for the election on the lock called `name`.
    pub fn builder(name: impl Into<String>) -> Builder {
        Builder::new(name.into())
    }
}

impl Builder {
    fn new(name: String) -> Self {
        Self(LockSettings {
            common: Settings::new(name),
            store: Store::Cluster(LockKind::Leases, |_, place| vec![place.lease()]),
            template: Template::default(),
            observer: false,
            rule: None,
            policy: None,
            #[cfg(feature = "coordinated")]
            versions: None,
            events: None,
            callbacks: Callbacks::default(),
        })
    }

    /// The lock's namespace. Default: the [client's](Client::namespace).
    pub fn namespace(mut self, namespace: impl Into<String>) -> Self {
        self.0.common.namespace = Some(namespace.into());
        self
    }

    /// Who we are in the record. Default: [`Identity::unique`].
    pub fn identity(mut self, identity: impl Into<Identity>) -> Self {
        self.0.common.identity = identity.into();
        self
    }

    /// One line of up to 1,024 bytes, such as our URL, that others [learn](super::Handle::current_leader)
    /// for as long as we hold the lock.
    pub fn advertise(mut self, address: impl Into<String>) -> Self {
        self.0.common.config.address = Some(address.into());
        self
    }

    /// Default: a lease of 15 s, a renew deadline of 10 s and a retry period of 2 s.
    pub fn timing(mut self, timing: Timing) -> Self {
        self.0.common.config.timing = timing;
        self
    }

    /// The client to use, which may be shared. Default: [`Client::discover`].
    pub fn client(mut self, client: Client) -> Self {
        self.0.common.client = Some(client);
        self
    }

    /// Which Kubernetes object holds the lock. Default: a Lease.
    pub fn lock_kind(mut self, kind: LockKind) -> Self {
        self.0.store = Store::Cluster(kind, LockKind::open);
        self
    }

    /// A lock outside Kubernetes, such as a [`MemoryLock`](crate::lock::MemoryLock). No client is
    /// then needed, and no Events are recorded.
    pub fn lock(mut self, lock: impl Lock) -> Self {
        self.0.store = Store::Custom(Arc::new(lock));
        self
    }

    /// Applies what a `leaderElection:` block sets. Any of its durations sets the whole timing. A
    /// [`lock`](Self::lock) of your own stays, but like any lock is not used with `leaderElect: false`.
    pub fn config(mut self, config: &LeaderElectionConfig) -> Self {
        self.0.common.name = config.name.clone().unwrap_or(self.0.common.name);
        self.0.common.namespace = config.namespace.clone().or(self.0.common.namespace);
        (self.0.common.config.alone, self.0.common.config.timing) =
            (config.alone, config.timing.unwrap_or(self.0.common.config.timing));
        match (config.kind, &self.0.store) {
            (Some(kind), Store::Cluster(..)) => self.lock_kind(kind),
            _ => self,
        }
    }

    /// Whether a shutdown releases the lock, so that a successor leads at once. Default: true. Turn
    /// it off if work goes on that holds no [`Term`].
    pub fn release_on_shutdown(mut self, release: bool) -> Self {
        self.0.common.config.release_on_shutdown = release;
        self
    }

    /// How long an ended term's handles may hold the lock in place. After that it is left to
    /// expire. Default: 20 s. Keep it under the pod's grace period.
    pub fn drain_limit(mut self, limit: Duration) -> Self {
        self.0.common.config.drain_limit = limit;
        self
    }

    /// Whether to leave the election, as client-go does, when a term ends other than by our own
    /// shutdown or step-down; yielding counts. Default: false, which campaigns again.
    pub fn stop_on_loss(mut self, stop: bool) -> Self {
        self.0.common.config.stop_on_loss = stop;
        self
    }

    /// Whether to take up a lock that bears our identity at start-up, without waiting for it to
    /// expire. Default: false. It is safe only if no other live process can have this identity.
    /// A record whose writer was still waiting out a displaced holder is waited out all the same.
    pub fn reclaim(mut self, reclaim: bool) -> Self {
        self.0.common.config.reclaim = reclaim;
        self
    }

    /// Whether only to follow who leads. An observer never writes, and needs only `get` and `watch`.
    pub fn observer(mut self, observe: bool) -> Self {
        self.0.observer = observe;
        self
    }

    /// Takes the lead, without overlap, from a holder with a lower number or with no priority. A
    /// holder whose key is no number is left alone.
    pub fn priority(self, priority: i64) -> Self {
        self.priority_by(priority.to_string(), move |key| {
            key.parse().is_ok_and(|theirs: i64| theirs < priority)
        })
    }

    /// Priority by a key of your own. `outranks` is given a holder's key and says whether we should
    /// lead instead; its answers are remembered. We always outrank a holder with no key, and never
    /// one with the same.
    pub fn priority_by(
        mut self,
        key: impl Into<String>,
        outranks: impl Fn(&str) -> bool + Send + Sync + 'static,
    ) -> Self {
        let key = key.into();
        self.0.policy = Some(Box::new(Priority::new(key.clone())));
        self.0.common.config.priority_key = Some(key);
        self.0.rule = Some(Arc::new(outranks));
        self
    }

    /// Lets the API server choose the leader: the candidate with the oldest versions (KEP-4355).
    /// Both are full semver, such as `1.4.0`. That two never lead at once then also rests on a
    /// steady wall clock on the server. Needs the feature `coordinated`.
    #[cfg(feature = "coordinated")]
    pub fn coordinated(
        mut self,
        binary_version: impl Into<String>,
        emulation_version: impl Into<String>,
    ) -> Self {
        self.0.versions = Some(crate::lock::Versions {
            binary: binary_version.into(),
            emulation: emulation_version.into(),
        });
        self
    }

    /// Lets our restart, or a [`Guard`](crate::lifeline::Guard), free the lock as soon as this process
    /// dies. `dir` is one that both see, such as an emptyDir. It is the safe form of
    /// [`reclaim`](Self::reclaim). Work in child processes must [inherit](super::Handle::inherit_lifeline)
    /// it. Needs the feature `lifeline`.
    #[cfg(feature = "lifeline")]
    pub fn lifeline(mut self, dir: impl Into<std::path::PathBuf>) -> Self {
        self.0.common.lifeline = Some(dir.into());
        self
    }

    /// How long after our death the lock is freed. A request that we had already sent can reach a store
    /// after that, so set this if the store checks no token. Default: zero.
    #[cfg(feature = "lifeline")]
    pub fn lifeline_delay(mut self, delay: Duration) -> Self {
        self.0.common.lifeline_delay = delay;
        self
    }

    /// Records "became leader" and "stopped leading" as Kubernetes Events on the lock, with
    /// `component` as their source. The Role needs `create` and `patch` on `events`.
    pub fn record_events(mut self, component: impl Into<String>) -> Self {
        self.0.events = Some((component.into(), journal::announcer));
        self
    }

    /// A label for the lock's object, if we are the one to create it.
    pub fn label(mut self, key: impl Into<String>, value: impl Into<String>) -> Self {
        self.0.template.labels.insert(key.into(), value.into().into());
        self
    }

    /// An annotation for the lock's object, if we are the one to create it.
    pub fn annotation(mut self, key: impl Into<String>, value: impl Into<String>) -> Self {
        self.0.template.annotations.insert(key.into(), value.into().into());
        self
    }

    /// An owner for the lock's object, if we are the one to create it. Name one that outlives every
    /// candidate, such as their Deployment: the lock is deleted with it.
    pub fn owner(mut self, owner: ObjectRef) -> Self {
        self.0.template.owner = Some(owner);
        self
    }

    /// Calls `started` for each term, on a thread of its own. It may work until the term ends, or
    /// return early and keep the lead. A panic gives the lock up for four retry periods, and each
    /// further one in a row for twice as long, up to 128.
    ///
    /// ```
    /// # use kube_elect::{Elector, lock::MemoryLock};
    /// # use std::time::Duration;
    /// let elector = Elector::builder("billing")
    ///     # .lock(MemoryLock::new())
    ///     .on_started(|term| while term.sleep(Duration::from_secs(1)) { println!("working") })
    ///     .on_stopped(|reason| println!("stopped: {reason}"))
    ///     .on_new_leader(|identity| println!("{identity} leads"))
    ///     .spawn()?;
    /// # elector.shutdown();
    /// elector.join()?;
    /// # Ok::<(), kube_elect::Error>(())
    /// ```
    pub fn on_started(mut self, started: impl FnMut(Term) + Send + 'static) -> Self {
        self.0.callbacks.started = Some(Box::new(started));
        self
    }

    /// Calls `stopped` once for each term, when it has ended and [`on_started`](Self::on_started)
    /// has returned. A release waits for it, if there is an `on_started`.
    pub fn on_stopped(mut self, stopped: impl FnMut(StopReason) + Send + 'static) -> Self {
        self.0.callbacks.stopped = Some(Box::new(stopped));
        self
    }

    /// Calls `new_leader` with the identity of each new holder, ours included. It never waits for
    /// [`on_started`](Self::on_started).
    pub fn on_new_leader(mut self, new_leader: impl FnMut(&str) + Send + 'static) -> Self {
        self.0.callbacks.new_leader = Some(Box::new(new_leader));
        self
    }

    /// Joins the election. It does not wait for the server: trouble there comes as
    /// [`Event::Degraded`](super::Event::Degraded).
    ///
    /// # Errors
    /// If a setting is not valid, or there are no credentials. The message names it and the remedy.
    pub fn spawn(self) -> Result<Elector, Error> {
        let leads_at_once = self.0.common.config.alone && !self.0.observer;
        let elector = self.build()?;
        elector.start();
        if leads_at_once {
            elector.runtime.wait_until(Duration::MAX, &mut || elector.runtime.state().counts.terms > 0)?;
        }
        Ok(elector)
    }

    /// As [`spawn`](Self::spawn), but the elector only follows the lock until
    /// [`start`](super::Handle::start) is called.
    ///
    /// # Errors
    /// As [`spawn`](Self::spawn).
    pub fn build(self) -> Result<Elector, Error> {
        assemble::elector(self.0)
    }

    /// Moves the lead to the candidate with this identity, or with `None` to any other, and blocks until
    /// that one leads. The holder drains as for any yield. The caller does not join the election, and needs
    /// `get`, `update` and `watch`.
    ///
    /// ```no_run
    /// # use std::time::Duration;
    /// let leader = kube_elect::Elector::builder("billing").transfer(Some("billing-1"), Duration::from_secs(30))?;
    /// println!("{} leads", leader.identity);
    /// # Ok::<(), kube_elect::Error>(())
    /// ```
    ///
    /// # Errors
    /// If nobody answers within three retry periods (at least 5 s), the holder is no kube-elect, or the lock
    /// is coordinated or your own: the leader is then undisturbed. Also if another gets the lock, or the
    /// holder is still draining after `timeout`. The message says which.
    pub fn transfer(mut self, to: Option<&str>, timeout: Duration) -> Result<Leader, Error> {
        if matches!(self.0.store, Store::Custom(_)) || self.0.common.config.alone {
            return Err(Error::invalid(
                "a transfer needs a lock in Kubernetes: make the holder step down instead",
            ));
        }
        to.iter().try_for_each(|to| crate::format::names::check_text("the identity to transfer to", to))?;
        self.0.policy = Some(Box::new(Transfer::new(to.map(str::to_owned), timeout)));
        self.0.common.config.priority_key = None;
        let mut elector = self.observer(true).build()?;
        elector.subscribe().iter().for_each(drop); // It closes at the end.
        elector.threads = None; // They only have the watch left to close, which is no part of the transfer.
        let state = elector.runtime.state();
        let (result, status) = (state.result.clone().unwrap_or(Ok(Outcome::NotHeld)), state.status.clone());
        drop(state);
        match (result, status.leader, status.fault) {
            (Ok(_), Some(leader), _) => Ok(Leader::clone(&leader)),
            (Ok(_), None, _) => Err(Error::other("the new leader has already let the lock go")),
            (Err(error), _, Some(fault)) => Err(Error::clone(&fault).context(error)),
            (Err(error), ..) => Err(error),
        }
    }
}

impl fmt::Debug for Builder {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Builder")
            .field("name", &self.0.common.name)
            .field("namespace", &self.0.common.namespace)
            .field("identity", &self.0.common.identity)
            .field("timing", &self.0.common.config.timing)
            .finish_non_exhaustive()
    }
}
