//! The settings that an elector and a member of a group have in common.

use super::identity::Identity;
use super::wording::Wording;
use crate::client::NeedOfRestart;
use crate::election::Config;
use crate::format::names;
use crate::sys::host::random;
use crate::{Client, Error};

#[derive(Debug, Default)]
pub struct Settings {
    pub name: String,
    pub namespace: Option<String>,
    pub identity: Identity,
    /// This, and the identity in `config`, are set by [`resolve`](Self::resolve).
    pub id: u64,
    pub config: Config,
    pub client: Option<Client>,
    /// That of the client, once [`connect`](Self::connect) has been called.
    pub need_of_restart: NeedOfRestart,
    /// None for a lock.
    pub shards: Option<usize>,
    pub wording: &'static Wording,
    #[cfg(feature = "lifeline")]
    pub lifeline: Option<std::path::PathBuf>,
    #[cfg(feature = "lifeline")]
    pub lifeline_delay: std::time::Duration,
}

impl Settings {
    /// Comes before discovery, so that a wrong setting is named even where there is no cluster.
    pub fn resolve(&mut self) -> Result<(), Error> {
        self.id = random()?;
        self.config.identity = std::mem::take(&mut self.identity).resolve()?;
        self.namespace.iter().try_for_each(|namespace| names::check_namespace("the namespace", namespace))?;
        self.config.address.iter().try_for_each(|text| names::check_text("the advertised address", text))
    }

    /// The client that was given, or else one that is discovered now, and the namespace to use with it.
    pub fn connect(&mut self) -> Result<(Client, String), Error> {
        let client = self.client.take().map_or_else(Client::discover, Ok)?;
        self.need_of_restart = client.need_of_restart();
        let namespace = self.namespace.get_or_insert_with(|| client.namespace().to_owned());
        names::check_namespace("the namespace", namespace).map(|()| (client, namespace.clone()))
    }
}
