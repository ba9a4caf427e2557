//! One short story for each rule, at the default 15 s / 10 s / 2 s.

use std::time::Duration;

use super::node::{Act, Spec};
use super::server::{CONFIG_MAP, Key, LEASE};
use super::world::{Happening, World};
use super::{ms, secs};
use crate::election::{Outcome, StopReason};
use crate::error::Kind;
use crate::format::record::Claim;
use crate::format::time::{format_time, parse_time};
use crate::{Error, Timing};

/// Fails the test, with the trace, if a check of the world did.
struct Story(World);

impl Drop for Story {
    fn drop(&mut self) {
        if std::thread::panicking() || self.0.violation.is_some() {
            println!("{}", self.0.story());
            assert!(std::thread::panicking(), "{:?}", self.0.violation);
        }
    }
}

impl std::ops::Deref for Story {
    type Target = World;

    fn deref(&self) -> &World {
        &self.0
    }
}

impl std::ops::DerefMut for Story {
    fn deref_mut(&mut self) -> &mut World {
        &mut self.0
    }
}

impl Story {
    /// The candidates join half a second apart, so the first leads.
    fn of(specs: impl IntoIterator<Item = Spec>) -> Self {
        let mut story = Self(World::new(1, true));
        for spec in specs {
            story.join(spec);
        }
        story
    }

    fn join(&mut self, spec: Spec) {
        self.add(spec);
        self.run(ms(500));
    }

    /// Runs until a term begins. Returns whose it is, and how long that took.
    fn next_term(&mut self) -> (usize, Duration) {
        let start = self.now;
        let known = self.terms.len();
        while self.terms.len() == known {
            assert!(self.now < start + secs(300), "no term began");
            self.run(ms(5));
        }
        (self.terms[known].1, self.terms[known].0 - start)
    }

    #[track_caller]
    fn expect_term(&mut self, node: usize, millis: std::ops::Range<u128>) {
        let (leader, took) = self.next_term();
        assert!(leader == node && millis.contains(&took.as_millis()), "n{leader} led after {took:?}");
    }

    fn reasons(&self) -> Vec<StopReason> {
        self.stops.iter().map(|stop| stop.2).collect()
    }

    fn claim(&self, object: Key) -> &Claim {
        &self.server.objects[&object].record.claim
    }

    fn outcome(&self, node: usize) -> Option<Outcome> {
        self.nodes[node].finished.clone().map(Result::unwrap)
    }

    fn tamper(&mut self, record: Option<&str>) {
        self.store(LEASE, record.map(Claim::from_text).as_ref(), true);
    }
}

fn plain() -> Spec {
    Spec::default()
}

fn with_deputies() -> Spec {
    Spec { deputies: Some((secs(3), secs(180))), ..plain() }
}

fn rolling_member() -> Spec {
    Spec { rolling: true, ..Spec::member() }
}

mod coordinated;
mod deputies;
mod group;
mod guarantees;
mod lifeline;
mod moving;
mod priority;
mod restores;
mod rolling;
mod servers;
mod waits;
