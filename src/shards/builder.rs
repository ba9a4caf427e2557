//! A member's settings, and putting one together from them.

use std::sync::Arc;
use std::time::Duration;

use super::cluster::Cluster;
use super::group::Group;
use super::handle::Handle;
use super::journal::journal;
use super::memory::MemoryGroup;
use crate::election::group::Member;
use crate::format::names;
use crate::format::share::Name;
use crate::lock::GroupStore;
use crate::runtime::{Driver, Runtime, Settings, Targets};
use crate::sys::host::random;
use crate::sys::threads::SMALL_STACK;
use crate::{Client, Error, Identity, Timing};

const MOST_SHARDS: usize = 4096;

/// Settings for a member of a [`Group`]. They are checked by [`spawn`](Self::spawn) or [`build`](Self::build).
#[derive(Debug)]
#[must_use]
pub struct Builder {
    common: Settings,
    count: usize,
    cap: usize,
    memory: Option<MemoryGroup>,
}

impl Group {
    /// Settings for joining the group called `name`, which has from 1 to 4,096 shards. Every member must
    /// give the same `count`.
    pub fn builder(name: impl Into<String>, count: usize) -> Builder {
        Builder { common: Settings::new(name.into()), count, cap: usize::MAX, memory: None }
    }
}

impl Builder {
    /// The most shards that we own at once. With a cap of 1 on every member, the group is a semaphore whose
    /// members take turns. Default: none.
    pub fn cap(mut self, cap: usize) -> Self {
        self.cap = cap;
        self
    }

    /// The namespace of the group's Leases. Default: the [client's](Client::namespace).
    pub fn namespace(mut self, namespace: impl Into<String>) -> Self {
        self.common.namespace = Some(namespace.into());
        self
    }

    /// Who we are to others. Default: [`Identity::unique`].
    pub fn identity(mut self, identity: impl Into<Identity>) -> Self {
        self.common.identity = identity.into();
        self
    }

    /// One line of up to 1,024 bytes, such as our URL, that others [learn](Handle::owner) for each of our shards.
    pub fn advertise(mut self, address: impl Into<String>) -> Self {
        self.common.config.address = Some(address.into());
        self
    }

    /// Default: a lease of 15 s, a renew deadline of 10 s and a retry period of 2 s.
    pub fn timing(mut self, timing: Timing) -> Self {
        self.common.config.timing = timing;
        self
    }

    /// How long an ended term's handles may hold its shard in place. After that the shard expires, and moves
    /// one lease later. Default: 20 s.
    pub fn drain_limit(mut self, limit: Duration) -> Self {
        self.common.config.drain_limit = limit;
        self
    }

    /// The client to use, which may be shared. Default: [`Client::discover`].
    pub fn client(mut self, client: Client) -> Self {
        self.common.client = Some(client);
        self
    }

    /// Joins a group in memory, for a test. No client is then needed.
    pub fn in_memory(mut self, memory: MemoryGroup) -> Self {
        self.memory = Some(memory);
        self
    }

    /// Frees our shards as soon as this process dies, as [an elector's](crate::Builder::lifeline) frees its
    /// lock. Needs the feature `lifeline`.
    #[cfg(feature = "lifeline")]
    pub fn lifeline(mut self, dir: impl Into<std::path::PathBuf>) -> Self {
        self.common.lifeline = Some(dir.into());
        self
    }

    /// As [an elector's](crate::Builder::lifeline_delay).
    #[cfg(feature = "lifeline")]
    pub fn lifeline_delay(mut self, delay: Duration) -> Self {
        self.common.lifeline_delay = delay;
        self
    }

    /// Joins the group. It does not wait for the server: trouble there comes as
    /// [`Event::Degraded`](super::Event::Degraded), and a refusal for our count from
    /// [`wait_for_shard`](Handle::wait_for_shard) and [`join`](Group::join).
    ///
    /// # Errors
    /// If a setting is not valid, or there are no credentials. The message names it and the remedy.
    pub fn spawn(self) -> Result<Group, Error> {
        self.build().inspect(|group| group.start())
    }

    /// As [`spawn`](Self::spawn), but it only follows who owns what until [`start`](Handle::start) is called.
    ///
    /// # Errors
    /// As [`spawn`](Self::spawn).
    pub fn build(mut self) -> Result<Group, Error> {
        if !(1..=MOST_SHARDS).contains(&self.count) {
            let count = self.count;
            return Err(Error::invalid(format_args!(
                "a group cannot have {count} shards: use from 1 to {MOST_SHARDS}"
            )));
        }
        // It is the value of a label too, which has the same rule.
        names::check_namespace("the group's name", &self.common.name)?;
        self.common.resolve()?;
        let (store, config, id) = (self.open()?, Arc::new(self.common.config.clone()), random()?);
        let (runtime, inbox) = Runtime::new(
            self.common.namespace()?,
            self.common.name.clone(),
            config.clone(),
            Some(self.count),
        );
        #[cfg(feature = "lifeline")]
        let lifeline = self.lifeline_setup(id, runtime.clone(), store.clone());
        let objects = vec![store.lease(Name::Member(id))];
        let targets = Targets { objects, group: Some(store), stack: SMALL_STACK, ..Targets::default() };
        let driver = Driver::new(&runtime, inbox, targets, journal(&runtime), id);
        let threads = driver.spawn(Box::new(Member::new(config, id, self.count, self.cap)))?;
        #[cfg_attr(not(feature = "lifeline"), expect(unused_mut))]
        let mut group = Group { handle: Handle { runtime }, threads: Some(threads) };
        // The member writes nothing before it is started.
        #[cfg(feature = "lifeline")]
        if let Some((setup, threads)) = lifeline.zip(group.threads.as_mut()) {
            group.handle.runtime.keep_lifeline(setup, threads)?;
        }
        Ok(group)
    }

    fn open(&mut self) -> Result<Arc<dyn GroupStore>, Error> {
        if let Some(memory) = &self.memory {
            self.common.client = None; // Its namespace does not count.
            return Ok(Arc::new(memory.clone()));
        }
        let (client, namespace) = (self.common.client()?, self.common.namespace()?);
        Ok(Arc::new(Cluster {
            client,
            namespace,
            group: self.common.name.clone(),
            list_limit: self.common.config.timing.renew_deadline(),
        }))
    }

    /// To a guard, a member's Lease is an ordinary lock. A restart has a new one, and releases its predecessor's.
    #[cfg(feature = "lifeline")]
    fn lifeline_setup(
        &self,
        id: u64,
        ours: Arc<Runtime>,
        store: Arc<dyn GroupStore>,
    ) -> Option<crate::lifeline::Setup> {
        let lease = super::format::lease_name(&ours.name, Name::Member(id));
        let open: crate::lifeline::Opener = Box::new(move |dead| {
            let name =
                super::format::parse_name(&ours.name, &dead.name).filter(|&name| name != Name::Table)?;
            (dead.namespace == ours.namespace).then(|| vec![store.lease(name)])
        });
        self.common.lifeline_setup(id, lease, self.memory.is_none().then_some(crate::LockKind::Leases), open)
    }
}
