//! Guarantee 14: a rolling group never works at the same time as the leader of a lock that has the group's name.
//!
//! The option `rolling` lets a Deployment go from one leader to shards, or back, in an ordinary rolling update. For
//! that, the whole group holds the lock's record as one holder, and any member may renew that claim.
//!
//! A leader counts its term from when it sent its claim. A member cannot, since another member may have sent the
//! group's claim. So it counts from when it sent a write to its own Lease. If the group's claim has a higher version
//! than that write, it was stored after the write was sent. A replica outside the group starts its wait only when it
//! sees the claim, so the member has started counting first.

use std::collections::VecDeque;

use super::object::lasts;
use super::permit::Write;
use super::snapshot::{KnownMember, Snapshot};
use crate::Timing;
use crate::election::Now;
use crate::format::record::{Claim, Record};
use crate::format::share::{group_holder, group_tenure, rolling_count};
use crate::format::time::{format_time, parse_time};
use crate::time::Moment;

/// More than a member writes while its watch is behind, unless that watch is of no use anyway.
const REMEMBERED_WRITES: usize = 32;
const SECOND: i64 = 1_000_000;

/// For how long the group's claim keeps strangers out, as far as one member can prove.
#[derive(Debug)]
#[cfg_attr(test, derive(Clone))]
pub(super) struct Cover {
    timing: Timing,
    /// The latest writes to our own Lease, newest first.
    pub writes: VecDeque<SentWrite>,
    /// No shard's term goes past this.
    pub until: Moment,
}

#[derive(Clone, Copy, Debug)]
pub(super) struct SentWrite {
    pub version: u64,
    pub sent: Moment,
}

impl Cover {
    pub fn new(timing: Timing) -> Self {
        Self { timing, writes: VecDeque::new(), until: Moment::default() }
    }

    /// A write of ours has this version, and lets our membership last until then.
    pub fn note_write(&mut self, version: u64, until: Moment) {
        self.writes.truncate(REMEMBERED_WRITES - 1);
        self.writes.push_front(SentWrite { version, sent: until - self.timing.renew_deadline() });
    }

    /// Until when the claim in this snapshot allows work. If we counted from a write that came after the claim, a member
    /// that goes on renewing its own Lease would work on after the claim had expired.
    pub fn allowed_by(&self, now: &Now, snapshot: &Snapshot, count: usize) -> Option<Moment> {
        let claim = snapshot.group_claim(count)?;
        if !snapshot.record.embargo_is_over(now) {
            return None;
        }
        let earlier = self.writes.iter().find(|write| write.version <= snapshot.record_is_after)?;
        Some(earlier.sent + self.timing.less_drift(lasts(claim, &snapshot.config)))
    }
}

impl Snapshot {
    /// The claim in the table's Lease, if it is that of a rolling group with this count.
    pub fn group_claim(&self, count: usize) -> Option<&Claim> {
        self.record.claim().filter(|claim| rolling_count(claim) == Some(count))
    }

    /// Renews the group's claim, or takes a record that is free or has expired. It brings the table up to date too.
    ///
    /// We never create the Lease here. A lock's Lease lacks the group's label, so it looks absent to us even while its
    /// leader is at work. [`mend_table`](Self::mend_table) adds the label first, and keeps the record.
    pub fn claim_record(&self, now: &Now, count: usize) -> Option<Write> {
        let previous = self.table_lease.clone()?;
        let old = self.record.claim()?;
        let mark = format!("{:016x}-{}", self.us, previous.version);
        // The claim states twice the lease duration, because a member counts from a write of its own, which can be one
        // renewal interval older than the claim.
        let seconds = Some(self.config.timing.lease_seconds().saturating_mul(2).min(i32::MAX as u32));
        let is_open = self.record.is_open(now) && self.record.embargo_is_over(now);
        let claim = match self.group_claim(count) {
            Some(old) => renewal(old, now.wall, seconds),
            None if is_open => Claim {
                holder: group_holder(count),
                seconds,
                acquired: format_time(now.wall),
                renewed: format_time(now.wall),
                transitions: old.next_transition(),
                // Because the claim has a tenure, an elector with priority asks us to yield, and does not displace us.
                // Because it says `waiting`, no elector can reclaim it, even one that has our holder's name.
                tenure: Some(group_tenure(&mark)),
                waiting: true,
                ..Claim::default()
            },
            None => return None,
        };
        // We ignore a request to yield. It stays, or its elector would ask again after each renewal.
        let ask = previous.record.ask_for(&claim).cloned();
        let invitation = previous.record.invitation_for(&claim).cloned();
        let claim = Claim { mark: Some(mark), ..claim };
        let record = Record { ask, invitation, ..claim.into() };
        Some(Write { object: 0, previous: Some(previous), record: self.mended_table(now).beside(&record) })
    }

    /// Frees the record once no member can be at work. One that joins meanwhile must enter the table before it begins
    /// a shard, so either that write or this one fails.
    pub fn release_record(&self, now: &Now, count: usize) -> Option<Write> {
        let previous = self.table_lease.clone()?;
        let claim = self.group_claim(count)?;
        let table = self.mended_table(now);
        let have_all_left = self.members.values().all(KnownMember::is_released) && table.0.is_empty();
        let is_waiting_out = !now.reached_or_wake(self.embargo) || !self.record.embargo_is_over(now);
        if !have_all_left || is_waiting_out {
            return None;
        }
        let mark = format!("{:016x}-{}", self.us, previous.version);
        let record = table.beside(&claim.released(mark, None, None, now.wall));
        Some(Write { object: 0, previous: Some(previous), record })
    }
}

/// It never states less than the last claim, on which a member with a longer lease may be counting.
///
/// client-go must see it as a change, but reads times in whole seconds, and the members' clocks differ. So the time never
/// goes back, and where its second stays the same, the count of transitions moves.
fn renewal(old: &Claim, wall: i64, seconds: Option<u32>) -> Claim {
    let last = parse_time(&old.renewed).unwrap_or_default();
    let transitions = if wall / SECOND > last / SECOND { old.transitions } else { old.next_transition() };
    Claim {
        seconds: seconds.max(old.seconds),
        renewed: format_time(wall.max(last)),
        transitions,
        ..old.clone()
    }
}
