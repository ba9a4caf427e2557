//! Guarantee 12: which shards one member may work on, and until when.
//!
//! A member first lists a shard in its own Lease, and then looks at all the others'. Of two that want one shard, at
//! least the later writer sees the other.
//!
//! A member's *share* is that list of shards, and its *membership* is the term of its own Lease. `snapshot` explains
//! the group's table, and `rolling` explains a rolling group.

use std::collections::BTreeMap;
use std::time::Duration;

use super::permit::{Begin, Extension};
use super::rolling::Cover;
use super::snapshot::Snapshot;
use crate::Timing;
use crate::election::{Now, StopReason};
use crate::format::share::{Share, Wish};
use crate::time::Moment;

/// As with the kernel, its methods may be called at any time. It trusts its caller in three things:
///
/// - [`Holdings::work_stopped`] is called only when the work on that shard has stopped.
/// - No claim bears an older [share](Holdings::share) than the claim before it.
/// - The membership counts as drained only when [no shard is left](Holdings::is_empty), or its Lease has expired.
#[derive(Debug)]
#[cfg_attr(test, derive(Clone))]
pub struct Holdings {
    count: usize,
    lease: Duration,
    pub(super) membership: Membership,
    /// In a rolling group.
    pub(super) cover: Option<Cover>,
    pub(super) edition: u64,
    /// Each of these stands in our share.
    pub(super) holds: BTreeMap<usize, Hold>,
}

#[derive(Clone, Copy, Debug, Default)]
pub(super) struct Membership {
    pub token: Option<u64>,
    pub until: Moment,
    pub has_ended: bool,
}

/// ```text
/// claim ──▶ Claimed ──begin──▶ Owned ──end──▶ Draining ──work_stopped──▶ gone
///                                └────lose───────┴──▶ Lost ──work_stopped──▶ gone
/// ```
///
/// `abandon` leads from `Draining` or `Lost` to `Abandoned`, which is gone a lease later.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Hold {
    /// It stands in this edition of our share, and in all later ones.
    Claimed {
        edition: u64,
    },
    Owned,
    Draining,
    Lost,
    /// Its work has passed the drain limit, and gets no more time.
    Abandoned {
        until: Moment,
    },
}

impl Hold {
    fn has_time(self) -> bool {
        matches!(self, Self::Owned | Self::Draining)
    }
}

impl Holdings {
    pub fn new(count: usize, lease: Duration) -> Self {
        Self {
            count,
            lease,
            membership: Membership::default(),
            cover: None,
            edition: 0,
            holds: BTreeMap::new(),
        }
    }

    /// For a member of a rolling group.
    pub fn rolling(count: usize, timing: Timing) -> Self {
        Self { cover: Some(Cover::new(timing)), ..Self::new(count, timing.lease_duration()) }
    }

    pub fn share(&self, wish: Wish) -> Share {
        let shards = self.holds.keys().copied().collect();
        Share { count: self.count, membership: self.membership.token, edition: self.edition, shards, wish }
    }

    pub fn is_empty(&self) -> bool {
        self.holds.is_empty()
    }

    pub fn hold(&self, shard: usize) -> Option<Hold> {
        self.holds.get(&shard).copied()
    }

    pub fn shards(&self, which: impl Fn(Hold) -> bool) -> Vec<usize> {
        self.holds.iter().filter(|(_, hold)| which(**hold)).map(|(&shard, _)| shard).collect()
    }

    /// The token of our membership, while shards can be gained under it. After that our Lease may be released or taken,
    /// and a shard that we began would be free for another.
    pub fn membership(&self, now: Moment) -> Option<u64> {
        if self.membership.has_ended || now >= self.membership.until {
            return None;
        }
        self.membership.token
    }

    /// A term of our own Lease has begun. Nothing is carried over from an earlier one: in between, our Lease may have
    /// been taken, and another may have begun its shards.
    pub fn join(&mut self, begin: &Begin) {
        self.leave();
        for shard in self.shards(|_| true) {
            let _ = self.lose(shard);
        }
        self.membership = Membership { token: Some(begin.token), until: begin.until, has_ended: false };
        if let Some(cover) = &mut self.cover {
            cover.note_write(begin.token, begin.until);
        }
    }

    /// A shard's term lasts as long as the membership. An abandoned shard is not extended: we list it for only one more
    /// lease, and its work must not outlast that.
    pub fn extend(&mut self, extension: &Extension) -> Vec<(usize, Extension)> {
        let before = self.until();
        self.membership.until = extension.until;
        if let Some(cover) = &mut self.cover {
            cover.note_write(extension.version, extension.until);
        }
        self.extensions(before)
    }

    /// Guarantee 14: extends the shards' terms as far as a rolling group's claim allows. The error says that the claim is
    /// lost or has run out, and the caller must then [`lose`](Self::lose) each shard.
    pub fn review_cover(
        &mut self,
        now: &Now,
        snapshot: &Snapshot,
    ) -> Result<Vec<(usize, Extension)>, StopReason> {
        let before = self.until();
        let is_at_work = self.is_at_work();
        let Some(cover) = &mut self.cover else { return Ok(Vec::new()) };
        let allowed = cover.allowed_by(now, snapshot, self.count).unwrap_or_default();
        if !is_at_work {
            cover.until = allowed;
            return Ok(Vec::new());
        }
        let reason = match snapshot.group_claim(self.count) {
            // Once our cover has run out, a stranger may have led and left again. Our terms must not go on with tokens
            // that are below that stranger's.
            _ if now.reached_or_wake(cover.until) => StopReason::Expired,
            None if snapshot.table_lease().is_none() => StopReason::Deleted,
            None => StopReason::Replaced,
            Some(_) => {
                cover.until = cover.until.max(allowed);
                return Ok(self.extensions(before));
            }
        };
        cover.until = Moment::default();
        Err(reason)
    }

    /// Whether a shard could begin, as far as a rolling group's claim goes. The claim in this very snapshot must allow all
    /// the time that we would give: an earlier one may have been released since.
    pub fn is_covered(&self, now: &Now, snapshot: &Snapshot) -> bool {
        let covers = |cover: &Cover| {
            now.at < cover.until && cover.allowed_by(now, snapshot, self.count) >= Some(cover.until)
        };
        self.cover.as_ref().is_none_or(covers)
    }

    /// Whether any shard's term has time left, even one that drains.
    pub fn is_at_work(&self) -> bool {
        self.holds.values().any(|hold| hold.has_time())
    }

    /// When each shard's term runs out.
    pub fn until(&self) -> Moment {
        self.membership.until.min(self.cover.as_ref().map_or(Moment::NEVER, |cover| cover.until))
    }

    fn extensions(&self, before: Moment) -> Vec<(usize, Extension)> {
        let until = self.until();
        if until <= before {
            return Vec::new();
        }
        let shards = self.shards(Hold::has_time);
        shards.into_iter().map(|shard| (shard, Extension { version: 0, until })).collect()
    }

    /// The term of our own Lease has ended.
    pub fn leave(&mut self) {
        self.membership.has_ended = true;
        self.holds.retain(|_, hold| !matches!(hold, Hold::Claimed { .. }));
    }

    pub fn claim(&mut self, now: Moment, shard: usize) {
        if self.membership(now).is_some() && !self.holds.contains_key(&shard) {
            self.edition += 1;
            self.holds.insert(shard, Hold::Claimed { edition: self.edition });
        }
    }

    pub fn withdraw(&mut self, shard: usize) {
        self.change(shard, |hold| matches!(hold, Hold::Claimed { .. }), None);
    }

    /// The snapshot must show our own claim. Two members that both looked before they wrote would both find the shard
    /// free.
    ///
    /// Guarantee 7: the token is the version of our Lease in the snapshot. Versions have one order across all Leases.
    /// An earlier owner began from a snapshot that did not show our claim on the shard yet, so its token is lower than
    /// ours. In a rolling group our token is also at least the version of the table's Lease. Otherwise it could be
    /// below the token of the lock's last leader.
    pub fn begin(&mut self, now: &Now, snapshot: &Snapshot, shard: usize) -> Option<Begin> {
        let Hold::Claimed { edition } = self.hold(shard)? else { return None };
        let membership = self.membership(now.at)?;
        let ours = snapshot.ours()?;
        let shows_our_claim = ours.share.as_ref().is_some_and(|share| share.edition >= edition);
        let is_clear = snapshot.is_complete(now, self.count) && !snapshot.is_anothers(shard);
        if !(shows_our_claim && is_clear && snapshot.is_in_table(membership)) {
            return None;
        }
        if !self.is_covered(now, snapshot) {
            return None;
        }
        let mut token = ours.object.stored()?.version;
        if self.cover.is_some()
            && let Some(table) = snapshot.table_lease()
        {
            token = token.max(table.version);
        }
        self.holds.insert(shard, Hold::Owned);
        Some(Begin { token, until: self.until() })
    }

    /// This and those below say whether they changed anything.
    pub fn end(&mut self, shard: usize) -> bool {
        self.change(shard, |hold| hold == Hold::Owned, Some(Hold::Draining))
    }

    pub fn lose(&mut self, shard: usize) -> bool {
        self.change(shard, Hold::has_time, Some(Hold::Lost))
    }

    /// Guarantee 5: the caller reports that the program has dropped every `Term` of the shard. Had we stopped listing
    /// the shard before that, another member would have begun it beside the work that was still finishing.
    pub fn work_stopped(&mut self, shard: usize) -> bool {
        self.change(shard, |hold| matches!(hold, Hold::Draining | Hold::Lost), None)
    }

    /// Guarantee 5: the drain limit has passed, and the work might still be running. So we list this one shard for
    /// another lease, much as a lock would be left to expire. If we stopped listing it at once, another would begin it
    /// within the time that the work was promised.
    pub fn abandon(&mut self, now: Moment, shard: usize) -> bool {
        let abandoned = Hold::Abandoned { until: now + self.lease };
        self.change(shard, |hold| matches!(hold, Hold::Draining | Hold::Lost), Some(abandoned))
    }

    pub fn free_expired(&mut self, now: &Now) {
        self.holds
            .retain(|_, hold| !matches!(*hold, Hold::Abandoned { until } if now.reached_or_wake(until)));
    }

    fn change(&mut self, shard: usize, from: impl Fn(Hold) -> bool, to: Option<Hold>) -> bool {
        if !self.hold(shard).is_some_and(from) {
            return false;
        }
        match to {
            Some(to) => self.holds.insert(shard, to),
            None => self.holds.remove(&shard),
        };
        true
    }
}
