//! Where the server is and how to prove who we are: from plain values, a kubeconfig or the pod.

mod access;
#[cfg(feature = "kubeconfig")]
mod exec;
#[cfg(feature = "kubeconfig")]
mod kubeconfig;
mod material;
mod pod;
mod secrets;
#[cfg(feature = "kubeconfig")]
mod yaml;

use std::path::PathBuf;

pub(crate) use self::access::Access;
#[cfg(feature = "kubeconfig")]
pub(crate) use self::access::{Kubeconfig, Reread};
pub(crate) use self::material::{Material, Pems, read_limited};
pub(crate) use self::secrets::{BearerToken, SecretSource, Secrets};
use crate::Error;
use crate::error::Kind;

/// The caller's say in discovery.
#[derive(Clone, Debug, Default)]
pub(crate) struct Search {
    pub service_account_dir: Option<PathBuf>,
    #[cfg(feature = "kubeconfig")]
    pub kubeconfig: kubeconfig::Choice,
}

impl Search {
    pub fn find(&self) -> Result<Access, Error> {
        let pod = pod::Pod::find(self.service_account_dir.as_deref());
        #[cfg(not(feature = "kubeconfig"))]
        let no_kubeconfig = "this program is built without the kubeconfig feature";
        #[cfg(feature = "kubeconfig")]
        let no_kubeconfig =
            if self.service_account_dir.is_some() && pod.is_ok() && !self.kubeconfig.is_explicit() {
                String::new()
            } else {
                match self.kubeconfig.load()? {
                    kubeconfig::Found::Access(mut access) => {
                        access.namespace = access.namespace.or_else(|| pod.ok()?.namespace());
                        return Ok(*access);
                    }
                    kubeconfig::Found::Nothing(why) => why,
                }
            };
        pod.map(|pod| pod.access()).map_err(|no_pod| {
            let remedy = if cfg!(feature = "kubeconfig") { "Set KUBECONFIG, or run" } else { "Run" };
            let message = format!(
                "no Kubernetes credentials found: {no_kubeconfig}, and {no_pod}. {remedy} in a pod with a service account"
            );
            Error::new(Kind::Credentials, message)
        })
    }
}
