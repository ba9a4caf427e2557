//! The lifelines of electors that ended with no release.
//!
//! Such an elector's record may still stand, and its work may still run. If the process now exits, its file lets
//! a guard free the lock. So the file stays locked, until it can no longer save anyone a wait.

use std::path::PathBuf;
use std::sync::Mutex;

use crate::sys::clock;
use crate::sys::death::Lifeline;
use crate::sys::sync::lock;
use crate::time::Moment;

/// The directory, and the namespace and name of the lock or the group.
pub type LifelineKey = (PathBuf, String, String);

static RETIRED: Mutex<Vec<(LifelineKey, Moment, Lifeline)>> = Mutex::new(Vec::new());

/// Any lifeline that was kept earlier for the same lock is dropped. So a program that builds its elector again and
/// again keeps one file.
pub fn keep(lifeline: Lifeline, place: LifelineKey, until: Moment) {
    let mut retired = lock(&RETIRED);
    retired.retain(|(other, ..)| *other != place);
    retired.push((place, until, lifeline));
}

pub fn drop_expired() {
    lock(&RETIRED).retain(|(_, until, _)| clock::now() < *until);
}
