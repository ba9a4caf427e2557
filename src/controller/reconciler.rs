//! A reconciler's settings.

use std::fmt;
use std::sync::Arc;
use std::time::Duration;

use crossbeam_channel::Receiver;

use super::informer::Followed;
use super::triggers::{Channel, Mapped, Trigger};
use super::{Informer, Key, Object};
use crate::Recorder;

/// What a [`Reconciler`]'s function returns. An error is reported, and the object is tried again after 50 ms,
/// and twice as long after each further failure in a row, up to 5 minutes. A change to the object or to one that
/// it watches cuts that wait short, unless the function made the change itself.
pub type ReconcileResult = Result<Next, Box<dyn std::error::Error + Send + Sync>>;

/// When to reconcile an object again, if nothing changes before then.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Next {
    /// Not at all.
    Done,
    /// After this long.
    After(Duration),
}

/// Calls one function for each object of an informer that may need work, while we lead or own its shard. See
/// the [module](super).
///
/// An object is queued once however often it changes, takes its turn in order, and is never worked on twice
/// at once. The function gets its latest state in the cache, and is not called for one that is gone. Nor is
/// it called for one that is [stale](Object::is_stale), unless that is being deleted.
#[must_use = "it does nothing until it is run"]
pub struct Reconciler<T> {
    pub(super) informer: Informer<T>,
    /// That one too.
    pub(super) informers: Vec<Arc<dyn Followed>>,
    pub(super) triggers: Vec<Box<dyn Trigger>>,
    pub(super) workers: usize,
    pub(super) recorder: Option<Recorder>,
}

impl<T: Send + Sync + 'static> Reconciler<T> {
    /// For this informer's objects. Errors and panics go to its [channel](Informer::errors) and to the log.
    pub fn new(informer: &Informer<T>) -> Self {
        let (informers, triggers) = (Vec::new(), Vec::new());
        Self { informer: informer.clone(), informers, triggers, workers: 1, recorder: None }
            .watches(informer, |object| [Object::key(object).clone()])
    }

    /// Reconciles an object also when one of these changes that names it as an
    /// [owner](Object::owner_reference).
    pub fn owns<U: Send + Sync + 'static>(self, children: &Informer<U>) -> Self {
        let cache = self.informer.cache().clone();
        self.watches(children, move |child| {
            let owners = child.owners().iter().filter_map(|owner| {
                // A reference does not say whether its owner has a namespace.
                let find = |namespace| cache.get(&Key::new(namespace, &owner.name));
                find(child.namespace()).or_else(|| find(None)).filter(|found| found.kind().is_that_of(owner))
            });
            owners.map(|owner| Object::key(&owner).clone()).collect::<Vec<_>>()
        })
    }

    /// When one of these changes, reconciles the objects that `keys_of` gives for its old and its new state.
    /// That runs on every replica, and must not block.
    pub fn watches<U: Send + Sync + 'static, K: IntoIterator<Item = Key>>(
        mut self,
        others: &Informer<U>,
        mut keys_of: impl FnMut(&Object<U>) -> K + Send + 'static,
    ) -> Self {
        let keys_of = move |object: &Object<U>| keys_of(object).into_iter().collect();
        let mut feed = others.feed();
        feed.gives_stale = true; // An owner may be able to mend a child that no longer decodes.
        self.triggers.push(Box::new(Mapped(feed, keys_of)));
        self.informers.push(Arc::new(others.clone()));
        self
    }

    /// Reconciles each key that arrives here. One that is not ours at the time is dropped, not passed on.
    pub fn listens(mut self, keys: Receiver<Key>) -> Self {
        self.triggers.push(Box::new(Channel(Some(keys))));
        self
    }

    /// How many threads call the function, from 1 to 1,024. Default: 1.
    pub fn workers(self, workers: usize) -> Self {
        Self { workers, ..self }
    }

    /// The recorder that the function gets. Default: one with the lock's or group's name as its component.
    pub fn recorder(self, recorder: Recorder) -> Self {
        Self { recorder: Some(recorder), ..self }
    }
}

impl<T> fmt::Debug for Reconciler<T> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Reconciler")
            .field("resource", self.informer.source())
            .field("workers", &self.workers)
            .finish_non_exhaustive()
    }
}
