//! The order in which waiting keys get their turn: changes first, but never so that the routine work starves.

use std::collections::{HashMap, VecDeque};
use std::time::Instant;

use crate::controller::objects::key::Key;

/// While both lanes have keys, the routine lane gets one turn after this many changes.
const CHANGES_IN_A_ROW: u8 = 3;

#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub enum Lane {
    /// Something has happened to the object.
    #[default]
    Change,
    /// The pass over all objects at the start of a term, a resync, a call that the function asked for later, or the
    /// echo of its own write.
    Routine,
}

#[derive(Default)]
pub struct Lanes {
    changes: VecDeque<(Key, Instant)>,
    /// A key that has moved to `changes` stays in here, and is skipped. Taking it out would be a scan.
    routine_order: VecDeque<Key>,
    /// Since when each key of the routine lane has waited.
    routine: HashMap<Key, Instant>,
    changes_in_a_row: u8,
}

impl Lanes {
    /// The key must be in neither lane.
    pub fn push(&mut self, now: Instant, key: Key, lane: Lane) {
        match lane {
            Lane::Change => self.changes.push_back((key, now)),
            Lane::Routine => {
                self.routine.insert(key.clone(), now);
                self.routine_order.push_back(key);
            }
        }
    }

    /// Moves a key that waits in the routine lane to the back of the changes.
    pub fn promote(&mut self, key: &Key) {
        self.changes.extend(self.routine.remove_entry(key));
    }

    /// The next key, and since when it has waited.
    pub fn pop(&mut self) -> Option<(Key, Instant)> {
        if self.routine.is_empty() {
            (self.routine_order, self.routine, self.changes_in_a_row) = Default::default();
            return self.changes.pop_front();
        }
        if !self.changes.is_empty() && self.changes_in_a_row < CHANGES_IN_A_ROW {
            self.changes_in_a_row += 1;
            return self.changes.pop_front();
        }
        self.changes_in_a_row = 0;
        std::iter::from_fn(|| self.routine_order.pop_front()).find_map(|key| self.routine.remove_entry(&key))
    }

    pub fn len(&self, lane: Lane) -> usize {
        if lane == Lane::Change { self.changes.len() } else { self.routine.len() }
    }

    pub fn retain(&mut self, keep: impl Fn(&Key) -> bool) {
        self.changes.retain(|(key, _)| keep(key));
        self.routine.retain(|key, _| keep(key));
        self.routine_order.retain(|key| self.routine.contains_key(key));
    }
}
