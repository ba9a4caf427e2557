//! Reads a kubeconfig again, to take up new credentials for the same cluster.

use std::path::PathBuf;
use std::time::SystemTime;

use rustls::pki_types::CertificateDer;
use rustls::pki_types::pem::PemObject;
use serde_json::Value;

use super::files::{Choice, Files, Selection};
use crate::Error;
use crate::credentials::access::{Kubeconfig, Reread};
use crate::error::Kind;

/// A running client cannot follow a change to any of these.
const FIXED_FOR_CLUSTER: [&str; 4] = ["server", "tls-server-name", "insecure-skip-tls-verify", "proxy-url"];
const FIXED_FOR_USER: [&str; 4] = ["as", "as-uid", "as-groups", "as-user-extra"];

/// What a client was made from. It holds secrets, so it has no `Debug`.
pub struct Loaded {
    choice: Choice,
    paths: Vec<PathBuf>,
    stamps: Vec<Option<Stamp>>,
    /// As at the last look.
    was_locked_out: bool,
    context: String,
    cluster: Value,
    user: Value,
}

/// It changes when the file does.
#[derive(PartialEq)]
pub struct Stamp {
    modified: SystemTime,
    length: u64,
}

pub fn stamps(paths: &[PathBuf]) -> Vec<Option<Stamp>> {
    let stamp = |path: &PathBuf| {
        let metadata = path.metadata().ok()?;
        Some(Stamp { modified: metadata.modified().ok()?, length: metadata.len() })
    };
    paths.iter().map(stamp).collect()
}

impl Loaded {
    /// `stamps` must have been taken before the files were read.
    pub(super) fn new(
        choice: &Choice,
        paths: &[PathBuf],
        stamps: Vec<Option<Stamp>>,
        used: &Selection<'_>,
    ) -> Self {
        // Absolute, so that they can be read again after a change of directory.
        let absolute = |path: &PathBuf| std::path::absolute(path).unwrap_or_else(|_| path.clone());
        let mut choice = choice.clone();
        choice.plugins.may_prompt = false;
        Self {
            choice,
            paths: paths.iter().map(absolute).collect(),
            stamps,
            was_locked_out: false,
            context: used.name.clone(),
            cluster: used.cluster.fields().clone(),
            user: used.user_fields(),
        }
    }

    fn is_same(&self, selection: &Selection<'_>) -> bool {
        *selection.cluster.fields() == self.cluster && selection.user_fields() == self.user
    }

    fn fixed_field_that_differs(&self, selection: &Selection<'_>) -> Option<&'static str> {
        let user = selection.user_fields();
        let of_cluster =
            FIXED_FOR_CLUSTER.into_iter().find(|field| *selection.cluster.raw(field) != self.cluster[field]);
        of_cluster.or(FIXED_FOR_USER.into_iter().find(|field| user[field] != self.user[field]))
    }
}

impl Kubeconfig for Loaded {
    /// We stay with our context, so `kubectl use-context` does not disturb a running program. Only if that context is
    /// gone do we take the one that a restart would choose.
    fn reread(&mut self, trusted: Option<&[u8]>, is_locked_out: bool) -> Result<Reread, Error> {
        let stamps = stamps(&self.paths);
        if stamps == self.stamps && is_locked_out == self.was_locked_out {
            return Ok(Reread::Unread);
        }
        self.stamps = stamps;
        self.was_locked_out = is_locked_out;
        let files = Files::read(&self.choice, &self.paths)?;
        let merged = files.merge()?;
        let after_restart =
            self.choice.context.as_deref().or(merged.current_context).unwrap_or(&self.context);
        let selection = merged.select(&self.context).or_else(|_| merged.select(after_restart))?;
        if self.is_same(&selection) {
            if is_locked_out && selection.name != after_restart {
                return Ok(needs_restart(&selection, "current-context"));
            }
            return Ok(Reread::Same);
        }
        if let Some(field) = self.fixed_field_that_differs(&selection) {
            return Ok(needs_restart(&selection, field));
        }
        let ca = selection.cluster.source("certificate-authority")?;
        if !shares_an_authority(trusted, ca.map(|ca| ca.read()).transpose()?.as_deref()) {
            return Ok(needs_restart(&selection, "certificate authority"));
        }
        let context = selection.name.to_owned();
        let cluster = selection.cluster.fields().clone();
        let user = selection.user_fields();
        let secrets = selection.resolve(self.choice.plugins)?.secrets;
        self.context = context;
        self.cluster = cluster;
        self.user = user;
        Ok(Reread::NewSecrets(secrets))
    }
}

/// A cluster that changes its CA trusts the old and the new one side by side for a while. A new cluster at the same address
/// has only a new one.
fn shares_an_authority(old: Option<&[u8]>, new: Option<&[u8]>) -> bool {
    let (Some(old), Some(new)) = (old, new) else { return old == new };
    let old: Vec<_> = CertificateDer::pem_slice_iter(old).flatten().collect();
    CertificateDer::pem_slice_iter(new).flatten().any(|certificate| old.contains(&certificate))
}

fn needs_restart(selection: &Selection<'_>, field: &str) -> Reread {
    let message = format!(
        "{}: `{field}` has changed since this program started, so it may lead to another cluster or another \
         user. A running program does not follow that: restart it",
        selection.cluster.origin()
    );
    Reread::NeedsRestart(Error::new(Kind::Failed, message))
}
