//! What `run` and `serve` both set up.

use std::sync::Arc;
use std::time::Duration;

use kube_elect::http::Listener;
use kube_elect::routing::Router;
use kube_elect::{Builder, Elector};

use crate::answers::Answers;
use crate::check::{self, Check};
use crate::signals::stop_signal;
use crate::{Result, flags, supervisor};

/// On top of the times that we know a drain to take.
const SLACK: Duration = Duration::from_secs(5);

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
        grace: Duration,
        more: impl FnOnce(Builder) -> Builder,
    ) -> Result<Self> {
        if let Some(Check::Command(words)) = &flags.check {
            supervisor::find_program(words.all[0].as_ref())
                .map_err(|(_, cause)| format!("--check: {cause}"))?;
        }
        let builder = flags.lock.builder()?.drain_limit(grace.max(flags.valid_for).saturating_add(SLACK));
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
        elector.shutdown_on(stop_signal()?);
        let router = flags
            .service
            .as_ref()
            .map(|service| Router::spawn(&elector, &client, service, flags.pod_ip))
            .transpose()?;
        let answers = Answers::new(&elector, flags.valid_for);
        listener.map(|listener| answers.serve(listener, Answers::reply)).transpose()?;
        if let Some(check) = flags.check.clone() {
            let (handle, interval, timeout) = (elector.handle(), flags.check_interval, flags.check_timeout);
            let passed = check.run(timeout).map_err(|failure| check::fail(&handle, &failure)).is_ok();
            std::thread::Builder::new().spawn(move || check.repeat(&handle, passed, interval, timeout))?;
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

/// A bare `:PORT` is on loopback.
pub fn listen(address: &str) -> Result<Listener> {
    let host = if address.starts_with(':') { "127.0.0.1" } else { "" };
    Ok(Listener::bind(&format!("{host}{address}"))?)
}
