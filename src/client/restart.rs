//! How a client tells the liveness probes of its electors that only a restart can help it.

use std::sync::{Arc, Mutex};

use crate::Error;
use crate::sys::sync::lock;

/// Clones share it. They do not keep the client's sockets open.
#[derive(Clone, Debug, Default)]
pub struct NeedOfRestart(Arc<Mutex<Option<Error>>>);

impl NeedOfRestart {
    pub fn check(&self) -> Result<(), Error> {
        lock(&self.0).clone().map_or(Ok(()), Err)
    }

    /// None says that the need has passed.
    #[cfg(feature = "kubeconfig")]
    pub(super) fn set(&self, cause: Option<Error>) {
        let earlier = std::mem::replace(&mut *lock(&self.0), cause.clone());
        if let Some(cause) = cause
            && earlier.is_none()
        {
            crate::sys::logging::fault(&cause);
        }
    }
}
