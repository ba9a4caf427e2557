//! The writes of ours that a cache may not show yet. It reads no clock.
//!
//! A function that creates a server and notes its id in the status would, if it were called again with the status of
//! before, create a second server. So an object waits until the cache has caught up with what we wrote to it.

use std::collections::HashMap;
use std::time::{Duration, Instant};

/// The cache may never show the write, for example because its watch is broken.
const LONGEST_WAIT: Duration = Duration::from_secs(5);
const SHORTEST_WAIT: Duration = Duration::from_millis(2);

/// What a write has left of an object.
#[derive(Clone, Copy, PartialEq, PartialOrd)]
pub enum Written {
    Version(u64),
    Gone,
}

#[derive(Default)]
pub struct Unseen {
    /// By uid: the latest write, and when it was answered.
    writes: HashMap<Box<str>, (Written, Instant)>,
    swept: Option<Instant>,
    /// When a page of a list last arrived.
    listing: Option<Instant>,
}

impl Unseen {
    pub fn note(&mut self, now: Instant, uid: &str, written: Written) {
        if self.swept.is_none_or(|swept| now > swept + LONGEST_WAIT) {
            let listing = self.listing;
            self.writes.retain(|_, (_, at)| now < expiry(*at, listing));
            self.swept = Some(now);
        }
        // Two workers' replies can arrive in either order.
        if self.writes.get(uid).is_none_or(|(known, _)| *known < written) {
            self.writes.insert(uid.into(), (written, now));
        }
    }

    /// The cache hears of no write while a list is under way, so that time does not count.
    pub fn note_page(&mut self, now: Instant) {
        self.listing = Some(now);
    }

    /// When to look again, if this version of the object is older than our write. Each wait is as long as all before it.
    pub fn wait_until(&self, now: Instant, uid: &str, version: &str) -> Option<Instant> {
        let &(written, at) = self.writes.get(uid)?;
        let expiry = expiry(at, self.listing);
        let is_behind = Written::Version(version.parse().ok()?) < written && now < expiry;
        if !is_behind {
            return None;
        }
        let wait = now.saturating_duration_since(at).max(SHORTEST_WAIT);
        Some(expiry.min(now + wait))
    }
}

fn expiry(written: Instant, listing: Option<Instant>) -> Instant {
    listing.map_or(written, |listing| listing.max(written)) + LONGEST_WAIT
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_object_waits_until_the_cache_shows_our_write_and_for_five_seconds_at_most() {
        let mut unseen = Unseen::default();
        let start = Instant::now();
        for (uid, written) in [("a", Written::Version(10)), ("a", Written::Version(8)), ("b", Written::Gone)]
        {
            unseen.note(start, uid, written);
        }
        let states = [("a", "9"), ("a", "10"), ("a", "11"), ("a", "opaque"), ("b", "11"), ("c", "1")];
        let waits = states.map(|(uid, version)| unseen.wait_until(start, uid, version).is_some());
        assert_eq!(waits, [true, false, false, false, true, false]);

        let looks =
            Vec::from_iter(std::iter::successors(Some(start), |&now| unseen.wait_until(now, "a", "9")));
        assert_eq!((looks.len(), looks[13]), (14, start + LONGEST_WAIT));
        unseen.note_page(start + LONGEST_WAIT);
        assert!(unseen.wait_until(start + LONGEST_WAIT, "a", "9").is_some());
        unseen.note(start + LONGEST_WAIT * 2, "c", Written::Gone);
        assert_eq!(unseen.writes.len(), 1);
    }
}
