//! The quick ways for a lock to change hands: a handover and a crash with a guard, plain, with deputies and through `run`.

use std::thread::sleep;

use rustix::process::Signal;

use crate::floor::Floor;
use crate::harness::{Cluster, Namespace, Process, built, example, micros, ms, until};
use crate::report::{Samples, Table, milliseconds};

const RUNS: usize = 41;
const LIFELINE: &str = "--lifeline dir";

/// One lock, whose leaders are ended one after another.
pub struct Succession<'a> {
    ns: Namespace<'a>,
    /// Its first word is `candidate`, or a command of the program.
    words: String,
    signal: Signal,
    leader: Process,
    _guard: Process,
}

impl<'a> Succession<'a> {
    fn new(cluster: &'a Cluster, signal: Signal, words: &str) -> Self {
        let ns = cluster.namespace();
        ns.write("work", "echo leading; exec sleep 600");
        let guard = start(&ns, &format!("guard {LIFELINE}"));
        let mut leader = start(&ns, words);
        leader.expect("leading");
        Self { ns, words: words.to_owned(), signal, leader, _guard: guard }
    }

    pub fn guarded(cluster: &'a Cluster) -> Self {
        Self::new(cluster, Signal::KILL, &format!("candidate --name lock {LIFELINE}"))
    }

    /// Milliseconds from the signal to the successor's line, and for a handover of the floor just before.
    pub fn next(&mut self, floor: &mut Floor) -> (f64, f64) {
        let mut next = start(&self.ns, &self.words);
        sleep(ms(300));
        if self.words.contains("--deputies") {
            until_it_has_a_deputy(&self.ns);
        }
        let floor = floor.hand_over();
        sleep(ms(200));
        let sent = micros();
        self.leader.signal(self.signal);
        let took = until_it_leads(&mut next, sent);
        self.leader = next;
        (took, floor)
    }
}

pub fn until_it_has_a_deputy(ns: &Namespace<'_>) {
    until("a deputy", || ns.leases().get(Namespace::LOCK).unwrap()["spec"]["leaseDurationSeconds"] == 300);
}

/// At the default timing.
fn start(ns: &Namespace<'_>, words: &str) -> Process {
    let (program, args) = match words.strip_prefix("candidate ") {
        Some(args) => (example("candidate"), args),
        None => (built("kube-elect"), words),
    };
    Process::spawn(words, ns.command(program).args(args.split(' ')))
}

/// From `start` to the process's next line of leading. Looking for it at once would compete for the cores.
fn until_it_leads(process: &mut Process, start: u128) -> f64 {
    sleep(ms(150));
    milliseconds(start, process.expect("leading").at)
}

pub fn measure(cluster: &Cluster) -> Vec<Table> {
    let plain = format!("candidate --name lock {LIFELINE}");
    let with_deputies = format!("{plain} --deputies 127.0.0.1:0");
    let mut cases = [
        ("a handover", Signal::TERM, &*plain),
        ("a handover, with deputies", Signal::TERM, &with_deputies),
        ("a handover through `run`", Signal::TERM, "run --name lock -- sh work"),
        ("a crash with a guard", Signal::KILL, &plain),
        ("a crash with a guard, with deputies", Signal::KILL, &with_deputies),
    ]
    .map(|(name, signal, words)| (name, Succession::new(cluster, signal, words), Vec::new()));
    let mut floor = Floor::new(&cluster.namespace());
    let mut floors = Vec::new();
    // The cases take turns, so that a slow spell of the disk weighs on all of them and on the floor alike.
    for _ in 0..RUNS {
        for (_, succession, times) in &mut cases {
            let (took, floor) = succession.next(&mut floor);
            times.push(took);
            floors.push(floor);
        }
    }
    let mut rows = vec![("the floor", Samples::from_iter(floors))];
    rows.extend(cases.map(|(name, _, times)| (name, times.into_iter().collect())));

    let ns = cluster.namespace();
    let starts = |end: fn(&mut Process)| {
        let one = |_| {
            let started = micros();
            let mut process = start(&ns, &plain);
            (until_it_leads(&mut process, started), end(&mut process)).0
        };
        (0..=RUNS).map(one).skip(1).collect::<Samples>()
    };
    rows.extend([
        ("a start on a free lock", starts(Process::stop)),
        ("a restart after a crash", starts(Process::kill)),
    ]);
    let row = |(name, times): &(&str, Samples)| {
        format!("{name} | {times} | {:.2}", times.median() / rows[0].1.median())
    };
    vec![Table::new("succession | median | worst | median ÷ floor", rows.iter().map(row))]
}
