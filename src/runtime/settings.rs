//! The settings that an elector and a member of a group have in common.

use super::identity::Identity;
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
    /// None for a lock.
    pub shards: Option<usize>,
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
        let namespace = self.namespace.get_or_insert_with(|| client.namespace().to_owned());
        names::check_namespace("the namespace", namespace).map(|()| (client, namespace.clone()))
    }
}

/// The methods that are the same on both builders. Each has its [`Settings`] in the field `common`.
macro_rules! common_setters {
    () => {
        /// The namespace of the objects that we write. Default: the [client's](crate::Client::namespace).
        pub fn namespace(mut self, namespace: impl Into<String>) -> Self {
            self.common.namespace = Some(namespace.into());
            self
        }

        /// Who we are to the other replicas. Default: [`Identity::unique`](crate::Identity::unique).
        pub fn identity(mut self, identity: impl Into<$crate::Identity>) -> Self {
            self.common.identity = identity.into();
            self
        }

        /// One line of up to 1,024 bytes, such as our URL, that others learn as our
        /// [address](crate::Leader::address) for as long as we lead or own a shard.
        pub fn advertise(mut self, address: impl Into<String>) -> Self {
            self.common.config.address = Some(address.into());
            self
        }

        /// Default: a lease of 15 s, a renew deadline of 10 s and a retry period of 2 s.
        pub fn timing(mut self, timing: $crate::Timing) -> Self {
            self.common.config.timing = timing;
            self
        }

        /// Gives up on work that still holds its [`Term`](crate::Term) this long after the term has ended. We then
        /// stop renewing, and **a successor begins one lease duration later, even if that work is still running.**
        ///
        /// By default there is no limit: we keep the lock or the shard until the `Term` is dropped, or the process
        /// exits. If your work only needs longer to stop, use [`Term::extend_grace`](crate::Term::extend_grace).
        pub fn drain_limit(mut self, limit: std::time::Duration) -> Self {
            self.common.config.drain_limit = Some(limit);
            self
        }

        /// The client to use, which may be shared. Default: [`Client::discover`](crate::Client::discover).
        pub fn client(mut self, client: $crate::Client) -> Self {
            self.common.client = Some(client);
            self
        }

        /// Frees our lock or our shards as soon as this process dies, so that nobody has to wait for the lease to
        /// expire. Needs the feature `lifeline`.
        ///
        /// We keep a file in `dir`, such as an emptyDir. A [`Guard`](crate::lifeline::Guard) or our restarted process
        /// uses that file to see that we are dead, so it needs the same directory. If child processes do your work,
        /// start them under [`inherit_lifeline`](super::Handle::inherit_lifeline).
        #[cfg(feature = "lifeline")]
        pub fn lifeline(mut self, dir: impl Into<std::path::PathBuf>) -> Self {
            self.common.lifeline = Some(dir.into());
            self
        }

        /// How long after our death the [`lifeline`](Self::lifeline) frees what we held. A request that we had
        /// already sent can reach a store after our death, so set this if the store checks no token. Default: zero.
        #[cfg(feature = "lifeline")]
        pub fn lifeline_delay(mut self, delay: std::time::Duration) -> Self {
            self.common.lifeline_delay = delay;
            self
        }
    };
}
pub(crate) use common_setters;
