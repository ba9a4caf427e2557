//! Many candidates on one lock, and many electors in one process.

use std::thread::sleep;

use kube_elect::{Client, Elector};
use rustix::process::Signal;

use crate::harness::{Cluster, Process, Usage, eventually, micros, ms, secs, until};
use crate::peers::Peer;
use crate::report::{Samples, Table, megabytes, milliseconds};

const HANDOVERS: usize = 15;
/// A quarter more than the retry period.
const LATE: std::time::Duration = ms(2500);

pub fn measure(cluster: &Cluster) -> Vec<Table> {
    vec![
        Table::new(
            "candidates | handover, median | worst | wasted writes each",
            [10, 100].map(|count| candidates(cluster, count)),
        ),
        Table::new(
            "electors | threads | sockets | resident | renewals late | longest between two",
            [20, 200].map(|count| electors(cluster, count)),
        ),
    ]
}

fn candidates(cluster: &Cluster, count: usize) -> String {
    let ns = cluster.namespace();
    let mut leader = Peer::Ours.leader(&ns, "kubeconfig");
    let mut followers = Vec::new();
    let mut one = || {
        followers.resize_with(count - 1, || Peer::Ours.follower(&ns, "kubeconfig"));
        sleep(secs(1));
        let asked = micros();
        leader.signal(Signal::TERM);
        sleep(secs(1));
        let (index, line) = eventually("a successor", || {
            followers.iter_mut().enumerate().find_map(|(i, f)| Some((i, f.next("leading")?)))
        });
        leader = followers.swap_remove(index);
        eprint!(".");
        milliseconds(asked, line.at)
    };
    let times: Samples = (0..HANDOVERS).map(|_| one()).collect();
    let wasted = ns.requests_of("candidate").iter().filter(|request| request.code == 409).count();
    format!("{count} | {times} | {:.1}", wasted as f64 / HANDOVERS as f64)
}

fn electors(cluster: &Cluster, count: usize) -> String {
    let mut command = cluster.namespace().command(std::env::current_exe().unwrap());
    Process::spawn("electors", command.args(["--electors", &count.to_string()]))
        .expect(&format!("{count} |"))
        .text
}

/// Prints its row after 30 s of leading everywhere. The threads and sockets are the median.
pub fn run_electors(count: usize) {
    let client = Client::discover().unwrap();
    let spawn = |index| Elector::builder(format!("lock-{index}")).client(client.clone()).spawn().unwrap();
    let electors: Vec<_> = (0..count).map(spawn).collect();
    until("every term", || electors.iter().all(|elector| elector.metrics().leading));

    let mut was_late = vec![false; count];
    let mut late = 0;
    let mut longest = secs(0);
    let mut usages = Vec::new();
    let start = std::time::Instant::now();
    while start.elapsed() < secs(30) {
        for (elector, was_late) in electors.iter().zip(&mut was_late) {
            let since = elector.metrics().since_renewal.expect("a term was lost");
            late += usize::from(!std::mem::replace(was_late, since > LATE) && since > LATE);
            longest = longest.max(since);
        }
        usages.push(Usage::of(std::process::id()));
        sleep(ms(50));
    }
    let median = |figure: fn(&Usage) -> u64| {
        usages.iter().map(|usage| figure(usage) as f64).collect::<Samples>().median()
    };
    let resident = megabytes(Usage::of(std::process::id()).resident);
    println!(
        "{count} | {} | {} | {resident} | {late} | {longest:.2?}",
        median(|usage| usage.threads),
        median(|usage| usage.sockets)
    );
}
