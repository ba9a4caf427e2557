//! The settings that an elector and a member of a group have in common.

use super::identity::Identity;
use crate::election::Config;
use crate::format::names;
use crate::{Client, Error, Timing};

#[derive(Debug)]
pub struct Settings {
    pub name: String,
    pub namespace: Option<String>,
    pub identity: Identity,
    /// Its identity is set by [`resolve`](Self::resolve).
    pub config: Config,
    pub client: Option<Client>,
    #[cfg(feature = "lifeline")]
    pub lifeline: Option<std::path::PathBuf>,
    #[cfg(feature = "lifeline")]
    pub lifeline_delay: std::time::Duration,
}

impl Settings {
    pub fn new(name: String) -> Self {
        Self {
            name,
            namespace: None,
            identity: Identity::default(),
            config: Config::plain("", Timing::default()),
            client: None,
            #[cfg(feature = "lifeline")]
            lifeline: None,
            #[cfg(feature = "lifeline")]
            lifeline_delay: std::time::Duration::ZERO,
        }
    }

    /// Comes before discovery, so that a wrong setting is named even where there is no cluster.
    pub fn resolve(&mut self) -> Result<(), Error> {
        self.config.identity = std::mem::take(&mut self.identity).resolve()?;
        self.namespace.iter().try_for_each(|namespace| names::check_namespace("the namespace", namespace))?;
        self.config
            .address
            .iter()
            .try_for_each(|address| names::check_text("the advertised address", address))
    }

    /// The one that was given, or else one that is discovered now.
    pub fn client(&mut self) -> Result<Client, Error> {
        let client = self.client.take().map_or_else(Client::discover, Ok)?;
        Ok(self.client.insert(client).clone())
    }

    pub fn namespace(&self) -> Result<String, Error> {
        let namespace =
            self.namespace.as_deref().or(self.client.as_ref().map(Client::namespace)).unwrap_or("default");
        names::check_namespace("the namespace", namespace).map(|()| namespace.to_owned())
    }

    /// If a lifeline was asked for. `lock` is the name of the object that bears our claims.
    #[cfg(feature = "lifeline")]
    pub fn lifeline_setup(
        &self,
        id: u64,
        lock: String,
        kind: Option<crate::LockKind>,
        open: crate::lifeline::Opener,
    ) -> Option<crate::lifeline::Setup> {
        Some(crate::lifeline::Setup {
            dir: self.lifeline.clone()?,
            delay: self.lifeline_delay,
            elector: format!("{id:016x}"),
            namespace: self.namespace().ok()?,
            name: lock,
            election: self.name.clone(),
            kind,
            timing: self.config.timing,
            open,
        })
    }
}
