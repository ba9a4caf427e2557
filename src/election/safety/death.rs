//! Guarantee 11: a release on behalf of an elector whose process is gone.

use super::permit::Write;
use crate::format::record::{Claim, Stored};

/// The operating system's word that an elector has ended, with all that shared its lifeline. The kernel
/// takes it on trust.
#[derive(Clone, Debug, PartialEq)]
pub struct Death {
    /// As it stands in that elector's marks.
    pub elector: String,
}

impl Death {
    /// The releases for one lock, given each of its objects as read. Each names the version that it replaces,
    /// so it does not matter how old the reading is.
    pub fn release(&self, objects: &[Option<Stored>], wall: i64) -> Vec<Write> {
        // Such a record stands in for an earlier holder, who may well be alive.
        let is_waiting = objects.iter().flatten().any(|stored| stored.record.claim.waiting);
        let is_its_own = |claim: &Claim| {
            let writer = claim.mark.as_ref().and_then(|mark| mark.split('-').next());
            !claim.is_free() && writer == Some(&self.elector)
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
}
