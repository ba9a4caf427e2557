//! What `run` and `serve` both set up.

use std::sync::Arc;
use std::time::Duration;

use kube_elect::http::Listener;
use kube_elect::routing::Router;
use kube_elect::{Builder, Elector};

use crate::answers::LockAnswers;
use crate::{Result, flags};

/// Its elector is built, and not yet started.
pub struct LockCandidate {
    pub elector: Elector,
    pub answers: Arc<LockAnswers>,
    pub router: Option<Router>,
}

impl LockCandidate {
    pub fn new(
        flags: &flags::Candidate,
        listener: Option<Listener>,
        valid_for: Duration,
        more: impl FnOnce(Builder) -> Builder,
    ) -> Result<Self> {
        if let Some(check) = &flags.check {
            check.find_program()?;
        }
        let builder = builder(flags)?;
        let client = flags.lock.cluster.client()?;
        let elector = more(builder.client(client.clone())).build()?;
        let router = match &flags.service {
            Some(service) => Some(Router::spawn(&elector, &client, service, flags.pod_ip)?),
            None => None,
        };
        let answers = LockAnswers::new(&elector, valid_for);
        if let Some(listener) = listener {
            answers.serve(listener, LockAnswers::reply)?;
        }
        if let Some(check) = flags.check.clone() {
            let handle = elector.handle();
            let obey = move |passes| if passes { handle.resume() } else { handle.pause() };
            check.start(flags.check_interval, flags.check_timeout, obey)?;
        }
        Ok(Self { elector, answers, router })
    }

    /// Waits for the release, and for our address to be withdrawn.
    pub fn finish(self) -> Result {
        self.elector.shutdown();
        self.elector.join()?;
        drop(self.router);
        Ok(())
    }
}

fn builder(flags: &flags::Candidate) -> Result<Builder> {
    let mut builder = flags.lock.builder()?;
    if let Some(priority) = flags.priority {
        builder = builder.priority(priority);
    }
    if let Some(address) = &flags.advertise {
        builder = builder.advertise(address);
    }
    if flags.events {
        builder = builder.record_events("kube-elect");
    }
    if let Some(address) = &flags.deputies {
        builder = builder.deputies(address);
    }
    if let Some(failover) = flags.failover {
        builder = builder.failover(failover);
    }
    if let Some(ride_out) = flags.ride_out {
        builder = builder.ride_out(ride_out);
    }
    Ok(builder)
}

/// A bare `:PORT` is on loopback.
pub fn listen(address: &str) -> Result<Listener> {
    let host = if address.starts_with(':') { "127.0.0.1" } else { "" };
    Ok(Listener::bind(&format!("{host}{address}"))?)
}
