//! An informer's objects, and the news of their changes that each consumer has yet to read.

use std::collections::BTreeMap;
use std::sync::{Arc, Mutex, Weak};
use std::time::Instant;

use crossbeam_channel::{Receiver, Sender, TrySendError};

use super::backlog::Backlog;
use crate::Error;
use crate::controller::objects::key::Key;
use crate::controller::objects::object::Object;
use crate::controller::objects::unseen::Unseen;
use crate::sys::logging;
use crate::sys::sync::{Signal, lock};
use crate::sys::threads::{Pulse, catch};

/// A consumer that has changes waiting for this many more objects than exist compares its objects
/// with the cache instead, so that those which come and go do not pile up.
const MOST_DELETED: usize = 256;
const UNREAD_ERRORS: usize = 256;

pub type Objects<T> = BTreeMap<Key, Object<T>>;
/// Each key's new state, or None if the consumer has to compare.
type Unread<T> = Option<Backlog<Option<Object<T>>>>;

pub struct Cache<T> {
    state: Mutex<State<T>>,
    pub synced: Signal,
    /// Fires when the informer is dropped.
    pub closed: Signal,
    pub errors: (Sender<Error>, Receiver<Error>),
    /// Why lists or watches are failing.
    pub trouble: Mutex<Option<Error>>,
    /// When the server last answered, or sent an event.
    pub heard: Mutex<Instant>,
    /// Of the thread that fills it.
    pub pulse: Arc<Pulse>,
    pub unseen: Arc<Mutex<Unseen>>,
}

struct State<T> {
    objects: Objects<T>,
    mailboxes: Vec<Weak<Mailbox<T>>>,
    indexes: Vec<Weak<dyn Indexer<T>>>,
}

pub trait Indexer<T>: Send + Sync {
    /// An object has come, changed or gone. It fails if the user's function panics.
    fn update(&self, old: Option<&Object<T>>, new: Option<&Object<T>>) -> Result<(), Error>;
}

pub struct Mailbox<T> {
    news: Mutex<Unread<T>>,
    pub bell: (Sender<()>, Receiver<()>),
}

pub enum Pending<T> {
    /// `is_merged` if it is the net effect of several changes.
    One {
        key: Key,
        object: Option<Object<T>>,
        is_merged: bool,
    },
    All(Objects<T>),
}

impl<T> Cache<T> {
    pub fn new() -> Self {
        Self {
            state: Mutex::new(State { objects: Objects::new(), mailboxes: Vec::new(), indexes: Vec::new() }),
            synced: Signal::default(),
            closed: Signal::default(),
            errors: crossbeam_channel::bounded(UNREAD_ERRORS),
            trouble: Mutex::default(),
            heard: Mutex::new(Instant::now()),
            pulse: Arc::new(Pulse::new("the informer's thread")),
            unseen: Arc::default(),
        }
    }

    pub fn note_heard(&self) {
        *lock(&self.heard) = Instant::now();
    }

    pub fn get(&self, key: &Key) -> Option<Object<T>> {
        lock(&self.state).objects.get(key).cloned()
    }

    pub fn list(&self) -> Vec<Object<T>> {
        lock(&self.state).objects.values().cloned().collect()
    }

    pub fn keys(&self) -> Vec<Key> {
        lock(&self.state).objects.keys().cloned().collect()
    }

    pub fn set(&self, key: Key, object: Option<Object<T>>) {
        let mut state = lock(&self.state);
        let old = match &object {
            Some(object) => state.objects.insert(key.clone(), object.clone()),
            None => state.objects.remove(&key),
        };
        self.reindex(&state.indexes, old.as_ref(), object.as_ref());
        state.post(|news| {
            news.take_if(|news| news.objects() > state.objects.len() + MOST_DELETED);
            news.iter_mut().for_each(|news| news.push(key.clone(), object.clone()));
        });
    }

    pub fn replace(&self, objects: Objects<T>) {
        let mut state = lock(&self.state);
        let mut old = std::mem::replace(&mut state.objects, objects);
        for (key, new) in &state.objects {
            self.reindex(&state.indexes, old.remove(key).as_ref(), Some(new));
        }
        old.values().for_each(|gone| self.reindex(&state.indexes, Some(gone), None));
        state.post(|news| *news = None);
        self.synced.fire();
    }

    /// Fills it, and keeps it up to date until it is dropped.
    pub fn add_index(&self, index: Arc<dyn Indexer<T>>) {
        let (index, mut state) = ([Arc::downgrade(&index)], lock(&self.state));
        state.objects.values().for_each(|object| self.reindex(&index, None, Some(object)));
        state.indexes.retain(|index| index.strong_count() > 0);
        state.indexes.extend(index);
    }

    fn reindex(&self, indexes: &[Weak<dyn Indexer<T>>], old: Option<&Object<T>>, new: Option<&Object<T>>) {
        let failures = indexes.iter().filter_map(|index| index.upgrade()?.update(old, new).err());
        failures.for_each(|error| self.report(error));
    }

    pub fn mailbox(&self) -> Arc<Mailbox<T>> {
        let mailbox = Arc::new(Mailbox { news: Mutex::new(None), bell: crossbeam_channel::bounded(1) });
        let mut state = lock(&self.state);
        state.mailboxes.retain(|mailbox| mailbox.strong_count() > 0);
        state.mailboxes.push(Arc::downgrade(&mailbox));
        mailbox
    }

    pub fn next(&self, mailbox: &Mailbox<T>) -> Option<Pending<T>> {
        let state = lock(&self.state);
        match &mut *lock(&mailbox.news) {
            Some(news) => news.pop().map(|(key, object, is_merged)| Pending::One { key, object, is_merged }),
            news => {
                *news = Some(Backlog::new());
                Some(Pending::All(state.objects.clone()))
            }
        }
    }

    /// If nobody reads the errors, the newest are kept.
    pub fn report(&self, mut error: Error) {
        logging::warn(&error);
        while let Err(TrySendError::Full(unsent)) = self.errors.0.try_send(error) {
            // Its source may be the user's, and panic when it is dropped.
            let _ = catch("dropping an error", || drop(self.errors.1.try_recv()));
            error = unsent;
        }
    }
}

impl<T> State<T> {
    fn post(&self, change: impl Fn(&mut Unread<T>)) {
        for mailbox in self.mailboxes.iter().filter_map(Weak::upgrade) {
            change(&mut lock(&mailbox.news));
            let _ = mailbox.bell.0.try_send(());
        }
    }
}
