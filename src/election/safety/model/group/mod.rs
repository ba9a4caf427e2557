//! Two members of a group, and one shard.
//!
//! Both have joined at the start. A write may land at any later time, or never. A member may learn of its own
//! Lease and of the group as late as it likes, each apart from the other. It follows the group event by event, or skips
//! ahead with a new list, and an event of an earlier watch may still arrive.
//!
//! To check the option `rolling` (see `safety/rolling.rs`), the second member may instead be an ordinary elector, on the
//! lock that has the group's name.
//!
//! The number of writes is bounded here. A watch has to deliver every version in order, so all that a member has yet to
//! hear is part of the state, and there is no end to how far it can lag.

mod canonical;
mod search;

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use super::{Judged, is_wanted};
use crate::election::Now;
use crate::election::safety::{GroupChange, Holdings, Kernel, Review, Snapshot, Write};
use crate::format::record::{Claim, Record, Stored};
use crate::format::share::{Name, Table, Wish};
use crate::time::Moment;

/// The ids of a member's present watch, and of one that it has given up.
const WATCH: u64 = 1;
const EARLIER_WATCH: u64 = 0;

#[derive(Clone, Copy, Debug)]
pub struct Bound {
    pub form: Form,
    pub start: Start,
    pub writes: u8,
    /// What an outsider may do to the group's Leases, once. In a bound with any tampering but `DeleteBoth` or `Restore`, member 1
    /// starts as a newcomer, who has seen nothing of the group.
    pub tampering: Option<Tampering>,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Form {
    Plain,
    Rolling,
    /// Member 0 is rolling, and "member" 1 is an ordinary elector. Its lock is the Lease that also bears the group's
    /// table, which is the list of its members.
    BesideLock,
}

#[derive(Clone, Copy, Debug, Hash)]
pub enum Tampering {
    /// An edit that changes nothing but the version.
    Touch(Name),
    Delete(Name),
    /// An edit that the members notice, because the hash in the Lease (its seal) no longer fits.
    Edit(Name),
    /// After a deletion, the request that first created member 0's Lease lands again.
    Recreate,
    /// Member 0's Lease and the table.
    DeleteBoth,
    /// etcd goes back to when both had joined, and neither had claimed the shard. That breaks every watch.
    Restore,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Start {
    Free,
    /// Member 0 owns the shard.
    Owned,
    /// Member 0 owns the shard, and member 1 has claimed it too, in its own Lease.
    Contested,
    /// As `Contested`, but the table names nobody, so member 0 was not let begin.
    Unlisted,
    /// Two ticks after `Contested`. Both have renewed, and member 1's snapshot shows none of it.
    Unheard,
    /// The same, but member 0's only renewal is still on its way.
    Late,
    /// The rolling group holds the lock's record, and member 0 owns the shard. The lock's elector has seen that record.
    Covered,
    /// Two ticks later. Member 0 has renewed its own Lease twice, and nobody has renewed the record.
    Aged,
    /// The lock's elector leads. Member 0 claimed the shard before that.
    Led,
}

#[derive(Clone, Debug)]
pub struct State {
    /// The group as it stood at each version since the start. `first` is the version of the first entry.
    history: Arc<Vec<BTreeMap<Name, Stored>>>,
    first: u64,
    /// What a restore brings back, and the place in the history at which it did.
    backup: Arc<BTreeMap<Name, Stored>>,
    restored_at: Option<usize>,
    in_flight: Vec<(Name, Arc<Write>)>,
    members: [Arc<Member>; 2],
    writes_left: u8,
    tampering: Option<Tampering>,
    last_token: u64,
    form: Form,
    /// The one that is not at work at the start.
    second: usize,
    breach: Option<&'static str>,
}

#[derive(Clone, Debug)]
struct Member {
    kernel: Kernel,
    /// The Lease that its kernel claims.
    lease: Name,
    holdings: Holdings,
    snapshot: Snapshot,
    /// How far into the history the kernel and the snapshot have been shown.
    shown: [usize; 2],
    clock: Moment,
    tick: Duration,
    /// The work uses all the time that it was ever given, even if the term ends sooner.
    works_until: Moment,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Action {
    Tick,
    Land(usize),
    Tamper,
    By(usize, Call),
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Call {
    HearOwn(usize),
    List(usize),
    NextEvent,
    /// Of the other's Lease, as it stood at the start.
    EarlierEvent,
    /// Writes our Lease with the share that we have.
    Renew,
    /// Adds the shard to our share, and writes our Lease.
    Claim,
    Take,
    MendTable,
    /// Deletes the other's Lease. The deletion lands at once here, since a delayed one would give no other states.
    Remove,
    Begin,
    /// Takes the shard out of our share before it has begun, or stops the work on it.
    GiveUp,
    Abandon,
    /// Of our own Lease, or of the lock.
    Release,
    ClaimRecord,
    ReleaseRecord,
    ReviewCover,
}

impl State {
    fn present(&self) -> &BTreeMap<Name, Stored> {
        self.history.last().unwrap()
    }

    fn store(&mut self, name: Name, record: Option<Record>) {
        let mut group = self.present().clone();
        let version = self.first + self.history.len() as u64;
        match record {
            Some(record) => group.insert(name, Stored::new(record, version)),
            None => group.remove(&name),
        };
        Arc::make_mut(&mut self.history).push(group);
    }

    fn note_token(&mut self, token: u64) {
        if token <= std::mem::replace(&mut self.last_token, token) {
            self.breach = Some("guarantee 7: a token did not rise");
        }
    }

    /// A lock's replica neither sees the table nor changes it.
    fn call_as_lock(&mut self, call: Call) -> Option<()> {
        let member = Arc::make_mut(&mut self.members[1]);
        let kernel = &mut member.kernel;
        let now = Now::new(member.clock, 0);
        let mut write = match call {
            Call::HearOwn(at) => {
                member.shown[0] = at;
                let claim =
                    |table: &Stored| Claim { rest: Default::default(), ..Claim::clone(&table.record.claim) };
                let stored = self.history[at]
                    .get(&Name::Table)
                    .map(|table| Stored::new(claim(table).into(), table.version));
                kernel.observe(now.at, 0, stored);
                match kernel.review(&now) {
                    Review::Extended(extension) => member.works_until = extension.until,
                    Review::Lost(_) => kernel.lose(),
                    Review::Unchanged => {}
                }
                return Some(());
            }
            Call::Begin => {
                let begin = kernel.begin(&now)?;
                member.works_until = begin.until;
                self.note_token(begin.token);
                return Some(());
            }
            Call::GiveUp => {
                kernel.end();
                kernel.work_stopped();
                member.works_until = Moment(0);
                return Some(());
            }
            Call::Renew => {
                kernel.campaign(&now);
                kernel.claim(&now, 0)?
            }
            Call::Release => kernel.release(&now, 0, None)?,
            _ => return None,
        };
        // If the table has changed since, the write will not land anyway.
        write.record = Table::of(&self.present().get(&Name::Table)?.record).beside(&write.record);
        self.writes_left -= 1;
        self.in_flight.push((Name::Table, Arc::new(write)));
        Some(())
    }

    fn call(&mut self, index: usize, call: Call) -> Option<()> {
        if self.members[index].lease == Name::Table {
            return self.call_as_lock(call);
        }
        let member = Arc::make_mut(&mut self.members[index]);
        let ours = Name::Member(index as u64);
        let Member { kernel, holdings, snapshot, .. } = member;
        let now = Now::new(member.clock, 0);
        let theirs = Name::Member(1 - index as u64);
        let mut write = None;
        match call {
            Call::HearOwn(at) => {
                member.shown[0] = at;
                kernel.observe(now.at, 0, self.history[at].get(&ours).cloned());
                match kernel.review(&now) {
                    Review::Extended(extension) => {
                        for (_, shards) in &holdings.extend(&extension) {
                            member.works_until = shards.until;
                        }
                    }
                    Review::Lost(_) => {
                        kernel.lose();
                        holdings.leave();
                        holdings.lose(0);
                    }
                    Review::Unchanged => {
                        if let Some(begin) = &kernel.begin(&now) {
                            holdings.join(begin);
                        }
                    }
                }
            }
            Call::List(at) => {
                member.shown[1] = at + 1;
                let version = self.first + at as u64;
                let objects = self.history[at].clone();
                snapshot.observe(now.at, WATCH, GroupChange::Listed { version, objects });
            }
            Call::NextEvent => {
                let at = Some(member.shown[1]).filter(|&at| Some(at) != self.restored_at)?;
                let old = &self.history[at.checked_sub(1)?];
                let new = self.history.get(at)?;
                let version = self.first + at as u64;
                let change = match new.iter().find(|(_, stored)| stored.version == version) {
                    Some((&name, stored)) => GroupChange::Changed(name, stored.clone()),
                    None => GroupChange::Deleted(*old.keys().find(|name| !new.contains_key(name))?, version),
                };
                member.shown[1] += 1;
                snapshot.observe(now.at, WATCH, change);
            }
            Call::EarlierEvent => {
                let change = GroupChange::Changed(theirs, self.history[0].get(&theirs)?.clone());
                snapshot.observe(now.at, EARLIER_WATCH, change);
            }
            Call::Remove => {
                let removal = snapshot.remove(1 - index as u64)?;
                let lease = self.present().get(&theirs).filter(|lease| lease.version == removal.version)?;
                if !lease.record.claim.is_free() {
                    self.breach = Some("guarantee 12: a member has deleted a Lease that was held");
                }
                self.store(theirs, None);
            }
            Call::Renew | Call::Claim => {
                if call == Call::Claim {
                    holdings.claim(now.at, 0);
                }
                if holdings.is_empty() {
                    kernel.work_stopped();
                }
                kernel.attached = holdings.share(Wish::default()).to_fields();
                kernel.campaign(&now);
                write = Some((ours, kernel.claim(&now, 0)?));
            }
            Call::Take => write = Some((theirs, snapshot.take(&now, 1 - index as u64)?)),
            Call::MendTable => write = Some((Name::Table, snapshot.mend_table(&now)?)),
            Call::Begin => {
                let begin = holdings.begin(&now, snapshot, 0)?;
                member.works_until = begin.until;
                self.note_token(begin.token);
            }
            Call::Release => {
                holdings.is_empty().then(|| holdings.leave())?;
                kernel.end();
                kernel.work_stopped();
                write = Some((ours, kernel.release(&now, 0, None)?));
            }
            Call::ClaimRecord => write = Some((Name::Table, snapshot.claim_record(&now, 1)?)),
            Call::ReleaseRecord => write = Some((Name::Table, snapshot.release_record(&now, 1)?)),
            Call::ReviewCover => match holdings.review_cover(&now, snapshot) {
                Ok(extensions) => {
                    for (_, shards) in &extensions {
                        member.works_until = shards.until;
                    }
                }
                Err(_) => _ = holdings.lose(0),
            },
            Call::GiveUp => {
                holdings.withdraw(0);
                holdings.end(0);
                if holdings.work_stopped(0) {
                    member.works_until = Moment(0);
                }
            }
            Call::Abandon => {
                holdings.end(0);
                holdings.abandon(now.at, 0).then_some(())?;
            }
        }
        if let Some((name, write)) = write {
            self.writes_left -= 1;
            self.in_flight.push((name, Arc::new(write)));
        }
        Some(())
    }

    fn tick(&mut self) {
        for member in self.members.iter_mut().map(Arc::make_mut) {
            member.clock = member.clock + member.tick;
            member.holdings.free_expired(&Now::new(member.clock, 0));
        }
    }

    /// Makes the call, and lets its write land.
    fn land(&mut self, index: usize, call: Call) {
        self.call(index, call);
        for (name, write) in &std::mem::take(&mut self.in_flight) {
            self.store(*name, Some(write.record.clone()));
        }
        self.call(index, Call::HearOwn(self.history.len() - 1));
    }

    /// The same, and shows everyone the result.
    fn play(&mut self, index: usize, call: Call) {
        self.land(index, call);
        let at = self.history.len() - 1;
        for (index, call) in [0, 1]
            .into_iter()
            .flat_map(|i| [(i, Call::HearOwn(at)), (i, Call::List(at)), (i, Call::ReviewCover)])
        {
            self.call(index, call);
        }
    }
}

impl Judged for State {
    fn breach(&self) -> Option<&'static str> {
        let overlaps = self.members.iter().all(|member| member.works_until > member.clock);
        let is_free = self.present().get(&Name::Table).is_some_and(|table| table.record.claim.is_free());
        let is_anyone_at_work = self.members.iter().any(|member| member.works_until > member.clock);
        let overlap = match self.form {
            Form::BesideLock if overlaps => Some("guarantee 14: the group works beside the lock's leader"),
            Form::Rolling if is_free && is_anyone_at_work => {
                Some("guarantee 14: the record is free while a member is at work")
            }
            _ if overlaps => Some("guarantee 12: both are at work"),
            _ => None,
        };
        [self.breach, overlap].into_iter().flatten().find(|breach| is_wanted(breach))
    }

    fn has_changed_hands(&self) -> bool {
        let second = &self.members[self.second];
        second.works_until > second.clock
    }
}
