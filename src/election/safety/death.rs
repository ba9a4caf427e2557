//! Guarantee 11: a release on behalf of an elector whose process is gone.

use super::permit::Write;
use crate::format::record::{Claim, Stored};
use crate::sys::death::Death;

/// The releases for one lock, given each of its objects as read. Each names the version that it replaces, so it does
/// not matter how old the reading is.
pub fn release_for_dead(death: &Death, objects: &[Option<Stored>], wall: i64) -> Vec<Write> {
    // The dead elector had displaced a holder, who may still be at work. A release would let a third begin beside it.
    let is_waiting = objects.iter().flatten().any(|stored| stored.record.claim.waiting);
    // It goes by the mark. By the name, the death of a follower would free the lock of a leader with the same identity.
    let is_its_own = |claim: &Claim| {
        let writer = claim.mark.as_ref().and_then(|mark| mark.split('-').next());
        !claim.is_free() && writer == Some(&death.contents().elector)
    };
    let release = |(object, stored): (usize, &Option<Stored>)| {
        let previous = stored.clone().filter(|stored| !is_waiting && is_its_own(&stored.record.claim))?;
        let held = &previous.record.claim;
        let ask = objects.iter().flatten().find_map(|any| any.record.ask_for(held)).cloned();
        let record = held.released(format!("{}-released", held.mark.as_ref()?), ask, wall);
        Some(Write { object, previous: Some(previous), record })
    };
    objects.iter().enumerate().filter_map(release).collect()
}
