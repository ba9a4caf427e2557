//! A rolling update between a lock and groups.

use std::thread::sleep;

use crate::floor::Floor;
use crate::harness::{Cluster, Namespace, Process, eventually, example, micros, ms};
use crate::report::{Samples, Table, milliseconds};

const ROUNDS: usize = 21;
/// Each form's flags, and the line that it prints when it begins to work.
const FORMS: [(&str, &str); 3] = [("", "leading"), ("--shards 16", "gained"), ("--shards 64", "gained")];

pub fn measure(cluster: &Cluster) -> Vec<Table> {
    let ns = cluster.namespace();
    let floors = cluster.namespace();
    let mut floor = Floor::new(&floors);
    let mut times = [const { Vec::new() }; 4];
    let mut old = start(&ns, 0);
    for step in 0..ROUNDS * FORMS.len() {
        let next = (step + 1) % FORMS.len();
        let new = start(&ns, next);
        // A lock's leader goes last, because a group may take the lock as soon as the leader has released it.
        old.sort_by_key(|replica| replica.first_at("leading").is_none());
        old[1].stop();
        sleep(ms(fastrand::u64(500..1000)));
        let sent = micros();
        old[0].stop();
        let first = eventually("the new form", || {
            new.iter().filter_map(|process| process.first_at(FORMS[next].1)).min()
        });
        assert!(first > sent, "the new form began while the old one was at work");
        times[step % FORMS.len() + 1].push(milliseconds(sent, first));
        times[0].push(floor.hand_over());
        old = new;
    }
    let times = times.map(Samples::from_iter);
    let names = ["the floor", "from a lock to 16 shards", "from 16 shards to 64", "from 64 shards to a lock"];
    let row = |(name, samples): (&str, &Samples)| {
        format!("{name} | {samples} | {:.2}", samples.median() / times[0].median())
    };
    vec![Table::new("rollout | median | worst | median ÷ floor", names.into_iter().zip(&times).map(row))]
}

fn start(ns: &Namespace<'_>, form: usize) -> [Process; 2] {
    let program = example(if form == 0 { "candidate" } else { "shards" });
    let start = |()| {
        Process::spawn(
            "replica",
            ns.command(&program).arg("--name=lock").args(FORMS[form].0.split_whitespace()),
        )
    };
    let replicas = [(); 2].map(start);
    sleep(ms(500));
    replicas
}
