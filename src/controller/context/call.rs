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
    /// The present term: of the lock, or of the object's shard. A long call should check [`is_active`](Term::is_active)
    /// as it goes, and a write outside the cluster should carry the [`token`](Term::token).
    pub fn term(&self) -> &Term {
        self.term
    }

    /// The informer's client, for requests about other resources. In a reconciler, each [`Api`] from it is [tied to the
    /// term](Api::tied_to). In a handler it is not.
    pub fn client(&self) -> &Client {
        &self.client
    }

    /// An [`Api`] for the resource and the namespace that `object` belongs to, whichever informer it came from. Its
    /// calls wait no longer than the term is valid, and send nothing once the term has expired.
    pub fn api<T>(&self, object: &Object<T>) -> Api<T> {
        let mut source = Source::clone(object.source());
        source.resource.namespace = object.namespace().map(str::to_owned);
        Api::of(source).tied_to(self.term)
    }

    /// Sends Kubernetes Events in the background. In a reconciler, an Event that is still unsent when the term expires
    /// is dropped.
    pub fn recorder(&self) -> &Recorder {
        &self.recorder
    }

    /// Asks for the present call of a [`Handler`](crate::controller::Handler)'s `add`, `update` or `delete` to be
    /// repeated after `delay`. The repeat is cancelled if the term ends, or if the object changes first.
    ///
    /// A call that returns an error is repeated in any case, and a later update does not cancel that. For example, if
    /// `add` fails and the object is then updated, you get `add` again, with the updated object.
    ///
    /// In a reconciler, return [`Next::After`](crate::controller::Next::After) instead. If you do call this there,
    /// `delay` takes the place of the back-off and of what the function returns.
    pub fn retry_after(&self, delay: Duration) {
        self.retry.set(Some(delay));
    }

    /// What [`retry_after`](Self::retry_after) was last given in this call, for a test to check.
    pub fn retry_delay(&self) -> Option<Duration> {
        self.retry.get()
    }
}
