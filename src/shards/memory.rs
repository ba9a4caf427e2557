//! A group in this process's memory.

use std::collections::BTreeMap;
use std::sync::Arc;

use crate::Error;
use crate::election::{GroupChange, Removal};
use crate::format::share::Name;
use crate::lock::{Call, GroupStore, Link, Lock, Record, Stored};

/// Stands in for the cluster in your own tests.
///
/// Each value is a link to one group, and a clone is the same link. Give each member a
/// [`new_link`](Self::new_link) to cut them off one at a time.
///
/// ```
/// use std::time::Duration;
/// use kube_elect::shards::{Group, MemoryGroup};
/// use kube_elect::{StopReason, Timing};
///
/// let (memory, timing) = (MemoryGroup::new(), Timing::from_ttl(Duration::from_secs(1))?);
/// let group = Group::builder("test", 4).timing(timing).in_memory(memory.clone()).spawn()?;
/// let (_shard, term) = group.wait_for_shard()?;
///
/// memory.cut_off();
/// assert_eq!(term.wait(), StopReason::Expired);
/// # Ok::<(), kube_elect::Error>(())
/// ```
#[derive(Clone, Debug, Default)]
pub struct MemoryGroup(Link<Leases>);

type Leases = BTreeMap<Name, Stored>;

struct Lease(Link<Leases>, Name);

impl MemoryGroup {
    /// A new group with no members.
    pub fn new() -> Self {
        Self::default()
    }

    /// Another link to the same group, which is cut off and healed apart from this one.
    #[must_use]
    pub fn new_link(&self) -> Self {
        Self(self.0.another())
    }

    /// Makes every call through this link fail, as a partition would.
    pub fn cut_off(&self) {
        self.0.set_cut_off(true);
    }

    /// Undoes [`cut_off`](Self::cut_off).
    pub fn heal(&self) {
        self.0.set_cut_off(false);
    }
}

impl GroupStore for MemoryGroup {
    fn lease(&self, name: Name) -> Arc<dyn Lock> {
        Arc::new(Lease(self.0.clone(), name))
    }

    fn remove(&self, _: &Call, permit: Removal) -> Result<(), Error> {
        let (mut store, name) = (self.0.reach()?, Name::Member(permit.member()));
        if store.content.get(&name).map(Stored::version) != Some(permit.version()) {
            return Err(Error::conflict());
        }
        store.change(|leases, _| _ = leases.remove(&name));
        Ok(())
    }

    fn follow(&self, call: &Call, report: &mut dyn FnMut(GroupChange)) -> Result<(), Error> {
        self.0.watch(call, &mut |objects, version| report(GroupChange::Listed { version, objects }))
    }
}

impl Lock for Lease {
    fn read(&self, _: &Call) -> Result<Option<Stored>, Error> {
        Ok(self.0.reach()?.content.get(&self.1).cloned())
    }

    fn write(&self, _: &Call, previous: Option<&Stored>, record: &Record) -> Result<Stored, Error> {
        let mut store = self.0.reach()?;
        if store.content.get(&self.1).map(Stored::version) != previous.map(Stored::version) {
            return Err(Error::conflict());
        }
        let version =
            store.change(|leases, version| _ = leases.insert(self.1, Stored::new(record.clone(), version)));
        Ok(Stored::new(record.clone(), version))
    }
}
