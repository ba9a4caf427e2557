//! What a builder has been told.

use std::sync::Arc;
use std::time::Duration;

use super::Identity;
use super::callbacks::Callbacks;
use super::calls::Rule;
use super::journal::MakeAnnouncer;
use crate::election::Policy;
use crate::lock::{Lock, Place, Template};
use crate::{Client, LockKind, Timing};

pub struct Settings {
    pub name: String,
    pub namespace: Option<String>,
    pub identity: Identity,
    pub address: Option<String>,
    pub timing: Timing,
    pub client: Option<Client>,
    pub store: Store,
    pub template: Template,
    pub release_on_shutdown: bool,
    pub drain_limit: Duration,
    pub stop_on_loss: bool,
    pub reclaim: bool,
    pub observer: bool,
    /// `leaderElect: false`.
    pub alone: bool,
    pub priority: Option<(String, Rule)>,
    /// Priority, or a transfer.
    pub policy: Option<Box<dyn Policy>>,
    #[cfg(feature = "coordinated")]
    pub versions: Option<crate::lock::Versions>,
    #[cfg(feature = "lifeline")]
    pub lifeline: Option<std::path::PathBuf>,
    #[cfg(feature = "lifeline")]
    pub lifeline_delay: Duration,
    pub events: Option<(String, MakeAnnouncer)>,
    pub callbacks: Callbacks,
}

pub enum Store {
    /// The function is a pointer, so that a program links only the locks that it can choose: 5 kB less.
    Cluster(LockKind, fn(LockKind, &Place) -> Vec<Arc<dyn Lock>>),
    Custom(Arc<dyn Lock>),
}
