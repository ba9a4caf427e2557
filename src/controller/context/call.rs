//! What each call of a reconciler or a handler is given.

use std::cell::{Cell, RefCell};
use std::time::Duration;

use crate::controller::objects::source::Source;
use crate::controller::{Api, Object};
use crate::{Client, Recorder, Term};

/// What a [`Reconciler`](crate::controller::Reconciler)'s function or a [`Handler`](crate::controller::Handler) works with.
#[derive(Debug)]
pub struct Context<'a> {
    term: &'a Term,
    client: Client,
    recorder: Recorder,
    /// The field manager of the children.
    pub(crate) manager: &'a str,
    pub(crate) retry: Cell<Option<Duration>>,
    /// The uid and the version of the object whose status or finalizers we have changed last.
    pub(crate) swapped: RefCell<String>,
}

impl<'a> Context<'a> {
    pub(crate) fn new(term: &'a Term, client: Client, recorder: Recorder, manager: &'a str) -> Self {
        Self { term, client, recorder, manager, retry: Cell::new(None), swapped: RefCell::default() }
    }

    /// Nothing that it gives sends anything after the term.
    pub(crate) fn tied(term: &'a Term, client: &Client, recorder: &Recorder, manager: &'a str) -> Self {
        let countdown = term.countdown();
        Self::new(term, client.tied_to(countdown.clone()), recorder.tied_to(countdown), manager)
    }
}

impl Context<'_> {
    /// The present term: of the lock, or of the object's shard.
    pub fn term(&self) -> &Term {
        self.term
    }

    /// The informer's client. In a reconciler, each [`Api`] from it is [tied to the term](Api::tied_to).
    pub fn client(&self) -> &Client {
        &self.client
    }

    /// The calls on `object`: the resource that it came from, through any informer, in its namespace.
    /// They wait no longer than the term is valid, and send nothing once it has expired.
    pub fn api<T>(&self, object: &Object<T>) -> Api<T> {
        let mut source = Source::clone(object.source());
        source.resource.namespace = object.namespace().map(str::to_owned);
        Api::of(source).tied_to(self.term)
    }

    /// For Kubernetes Events. A reconciler's are dropped if they still wait when the term expires.
    pub fn recorder(&self) -> &Recorder {
        &self.recorder
    }

    /// Has the present `add`, `update` or `delete` called again after `delay`, unless a newer change
    /// of its object or the end of the term comes first. If the call also returns an error, a newer
    /// update is folded into it: a failed `add` comes again as `add`, with the newer object.
    ///
    /// In a reconciler, it takes the place of the back-off or of what the function returns.
    pub fn retry_after(&self, delay: Duration) {
        self.retry.set(Some(delay));
    }

    /// What [`retry_after`](Self::retry_after) was last given in this call, for a test to check.
    pub fn retry_delay(&self) -> Option<Duration> {
        self.retry.get()
    }
}
