//! The check that one sick node leaves no work undone: a lock or a shard that a healthy node has room for gets an
//! owner again within a lease and three retry periods.

use std::collections::BTreeMap;
use std::time::Duration;

use super::ms;

/// How often the world is looked at.
pub const EVERY: Duration = ms(250);

/// A lock is slot 0, and a shard is the slot of its number.
#[derive(Default)]
pub struct Vacancies {
    /// Until when each node is in trouble.
    sick: BTreeMap<usize, Duration>,
    /// When the server, the network or a stored record last was.
    storm: Duration,
    /// When each slot was last claimed, renewed or released.
    written: BTreeMap<usize, Duration>,
    /// When each was last at work, or had no healthy node waiting for it.
    served: BTreeMap<usize, Duration>,
    /// For how long the check has been in force.
    pub in_force: Duration,
}

impl Vacancies {
    pub fn note_sick(&mut self, node: usize, until: Duration) {
        let known = self.sick.entry(node).or_default();
        *known = until.max(*known);
    }

    pub fn note_storm(&mut self, now: Duration) {
        self.storm = now;
    }

    pub fn note_write(&mut self, slot: usize, now: Duration) {
        self.written.insert(slot, now);
    }

    pub fn note_term(&mut self, slot: usize, now: Duration) {
        self.served.insert(slot, now);
    }

    /// The one node that is not counted on.
    pub fn patient(&self) -> Option<usize> {
        self.sick.iter().max_by_key(|(_, at)| **at).map(|(node, _)| *node)
    }

    /// `is_waited_for` says for each slot that nobody is at work on it, though a healthy node has room.
    /// `limit` is a lease and three retry periods, on the slowest clock.
    pub fn check(&mut self, now: Duration, limit: Duration, is_waited_for: &[bool]) -> Result<(), String> {
        let others = self.sick.iter().filter(|(node, _)| Some(**node) != self.patient());
        let trouble = others.map(|(_, at)| *at).fold(self.storm, Duration::max);
        // The healthy first have to get over the last trouble: wait out what they missed, and settle.
        let calm_since = trouble + limit * 2;
        self.in_force += if now > calm_since { EVERY } else { Duration::ZERO };
        for (slot, &is_waited_for) in is_waited_for.iter().enumerate() {
            let served = self.served.entry(slot).or_default();
            if !is_waited_for || now < calm_since {
                *served = now;
            }
            let written = self.written.get(&slot).copied().unwrap_or_default();
            if now > written + limit && now > *served + EVERY * 4 && now > calm_since + limit {
                return Err(format!("slot {slot} has no owner {:.1?} after its last write", now - written));
            }
            // A node can write a claim and die before its work begins, which costs one more lease. It must not
            // be able to do that again and again.
            if now > *served + limit * 3 {
                return Err(format!(
                    "slot {slot} is claimed, but has seen no work for {:.1?}",
                    now - *served
                ));
            }
        }
        Ok(())
    }
}
