//! How stale the caches are that a replica works from.
#![cfg_attr(not(feature = "http"), allow(dead_code, reason = "only the probes ask for metrics"))]

use std::collections::BTreeMap;
use std::fmt::Write;
use std::sync::{Arc, Mutex, Weak};
use std::time::{Duration, Instant};

use super::label::escape_label;
use crate::sys::sync::lock;

const METRIC: &str = "kube_elect_informer_stale_seconds";

/// Of one informer's cache.
pub struct Freshness {
    resource: String,
    current_at: Mutex<Instant>,
}

/// A cache is listed until it is dropped.
#[derive(Default)]
pub struct Caches(Vec<Weak<Freshness>>);

impl Freshness {
    pub fn new(resource: &str) -> Self {
        Self { resource: resource.to_owned(), current_at: Mutex::new(Instant::now()) }
    }

    /// The server has shown that the cache has missed nothing so far.
    pub fn note_current(&self) {
        *lock(&self.current_at) = Instant::now();
    }

    pub fn age(&self) -> Duration {
        lock(&self.current_at).elapsed()
    }
}

impl Caches {
    pub fn add(&mut self, cache: &Arc<Freshness>) {
        let cache = Arc::downgrade(cache);
        self.0.retain(|known| known.strong_count() > 0 && !known.ptr_eq(&cache));
        self.0.push(cache);
    }

    /// In Prometheus' text format. `name` is the lock's or the group's. Of two caches of one resource, the older counts.
    pub fn prometheus(&self, name: &str) -> String {
        let mut ages = BTreeMap::<String, Duration>::new();
        for cache in self.0.iter().filter_map(Weak::upgrade) {
            let oldest = ages.entry(escape_label(&cache.resource)).or_default();
            *oldest = cache.age().max(*oldest);
        }
        if ages.is_empty() {
            return String::new();
        }
        let mut text = format!(
            "# HELP {METRIC} Time since the cache was last known to be current.\n# TYPE {METRIC} gauge\n"
        );
        let name = escape_label(name);
        for (resource, age) in ages {
            let _ =
                writeln!(text, "{METRIC}{{name=\"{name}\",resource=\"{resource}\"}} {}", age.as_secs_f64());
        }
        text
    }
}
