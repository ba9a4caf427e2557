//! A group's Leases as they all stood at one version, and whom that leaves unaccounted for.
//!
//! A member begins a shard when its snapshot shows the shard in its own Lease and in no other. That is enough as long
//! as each member at work has a Lease that says so. The rest of this file is for when one does not, because its Lease
//! was deleted or edited while it was cut off. Below, A is such a member, and B is the one that holds the snapshot.
//!
//! The *table* names every member that may be at work. It is an annotation on the Lease that has the group's own name.
//! A lock with that name keeps its record in the same Lease. The list and the watch select by the group's label, so a
//! Lease without that label looks absent.

use std::collections::BTreeMap;
use std::sync::Arc;

use super::object::{KnownObject, lasts};
use super::permit::{Removal, Write};
use crate::election::{Config, Now};
use crate::format::record::{Claim, Record, Stored};
use crate::format::share::{self, Name, Share, Table};
use crate::time::Moment;

/// What one list and the watch that follows it give, in their order. How old that is does not matter.
#[derive(Clone, Debug)]
pub enum GroupChange {
    Listed { version: u64, objects: BTreeMap<Name, Stored> },
    Changed(Name, Stored),
    Deleted(Name, u64),
}

#[derive(Debug)]
#[cfg_attr(test, derive(Clone))]
pub struct Snapshot {
    pub(super) config: Arc<Config>,
    pub(super) us: u64,
    pub(super) version: Option<u64>,
    /// The id of the watch that feeds this snapshot. The snapshot began with that watch's list.
    pub(super) watch: Option<u64>,
    pub(super) members: BTreeMap<u64, KnownMember>,
    pub(super) table_lease: Option<Stored>,
    pub(super) table: Table,
    /// The claim in the table's Lease. It belongs to a lock of the group's name, or to a rolling group.
    pub(super) record: KnownObject,
    /// That claim was written after this version. It is 0 if we have not seen the claim arrive.
    pub(super) record_is_after: u64,
    /// The table's entries that no Lease accounts for, and until when their work may go on.
    pub(super) missing: BTreeMap<(u64, u64), Moment>,
    /// The same for the Leases that we saw vanish or go back in time, which the table may have lost too.
    pub(super) embargo: Moment,
}

/// One member's Lease. Ours is among them.
#[derive(Clone, Debug, Default)]
pub struct KnownMember {
    pub object: KnownObject,
    /// None if it is released, or cannot be read.
    pub share: Option<Arc<Share>>,
    /// When we saw its claim change. None if we have seen only one.
    pub renewed: Option<Moment>,
}

impl KnownMember {
    pub fn is_released(&self) -> bool {
        self.object.claim().is_some_and(Claim::is_free)
    }

    fn membership(&self) -> Option<u64> {
        self.share.as_ref()?.membership
    }
}

impl Snapshot {
    pub fn new(config: Arc<Config>, us: u64) -> Self {
        Self {
            config,
            us,
            version: None,
            watch: None,
            members: BTreeMap::new(),
            table_lease: None,
            table: Table::default(),
            record: KnownObject::default(),
            record_is_after: 0,
            missing: BTreeMap::new(),
            embargo: Moment::default(),
        }
    }

    pub fn version(&self) -> Option<u64> {
        self.version
    }

    pub fn ours(&self) -> Option<&KnownMember> {
        self.members.get(&self.us)
    }

    pub fn table_lease(&self) -> Option<&Stored> {
        self.table_lease.as_ref()
    }

    pub fn record(&self) -> &KnownObject {
        &self.record
    }

    pub fn others(&self) -> impl Iterator<Item = (u64, &KnownMember)> {
        self.members.iter().map(|(&id, peer)| (id, peer)).filter(|&(id, _)| id != self.us)
    }

    /// `now` must have been read after the server told us.
    pub fn observe(&mut self, now: Moment, watch: u64, change: GroupChange) {
        // Say that A claims a shard, and then B claims it too. A late event from an earlier watch could put back A's
        // Lease from before its claim. The snapshot would then show B's claim without A's, and B would begin beside A.
        if self.watch != Some(watch) && !matches!(change, GroupChange::Listed { .. }) {
            return;
        }
        self.watch = Some(watch);
        let version = match &change {
            GroupChange::Listed { version, .. } | GroupChange::Deleted(_, version) => *version,
            GroupChange::Changed(_, stored) => stored.version,
        };
        match change {
            GroupChange::Listed { objects, .. } => {
                let known = self.members.keys().map(|&id| Name::Member(id)).chain([Name::Table]);
                let gone: Vec<_> = known.filter(|name| !objects.contains_key(name)).collect();
                for name in gone {
                    self.forget(now, name);
                }
                for (name, stored) in objects {
                    self.learn(now, name, stored);
                }
            }
            GroupChange::Changed(name, stored) => self.learn(now, name, stored),
            GroupChange::Deleted(name, _) => self.forget(now, name),
        }
        self.version = Some(version);
        self.note_missing(now);
    }

    /// An entry that has just lost its Lease may be at work for a lease from now.
    fn note_missing(&mut self, now: Moment) {
        let before = std::mem::take(&mut self.missing);
        for (&id, &token) in &self.table.0 {
            if !self.accounts_for(id, token) {
                let known = before.get(&(id, token)).copied();
                self.missing.insert((id, token), known.unwrap_or(now + self.config.timing.lease_duration()));
            }
        }
    }

    /// Guarantee 12: whether we know the shards of every other member that may be at work.
    ///
    /// Each condition rules out one way to get two owners. If A's Lease was edited, or states another count of shards,
    /// B cannot tell what A holds. If it was deleted before B joined, only the table tells B of A. If the table has
    /// lost A too, B must remember seeing the Lease vanish. In each case B would otherwise find A's shards free, and
    /// begin them while A works on.
    pub fn is_complete(&self, now: &Now, count: usize) -> bool {
        let is_known = |peer: &KnownMember| {
            peer.is_released() || peer.share.as_ref().is_some_and(|share| share.count == count)
        };
        self.version.is_some()
            && self.others().all(|(_, peer)| is_known(peer))
            && self.missing.values().all(|&until| now.reached_or_wake(until))
            && now.reached_or_wake(self.embargo)
    }

    /// Until when a member whose Lease is gone may be at work.
    pub fn waits_until(&self) -> Moment {
        self.missing.values().copied().fold(self.embargo, Moment::max)
    }

    /// The highest token that the table names.
    pub fn highest_membership(&self) -> u64 {
        self.table.0.values().copied().max().unwrap_or_default()
    }

    /// A's shards stay A's even when its Lease looks expired, until someone has released that Lease with
    /// [`take`](Self::take). B's watch may only be lagging, or a renewal of A's may be on its way. A's term would then
    /// go on beside B's.
    pub fn is_anothers(&self, shard: usize) -> bool {
        self.others().any(|(_, peer)| peer.share.as_ref().is_some_and(|share| share.shards.contains(&shard)))
    }

    /// Whether a newcomer would know of this membership of ours, even if our Lease were deleted. If we began a shard
    /// before the table named us, a deletion of our Lease would leave no trace of us, and a newcomer would begin the
    /// same shard.
    pub fn is_in_table(&self, membership: u64) -> bool {
        self.table.0.get(&self.us) == Some(&membership)
    }

    /// Releases a membership that has expired. Its holder's late renewal then fails, or this does. If B took one that
    /// has not expired, A would keep the time that it has left, while B began A's shards.
    pub fn take(&self, now: &Now, member: u64) -> Option<Write> {
        let peer = self.members.get(&member)?;
        if peer.is_released() || peer.object.is_held(now) {
            return None;
        }
        let previous = peer.object.stored.clone()?;
        let mark = format!("{:016x}-took-{}", self.us, previous.version);
        let record = previous.record.claim.released(mark, None, None, now.wall);
        Some(Write { object: 0, previous: Some(previous), record })
    }

    /// The write that creates the table, or brings it up to date.
    pub fn mend_table(&self, now: &Now) -> Option<Write> {
        let new = self.mended_table(now);
        let record = match &self.table_lease {
            Some(_) if new == self.table => return None,
            Some(previous) => new.beside(previous.record()),
            None => new.beside(&Record::default()),
        };
        Some(Write { object: 0, previous: self.table_lease.clone(), record })
    }

    /// An entry goes only when its work has stopped. If B dropped A's as soon as A's Lease was deleted, a newcomer would
    /// know nothing of A.
    pub(super) fn mended_table(&self, now: &Now) -> Table {
        let mut new = self.table.clone();
        new.0.retain(|&id, &mut token| match self.missing.get(&(id, token)) {
            Some(&until) => !now.reached_or_wake(until.max(self.embargo)),
            None => !self.members.get(&id).is_some_and(KnownMember::is_released),
        });
        for (&id, peer) in &self.members {
            let Some(token) = peer.membership() else { continue };
            // Our own entry is set right even if an edit has put a higher token there.
            if id == self.us || new.0.get(&id) < Some(&token) {
                new.0.insert(id, token);
            }
        }
        new
    }

    /// Deletes a Lease that nobody would miss. Deleting one that is not released would end its member's terms, and
    /// deleting one that the table still names would make everyone wait a lease for it.
    pub fn remove(&self, member: u64) -> Option<Removal> {
        let peer = self.members.get(&member)?;
        let is_spent = peer.is_released() && !self.table.0.contains_key(&member);
        if !is_spent {
            return None;
        }
        Some(Removal { member, version: peer.object.stored()?.version })
    }

    /// Whether we have a Lease that shows the shards of the member in this entry of the table. The Lease must be at
    /// least as new as the entry.
    ///
    /// Say that A sent its first create twice, because the first attempt got no answer in time. A later gains shards,
    /// and then someone deletes its Lease. If the delayed create lands now, A has a Lease again, which lists no shards.
    /// B must not believe that Lease.
    fn accounts_for(&self, id: u64, token: u64) -> bool {
        let is_that_one = |peer: &KnownMember| peer.share.is_none() || peer.membership() >= Some(token);
        id == self.us || self.members.get(&id).is_some_and(is_that_one)
    }

    /// Guarantee 6: a restore of etcd undoes A's latest claims together with the table, and A may not know of that yet.
    /// Any Lease that has gone back shows such a restore, also our own.
    fn wait_out_restore(&mut self, now: Moment, name: Name, stored: &Stored) {
        let known = match name {
            Name::Table => Some(&self.record),
            Name::Member(id) => self.members.get(&id).map(|peer| &peer.object),
        };
        if known.is_some_and(|known| known.would_go_back(Some(stored))) {
            let claims = self.members.values().filter_map(|peer| peer.object.claim());
            let longest = claims.map(|claim| lasts(claim, &self.config)).max().unwrap_or_default();
            self.embargo = self.embargo.max(now + longest.max(self.config.timing.lease_duration()));
        }
    }

    fn learn(&mut self, now: Moment, name: Name, stored: Stored) {
        self.wait_out_restore(now, name, &stored);
        let Name::Member(id) = name else {
            self.learn_record(now, &stored);
            self.table = Table::of(&stored.record);
            self.table_lease = Some(stored);
            return;
        };
        let peer = self.members.entry(id).or_default();
        let new = &*stored.record.claim;
        let old = peer.object.claim();
        if old.is_some_and(|old| old != new) {
            peer.renewed = Some(now);
        }
        if old.and_then(share::text) != share::text(new) {
            peer.share = Share::of(new).map(Arc::new);
        }
        peer.object.observe(now, Some(stored), &self.config);
    }

    /// The Lease's own version does not say when its claim was written, because a change to the table raises that too.
    fn learn_record(&mut self, now: Moment, table: &Stored) {
        let claim = Claim { rest: Default::default(), ..Claim::clone(&table.record.claim) };
        if self.record.claim() != Some(&claim) {
            // A Lease that comes back after losing its label may bear a claim of any age.
            let has_arrived = |&before: &u64| self.record.claim().is_some() && before < table.version;
            self.record_is_after = self.version.filter(has_arrived).unwrap_or(0);
        }
        self.record.observe(now, Some(Stored::new(claim.into(), table.version)), &self.config);
    }

    /// Guarantee 6: A may not know that its Lease is gone, and work on for all the time that it has left.
    fn forget(&mut self, now: Moment, name: Name) {
        let Name::Member(id) = name else {
            self.record.observe(now, None, &self.config);
            self.table_lease = None;
            self.table = Table::default();
            return;
        };
        let Some(peer) = self.members.remove(&id) else { return };
        if id == self.us || peer.is_released() {
            return;
        }
        if let Some(claim) = peer.object.claim() {
            let lease = lasts(claim, &self.config).max(self.config.timing.lease_duration());
            self.embargo = self.embargo.max(now + lease);
        }
    }
}
