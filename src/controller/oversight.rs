//! What a controller and a reconciler both do around the user's code.

use crossbeam_channel::{Receiver, select};

use crate::Error;
use crate::sys::sync::Signal;

pub type UsersError = Box<dyn std::error::Error + Send + Sync>;

/// Returns early if `events` closes, since the elector or the group has then ended.
pub fn wait_for_sync<E>(synced: &Signal, events: &Receiver<E>) {
    loop {
        select! {
            recv(synced.receiver()) -> _ => return,
            recv(events) -> event => if event.is_err() { return },
        }
    }
}

/// One of our own errors keeps its kind. Any other becomes the source.
pub fn adopt(error: UsersError) -> Error {
    error.downcast().map_or_else(|theirs| Error::other(&theirs).caused_by(theirs), |ours| *ours)
}
