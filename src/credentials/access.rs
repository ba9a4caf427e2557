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
    pub kubeconfig: Option<Box<dyn Kubeconfig>>,
}

/// The files that an `Access` came from.
#[cfg(feature = "kubeconfig")]
pub(crate) trait Kubeconfig: Send {
    /// `trusted` is the CA bundle that the client has now. `is_locked_out` says that the server refuses even its renewed
    /// credentials.
    fn reread(&mut self, trusted: Option<&[u8]>, is_locked_out: bool) -> Result<Reread, crate::Error>;
}

#[cfg(feature = "kubeconfig")]
pub(crate) enum Reread {
    /// No file has changed since the last look.
    Unread,
    /// The files say what they said when we took our credentials from them.
    Same,
    NewSecrets(Secrets),
    NeedsRestart(crate::Error),
}
