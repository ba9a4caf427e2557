//! A crash with a lifeline, and the program's own handover and size.

use std::thread::sleep;

use rustix::process::Signal;

use crate::floor::Floor;
use crate::harness::{Cluster, Namespace, Process, Usage, built, example, micros, ms, secs, static_programs};
use crate::report::{Samples, Table, megabytes, milliseconds};

const RUNS: usize = 25;

/// At the default timing.
fn candidate(ns: &Namespace<'_>) -> Process {
    Process::spawn(
        "candidate",
        ns.command(example("candidate")).args(["--name", "lock", "--lifeline", "dir"]),
    )
}

fn program(ns: &Namespace<'_>, args: &str) -> Process {
    Process::spawn("kube-elect", ns.command(built("kube-elect")).args(args.split(' ')))
}

/// From `start` to the process's next line of leading. Looking for it at once would compete for the cores.
fn until_it_leads(process: &mut Process, start: u128) -> f64 {
    sleep(ms(150));
    milliseconds(start, process.expect("leading").at)
}

/// Each successor in turn is ended by `signal`, with a handover of the floor before each.
pub fn successions(
    floor: &mut Floor,
    floors: &mut Vec<f64>,
    signal: Signal,
    start: &dyn Fn() -> Process,
) -> Samples {
    let mut leader = start();
    leader.expect("leading");
    let one = |_| {
        let mut next = start();
        sleep(ms(300));
        floors.push(floor.hand_over());
        sleep(ms(200));
        let sent = micros();
        leader.signal(signal);
        let took = until_it_leads(&mut next, sent);
        leader = next;
        took
    };
    (0..RUNS).map(one).collect()
}

pub fn guarded(cluster: &Cluster, floor: &mut Floor, floors: &mut Vec<f64>) -> Samples {
    let ns = cluster.namespace();
    let _guard = program(&ns, "guard --lifeline dir");
    successions(floor, floors, Signal::KILL, &|| candidate(&ns))
}

pub fn measure(cluster: &Cluster) -> Vec<Table> {
    let fixed = static_programs().join("kube-elect");
    let (mut floor, mut floors) = (Floor::new(&cluster.namespace()), Vec::new());
    let [plain, wrapped, ns] = [(); 3].map(|()| cluster.namespace());
    let handover = successions(&mut floor, &mut floors, Signal::TERM, &|| candidate(&plain));
    let crash = guarded(cluster, &mut floor, &mut floors);
    let script = wrapped.write("work", "echo leading; exec sleep 600");
    let through_run = successions(&mut floor, &mut floors, Signal::TERM, &|| {
        program(&wrapped, &format!("run --name lock -- sh {script}"))
    });
    let starts = |end: fn(&mut Process)| {
        let one = |_| {
            let started = micros();
            let mut process = candidate(&ns);
            (until_it_leads(&mut process, started), end(&mut process)).0
        };
        (0..=RUNS).map(one).skip(1).collect::<Samples>()
    };
    let rows = [
        ("the floor", floors.into_iter().collect()),
        ("a handover", handover),
        ("a handover through `run`", through_run),
        ("a crash, with a guard", crash),
        ("a start on a free lock", starts(Process::stop)),
        ("a restart after a crash", starts(Process::kill)),
    ];
    let row = |(name, times): &(&str, Samples)| {
        format!("{name} | {times} | {:.2}", times.median() / rows[0].1.median())
    };

    let mut sidecar =
        Process::spawn("serve", ns.command(&fixed).args(["serve", "--name", "other", "--http", ":0"]));
    sidecar.expect("! *leading");
    sleep(secs(21));
    let size = format!(
        "`kube-elect serve` | {} | {} kB",
        megabytes(fixed.metadata().unwrap().len()),
        Usage::of(sidecar.id()).resident / 1024
    );
    vec![
        Table::new("crash | median | worst | median ÷ floor", rows.iter().map(row)),
        Table::new("static program | binary | resident", [size]),
    ]
}
