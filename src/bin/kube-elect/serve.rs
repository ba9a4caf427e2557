//! `kube-elect serve`, and the retired sidecar's form of it.

use std::time::Duration;

use kube_elect::http::Listener;
use kube_elect::{Elector, LockKind, Timing};

use crate::answers::Answers;
use crate::candidate::{self, Candidate};
use crate::signals::stop_signal;
use crate::{Result, flags, member};

const SERVICE_ACCOUNT: &str = "/var/run/secrets/kubernetes.io/serviceaccount";

pub fn serve(flags: &flags::Serve) -> Result<u8> {
    let listener = candidate::listen(flags.candidate.http.as_deref().unwrap_or("127.0.0.1:4040"))?;
    if let Some(count) = flags.shards {
        return member::serve(flags, count, listener).map(|()| 0);
    }
    let candidate = Candidate::new(&flags.candidate, Some(listener), Duration::ZERO, |builder| builder)?;
    lead(&candidate.elector, &candidate.answers)?;
    candidate.finish().map(|()| 0)
}

pub fn legacy(flags: flags::Legacy) -> Result<u8> {
    // Here a bare port is on every address, as in Go.
    let listener =
        flags.http.as_deref().filter(|address| !address.is_empty()).map(Listener::bind).transpose()?;
    let mut cluster = flags::Cluster::default();
    cluster.namespace = Some(flags.election_namespace);
    cluster.service_account_dir =
        flags.service_account_dir.or_else(|| flags.use_cluster_credentials?.then(|| SERVICE_ACCOUNT.into()));

    let identity = flags.id.unwrap_or_else(|| gethostname::gethostname().to_string_lossy().into_owned());
    let builder =
        Elector::builder(flags.election).lock_kind(LockKind::Endpoints).timing(Timing::from_ttl(flags.ttl)?);
    let elector = builder.identity(identity).client(cluster.client()?).build()?;
    elector.shutdown_on(stop_signal()?);
    let answers = Answers::new(&elector, Duration::from_secs(1));
    listener.map(|listener| answers.serve(listener, |answers, _| answers.reply_as_legacy())).transpose()?;
    lead(&elector, &answers)?;
    Ok(elector.join().map(|_| 0)?)
}

fn lead(elector: &Elector, answers: &Answers) -> Result {
    elector.start();
    elector.run(|term| {
        let _promising = answers.promise(term);
        term.wait();
        Ok(())
    })
}
