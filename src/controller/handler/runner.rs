//! Joins an elector, an informer and a handler.

use std::fmt;
use std::time::Duration;

use crate::controller::users_code::{UsersError, adopt, wait_for_sync};
use crate::controller::{Change, Context, Handler, HandlerResult, Informer};
use crate::sys::threads::catch;
use crate::{Error, Handle, Recorder, Term};
use crossbeam_channel::{Receiver, select};

/// Hands an informer's objects to a [`Handler`] while an elector leads.
///
/// It tells of each addition, change and deletion, as [`Informer::subscribe`] does. For retries, workers, shards and
/// metrics, use a [`Reconciler`](crate::controller::Reconciler).
///
/// ```no_run
/// use kube_elect::controller::{Context, Controller, Handler, HandlerResult, Informer, Object};
/// use kube_elect::{Client, Elector};
/// use serde_json::Value;
///
/// struct Greeter;
///
/// impl Handler<Value> for Greeter {
///     fn add(&mut self, cx: &Context<'_>, map: &Object<Value>) -> HandlerResult {
///         cx.recorder().normal(&map.reference(), "Seen", "the leader has seen this");
///         Ok(())
///     }
/// }
///
/// let client = Client::discover()?;
/// let informer = Informer::spawn(client.api::<Value>("v1", "configmaps"))?;
/// let elector = Elector::builder("greeter").client(client).build()?;
/// Controller::new(&elector, &informer).run(&mut Greeter)?;
/// # Ok::<(), kube_elect::Error>(())
/// ```
///
/// No `add`, `update` or `delete` begins once the term has ended, but one that is running is not interrupted. The lock is
/// released after `stop`. An error from any method but `start` is reported, and the controller goes on. In a handler,
/// [`Context::api`] is tied to the term and [`Context::client`] is not.
pub struct Controller<T> {
    elector: Handle,
    informer: Informer<T>,
    recorder: Recorder,
    longest_stall: Duration,
}

impl<T: Send + Sync + 'static> Controller<T> {
    /// Pass `&elector`, which dereferences to a `Handle`. Make the elector with [`build`](crate::Builder::build), so
    /// that it has not started yet. It then campaigns only once the cache is filled, so a replica that cannot list
    /// never takes the lock.
    pub fn new(elector: &Handle, informer: &Informer<T>) -> Self {
        let recorder = Recorder::new(informer.source().client.clone(), elector.name());
        let longest_stall = elector.runtime.depend_on(&informer.cache().pulse);
        elector.runtime.state().caches.add(&informer.cache().freshness);
        Self { elector: elector.clone(), informer: informer.clone(), recorder, longest_stall }
    }

    /// The recorder that handlers get. Default: one with the lock's name as its component.
    #[must_use]
    pub fn recorder(self, recorder: Recorder) -> Self {
        Self { recorder, ..self }
    }

    /// The same channel as [`Informer::errors`]. It has the handler's errors and panics beside the informer's own.
    pub fn errors(&self) -> Receiver<Error> {
        self.informer.errors()
    }

    /// Blocks, and runs the handler on this thread in each term, until the elector is shut down.
    ///
    /// A failed `start`, a panic or a stalled informer gives the lock up. We then stay out of the
    /// election for four retry periods, and twice as long after each further failure in a row, up to
    /// 128 periods.
    ///
    /// # Errors
    /// If the elector [loses the lead under `stop_on_loss`](Error::is_lost), fails, or is an observer.
    pub fn run(&self, handler: &mut (impl Handler<T> + ?Sized)) -> Result<(), Error> {
        wait_for_sync(&self.informer.cache().synced, &self.elector.runtime);
        self.elector.start();
        let mut failures = 0;
        self.elector.run(|term| {
            let cx = Context::new(
                term,
                self.informer.source().client.clone(),
                self.recorder.clone(),
                self.elector.name(),
            );
            let served = self.serve(&cx, handler).map_err(|error| self.give_up(term, error, failures));
            let stopped =
                self.call("stop", || handler.stop(&cx)).map_err(|error| self.give_up(term, error, failures));
            failures = if served.and(stopped).is_ok() { 0 } else { failures.saturating_add(1) };
            Ok(())
        })
    }

    /// Returns when the term has ended, or with the error that is to end it.
    fn serve(&self, cx: &Context<'_>, handler: &mut (impl Handler<T> + ?Sized)) -> Result<(), Error> {
        catch("the handler's start", || handler.start(cx))?.map_err(|error| failed("start", error))?;
        let term = cx.term();
        let changes = self.informer.subscribe()?;
        while term.is_active() {
            self.informer.cache().pulse.confirm(self.longest_stall, |moment| _ = term.sleep(moment))?;
            let change = select! {
                recv(changes) -> change => change.map_err(|_| Error::other("the informer has stopped"))?,
                recv(term.ended()) -> _ => break,
                default(self.longest_stall / 4) => continue,
            };
            if term.is_active() {
                self.call(&format!("{change:?}"), || match &change {
                    Change::Added(object) => handler.add(cx, object),
                    Change::Updated { old, new } => handler.update(cx, old, new),
                    Change::Deleted(object) => handler.delete(cx, object),
                })?;
            }
        }
        Ok(())
    }

    /// The call's error is reported, and its panic returned.
    fn call(&self, what: &str, call: impl FnOnce() -> HandlerResult) -> Result<(), Error> {
        if let Err(error) = catch("the handler", call).map_err(|panic| panic.context(what))? {
            self.informer.cache().report(failed(what, error));
        }
        Ok(())
    }

    fn give_up(&self, term: &Term, error: Error, earlier_failures: u32) {
        term.step_down_for(self.elector.penalty(earlier_failures));
        self.informer.cache().report(error);
    }
}

impl<T> fmt::Debug for Controller<T> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Controller").field("elector", &self.elector).finish_non_exhaustive()
    }
}

fn failed(what: &str, error: UsersError) -> Error {
    adopt(error).context(format_args!("the handler failed to {what}"))
}
