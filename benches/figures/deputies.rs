//! Deputies beside client-go and our plain elector: outages, a lost node, and the cost at rest.

use std::thread::sleep;

use serde_json::json;

use crate::floor::Floor;
use crate::harness::{Cluster, Usage, micros, ms, secs};
use crate::peers::Peer;
use crate::report::{Samples, Table, milliseconds};
use crate::speed::side_by_side;
use crate::successions::until_it_has_a_deputy;

const DEPUTIES: Peer = Peer::Deputies("3s");
const THREE: [Peer; 3] = [DEPUTIES, Peer::Ours, Peer::ClientGo];
/// In seconds. The last is the default ride-out.
const OUTAGES: [u64; 3] = [7, 11, 180];

pub fn measure(cluster: &Cluster) -> Vec<Table> {
    let mut floor = Floor::new(&cluster.namespace());
    let floor = Samples::from_iter((0..25).map(|_| (sleep(ms(100)), floor.hand_over()).1)).median();
    let (lost, rest) = std::thread::scope(|scope| {
        let rest = scope.spawn(|| at_rest(cluster));
        (lost_node(cluster, floor), rest.join().unwrap())
    });
    vec![lost, rest, outages(cluster)]
}

fn lost_node(cluster: &Cluster, floor: f64) -> Table {
    let row = |(peer, failover): (Peer, Option<f64>)| {
        let one = |run: u64| {
            let ns = cluster.namespace();
            let mut leader = peer.leader(&ns, "kubeconfig");
            let mut follower = peer.follower(&ns, "kubeconfig");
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
        let ns = cluster.namespace();
        let user = format!("resting-{index}");
        let kubeconfig =
            ns.write("leader", ns.config(json!({}), cluster.pki.administrator(&user)).to_string());
        let leader = peer.leader(&ns, &kubeconfig);
        let _followers = [(); 2].map(|()| peer.follower(&ns, "kubeconfig"));
        sleep(secs(5));
        let requests =
            || cluster.requests(&user).iter().filter(|request| request.resource == "leases").count();
        let before = requests();
        let usage = Usage::of(leader.id());
        sleep(secs(120));
        let now = (0..5)
            .map(|_| (sleep(ms(20)), Usage::of(leader.id())).1)
            .min_by_key(|usage| usage.threads)
            .unwrap();
        let rate = (requests() - before) as f64 / 2.0;
        let cpu = (now.cpu - usage.cpu).as_secs_f64() / 1.2;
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
