//! What `run` and `serve` both set up.

use std::sync::Arc;
use std::time::Duration;

use kube_elect::http::Listener;
use kube_elect::routing::Router;
use kube_elect::{Builder, Elector};

use crate::answers::Answers;
use crate::{Result, check, flags};

/// Its elector is built, and not yet started.
pub struct Candidate {
    pub elector: Elector,
    pub answers: Arc<Answers>,
    pub router: Option<Router>,
}

impl Candidate {
    pub fn new(
        flags: &flags::Candidate,
        listener: Option<Listener>,
        valid_for: Duration,
        more: impl FnOnce(Builder) -> Builder,
    ) -> Result<Self> {
        check::find_program(flags)?;
        let builder = flags.lock.builder()?;
        let builder = flags
            .advertise
            .iter()
            .fold(flags.priority.into_iter().fold(builder, Builder::priority), Builder::advertise);
        let builder = if flags.events { builder.record_events("kube-elect") } else { builder };
        let builder = flags.deputies.iter().fold(builder, Builder::deputies);
        let builder = flags.failover.into_iter().fold(builder, Builder::failover);
        let builder = flags.ride_out.into_iter().fold(builder, Builder::ride_out);
        let client = flags.lock.cluster.client()?;
        let elector = more(builder.client(client.clone())).build()?;
        let router = flags
            .service
            .as_ref()
            .map(|service| Router::spawn(&elector, &client, service, flags.pod_ip))
            .transpose()?;
        let answers = Answers::new(&elector, valid_for);
        listener.map(|listener| answers.serve(listener, Answers::reply)).transpose()?;
        let handle = elector.handle();
        check::start(flags, move |passes| if passes { handle.resume() } else { handle.pause() })?;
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

/// A bare `:PORT` is on loopback.
pub fn listen(address: &str) -> Result<Listener> {
    let host = if address.starts_with(':') { "127.0.0.1" } else { "" };
    Ok(Listener::bind(&format!("{host}{address}"))?)
}
