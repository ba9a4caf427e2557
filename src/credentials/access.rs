//! What discovery finds.

use super::secrets::Secrets;

/// All that is needed to talk to one server.
#[derive(Default)]
pub(crate) struct Access {
    /// Where these settings came from, for errors.
    pub origin: String,
    pub server: String,
    pub namespace: Option<String>,
    pub tls_server_name: Option<String>,
    pub insecure: bool,
    pub proxy_url: Option<String>,
    pub impersonation: Vec<(String, String)>,
    pub secrets: Secrets,
    #[cfg(feature = "kubeconfig")]
    pub kubeconfig: Option<super::kubeconfig::Loaded>,
}
