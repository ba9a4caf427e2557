//! `kube-elect serve`, and the retired sidecar's form of it.

use std::time::Duration;

use kube_elect::http::Listener;
use kube_elect::{Elector, LockKind, Term, Timing};

use crate::answers::LockAnswers;
use crate::candidate::{self, LockCandidate};
use crate::time_left::TimeLeft;
use crate::{Result, flags, member};

const SERVICE_ACCOUNT: &str = "/var/run/secrets/kubernetes.io/serviceaccount";

pub fn serve(flags: &flags::Serve) -> Result<u8> {
    let listener = candidate::listen(flags.candidate.http.as_deref().unwrap_or("127.0.0.1:4040"))?;
    let valid_for = TimeLeft::of(&flags.candidate)?.valid_for(flags.candidate.valid_for)?;
    if let Some(count) = flags.shards {
        return member::serve(flags, count, listener, valid_for).map(|()| 0);
    }
    let candidate = LockCandidate::new(&flags.candidate, Some(listener), valid_for, |builder| builder)?;
    lead(&candidate.elector, &candidate.answers, |_| {})?;
    candidate.finish().map(|()| 0)
}

pub fn legacy(flags: flags::Legacy) -> Result<u8> {
    // Here a bare port is on every address, as in Go.
    let listener =
        flags.http.as_deref().filter(|address| !address.is_empty()).map(Listener::bind).transpose()?;
    let mut cluster = flags::Cluster::default();
    cluster.namespace = Some(flags.election_namespace);
    cluster.service_account_dir = flags.service_account_dir;
    if flags.use_cluster_credentials == Some(true) {
        cluster.service_account_dir.get_or_insert(SERVICE_ACCOUNT.into());
    }

    let identity = flags.id.unwrap_or_else(|| gethostname::gethostname().to_string_lossy().into_owned());
    let builder =
        Elector::builder(flags.election).lock_kind(LockKind::Endpoints).timing(Timing::from_ttl(flags.ttl)?);
    // Its clients know nothing of `validForMs`. They count on a successor being named only after the TTL.
    let elector = builder.identity(identity).release_on_shutdown(false).client(cluster.client()?).build()?;
    let wait_out_ttl = |term: &Term| {
        term.extend_grace(flags.ttl.saturating_mul(2));
        if term.wait().is_voluntary() {
            // No term can begin while we hold this one, so this is a sleep that a shutdown ends.
            let _ = elector.wait_for_term_timeout(flags.ttl);
        }
    };
    let answers = LockAnswers::new(&elector, Duration::ZERO);
    if let Some(listener) = listener {
        answers.serve(listener, |answers, _| answers.reply_as_legacy())?;
    }
    lead(&elector, &answers, wait_out_ttl)?;
    Ok(elector.join().map(|_| 0)?)
}

/// The lock is kept until `hold` has returned, the term has ended, and our last answer has run out.
fn lead(elector: &Elector, answers: &LockAnswers, hold: impl Fn(&Term)) -> Result {
    elector.shutdown_on_signals()?;
    elector.start();
    elector.run(|term| {
        let _promising = answers.promise(term);
        hold(term);
        term.wait();
        Ok(())
    })
}
