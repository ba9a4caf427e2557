//! Tells a function's own writes from the changes of others.
//!
//! A function that fails often records the error in a status. That write is a change, and if it cancelled the
//! back-off, the function would be called again at once, without end. The writes also go to [`Unseen`].

use std::cell::RefCell;
use std::hash::{BuildHasher, BuildHasherDefault, DefaultHasher};
use std::sync::{Arc, Mutex};
use std::time::Instant;

use serde::Deserialize;

use super::decode::Meta;
use super::unseen::{Unseen, Written};
use crate::client::{Route, Verb};
use crate::sys::sync::lock;

thread_local! {
    /// None unless this thread is in a call of a reconciler's function. It goes by thread, so that it does not
    /// matter which client the function writes through.
    static WRITES: RefCell<Option<Recording>> = const { RefCell::new(None) };
}

struct Recording {
    writes: Vec<OwnWrite>,
    unseen: Arc<Mutex<Unseen>>,
}

/// A hash of an object's uid and version. The version is empty for its deletion.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub struct WritesState(u64);

#[derive(Clone, Copy)]
pub struct OwnWrite {
    pub result: WritesState,
    is_of_status: bool,
    pub sent: Instant,
}

/// The one write that a change came from.
#[derive(Clone, Copy)]
pub struct Cause {
    pub result: WritesState,
    is_new_generation: bool,
    seen: Instant,
}

/// An object, or the `Status` that answers a deletion.
#[derive(Default, Deserialize)]
#[serde(default)]
struct WriteReply {
    metadata: Meta,
    details: Meta,
}

/// Gives the writes that `work` made on this thread too. It must not panic.
pub fn record<T>(unseen: &Arc<Mutex<Unseen>>, work: impl FnOnce() -> T) -> (T, Vec<OwnWrite>) {
    WRITES.set(Some(Recording { writes: Vec::new(), unseen: unseen.clone() }));
    (work(), WRITES.take().map(|recording| recording.writes).unwrap_or_default())
}

/// A request has succeeded.
pub fn note(route: &Route<'_>, sent: Instant, reply: &[u8]) {
    let note = |Recording { writes, unseen }: &mut Recording| {
        let WriteReply { metadata, details } = serde_json::from_slice(reply).unwrap_or_default();
        let uid = if metadata.uid.is_empty() { &details.uid } else { &metadata.uid };
        if let Some(left) = written(route.verb, &metadata) {
            lock(unseen).note(Instant::now(), uid, left);
        }
        let deletion = (route.verb == Verb::Delete).then_some("");
        for version in deletion.into_iter().chain([&*metadata.resource_version]) {
            writes.push(OwnWrite { result: WritesState::of(uid, version), is_of_status: route.status, sent });
        }
    };
    if !matches!(route.verb, Verb::Get | Verb::List) {
        // It fails only for a request from the destructor of another thread-local value.
        let _ = WRITES.try_with(|writes| writes.borrow_mut().as_mut().map(note));
    }
}

/// The reply to the write that ends an object can still carry the version of before, so that is no use to wait for.
fn written(verb: Verb, reply: &Meta) -> Option<Written> {
    let is_held = reply.finalizers.as_ref().is_some_and(|finalizers| !finalizers.is_empty())
        || reply.deletion_grace_period_seconds.is_some_and(|seconds| seconds > 0);
    if (verb == Verb::Delete || reply.deletion_timestamp.is_some()) && !is_held {
        return Some(Written::Gone);
    }
    reply.resource_version.parse().ok().map(Written::Version)
}

impl WritesState {
    fn of(uid: &str, version: &str) -> Self {
        Self(BuildHasherDefault::<DefaultHasher>::new().hash_one((uid, version)))
    }
}

impl Cause {
    /// The version is None for a deletion.
    pub fn new(uid: &str, version: Option<&str>, is_new_generation: bool) -> Self {
        Self {
            result: WritesState::of(uid, version.unwrap_or_default()),
            is_new_generation,
            seen: Instant::now(),
        }
    }

    /// A write that changes nothing is answered with the version that someone else wrote last. It is not taken for
    /// the cause of a change that we saw before it was sent, or of a new spec if it wrote only the status.
    pub fn is(&self, write: &OwnWrite) -> bool {
        self.result == write.result
            && write.sent <= self.seen
            && !(write.is_of_status && self.is_new_generation)
    }
}
