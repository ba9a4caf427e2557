//! Deputies beside client-go and our plain elector: outages, a lost node, handover, and the cost at rest.

use std::thread::sleep;

use rustix::process::Signal;
use serde_json::json;

use crate::floor::Floor;
use crate::harness::{Cluster, Namespace, Process, Usage, built, example, micros, ms, secs, until};
use crate::peers::Peer;
use crate::report::{Samples, Table, milliseconds};
use crate::speed::side_by_side;

const DEPUTIES: Peer = Peer::Deputies("3s");
const THREE: [Peer; 3] = [DEPUTIES, Peer::Ours, Peer::ClientGo];
/// In seconds. The last is the default ride-out.
const OUTAGES: [u64; 3] = [7, 11, 180];
const HANDOVERS: usize = 25;

pub fn measure(cluster: &Cluster) -> Vec<Table> {
    let (quick, floor) = quick_successions(cluster);
    let (lost, rest) = std::thread::scope(|scope| {
        let rest = scope.spawn(|| at_rest(cluster));
        (lost_node(cluster, floor), rest.join().unwrap())
    });
    vec![quick, lost, rest, outages(cluster)]
}

/// Also gives the floor's median.
fn quick_successions(cluster: &Cluster) -> (Table, f64) {
    let (mut floor, mut floors) = (Floor::new(&cluster.namespace()), Vec::new());
    let cases = [
        ("a handover, plain", Signal::TERM, ""),
        ("a handover, with deputies", Signal::TERM, "--deputies 127.0.0.1:0"),
        ("a crash with a guard, plain", Signal::KILL, "--lifeline dir"),
        ("a crash with a guard, with deputies", Signal::KILL, "--lifeline dir --deputies 127.0.0.1:0"),
    ];
    let times = cases.map(|(name, signal, flags)| {
        (name, successions(cluster, signal, flags, || floors.push(floor.hand_over())))
    });
    let floors = Samples::from_iter(floors);
    let row =
        |name: &str, times: &Samples| format!("{name} | {times} | {:.2}", times.median() / floors.median());
    let rows =
        [row("the floor", &floors)].into_iter().chain(times.iter().map(|(name, times)| row(name, times)));
    (Table::new("succession | median | worst | median ÷ floor", rows), floors.median())
}

fn until_it_has_a_deputy(ns: &Namespace<'_>) {
    until("a deputy", || ns.leases().get(Namespace::LOCK).unwrap()["spec"]["leaseDurationSeconds"] == 300);
}

/// With deputies, each leader has its successor as a deputy when the signal comes.
fn successions(cluster: &Cluster, signal: Signal, flags: &str, mut floor: impl FnMut()) -> Samples {
    let ns = cluster.namespace();
    let flags = format!("--name lock {flags}");
    let start =
        || Process::spawn("candidate", ns.command(example("candidate")).args(flags.split_whitespace()));
    let _guard =
        Process::spawn("guard", ns.command(built("kube-elect")).args(["guard", "--lifeline", "dir"]));
    let mut leader = start();
    leader.expect("leading");
    let one = |_| {
        let mut next = start();
        sleep(ms(300));
        if flags.contains("deputies") {
            until_it_has_a_deputy(&ns);
        }
        floor();
        sleep(ms(200));
        let sent = micros();
        leader.signal(signal);
        sleep(ms(150));
        let took = milliseconds(sent, next.expect("leading").at);
        leader = next;
        took
    };
    (0..HANDOVERS).map(one).collect()
}

fn lost_node(cluster: &Cluster, floor: f64) -> Table {
    let row = |(peer, failover): (Peer, Option<f64>)| {
        let one = |run: u64| {
            let ns = cluster.namespace();
            let (mut leader, mut follower) =
                (peer.leader(&ns, "kubeconfig"), peer.follower(&ns, "kubeconfig"));
            sleep(ms(16_000 + 1000 * run + fastrand::u64(..1000)));
            let killed = micros();
            leader.kill();
            milliseconds(killed, follower.expect(peer.leading()).at)
        };
        let times = Samples::from_iter(side_by_side(0..5, one));
        let (name, past) = match (peer, failover) {
            (Peer::Deputies(text), Some(failover)) => {
                (format!("deputies, failover {text}"), format!("{:.1}", (times.worst() - failover) / floor))
            }
            _ => (peer.name().to_owned(), String::new()),
        };
        format!("{name} | {times} | {past}")
    };
    let cases = [
        (DEPUTIES, Some(3000.0)),
        (Peer::Deputies("500ms"), Some(500.0)),
        (Peer::Ours, None),
        (Peer::ClientGo, None),
    ];
    Table::new("a lost node | median | worst | floors past the failover, at worst", cases.map(row))
}

/// A leader with two followers, for two minutes.
fn at_rest(cluster: &Cluster) -> Table {
    let rows = side_by_side(THREE.into_iter().enumerate(), |(index, peer)| {
        let (ns, user) = (cluster.namespace(), format!("resting-{index}"));
        let kubeconfig =
            ns.write("leader", ns.config(json!({}), cluster.pki.administrator(&user)).to_string());
        let leader = peer.leader(&ns, &kubeconfig);
        let _followers = [(); 2].map(|()| peer.follower(&ns, "kubeconfig"));
        sleep(secs(5));
        let requests =
            || cluster.requests(&user).iter().filter(|request| request.resource == "leases").count();
        let (before, usage) = (requests(), Usage::of(leader.id()));
        sleep(secs(120));
        let now = (0..5)
            .map(|_| (sleep(ms(20)), Usage::of(leader.id())).1)
            .min_by_key(|usage| usage.threads)
            .unwrap();
        let (rate, cpu) = ((requests() - before) as f64 / 2.0, (now.cpu - usage.cpu).as_secs_f64() / 1.2);
        // The scheduler does much besides its election.
        let costs =
            if peer == Peer::ClientGo { "|".to_owned() } else { format!("{} | {cpu:.2}%", now.threads) };
        format!("{} | {rate:.1} | {costs}", peer.name())
    });
    Table::new("a leader at rest | requests a minute | threads | of one core", rows)
}

/// The server is frozen under all three at once, each time for longer.
fn outages(cluster: &Cluster) -> Table {
    let all = THREE.map(|peer| {
        let ns = cluster.namespace();
        (peer.leader(&ns, "kubeconfig"), peer.follower(&ns, "kubeconfig"), ns)
    });
    until_it_has_a_deputy(&all[0].2);
    let mut rows = THREE.map(|peer| peer.name().to_owned());
    let mut all = all.map(|(leader, follower, _)| (leader, follower));
    for outage in OUTAGES {
        cluster.freeze_server(secs(outage));
        sleep(secs(12));
        for (row, (leader, _)) in rows.iter_mut().zip(&mut all) {
            *row += if leader.is_running() && leader.count("stopped") == 0 { " | kept" } else { " | lost" };
        }
    }
    Table::new("the term, after an outage of | 7 s | 11 s | 180 s", rows)
}
