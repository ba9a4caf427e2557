//! A reconciler at work. The calling thread follows the terms and runs none of the user's code, one thread
//! gathers keys, and the workers call the function.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::thread;
use std::time::Duration;

use super::cache::Cache;
use super::queue::Verdict;
use super::reconciler::{Next, ReconcileResult, Reconciler};
use super::shared_queue::{ShardOf, SharedQueue};
use super::source::Source;
use super::triggers::gather;
use super::users_code::{adopt, wait_for_sync};
use super::{Context, Object, finalizers, own_writes};
use crate::runtime::Runtime;
#[cfg(feature = "shards")]
use crate::shards::{self, Event};
use crate::sys::clock::deadline_after;
use crate::sys::host::random;
use crate::sys::threads::{DEFAULT_STACK, PATIENCE, Pulse, Threads, attempt, spawn_scoped};
use crate::{Error, Handle, Recorder, Term};

const MOST_WORKERS: usize = 1024;

type Function<'a, T> = &'a (dyn Fn(&Context<'_>, &Object<T>) -> ReconcileResult + Sync);

struct Workers<'a, T> {
    queue: Arc<SharedQueue>,
    cache: &'a Cache<T>,
    source: &'a Source,
    recorder: Recorder,
    function: Function<'a, T>,
    /// Of the informers, and of the thread that gathers keys.
    pulses: Vec<Arc<Pulse>>,
    longest_stall: Duration,
}

impl<T: Send + Sync + 'static> Reconciler<T> {
    /// Blocks, and reconciles in each term until the elector is shut down. A term starts with every object,
    /// and the lock is released when the last call of `reconcile` has returned.
    ///
    /// Use an elector from [`build`](crate::Builder::build): it then campaigns only once all caches are
    /// filled. An informer or a mapping that stalls gives the lock up, and fails [`Handle::health`].
    ///
    /// # Errors
    /// If the number of workers is not valid, or the elector [stops at a loss](Error::is_lost), fails, or is
    /// an observer.
    pub fn run(
        self,
        elector: &Handle,
        reconcile: impl Fn(&Context<'_>, &Object<T>) -> ReconcileResult + Sync,
    ) -> Result<(), Error> {
        self.with_workers(&elector.runtime, Box::new(|_| 0), &reconcile, |workers| workers.lead(elector))
    }

    /// As [`run`](Self::run), but on every member of a group at once: each reconciles the objects whose
    /// [`Key`](super::Key) is in one of its shards, under that shard's term. Needs the feature `shards`.
    ///
    /// # Errors
    /// If the number of workers is not valid, or we were refused for our count of shards or have failed. If
    /// an informer or a mapping stalls, we leave the group and say so.
    #[cfg(feature = "shards")]
    pub fn run_sharded(
        self,
        group: &shards::Handle,
        reconcile: impl Fn(&Context<'_>, &Object<T>) -> ReconcileResult + Sync,
    ) -> Result<(), Error> {
        let member = group.clone();
        let shard_of = Box::new(move |key: &super::Key| member.shard_of(key.text()));
        self.with_workers(&group.runtime, shard_of, &reconcile, |workers| workers.share(group))
    }

    fn with_workers(
        self,
        runtime: &Runtime,
        shard_of: ShardOf,
        function: Function<'_, T>,
        follow_terms: impl FnOnce(&Workers<'_, T>) -> Result<(), Error>,
    ) -> Result<(), Error> {
        let Self { informer, informers, mut triggers, workers: count, recorder } = self;
        if !(1..=MOST_WORKERS).contains(&count) {
            return Err(Error::invalid(format_args!(
                "a reconciler cannot have {count} workers: use from 1 to {MOST_WORKERS}"
            )));
        }
        let (client, gatherer) =
            (&informer.source().client, Arc::new(Pulse::new("the reconciler's mapping")));
        let pulses: Vec<_> =
            informers.iter().map(|informer| informer.pulse()).chain([&gatherer]).cloned().collect();
        let workers = Workers {
            queue: Arc::new(SharedQueue::new(shard_of, random()?)),
            cache: informer.cache(),
            source: informer.source(),
            recorder: recorder.unwrap_or_else(|| Recorder::new(client.clone(), &runtime.name)),
            function,
            longest_stall: pulses.iter().map(|pulse| runtime.depend_on(pulse)).max().unwrap_or_default(),
            pulses,
        };
        informers.iter().for_each(|informer| wait_for_sync(informer.synced(), runtime));
        triggers.iter_mut().for_each(|trigger| trigger.skip_present());
        let (queue, cache) = (workers.queue.clone(), informer.cache().clone());
        let gather = move || gather(triggers, &queue, &gatherer, &|error| cache.report(error));
        let mut keys = Threads::default();
        keys.spawn("kube-elect-keys", DEFAULT_STACK, gather)?;
        let result = thread::scope(|scope| {
            let result = (0..count)
                .try_for_each(|_| spawn_scoped(scope, "kube-elect-work", || workers.work()))
                .and_then(|()| follow_terms(&workers));
            workers.queue.close();
            result
        });
        keys.wait(PATIENCE); // With a limit, since the user's mapping may never return.
        result
    }
}

impl<T> Workers<'_, T> {
    fn lead(&self, elector: &Handle) -> Result<(), Error> {
        elector.start();
        let mut stalls = 0;
        elector.run(|term| {
            let mut checked = self.check().map(|()| self.set_terms([(0, Some(term.clone()))].into()));
            while checked.is_ok() && term.sleep(self.longest_stall / 4) {
                checked = self.check();
            }
            if let Err(error) = &checked {
                term.step_down_for(elector.penalty(stalls));
                self.cache.report(error.clone());
            }
            stalls = if checked.is_ok() { 0 } else { stalls.saturating_add(1) };
            self.set_terms([(0, None)].into());
            Ok(())
        })
    }

    #[cfg(feature = "shards")]
    fn share(&self, group: &shards::Handle) -> Result<(), Error> {
        let events = group.subscribe();
        group.start();
        loop {
            let first = match events.recv_timeout(self.longest_stall / 4) {
                Err(error) if error.is_disconnected() => {
                    return group.runtime.state().result.clone().transpose().map(drop);
                }
                received => received.ok(),
            };
            // Each batch costs a pass over all keys.
            let changes = first.into_iter().chain(events.try_iter()).filter_map(|event| match event {
                Event::Gained { shard, token } => Some((shard, group.term(shard, token))),
                Event::Lost { shard, .. } => Some((shard, None)),
                _ => None,
            });
            // Stepping down would not do: a member that stays is handed its share again.
            self.check().inspect_err(|error| {
                group.shutdown();
                self.cache.report(error.clone());
            })?;
            self.set_terms(changes.collect());
        }
    }

    fn set_terms(&self, changes: BTreeMap<usize, Option<Term>>) {
        self.queue.set_terms(changes, || self.cache.keys());
    }

    fn check(&self) -> Result<(), Error> {
        self.pulses.iter().try_for_each(|pulse| pulse.confirm(self.longest_stall, thread::sleep))
    }

    fn work(&self) {
        while let Some((key, term)) = self.queue.take() {
            let cx = Context::tied(&term, &self.source.client, &self.recorder);
            // The object is dropped in here too, and the error shown: both are the user's code.
            let call = || match self.cache.get(&key) {
                _ if !term.is_active() => Ok(Next::Done),
                Some(object) if Object::is_fit_for_work(&object) => {
                    (self.function)(&cx, &object).map_err(adopt)
                }
                Some(_) => Ok(Next::Done),
                None => {
                    finalizers::find_stranded(self.source, &term, &key)
                        .into_iter()
                        .for_each(|error| self.cache.report(error));
                    Ok(Next::Done)
                }
            };
            let (result, written) = own_writes::record(|| attempt("the function", call));
            let asked_for = cx.retry_delay().map(deadline_after);
            let verdict = match (result, asked_for) {
                (Err(error), _) => {
                    self.cache.report(error.context(format_args!("cannot reconcile {key:?}")));
                    Verdict::Failed(asked_for)
                }
                (Ok(_), Some(at)) => Verdict::AgainAt(at),
                (Ok(Next::After(delay)), None) => Verdict::AgainAt(deadline_after(delay)),
                (Ok(Next::Done), None) => Verdict::Done,
            };
            self.queue.finish(key, &term, verdict, written);
        }
    }
}
