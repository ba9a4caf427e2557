//! Guarantee 11: a release on behalf of an elector whose process is gone.

use super::permit::Write;
use crate::format::record::Stored;
use crate::format::succession::{Succession, Why};
use crate::sys::death::Death;

/// The releases for one lock, given each of its objects as read. Each names the version that it replaces, so it does
/// not matter how old the reading is.
pub fn release_for_dead(death: &Death, objects: &[Option<Stored>], wall: i64) -> Vec<Write> {
    // The dead elector had displaced a holder, who may still be at work. A release would let a third begin beside it.
    let is_waiting = objects.iter().flatten().any(|stored| stored.record.claim.waiting);
    if is_waiting {
        return Vec::new();
    }
    let mut writes = Vec::new();
    for (index, stored) in objects.iter().enumerate() {
        let Some(previous) = stored else { continue };
        let held = &previous.record.claim;
        let Some(mark) = &held.mark else { continue };
        // It goes by the mark. By the name, the death of a follower would free the lock of a leader with the same identity.
        let is_its_own = mark.split('-').next() == Some(&death.contents().elector);
        if held.is_free() || !is_its_own {
            continue;
        }
        let ask = objects.iter().flatten().find_map(|any| any.record.ask_for(held)).cloned();
        let after = Succession::new(&held.holder, Why::Death);
        let record = held.released(format!("{mark}-released"), ask, Some(after), wall);
        writes.push(Write { object: index, previous: Some(previous.clone()), record });
    }
    writes
}
