//! Handover, failover, the cost of idling and the cost of a query.

use std::hint::black_box;
use std::thread::{self, sleep};
use std::time::{Duration, Instant};

use kube_elect::Elector;
use kube_elect::lock::MemoryLock;
use rustix::process::Signal;
use serde_json::json;

use crate::floor::Floor;
use crate::harness::{Cluster, Namespace, Usage, micros, ms, secs, unix_micros};
use crate::peers::{ALL, KUBERT, Peer};
use crate::report::{Samples, Table, milliseconds};
use crate::successions::Succession;

const HANDOVERS: usize = 25;
const FAILOVERS: usize = 5;
const IDLE: Duration = secs(300);

/// Runs `each` for all at once.
pub fn side_by_side<I: Send, T: Send>(
    all: impl IntoIterator<Item = I>,
    each: impl Fn(I) -> T + Sync,
) -> Vec<T> {
    thread::scope(|scope| {
        let threads: Vec<_> = all.into_iter().map(|item| scope.spawn(|| each(item))).collect();
        threads.into_iter().map(|thread| thread.join().unwrap()).collect()
    })
}

/// `settle` passes between the follower's start and the signal.
fn handovers(cluster: &Cluster, peer: Peer, count: usize, mut settle: impl FnMut()) -> Vec<f64> {
    let ns = cluster.namespace();
    let mut leader = peer.leader(&ns, "kubeconfig");
    let mut one = || {
        let mut follower = peer.follower(&ns, "kubeconfig");
        settle();
        let asked = micros();
        leader.signal(Signal::TERM);
        sleep(ms(100)); // Looking for the line would compete for the cores.
        let took = milliseconds(asked, follower.expect(peer.leading()).at);
        leader = follower;
        eprint!(".");
        took
    };
    (0..count).map(|_| one()).collect()
}

pub fn handover(cluster: &Cluster) -> Vec<Table> {
    let _built = &*KUBERT;
    // Ours takes turns with the floor, on a quiet machine.
    let mut floor = Floor::new(&cluster.namespace());
    let mut floors = Vec::new();
    let ours = handovers(cluster, Peer::Ours, HANDOVERS, || {
        sleep(ms(fastrand::u64(500..1500)));
        floors.push(floor.hand_over());
        sleep(ms(fastrand::u64(500..1500)));
    });
    // The others wake on timers, so the signal must come at any point of their period.
    let go = handovers(cluster, Peer::ClientGo, HANDOVERS, || sleep(ms(fastrand::u64(1000..6000))));
    let kubert = side_by_side(0..5, |_| {
        handovers(cluster, Peer::Kubert, HANDOVERS / 5, || sleep(ms(fastrand::u64(1000..16_000))))
    });

    let rows = [("the floor", floors), ("kube-elect", ours), ("client-go", go), ("kubert", kubert.concat())];
    let rows = rows.map(|(name, times)| (name, Samples::from_iter(times)));
    crate::chart::add("SIGTERM", &rows);
    let row = |(name, times): &(&str, Samples)| {
        format!("{name} | {times} | {:.2}", times.median() / rows[0].1.median())
    };
    vec![Table::new("handover | median | worst | median ÷ floor", rows.iter().map(row))]
}

pub fn failover(cluster: &Cluster) -> Vec<Table> {
    let one = |peer: Peer| {
        let ns = cluster.namespace();
        let mut leader = peer.leader(&ns, "kubeconfig");
        let mut follower = peer.follower(&ns, "kubeconfig");
        sleep(ms(fastrand::u64(3000..8000)));
        let killed = micros();
        leader.kill();
        sleep(secs(1));
        let renewed = unix_micros(&ns.leases().get(Namespace::LOCK).unwrap()["spec"]["renewTime"]);
        let led = follower.expect(peer.leading()).at;
        eprint!(".");
        (milliseconds(killed, led), milliseconds(renewed, led) - 15_000.0)
    };
    let mut succession = Succession::guarded(cluster);
    let mut floor = Floor::new(&cluster.namespace());
    let (guarded, floors): (Vec<_>, Vec<_>) = (0..HANDOVERS).map(|_| succession.next(&mut floor)).unzip();
    drop(succession);
    let mut chart = vec![("kube-elect, guard", Samples::from_iter(guarded))];
    let rows = ALL.map(|peer| {
        let runs = side_by_side(0..FAILOVERS, |_| one(peer));
        let (since_kill, late): (Vec<_>, Vec<_>) = runs.into_iter().unzip();
        chart.push((peer.name(), Samples::from_iter(since_kill)));
        format!("{} | {} | {}", peer.name(), chart[chart.len() - 1].1, Samples::from_iter(late))
    });
    crate::chart::add("kill -9", &chart);
    let floor = format!("the floor | {} | |", Samples::from_iter(floors));
    let guarded = format!("kube-elect with a guard | {} | |", chart[0].1);
    vec![Table::new(
        "failover | median | worst | past the lease, median | worst",
        [floor, guarded].into_iter().chain(rows),
    )]
}

pub fn idle(cluster: &Cluster) -> Vec<Table> {
    let rows = side_by_side(ALL, |peer| {
        let ns = cluster.namespace();
        // Each has a user of its own, so that the audit log tells them apart.
        let [first, second] = ["leader", "follower"].map(|role| format!("{}-{role}", peer.name()));
        let kubeconfig =
            |user: &str| ns.write(user, ns.config(json!({}), cluster.pki.administrator(user)).to_string());
        let pair = [peer.leader(&ns, &kubeconfig(&first)), peer.follower(&ns, &kubeconfig(&second))];
        sleep(secs(5));
        let counts = || {
            let requests = ns.requests_of("");
            [(&first, &pair[0]), (&second, &pair[1])].map(|(user, process)| {
                (
                    requests
                        .iter()
                        .filter(|request| request.user == *user && request.resource == "leases")
                        .count(),
                    Usage::of(process.id()),
                )
            })
        };
        let before = counts();
        sleep(IDLE);
        let after = counts();
        let minutes = IDLE.as_secs_f64() / 60.0;
        let requests = [0, 1].map(|index| (after[index].0 - before[index].0) as f64 / minutes);
        let wakes = [0, 1]
            .map(|index| (after[index].1.elector_wakes - before[index].1.elector_wakes) as f64 / minutes);
        let wakes =
            if peer == Peer::Ours { format!("{:.0} | {:.0}", wakes[0], wakes[1]) } else { "|".to_owned() };
        format!("{} | {:.1} | {:.1} | {wakes}", peer.name(), requests[0], requests[1])
    });
    vec![Table::new(
        "each minute | requests, leader | follower | wake-ups of the elector's thread, leader | follower",
        rows,
    )]
}

pub fn queries(_: &Cluster) -> Vec<Table> {
    let elector = Elector::builder("queries").lock(MemoryLock::new()).spawn().unwrap();
    let term = elector.wait_for_term().unwrap();
    fn nanoseconds<T>(call: impl Fn() -> T) -> f64 {
        let million = || {
            let start = Instant::now();
            for _ in 0..1_000_000 {
                let _ = black_box(call());
            }
            start.elapsed().as_secs_f64() * 1e3
        };
        (0..21).map(|_| million()).collect::<Samples>().median()
    }
    let rows = [
        ("`Instant::now()`", nanoseconds(Instant::now)),
        ("`is_leader()`", nanoseconds(|| elector.is_leader())),
        ("`Term::is_active()`", nanoseconds(|| term.is_active())),
    ];
    assert!(term.is_active());
    vec![Table::new(
        "call | median | ÷ a reading of the clock",
        rows.map(|(name, ns)| format!("{name} | {ns:.0} ns | {:.2}", ns / rows[0].1)),
    )]
}
