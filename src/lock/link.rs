//! A store in memory that has versions and watches, and links to it that can be cut.

use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, Mutex, MutexGuard};

use crossbeam_channel::{Sender, select};

use crate::Error;
use crate::sys::call::Call;
use crate::sys::sync::lock;

#[derive(Clone, Debug, Default)]
pub struct Link<T> {
    pub store: Arc<Mutex<Store<T>>>,
    cut_off: Arc<AtomicBool>,
}

#[derive(Debug, Default)]
pub struct Store<T> {
    pub content: T,
    version: u64,
    /// Each watcher is woken, and then looks at the present state.
    watchers: Vec<Sender<()>>,
}

impl<T: Clone> Link<T> {
    pub fn another(&self) -> Self {
        Self { store: self.store.clone(), cut_off: Arc::default() }
    }

    pub fn set_cut_off(&self, cut_off: bool) {
        self.cut_off.store(cut_off, Ordering::SeqCst);
        lock(&self.store).wake();
    }

    pub fn reach(&self) -> Result<MutexGuard<'_, Store<T>>, Error> {
        let store = lock(&self.store);
        if self.cut_off.load(Ordering::SeqCst) {
            Err(Error::other("the link to the lock is cut off"))
        } else {
            Ok(store)
        }
    }

    /// Reports the content and its version, now and after each change.
    pub fn watch(&self, call: &Call, report: &mut dyn FnMut(T, u64)) -> Result<(), Error> {
        let (wake, woken) = crossbeam_channel::bounded(1);
        self.reach()?.watchers.push(wake);
        loop {
            let (content, version) = self.reach().map(|store| (store.content.clone(), store.version))?;
            report(content, version);
            select! {
                recv(woken) -> _ => {}
                recv(call.cancelled()) -> _ => return Ok(()),
                default(call.time_left()) => return Ok(()),
            }
        }
    }
}

impl<T> Store<T> {
    /// `change` is given the new version, which is also returned.
    pub fn change(&mut self, change: impl FnOnce(&mut T, u64)) -> u64 {
        self.version += 1;
        change(&mut self.content, self.version);
        self.wake();
        self.version
    }

    fn wake(&mut self) {
        self.watchers.retain(|watcher| !watcher.try_send(()).is_err_and(|error| error.is_disconnected()));
    }
}
