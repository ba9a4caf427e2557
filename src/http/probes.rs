//! The three routes that a kubelet and Prometheus ask for.

use std::fmt;
use std::sync::Arc;
use std::time::Instant;

use super::listener::Listener;
use super::request::Request;
use super::response::Response;
use super::server::Server;
#[cfg(feature = "controller")]
use crate::controller::Informer;
use crate::runtime::Runtime;
use crate::sys::clock;
use crate::{Error, Metrics, Replica};

type Probe = Box<dyn Fn() -> Result<(), Error> + Send + Sync>;

/// Serves `/healthz`, `/readyz` and `/metrics` for an elector or a group, and for each reconciler that runs under it.
///
/// ```no_run
/// use kube_elect::Elector;
/// use kube_elect::http::Probes;
///
/// let elector = Elector::builder("billing").spawn()?;
/// let _server = Probes::new(&elector).serve(":8080")?; // It serves until it is dropped.
/// # Ok::<(), kube_elect::Error>(())
/// ```
///
/// A route that passes answers 200. `/healthz` fails with 500 and `/readyz` with 503, and the body gives the cause.
///
/// Your own checks and metrics run on the server's one thread, so they must not block. To check a database, ask it
/// on a thread of your own, and let the check read the last answer.
#[must_use = "it does nothing until it is served"]
pub struct Probes {
    runtime: Arc<Runtime>,
    live: Vec<Probe>,
    ready: Vec<Probe>,
    metrics: Vec<Box<dyn Fn() -> String + Send + Sync>>,
}

impl Probes {
    /// For an [`Elector`](crate::Elector) or a group. The probes do not keep it running.
    pub fn new(replica: &dyn Replica) -> Self {
        Self { runtime: replica.runtime().clone(), live: Vec::new(), ready: Vec::new(), metrics: Vec::new() }
    }

    /// Makes `/readyz` wait for this informer's cache too. You need not add the informers of a reconciler, which it
    /// waits for already.
    #[cfg(feature = "controller")]
    pub fn ready_if_synced<T: Send + Sync + 'static>(mut self, informer: &Informer<T>) -> Self {
        self.runtime.state().caches.add(&informer.cache().freshness);
        let informer = informer.clone();
        self.ready.push(Box::new(move || informer.readiness()));
        self
    }

    /// Adds a check to `/healthz`. The kubelet restarts a container that fails it, so check only what a restart mends.
    pub fn live_if<E: fmt::Display>(
        mut self,
        name: &str,
        check: impl Fn() -> Result<(), E> + Send + Sync + 'static,
    ) -> Self {
        self.live.push(named(name, check));
        self
    }

    /// Adds a check to `/readyz`.
    pub fn ready_if<E: fmt::Display>(
        mut self,
        name: &str,
        check: impl Fn() -> Result<(), E> + Send + Sync + 'static,
    ) -> Self {
        self.ready.push(named(name, check));
        self
    }

    /// Adds your own metrics to `/metrics`. The function returns them in Prometheus' text format.
    pub fn add_metrics(mut self, text: impl Fn() -> String + Send + Sync + 'static) -> Self {
        self.metrics.push(Box::new(text));
        self
    }

    /// Listens on an address such as `:8080`, as [`Listener::bind`] does, until the server is dropped.
    ///
    /// # Errors
    /// If the address is not valid, the port is taken, or the process has no thread left.
    pub fn serve(self, address: &str) -> Result<Server, Error> {
        let not_found = || Response::text(404, "not found: there are /healthz, /readyz and /metrics");
        Listener::bind(address)?.serve(move |request| self.answer(request).unwrap_or_else(not_found))
    }

    /// What `/healthz` says, for a program that has an HTTP server of its own.
    ///
    /// # Errors
    /// If [`Handle::health`](crate::Handle::health) or one of your checks fails.
    pub fn liveness(&self) -> Result<(), Error> {
        self.runtime.health_at(clock::now(), Instant::now())?;
        self.live.iter().try_for_each(|check| check())
    }

    /// What `/readyz` says. A follower is ready too, or a rollout would wait for ever on its first new Pod. A cache that
    /// was filled once stays ready through an outage of the API server.
    ///
    /// # Errors
    /// If a cache is not filled yet, we have not been started, we are shutting down, or one of your checks fails.
    pub fn readiness(&self) -> Result<(), Error> {
        self.runtime.readiness()?;
        self.ready.iter().try_for_each(|check| check())
    }

    /// What `/metrics` says: the [election's figures](Metrics), those of the reconcilers, and yours.
    pub fn prometheus(&self) -> String {
        let mut text = Metrics::prometheus(&[Metrics::of(&self.runtime)]);
        #[cfg(feature = "controller")]
        text.push_str(&crate::runtime::workload::prometheus(&self.runtime.workloads()));
        #[cfg(feature = "controller")]
        text.push_str(&self.runtime.state().caches.prometheus(&self.runtime.name));
        for theirs in &self.metrics {
            text.extend(theirs().lines().flat_map(|line| [line, "\n"]));
        }
        text
    }

    /// The answer to a request for one of the three routes, or `None` for any other path. Use it in a [`Listener`] that
    /// has routes of your own too:
    ///
    /// ```no_run
    /// # use kube_elect::http::{Listener, Probes, Response};
    /// # let probes = Probes::new(&kube_elect::Elector::builder("billing").spawn()?);
    /// let server = Listener::bind(":8080")?
    ///     .serve(move |request| probes.answer(request).unwrap_or_else(|| Response::text(200, "hello")))?;
    /// # Ok::<(), kube_elect::Error>(())
    /// ```
    pub fn answer(&self, request: &Request) -> Option<Response> {
        let verdict = |result: Result<(), Error>, failure| match result {
            Ok(()) => Response::text(200, "ok"),
            Err(error) => Response::text(failure, &error.to_string()),
        };
        Some(match request.path() {
            "/healthz" => verdict(self.liveness(), 500),
            "/readyz" => verdict(self.readiness(), 503),
            "/metrics" => Response::new(200, "text/plain; version=0.0.4", self.prometheus()),
            _ => return None,
        })
    }
}

fn named<E: fmt::Display>(name: &str, check: impl Fn() -> Result<(), E> + Send + Sync + 'static) -> Probe {
    let name = name.to_owned();
    Box::new(move || check().map_err(|error| Error::other(error).context(&name)))
}

impl fmt::Debug for Probes {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Probes").field("name", &self.runtime.name).finish_non_exhaustive()
    }
}
