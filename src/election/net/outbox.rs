//! What every part of the machine needs in order to act.

use std::collections::VecDeque;
use std::time::Duration;

use crate::Timing;
use crate::election::{Config, Id, Mode, Output};
use crate::time::{Backoff, jitter};

/// Each takes a socket, as does the watch of each of one or two objects: 8 in all.
const MOST_FLIGHTS: usize = 6;

pub struct Outbox {
    pub timing: Timing,
    pub queue: VecDeque<Output>,
    /// How many requests each object may have under way.
    pub most_flights: usize,
    rng: fastrand::Rng,
    serial: u64,
}

impl Outbox {
    pub fn new(config: &Config, seed: u64) -> Self {
        let objects = config.objects + usize::from(config.mode == Mode::Coordinated);
        Self {
            timing: config.timing,
            most_flights: MOST_FLIGHTS / objects,
            queue: VecDeque::new(),
            rng: fastrand::Rng::with_seed(seed),
            serial: 0,
        }
    }

    pub fn push(&mut self, output: Output) {
        self.queue.push_back(output);
    }

    /// For a member, whose ids must never meet those of the machine inside it. Those count up from 1.
    pub fn with_high_ids(self) -> Self {
        Self { serial: 1 << 63, ..self }
    }

    pub fn next_id(&mut self) -> Id {
        self.serial += 1;
        Id(self.serial)
    }

    /// A percentage by which to stretch a wait, so that candidates do not move in step.
    pub fn jitter(&mut self) -> u32 {
        jitter(&mut self.rng)
    }

    /// A wait that doubles with each failure, up to `cap`. It starts small however long the timing is.
    pub fn backoff(&mut self, failures: u32, cap: Duration) -> Duration {
        Backoff { first: self.timing.patience() / 8, longest: cap }.jittered(failures, &mut self.rng)
    }
}
