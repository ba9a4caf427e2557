//! What runs under an elector or a group and has something to tell the probes, as a reconciler does.
#![cfg_attr(
    not(feature = "http"),
    allow(dead_code, reason = "only the probes ask for readiness and metrics")
)]

use std::sync::{Arc, Weak};
use std::time::Instant;

use crate::Error;

pub trait Workload: Send + Sync {
    fn name(&self) -> &str;
    /// Fails if a restart of the process would help.
    fn health(&self, now: Instant) -> Result<(), Error>;
    fn readiness(&self) -> Result<(), Error>;
    /// `name` goes into the labels. It differs from our own if another workload has that too.
    fn metrics(&self, name: &str) -> Vec<Family>;
}

/// One metric of one workload.
pub struct Family {
    pub metric: &'static str,
    pub kind: &'static str,
    pub help: &'static str,
    /// In Prometheus' text format.
    pub lines: String,
}

/// A workload is listed until it is dropped.
#[derive(Default)]
pub struct Workloads(Vec<Weak<dyn Workload>>);

impl Workloads {
    pub fn add(&mut self, workload: Weak<dyn Workload>) {
        self.0.retain(|workload| workload.strong_count() > 0);
        self.0.push(workload);
    }

    pub fn all(&self) -> Vec<Arc<dyn Workload>> {
        self.0.iter().filter_map(Weak::upgrade).collect()
    }
}

/// The metrics of all of these, in Prometheus' text format.
pub fn prometheus(workloads: &[Arc<dyn Workload>]) -> String {
    let mut names = Vec::new();
    let mut families = Vec::<Family>::new();
    for workload in workloads {
        // A series that comes twice would spoil the whole scrape.
        let numbered = (2..).map(|number| format!("{}-{number}", workload.name()));
        let mut choices = [workload.name().to_owned()].into_iter().chain(numbered);
        let name = choices.find(|name| !names.contains(name)).unwrap_or_default();
        for family in workload.metrics(&name) {
            match families.iter_mut().find(|known| known.metric == family.metric) {
                Some(known) => known.lines += &family.lines,
                None => families.push(family),
            }
        }
        names.push(name);
    }
    let text = |Family { metric, kind, help, lines }| {
        format!("# HELP {metric} {help}\n# TYPE {metric} {kind}\n{lines}")
    };
    families.into_iter().map(text).collect()
}
