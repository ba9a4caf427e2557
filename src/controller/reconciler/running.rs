//! A reconciler at work. The calling thread follows the terms and runs none of the user's code, one thread
//! gathers keys, and the workers call the function.

use std::sync::{Arc, Mutex};
use std::thread;
use std::time::{Duration, Instant};

use super::calls::CallStats;
use super::clean_up::Function;
use super::next::ReconcileResult;
use super::portions::{Changes, Portions};
use super::settings::Reconciler;
use super::shared_queue::SharedQueue;
use super::triggers::gather;
use super::vitals::Vitals;
use super::worker::Worker;
use crate::controller::informer::cache::Cache;
use crate::controller::informer::portion::ShardOf;
use crate::controller::users_code::wait_for_sync;
use crate::controller::{Context, Object};
use crate::replica::sealed::Role;
#[cfg(feature = "shards")]
use crate::shards::{self, Event};
use crate::sys::host::random;
use crate::sys::sync::lock;
use crate::sys::threads::{DEFAULT_STACK, PATIENCE, Pulse, Threads, spawn_scoped};
use crate::{Error, Handle, Recorder, Replica};

/// How often we look whether a gained shard is loaded, or the calls on a lost one have returned.
const WHILE_LOADING: Duration = Duration::from_millis(5);
#[cfg(feature = "shards")]
const BATCH_GAP: Duration = Duration::from_millis(1);
const MOST_WORKERS: usize = 1024;

/// Gives the queue its terms, for as long as the reconciler is healthy.
struct Foreman<'a, T> {
    vitals: &'a Vitals,
    cache: &'a Cache<T>,
    portions: Portions,
    /// Of the informers, and of the thread that gathers keys.
    pulses: Vec<Arc<Pulse>>,
    longest_stall: Duration,
    /// Of each call. One that is running when its term ends still gets all of that time.
    time_limit: Duration,
}

impl<T: Send + Sync + 'static> Reconciler<T> {
    /// Blocks, and reconciles in each term until the elector is shut down. A term starts with every object,
    /// and the lock is released when the last call of `reconcile` has returned.
    ///
    /// Pass `&elector`, which dereferences to a `Handle`. Make the elector with [`build`](crate::Builder::build), so
    /// that it has not started yet. It then campaigns only once all caches are filled.
    ///
    /// Your code can block an informer, in a `Deserialize` or in the closure of [`watches`](Self::watches). If that
    /// lasts for 15 s, or for a lease duration if that is shorter, we give the lock up and [`Handle::health`] fails. An
    /// informer that only waits for an unreachable server is not taken for blocked.
    ///
    /// # Errors
    /// If a setting is not valid, or the elector [loses the lead under `stop_on_loss`](Error::is_lost), fails, or is an
    /// observer.
    pub fn run(
        self,
        elector: &Handle,
        reconcile: impl Fn(&Context<'_>, &Object<T>) -> ReconcileResult + Sync,
    ) -> Result<(), Error> {
        self.run_as(elector, reconcile)
    }

    /// As [`run`](Self::run), but on every member of a group at once: each reconciles the objects whose
    /// [`Key`](crate::controller::Key) is in one of its shards, under that shard's term. Pass `&group`, made with
    /// [`build`](crate::shards::Builder::build). [`ShardedInformer`](crate::controller::ShardedInformer) has an
    /// example. Needs the feature `shards`.
    ///
    /// # Errors
    /// If a setting is not valid, or the group ends with [an error](crate::shards::Group::join). Also
    /// if your code blocks an informer, or a call runs past its time limit: we then leave the group.
    #[cfg(feature = "shards")]
    pub fn run_sharded(
        self,
        group: &shards::Handle,
        reconcile: impl Fn(&Context<'_>, &Object<T>) -> ReconcileResult + Sync,
    ) -> Result<(), Error> {
        self.run_as(group, reconcile)
    }

    /// As [`run`](Self::run) for an elector, and as `run_sharded` for a group. [`Replica`] shows how a program chooses
    /// between the two when it starts.
    ///
    /// # Errors
    /// As those two.
    pub fn run_as(
        mut self,
        replica: &dyn Replica,
        reconcile: impl Fn(&Context<'_>, &Object<T>) -> ReconcileResult + Sync,
    ) -> Result<(), Error> {
        if !(1..=MOST_WORKERS).contains(&self.workers) {
            let count = self.workers;
            return Err(Error::invalid(format_args!(
                "a reconciler cannot have {count} workers: use from 1 to {MOST_WORKERS}"
            )));
        }
        if self.time_limit.is_zero() {
            return Err(Error::invalid(
                "a reconciler's time limit must be above zero: for no limit, set none",
            ));
        }
        match self.clean_up.take() {
            Some(clean_up) => {
                self.with_workers(replica, &|cx, object| clean_up.around(cx, object, &reconcile))
            }
            None => self.with_workers(replica, &reconcile),
        }
    }

    fn with_workers(self, replica: &dyn Replica, function: &Function<'_, T>) -> Result<(), Error> {
        let Self {
            informer,
            informers,
            mut triggers,
            sharded,
            workers,
            recorder,
            time_limit,
            name,
            field_manager,
            ..
        } = self;
        let runtime = replica.runtime();
        let cache = informer.cache();
        let source = informer.source();
        let shard_of = shard_of(replica);
        let portions = Portions::new(sharded, &shard_of, &cache.is_namespaced)?;
        let queue = Arc::new(SharedQueue::new(shard_of, random()?));
        let calls = Arc::new(Mutex::new(CallStats::new(time_limit)));
        let vitals =
            &Arc::new(Vitals { name, workers, queue: queue.clone(), calls: calls.clone(), informers });
        runtime.state().workloads.add(Arc::<Vitals>::downgrade(vitals));

        let gatherer = Arc::new(Pulse::new("the reconciler's mapping"));
        let pulses: Vec<_> =
            vitals.informers.iter().map(|informer| informer.pulse()).chain([&gatherer]).cloned().collect();
        for informer in &vitals.informers {
            runtime.state().caches.add(informer.freshness());
        }
        let longest_stall = pulses.iter().map(|pulse| runtime.depend_on(pulse)).max().unwrap_or_default();
        let mut foreman = Foreman { vitals, cache, portions, pulses, longest_stall, time_limit };
        let recorder = recorder.unwrap_or_else(|| Recorder::new(source.client.clone(), &runtime.name));
        let field_manager = field_manager.as_deref().unwrap_or(&runtime.name);
        let worker = Worker { vitals, cache, source, recorder, field_manager, function };

        for informer in &vitals.informers {
            wait_for_sync(informer.synced(), runtime);
        }
        for trigger in &mut triggers {
            trigger.skip_present();
        }
        let mut keys = Threads::default();
        let cache = cache.clone();
        let gather = move || gather(triggers, &queue, &calls, &gatherer, &|error| cache.report(error));
        keys.spawn("kube-elect-keys", DEFAULT_STACK, gather)?;
        let result = thread::scope(|scope| {
            let started =
                (0..workers).try_for_each(|_| spawn_scoped(scope, "kube-elect-work", || worker.work()));
            let result = started.and_then(|()| match replica.role() {
                Role::Elector(elector) => foreman.lead(elector),
                #[cfg(feature = "shards")]
                Role::Member(group) => foreman.share(group),
            });
            vitals.queue.close();
            result
        });
        keys.wait(PATIENCE); // With a limit, since the user's mapping may never return.
        result
    }
}

fn shard_of(replica: &dyn Replica) -> ShardOf {
    match replica.role() {
        Role::Elector(_) => Arc::new(|_| 0),
        #[cfg(feature = "shards")]
        Role::Member(group) => {
            let group = group.clone();
            Arc::new(move |key| group.shard_of(key.text()))
        }
    }
}

impl<T> Foreman<'_, T> {
    fn lead(&mut self, elector: &Handle) -> Result<(), Error> {
        elector.start();
        let mut stalls = 0;
        elector.run(|term| {
            let mut checked = self.review([(0, Some(term.clone()))].into());
            while checked.as_ref().is_ok_and(|&next_check| term.sleep(next_check)) {
                checked = self.review(Changes::new());
            }
            if let Err(error) = &checked {
                term.step_down_for(elector.penalty(stalls));
                self.cache.report(error.clone());
            }
            stalls = if checked.is_ok() { 0 } else { stalls.saturating_add(1) };
            self.set_terms([(0, None)].into());
            // The next term may be far off, and a sharded informer should not keep the objects until then. We still
            // hold the term, so this wait must not outlast it.
            while self.portions.is_waiting() && !term.valid_for().is_zero() {
                thread::sleep(WHILE_LOADING);
                self.set_terms(Changes::new());
            }
            Ok(())
        })
    }

    #[cfg(feature = "shards")]
    fn share(&mut self, group: &shards::Handle) -> Result<(), Error> {
        let events = group.subscribe();
        group.start();
        let mut next_check = Duration::ZERO;
        loop {
            let first = match events.recv_timeout(next_check) {
                Err(error) if error.is_disconnected() => {
                    return group.runtime.state().result.clone().transpose().map(drop);
                }
                received => received.ok(),
            };
            // Each batch costs a pass over all keys, and in a sharded informer a list. So we wait a moment for the rest of it.
            let rest = std::iter::from_fn(|| events.recv_timeout(BATCH_GAP).ok());
            let rest = rest.take(if first.is_some() { group.count() * 2 } else { 0 });
            let changes = first.into_iter().chain(rest).filter_map(|event| match event {
                Event::Gained { shard, token } => Some((shard, group.term(shard, token))),
                Event::Lost { shard, .. } => Some((shard, None)),
                _ => None,
            });
            // Stepping down would not do: a member that stays is handed its share again.
            next_check = self.review(changes.collect()).inspect_err(|error| {
                group.shutdown();
                self.cache.report(error.clone());
            })?;
        }
    }

    fn set_terms(&mut self, changes: Changes) {
        for term in changes.values().flatten() {
            term.extend_grace(self.time_limit);
        }
        self.portions.pass_on(changes, &self.vitals.queue, || self.cache.keys());
    }

    /// Passes the changes on if we are healthy, and returns how soon to look again.
    fn review(&mut self, changes: Changes) -> Result<Duration, Error> {
        self.pulses.iter().try_for_each(|pulse| pulse.confirm(self.longest_stall, thread::sleep))?;
        let time_left = lock(&self.vitals.calls).time_left(Instant::now())?;
        self.set_terms(changes);
        Ok(time_left.min(if self.portions.is_waiting() { WHILE_LOADING } else { self.longest_stall / 4 }))
    }
}
