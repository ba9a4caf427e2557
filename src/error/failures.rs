//! Failures in a row, of one kind of request or of one watch. Whoever tries again keeps one of these.

use std::time::Duration;

use super::kind::{Error, REFUSAL_LASTS};
use crate::time::Moment;

#[derive(Default)]
pub struct Failures(Option<Spell>);

struct Spell {
    error: Error,
    latest: Moment,
    all: Streak,
    /// The latest failures, as far back as they are of one kind.
    alike: Streak,
}

#[derive(Clone, Copy)]
struct Streak {
    since: Moment,
    count: u32,
}

impl Failures {
    /// An attempt that began at `began` has failed.
    pub fn note(&mut self, began: Moment, now: Moment, error: Error) {
        let longer = |run: Streak| Streak { count: run.count.saturating_add(1), ..run };
        let all = self.0.as_ref().map_or(Streak { since: began, count: 1 }, |spell| longer(spell.all));
        let alike = self.0.as_ref().filter(|spell| spell.error.kind() == error.kind());
        let alike = alike.map_or(Streak { since: now, count: 1 }, |spell| longer(spell.alike));
        self.0 = Some(Spell { error, latest: now, all, alike });
    }

    pub fn clear(&mut self) {
        self.0 = None;
    }

    /// The last error and its time.
    pub fn latest(&self) -> Option<(&Error, Moment)> {
        self.0.as_ref().map(|spell| (&spell.error, spell.latest))
    }

    pub fn count(&self) -> u32 {
        self.0.as_ref().map_or(0, |spell| spell.all.count)
    }

    pub fn count_alike(&self) -> u32 {
        self.0.as_ref().map_or(0, |spell| spell.alike.count)
    }

    pub fn lasted(&self) -> Duration {
        self.0.as_ref().map_or(Duration::ZERO, |spell| spell.latest - spell.all.since)
    }

    /// Whether the same kind of error has lasted for longer than a starting server gives it.
    pub fn is_persistent(&self) -> bool {
        self.0.as_ref().is_some_and(|spell| spell.latest - spell.alike.since >= REFUSAL_LASTS)
    }

    /// The last error, if it is worth telling a person. One that may pass by itself must have lasted for `patience`.
    pub fn fault(&self, patience: Duration) -> Option<&Error> {
        let (error, _) = self.latest()?;
        let is_confirmed = if error.is_refusal() {
            self.is_persistent()
        } else {
            (error.is_lasting() && self.count() > 1) || self.lasted() >= patience
        };
        is_confirmed.then_some(error)
    }

    /// How long the server has asked us to stay away, up to `longest`.
    pub fn retry_after(&self, longest: Duration) -> Duration {
        self.latest().and_then(|(error, _)| error.retry_after()).unwrap_or_default().min(longest)
    }
}

/// A watch that ends with no error, but too soon, has failed all the same: opening it again at once would spin.
pub fn end_of_watch(result: Result<(), Error>, has_lasted: bool) -> Result<(), Error> {
    let too_soon = || Error::other("the watch ended at once: check what lies between us and the server");
    result?;
    if has_lasted { Ok(()) } else { Err(too_soon()) }
}
