//! Two API servers and three etcd members, of which one server is sick. Everything here has the default timing.

use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::SeqCst;
use std::sync::{Arc, LazyLock, Mutex, MutexGuard};
use std::thread::sleep;

use kube_elect::controller::Informer;
use kube_elect::shards::Group;
use kube_elect::{Client, Elector};
use serde_json::{Value, json};

use crate::harness::{Cluster, Namespace, Options, PATIENCE, Proxy, secs, until};

/// The tests take turns, and each makes the first server sick.
fn redundant() -> (MutexGuard<'static, ()>, Namespace<'static>) {
    static CLUSTER: LazyLock<Cluster> =
        LazyLock::new(|| Cluster::start(Options { redundant: true, no_audit: true, ..Options::default() }));
    static TURN: Mutex<()> = Mutex::new(());
    let turn = TURN.lock().unwrap_or_else(|poisoned| poisoned.into_inner());
    (turn, CLUSTER.namespace())
}

/// A balancer for one client, which sends a set number of connections to the first server and the rest to the second.
struct Unlucky {
    client: Client,
    left: Arc<AtomicUsize>,
    _balancer: Proxy,
}

impl Unlucky {
    fn new(ns: &Namespace<'_>) -> Self {
        let ports = [0, 1].map(|index| ns.cluster.servers[index].port);
        let left = Arc::new(AtomicUsize::new(usize::MAX));
        let theirs = left.clone();
        let balancer = Proxy::balancing(move || {
            let is_unlucky = theirs.fetch_update(SeqCst, SeqCst, |left| left.checked_sub(1)).is_ok();
            if is_unlucky { ports[0] } else { ports[1] }
        });
        Self { client: ns.client_through(&balancer), left, _balancer: balancer }
    }
}

/// `unlucky` is how many new connections of each client still go to the sick server.
fn nothing_is_lost(ns: &Namespace<'_>, unlucky: usize, sicken: impl FnOnce()) {
    let ways = [(); 3].map(|()| Unlucky::new(ns));
    let elector = Elector::builder("lock").client(ways[0].client.clone()).spawn().unwrap();
    let term = elector.wait_for_term().unwrap();
    let member = Group::builder("group", 2).client(ways[1].client.clone()).spawn().unwrap();
    let shards = [(); 2].map(|()| member.wait_for_shard().unwrap());
    let informer = Informer::spawn(ways[2].client.api::<Value>("v1", "configmaps")).unwrap();
    informer.wait_for_sync(PATIENCE).unwrap();
    sleep(secs(3));

    let maps = ns
        .cluster
        .admin_at(ns.cluster.servers[1].port)
        .api::<Value>("v1", "configmaps")
        .in_namespace(&ns.name);
    for way in &ways {
        way.left.store(unlucky, SeqCst);
    }
    sicken();
    maps.create(&json!({ "metadata": { "name": "new" } })).unwrap();
    sleep(secs(22)); // A rolling group's claim covers its shards for 20 s.
    until("the informer to see the change", || informer.list().len() == 1);
    assert!(term.is_active(), "{:?}", term.reason());
    assert!(shards.iter().all(|(_, term)| term.is_active()));
}

#[test]
fn a_frozen_server_costs_no_term_and_hides_no_change() {
    let (_turn, ns) = redundant();
    let server = &ns.cluster.servers[0];
    let result = std::panic::catch_unwind(std::panic::AssertUnwindSafe(|| {
        nothing_is_lost(&ns, 6, || server.process.freeze())
    }));
    server.process.thaw();
    result.unwrap();
}

#[test]
fn a_server_that_is_cut_off_from_etcd_costs_no_term_and_hides_no_change() {
    let (_turn, ns) = redundant();
    let server = &ns.cluster.servers[0];
    let result = std::panic::catch_unwind(std::panic::AssertUnwindSafe(|| {
        nothing_is_lost(&ns, 4, || server.cut_off_from_etcd())
    }));
    server.reconnect_to_etcd();
    ns.cluster.restart(server);
    result.unwrap();
}

#[test]
fn a_draining_server_fails_no_request_while_another_can_be_reached() {
    let (_turn, ns) = redundant();
    let server = &ns.cluster.servers[0];
    let sound = ns.cluster.admin_at(ns.cluster.servers[1].port);
    let leader = Elector::builder("lock").client(sound).namespace(&ns.name).spawn().unwrap();
    let term = leader.wait_for_term().unwrap();
    let way = Unlucky::new(&ns);
    let follower = Elector::builder("lock").client(way.client.clone()).spawn().unwrap();
    let request = server.begin_a_request();
    sleep(secs(3));

    way.left.store(3, SeqCst);
    server.process.terminate();
    let probe =
        ns.cluster.admin_at(server.port).api::<Value>("v1", "namespaces").all_namespaces().timeout(secs(1));
    until("the server to drain", || probe.get("default").is_err_and(|error| error.status() == Some(429)));
    drop((term, leader));
    let taken = follower.wait_for_term_timeout(PATIENCE).unwrap();
    let failures = follower.metrics().failed_requests;
    drop(request);
    ns.cluster.restart(server);
    assert_eq!((taken.is_some(), failures, way.left.load(SeqCst)), (true, 0, 0));
}
