//! Work that its caller must not wait for. One thread does it in order, and lives only while it is needed.

use std::collections::VecDeque;
use std::sync::{Condvar, Mutex, PoisonError};
use std::time::Duration;

use crate::sys::sync::lock;

pub struct ThreadQueue<T> {
    state: Mutex<WaitingItems<T>>,
    changed: Condvar,
}

struct WaitingItems<T> {
    items: VecDeque<T>,
    has_thread: bool,
    /// The thread is at work on an item that it has taken.
    busy: bool,
    /// While above zero, the thread waits for more items and does not end.
    keepers: usize,
}

impl<T> ThreadQueue<T> {
    pub const fn new() -> Self {
        let state = WaitingItems { items: VecDeque::new(), has_thread: false, busy: false, keepers: 0 };
        Self { state: Mutex::new(state), changed: Condvar::new() }
    }

    /// Changes the waiting items. If there is no thread, `start` starts one that calls [`Self::next`]
    /// until it gives none. If that fails, the items wait for the next try.
    pub fn edit(&self, edit: impl FnOnce(&mut VecDeque<T>), start: impl FnOnce() -> bool) {
        let mut state = lock(&self.state);
        edit(&mut state.items);
        state.has_thread = state.has_thread || start();
        self.changed.notify_all();
    }

    pub fn next(&self) -> Option<T> {
        let mut state = lock(&self.state);
        state.busy = false;
        self.changed.notify_all();
        let waiting = self.changed.wait_while(state, |state| state.items.is_empty() && state.keepers > 0);
        let mut state = waiting.unwrap_or_else(PoisonError::into_inner);
        let item = state.items.pop_front();
        state.busy = item.is_some();
        state.has_thread = item.is_some();
        item
    }

    /// Waits until every item is done. False if the time ran out.
    pub fn flush(&self, timeout: Duration) -> bool {
        let has_work = |state: &mut WaitingItems<T>| state.busy || !state.items.is_empty();
        self.changed
            .wait_timeout_while(lock(&self.state), timeout, has_work)
            .is_ok_and(|(_, wait)| !wait.timed_out())
    }

    /// Keeps the thread, once it has started, until a matching [`Self::let_thread_end`].
    pub fn keep_thread(&self) {
        lock(&self.state).keepers += 1;
    }

    pub fn let_thread_end(&self) {
        lock(&self.state).keepers -= 1;
        self.changed.notify_all();
    }
}
