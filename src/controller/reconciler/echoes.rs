//! The writes of the calls that have just ended, whose changes are about to come back through an informer.

use std::collections::HashMap;
use std::time::{Duration, Instant};

use crate::controller::objects::own_writes::{Cause, OwnWrite, WritesState};

/// An echo that comes later is taken for someone else's change. That only gives its object an earlier turn.
const KEPT_FOR: Duration = Duration::from_secs(2);

/// Two generations, so that forgetting the old one costs no scan.
#[derive(Default)]
pub struct Echoes {
    writes: [HashMap<WritesState, OwnWrite>; 2],
    turned: Option<Instant>,
}

impl Echoes {
    pub fn expect(&mut self, now: Instant, written: &[OwnWrite]) {
        if self.turned.is_none_or(|turned| now > turned + KEPT_FOR) {
            self.writes = [HashMap::new(), std::mem::take(&mut self.writes[0])];
            self.turned = Some(now);
        }
        for write in written {
            // A later write that changed nothing has the same result, and must not hide the one that made it.
            self.writes[0].entry(write.result).or_insert(*write);
        }
    }

    pub fn include(&self, cause: &Cause) -> bool {
        self.writes.iter().any(|writes| writes.get(&cause.result).is_some_and(|write| cause.is(write)))
    }
}
