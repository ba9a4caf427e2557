//! A member's settings, and putting one together from them.

use std::sync::Arc;
use std::time::Duration;

use super::board::Board;
use super::cluster::Cluster;
use super::driver::Driver;
use super::group::Group;
use super::handle::Handle;
use super::memory::MemoryGroup;
use super::store::Store;
use crate::election::Config;
use crate::election::group::Member;
use crate::elector::parts::{Calls, Inbox, Targets};
use crate::format::names;
use crate::format::share::Name;
use crate::sys::host::random;
use crate::sys::threads::{Pulse, SMALL_STACK, Threads};
use crate::{Client, Error, Identity, Timing};

const MOST_SHARDS: usize = 4096;

/// Settings for a member of a [`Group`]. They are checked by [`spawn`](Self::spawn) or [`build`](Self::build).
#[derive(Debug)]
#[must_use]
pub struct Builder {
    name: String,
    count: usize,
    cap: usize,
    namespace: Option<String>,
    identity: Identity,
    /// Its identity is set last.
    config: Config,
    client: Option<Client>,
    memory: Option<MemoryGroup>,
    #[cfg(feature = "lifeline")]
    lifeline: Option<std::path::PathBuf>,
    #[cfg(feature = "lifeline")]
    lifeline_delay: Duration,
}

impl Group {
    /// Settings for joining the group called `name`, which has from 1 to 4,096 shards. Every member must
    /// give the same `count`.
    pub fn builder(name: impl Into<String>, count: usize) -> Builder {
        Builder {
            name: name.into(),
            count,
            cap: usize::MAX,
            namespace: None,
            identity: Identity::default(),
            config: Config::plain("", Timing::default()),
            client: None,
            memory: None,
            #[cfg(feature = "lifeline")]
            lifeline: None,
            #[cfg(feature = "lifeline")]
            lifeline_delay: Duration::ZERO,
        }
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
        self.namespace = Some(namespace.into());
        self
    }

    /// Who we are to others. Default: [`Identity::unique`].
    pub fn identity(mut self, identity: impl Into<Identity>) -> Self {
        self.identity = identity.into();
        self
    }

    /// One line of up to 1,024 bytes, such as our URL, that others [learn](Handle::owner) for each of our shards.
    pub fn advertise(mut self, address: impl Into<String>) -> Self {
        self.config.address = Some(address.into());
        self
    }

    /// Default: a lease of 15 s, a renew deadline of 10 s and a retry period of 2 s.
    pub fn timing(mut self, timing: Timing) -> Self {
        self.config.timing = timing;
        self
    }

    /// How long an ended term's handles may hold its shard in place. After that the shard expires, and moves
    /// one lease later. Default: 20 s.
    pub fn drain_limit(mut self, limit: Duration) -> Self {
        self.config.drain_limit = limit;
        self
    }

    /// The client to use, which may be shared. Default: [`Client::discover`].
    pub fn client(mut self, client: Client) -> Self {
        self.client = Some(client);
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
        self.lifeline = Some(dir.into());
        self
    }

    /// As [an elector's](crate::Builder::lifeline_delay).
    #[cfg(feature = "lifeline")]
    pub fn lifeline_delay(mut self, delay: Duration) -> Self {
        self.lifeline_delay = delay;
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
        self.check()?;
        let (namespace, store) = self.open()?;
        let (config, id) =
            (Arc::new(Config { identity: self.identity.resolve()?, ..self.config }), random()?);
        let (sender, messages) = crossbeam_channel::unbounded();
        let board = Arc::new(Board::new(namespace, self.name, config.clone(), sender.clone()));
        let handle = Handle::new(board, self.count);
        let targets = Targets {
            objects: vec![store.lease(Name::Member(id))],
            stack: SMALL_STACK,
            ..Targets::default()
        };
        let driver = Driver {
            handle: handle.clone(),
            calls: Calls::new(targets, sender, config.timing, id),
            member: Member::new(config, id, self.count, self.cap),
            store: store.clone(),
            inbox: Inbox::new(messages),
            pulse: Arc::new(Pulse::new("the group's thread")),
        };
        handle.depend_on(&driver.pulse);
        handle.depend_on(&driver.calls.pulse);
        // Built first, so that dropping it ends whatever has started if a later thread does not.
        let mut group = Group { handle, threads: None };
        let threads = group.threads.insert(Threads::new());
        threads.spawn("kube-elect", SMALL_STACK, Box::new(|| driver.run()))?;
        // The member writes nothing before it is started.
        #[cfg(feature = "lifeline")]
        if let Some(dir) = self.lifeline {
            let board = group.handle.board().clone();
            let kind = self.memory.is_none().then_some(crate::LockKind::Leases);
            let tie = tie(&board, id, store, (dir, self.lifeline_delay), kind);
            let file = tie.attach(board.subscribe(), move || board.state().result.clone()?.ok(), threads)?;
            group.board().state().lifeline = file;
        }
        Ok(group)
    }

    /// Comes before discovery, so that a wrong setting is named even where there is no cluster.
    fn check(&self) -> Result<(), Error> {
        if !(1..=MOST_SHARDS).contains(&self.count) {
            let count = self.count;
            return Err(Error::invalid(format_args!(
                "a group cannot have {count} shards: use from 1 to {MOST_SHARDS}"
            )));
        }
        // It is the value of a label too, which has the same rule.
        names::check_namespace("the group's name", &self.name)?;
        self.namespace.iter().try_for_each(|namespace| names::check_namespace("the namespace", namespace))?;
        self.config
            .address
            .iter()
            .try_for_each(|address| names::check_text("the advertised address", address))
    }

    fn open(&mut self) -> Result<(String, Arc<dyn Store>), Error> {
        if let Some(memory) = &self.memory {
            return Ok((
                self.namespace.take().unwrap_or_else(|| "default".to_owned()),
                Arc::new(memory.clone()),
            ));
        }
        let client = self.client.take().map_or_else(Client::discover, Ok)?;
        let namespace = self.namespace.take().unwrap_or_else(|| client.namespace().to_owned());
        names::check_namespace("the namespace", &namespace)?;
        let (group, list_limit) = (self.name.clone(), self.config.timing.renew_deadline());
        Ok((namespace.clone(), Arc::new(Cluster { client, namespace, group, list_limit })))
    }
}

/// To a guard, a member's Lease is an ordinary lock. A restart has a new one, and releases its predecessor's.
#[cfg(feature = "lifeline")]
fn tie(
    board: &Arc<Board>,
    id: u64,
    store: Arc<dyn Store>,
    (dir, delay): (std::path::PathBuf, Duration),
    kind: Option<crate::LockKind>,
) -> crate::lifeline::Tie {
    let ours = board.clone();
    let open = Box::new(move |dead: &crate::lifeline::Card| {
        let name = super::format::parse_name(&ours.name, &dead.name).filter(|&name| name != Name::Table)?;
        (dead.namespace == ours.namespace).then(|| vec![store.lease(name)])
    });
    let (namespace, name) =
        (board.namespace.clone(), super::format::lease_name(&board.name, Name::Member(id)));
    let (elector, timing) = (format!("{id:016x}"), board.config.timing);
    crate::lifeline::Tie {
        dir,
        delay,
        elector,
        election: board.name.clone(),
        namespace,
        name,
        kind,
        timing,
        open,
    }
}
