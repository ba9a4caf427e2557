//! What a controller calls, and what it gives to each call.

use std::cell::Cell;
use std::time::Duration;

use super::source::Source;
use super::{Api, Object};
use crate::{Client, Recorder, Term};

/// What each method of a [`Handler`] returns.
pub type HandlerResult = Result<(), Box<dyn std::error::Error + Send + Sync>>;

/// The work of a [`Controller`](super::Controller). Its methods are called one at a time, and by
/// default do nothing.
///
/// Each term brings `start`, an `add` for every object that exists, the changes, and `stop`. What
/// was deleted before the term is not reported: compare in `start`, or use finalizers.
#[expect(unused_variables)]
pub trait Handler<T> {
    /// A term has begun.
    ///
    /// # Errors
    /// An error gives the lock up. `stop` is still called.
    fn start(&mut self, cx: &Context<'_>) -> HandlerResult {
        Ok(())
    }

    /// An object exists.
    ///
    /// # Errors
    /// An error of this, `update`, `delete` or `stop` is reported, and the controller goes on.
    fn add(&mut self, cx: &Context<'_>, object: &Object<T>) -> HandlerResult {
        Ok(())
    }

    /// An object has changed.
    fn update(&mut self, cx: &Context<'_>, old: &Object<T>, new: &Object<T>) -> HandlerResult {
        Ok(())
    }

    /// An object is gone, or no longer matches the selectors.
    fn delete(&mut self, cx: &Context<'_>, object: &Object<T>) -> HandlerResult {
        Ok(())
    }

    /// The term has ended. A release waits for this, but after a loss another may already lead:
    /// check [`Term::valid_for`] before you write.
    fn stop(&mut self, cx: &Context<'_>) -> HandlerResult {
        Ok(())
    }
}

/// What a [`Handler`] works with.
#[derive(Debug)]
pub struct Context<'a> {
    pub(super) term: &'a Term,
    pub(super) source: &'a Source,
    pub(super) recorder: &'a Recorder,
    pub(super) retry: Cell<Option<Duration>>,
}

impl Context<'_> {
    /// The present term.
    pub fn term(&self) -> &Term {
        self.term
    }

    /// The informer's client.
    pub fn client(&self) -> &Client {
        &self.source.client
    }

    /// The calls on `object`: the resource that it came from, through any informer, in its namespace.
    /// They wait no longer than the term is valid, and send nothing once it has expired.
    pub fn api<T>(&self, object: &Object<T>) -> Api<T> {
        let mut source = object.source().clone();
        source.resource.namespace = object.namespace().map(str::to_owned);
        source.countdown = Some(std::sync::Arc::new(self.term.countdown()));
        Api::of(source)
    }

    /// For Kubernetes Events.
    pub fn recorder(&self) -> &Recorder {
        self.recorder
    }

    /// Has the present `add`, `update` or `delete` called again after `delay`, unless a newer change
    /// of its object or the end of the term comes first. If the call also returns an error, a newer
    /// update is folded into it: a failed `add` comes again as `add`, with the newer object.
    pub fn retry_after(&self, delay: Duration) {
        self.retry.set(Some(delay));
    }
}
