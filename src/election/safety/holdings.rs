//! Guarantee 12: which shards one member may work on, and until when.
//!
//! A member first lists a shard in its own Lease, and then looks at all the others'. Of two that want one
//! shard, at least the later writer sees the other.

use std::collections::BTreeMap;
use std::time::Duration;

use super::permit::{Begin, Extension};
use super::snapshot::Snapshot;
use crate::election::Now;
use crate::format::share::{Share, Wish};
use crate::time::Moment;

/// Like the kernel's, its methods may be called at any time. It takes on trust [`Holdings::work_stopped`],
/// that no claim bears an older [share](Holdings::share) than one before it, and that the membership's
/// work is said to have stopped only when this [is empty](Holdings::is_empty).
#[derive(Debug)]
#[cfg_attr(test, derive(Clone))]
pub struct Holdings {
    count: usize,
    lease: Duration,
    pub(super) membership: Membership,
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

impl Holdings {
    pub fn new(count: usize, lease: Duration) -> Self {
        Self { count, lease, membership: Membership::default(), edition: 0, holds: BTreeMap::new() }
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
        self.membership.token.filter(|_| !self.membership.has_ended && now < self.membership.until)
    }

    /// A term of our own Lease has begun. Nothing is carried over from an earlier one: in between, our Lease may have
    /// been taken, and another may have begun its shards.
    pub fn join(&mut self, begin: &Begin) {
        self.leave();
        self.shards(|_| true).into_iter().for_each(|shard| _ = self.lose(shard));
        self.membership = Membership { token: Some(begin.token), until: begin.until, has_ended: false };
    }

    /// A shard's term lasts as long as the membership. Extending one that was abandoned would let its work outlast the
    /// lease for which we still list it.
    pub fn extend(&mut self, extension: &Extension) -> Vec<(usize, Extension)> {
        self.membership.until = extension.until;
        let shards = self.shards(|hold| matches!(hold, Hold::Owned | Hold::Draining));
        shards.into_iter().map(|shard| (shard, Extension { until: extension.until })).collect()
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
    /// Guarantee 7: the token is the version of our Lease in the snapshot. No earlier owner's can be
    /// higher, or that owner would have seen our claim.
    pub fn begin(&mut self, now: &Now, snapshot: &Snapshot, shard: usize) -> Option<Begin> {
        let Hold::Claimed { edition } = self.hold(shard)? else { return None };
        let (membership, ours) = (self.membership(now.at)?, snapshot.ours()?);
        let shows_our_claim = ours.share.as_ref().is_some_and(|share| share.edition >= edition);
        let is_clear = snapshot.is_complete(now, self.count) && !snapshot.is_anothers(shard);
        if !(shows_our_claim && is_clear && snapshot.is_in_table(membership)) {
            return None;
        }
        let token = ours.object.stored()?.version;
        self.holds.insert(shard, Hold::Owned);
        Some(Begin { token, until: self.membership.until })
    }

    /// This and those below say whether they changed anything.
    pub fn end(&mut self, shard: usize) -> bool {
        self.change(shard, |hold| hold == Hold::Owned, Some(Hold::Draining))
    }

    pub fn lose(&mut self, shard: usize) -> bool {
        self.change(shard, |hold| matches!(hold, Hold::Owned | Hold::Draining), Some(Hold::Lost))
    }

    /// Guarantee 5: nothing holds the shard's ended term any more. Had we stopped listing the shard before this, another
    /// would have begun it beside the work that was still finishing.
    pub fn work_stopped(&mut self, shard: usize) -> bool {
        self.change(shard, |hold| matches!(hold, Hold::Draining | Hold::Lost), None)
    }

    /// Guarantee 5: the work may go on, so the shard expires alone, as a lock would. If we stopped listing it at
    /// once, another would begin it within the time that the work was promised.
    pub fn abandon(&mut self, now: Moment, shard: usize) -> bool {
        let abandoned = Hold::Abandoned { until: now + self.lease };
        self.change(shard, |hold| matches!(hold, Hold::Draining | Hold::Lost), Some(abandoned))
    }

    pub fn free_expired(&mut self, now: &Now) {
        self.holds
            .retain(|_, hold| !matches!(*hold, Hold::Abandoned { until } if now.reached_or_wake(until)));
    }

    fn change(&mut self, shard: usize, from: impl Fn(Hold) -> bool, to: Option<Hold>) -> bool {
        let applies = self.hold(shard).is_some_and(from);
        match to {
            Some(to) if applies => _ = self.holds.insert(shard, to),
            None if applies => _ = self.holds.remove(&shard),
            _ => {}
        }
        applies
    }
}
