//! Deputies, in real processes. The long lease is over four minutes here, so a successor that comes within a test's
//! patience was a deputy.

use std::net::UdpSocket;
use std::process::Command;
use std::thread::sleep;
use std::time::Instant;

use kube_elect::lock::MemoryLock;
use kube_elect::routing::Router;
use kube_elect::{Elector, LockKind, StopReason};
use rustix::process::Signal;
use serde_json::{Value, json};

use crate::harness::{
    Cluster, Namespace, Options, Process, Proxy, Usage, assert_one_leader_at_a_time, example, ms, output,
    secs, until,
};
use crate::program;

pub const ON: &str = "--deputies 127.0.0.1:0";

fn roster(ns: &Namespace<'_>) -> Value {
    let lease = ns.leases().get(Namespace::LOCK).unwrap();
    let claim = lease["metadata"]["annotations"]["kube-elect/claim"].as_str().unwrap();
    serde_json::from_str::<Value>(claim).unwrap()["deputies"].take()
}

#[track_caller]
pub fn until_listed(ns: &Namespace<'_>, wanted: &[&str]) {
    until(&format!("the deputies {wanted:?}"), || {
        let listed = roster(ns)["listed"].take();
        let mut names: Vec<_> =
            listed.as_array().into_iter().flatten().map(|it| it["identity"].as_str().unwrap()).collect();
        names.sort_unstable();
        names == wanted
    });
}

/// The first leads, and the others are its deputies.
fn start<const N: usize>(ns: &Namespace<'_>, flags: [&str; N]) -> [Process; N] {
    let names = ["a", "b", "c"];
    let start = |index: usize| {
        let mut process = ns.candidate(names[index], flags[index]);
        process.expect(if index == 0 { "working" } else { "leader a" });
        process
    };
    let all = std::array::from_fn(start);
    until_listed(ns, &names[1..N]);
    all
}

#[test]
fn a_term_outlasts_a_frozen_server_a_frozen_etcd_and_a_restart() {
    let cluster = Cluster::start(Options { no_audit: true, ..Options::default() });
    let ns = cluster.namespace();
    // A server that is starting refuses this account at first.
    let account =
        ns.flag(json!({}), json!({ "token": ns.account("app", &["get", "create", "update", "watch"]) }));
    let [mut a, b] = start(&ns, [&*format!("{ON} {account}"); 2]);
    let before = roster(&ns);
    let restart = |cluster: &Cluster, span| (cluster.kill_server(), sleep(span), cluster.start_server()).2;
    for outage in [Cluster::freeze_server, Cluster::freeze_etcd, restart] {
        outage(&cluster, secs(8));
        a.expect("degraded the term goes on for up to 1* s more, on the promises of its deputies");
        a.expect("recovered");
    }
    assert_eq!((a.count("stopped"), roster(&ns)), (0, before));
    assert_eq!(assert_one_leader_at_a_time([&a, &b]).len(), 1);
}

#[test]
fn a_deputy_replaces_a_dead_leader_and_its_own_death_or_freeze_costs_nothing() {
    let ns = Cluster::shared().namespace();
    let [mut a, mut b, mut c] = start(&ns, [ON; 3]);
    let status = output(&mut ns.program("", "status"));
    assert!(status.contains("DEPUTIES") && (status.contains("b,c") || status.contains("c,b")), "{status}");
    c.signal(Signal::STOP);
    until_listed(&ns, &["b"]);
    c.signal(Signal::CONT);
    until_listed(&ns, &["b", "c"]);
    c.kill();
    until_listed(&ns, &["b"]);
    assert_eq!(a.count("stopped"), 0);
    a.kill();
    b.leads();

    let mut d = ns.candidate("d", ON);
    until_listed(&ns, &["d"]);
    d.kill();
    until("the usual lease", || {
        ns.leases().get(Namespace::LOCK).unwrap()["spec"]["leaseDurationSeconds"] == 4
    });
    assert_eq!(assert_one_leader_at_a_time([&a, &b, &c, &d]).len(), 2);
}

#[test]
fn client_go_and_a_new_pod_stay_out_until_the_leader_alone_has_lost_the_server_for_long() {
    let ns = Cluster::shared().namespace();
    let proxies = [(); 2].map(|()| Proxy::to(ns.cluster.port));
    let flags = proxies.each_ref().map(|proxy| format!("{ON} {}", ns.through(proxy)));
    let [mut a, mut b] = start(&ns, [&*flags[0], &flags[1]]);
    let mut go = ns.go_candidate(&["kube-scheduler"], "");
    go.expect("! *ttempting to acquire");
    let stranger = ns.candidate("stranger", "").follows("a");
    proxies.iter().for_each(Proxy::black_hole);
    sleep(Namespace::LEASE * 2);
    assert_eq!(
        (a.count("stopped"), stranger.count("leading"), go.count("! *uccessfully acquired")),
        (0, 0, 0)
    );
    proxies[1].heal();
    a.expect("stopped reason=expired");
    b.leads();
    assert_one_leader_at_a_time([&a, &b, &stranger]);
}

#[test]
fn priority_a_transfer_a_lifeline_and_a_stop_with_no_release_all_move_the_lead() {
    let ns = Cluster::shared().namespace();
    let [mut a, mut b] = start(&ns, [ON, &format!("{ON} --lifeline dir")]);
    ns.elector("caller").transfer(Some("b"), secs(30)).unwrap();
    b.leads();
    until_listed(&ns, &["a"]);
    // With its deputy gone too, only the lifeline can spare the restart the long lease.
    a.signal(Signal::STOP);
    [&mut b, &mut a].into_iter().for_each(Process::kill);
    let mut again = ns.candidate("b", &format!("{ON} --lifeline dir"));
    again.leads();

    let mut higher = ns.candidate("higher", &format!("{ON} --priority 1 --no-release"));
    higher.leads();
    until_listed(&ns, &["b"]);
    higher.stop();
    let lease = ns.leases().get(Namespace::LOCK).unwrap();
    assert_eq!(lease["spec"]["leaseDurationSeconds"], 4);
    again.leads();
    assert_eq!(assert_one_leader_at_a_time([&a, &b, &again, &higher]).len(), 5);
}

#[test]
fn a_long_wait_names_its_remedy_and_force_unlock_ends_it_but_spares_a_live_holder() {
    let ns = Cluster::shared().namespace();
    let [mut a, mut b] = start(&ns, [ON; 2]);
    let mut c =
        Process::spawn("c", ns.example("candidate", "c", "--tick 10ms").env("RUST_LOG", "info")).follows("a");
    for (holder, refusal) in [("a", "is renewing the lock"), ("b", "the holder is \"a\"")] {
        let said = ns.program("", &format!("force-unlock --name lock {holder}")).output().unwrap();
        assert!(
            !said.status.success() && String::from_utf8_lossy(&said.stderr).contains(refusal),
            "{said:?}"
        );
    }
    a.signal(Signal::STOP);
    b.kill();
    a.kill();
    c.expect("! WARN *\"a\" holds the long lease*kube-elect force-unlock --name lock -n * a");
    let status: Value = serde_json::from_str(&program::output(&ns, "status -o json")).unwrap();
    assert!(status[0]["secondsLeft"].as_u64() > Some(200), "{status}");
    program::output(&ns, "force-unlock --name lock a");
    c.leads();
    until("the log line", || c.count("! INFO *leading, with token *, after \"a\" (force-unlock)") == 1);
    assert!(program::output(&ns, "status lock").contains("a (force-unlock)"));
    assert_one_leader_at_a_time([&a, &b, &c]);
}

#[test]
fn the_long_lease_is_not_waited_out_by_a_restart_in_place_nor_after_a_deputy_has_left() {
    let ns = Cluster::shared().namespace();
    let address = UdpSocket::bind("127.0.0.1:0").unwrap().local_addr().unwrap();
    let in_place = format!("--deputies {address}");
    let [mut a, mut b] = start(&ns, [&in_place, ON]);
    a.signal(Signal::STOP);
    b.kill();
    a.kill();
    let mut again = ns.candidate("again", &in_place);
    again.leads();

    let mut leaving = ns.candidate("leaving", ON);
    until_listed(&ns, &["leaving"]);
    again.kill();
    leaving.stop();
    let mut new = ns.candidate("new", ON);
    new.leads();
    assert_one_leader_at_a_time([&a, &b, &again, &leaving, &new]);
}

#[test]
fn a_deputy_that_is_dropped_stays_until_it_has_cut_a_dead_leaders_long_lease_short() {
    let ns = Cluster::shared().namespace();
    let mut a = ns.candidate("a", &format!("{ON} --lease-duration 8s --renew-deadline 6s --failover 7s"));
    a.leads();
    let b = ns.elector("b").deputies("127.0.0.1:0").spawn().unwrap();
    until_listed(&ns, &["b"]);
    sleep(secs(1));
    a.kill();
    drop(b);
    let seconds = ns.leases().get(Namespace::LOCK).unwrap()["spec"]["leaseDurationSeconds"].as_u64();
    assert!(matches!(seconds, Some(1..=8)), "{seconds:?}");
}

#[test]
fn the_failover_is_no_shorter_than_the_lifelines_delay() {
    let ns = Cluster::shared().namespace();
    let builder =
        ns.elector("a").deputies("127.0.0.1:0").lifeline(ns.dir.join("dir")).lifeline_delay(secs(3));
    let elector = builder.spawn().unwrap();
    until("a term", || elector.metrics().leading);
    assert_eq!(roster(&ns)["quickMillis"], 3750);
}

#[test]
fn a_datagram_that_cannot_be_sent_is_reported_with_its_cause() {
    let ns = Cluster::shared().namespace();
    let [mut a, _b] = start(&ns, [ON; 2]);
    offer_from(&ns, "[::1]:9");
    a.expect("! WARN cannot send a datagram*[::1]:9*one IP family");
}

/// Offers a deputy with that address.
fn offer_from(ns: &Namespace<'_>, address: &str) {
    let lease = ns.leases().get(Namespace::LOCK).unwrap();
    let claim: Value =
        serde_json::from_str(lease["metadata"]["annotations"]["kube-elect/claim"].as_str().unwrap()).unwrap();
    let offer = json!({
        "tenure": claim["tenure"], "elector": "00000000000000ff", "identity": "x", "key": "", "test": 0,
        "address": address,
    });
    ns.kubectl(&format!("annotate --overwrite lease {} kube-elect/offer={offer}", Namespace::LOCK));
}

#[test]
fn junk_and_replays_at_the_port_get_no_answer_and_change_nothing() {
    let ns = Cluster::shared().namespace();
    let [a, mut b] = start(&ns, [ON; 2]);
    // We offer ourselves at a socket of the test's, to be sent a real ping.
    let socket = UdpSocket::bind("127.0.0.1:0").unwrap();
    let before = roster(&ns);
    offer_from(&ns, &socket.local_addr().unwrap().to_string());
    let mut ping = [0; 100];
    socket.set_read_timeout(Some(secs(30))).unwrap();
    assert_eq!(socket.recv(&mut ping).unwrap(), 100);

    let sender = UdpSocket::bind("127.0.0.1:0").unwrap();
    let mut rng = fastrand::Rng::with_seed(1);
    let lines = a.count("! ") + b.count("! ");
    let memory = [&a, &b].map(|it| Usage::of(it.id()).anonymous);
    for round in 0..4000 {
        let peer = [&before["leader"], &before["listed"][0]][round % 2];
        let mut bytes = ping.to_vec();
        match rng.u8(..4) {
            0 => bytes.resize(rng.usize(..9000), 7),
            1 => bytes[12..20].copy_from_slice(
                &u64::from_str_radix(peer["elector"].as_str().unwrap(), 16).unwrap().to_be_bytes(),
            ),
            2 => rng.fill(&mut bytes),
            _ => {}
        }
        sender.send_to(&bytes, peer["address"].as_str().unwrap()).unwrap();
        sleep(ms(round as u64 % 2));
    }
    sender.set_read_timeout(Some(ms(500))).unwrap();
    assert!(sender.recv(&mut ping).is_err());
    assert_eq!((roster(&ns), a.count("stopped"), a.count("! ") + b.count("! ")), (before, 0, lines));
    assert!(
        [&a, &b].iter().zip(memory).all(|(it, before)| Usage::of(it.id()).anonymous < before + (1 << 20))
    );
    b.stop();
}

#[test]
fn a_request_under_a_term_goes_on_while_the_term_does_and_no_longer() {
    let ns = Cluster::shared().namespace();
    let timing = kube_elect::Timing::new(secs(30), secs(20), secs(1)).unwrap();
    let leader = ns.elector("a").timing(timing).deputies("127.0.0.1:0").spawn().unwrap();
    let term = leader.wait_for_term().unwrap();
    let deputy = ns.elector("b").deputies("127.0.0.1:0").spawn().unwrap();
    until("a short term", || term.valid_for() <= secs(2) && leader.metrics().deputies == Some(1));
    assert!(kube_elect::Metrics::prometheus(&[leader.metrics()]).contains("\nkube_elect_ride_left_seconds{"));

    let proxy = Proxy::to(ns.cluster.port);
    let api = ns.client_through(&proxy).api::<Value>("coordination.k8s.io/v1", "leases").tied_to(&term);
    api.get(Namespace::LOCK).unwrap();
    proxy.delay_replies(secs(3));
    api.get(Namespace::LOCK).unwrap();

    proxy.lose_replies();
    let began = Instant::now();
    let error = std::thread::scope(|scope| {
        let request = scope.spawn(|| api.get(Namespace::LOCK).unwrap_err());
        sleep(ms(500));
        ns.leases().delete(Namespace::LOCK).unwrap();
        request.join().unwrap()
    });
    assert!(error.to_string().ends_with("its term has ended") && began.elapsed() < secs(20), "{error}");
    assert_eq!(term.reason(), Some(StopReason::Deleted));
    drop((term, deputy));
}

#[test]
fn the_reconciler_and_the_route_go_on_through_an_outage_of_the_lock() {
    use kube_elect::controller::{Informer, Next, Reconciler};
    let ns = Cluster::shared().namespace();
    let lock = MemoryLock::new();
    let elector = |name| ns.elector(name).lock(lock.clone()).deputies("127.0.0.1:0").spawn().unwrap();
    let leader = elector("a");
    let term = leader.wait_for_term().unwrap();
    let _deputy = elector("b");
    let service =
        json!({ "metadata": { "name": "web" }, "spec": { "clusterIP": "None", "ports": [{ "port": 80 }] } });
    ns.api("v1", "services").create(&service).unwrap();
    let _router = Router::spawn(&leader, &ns.client, "web", "192.0.2.1".parse().ok()).unwrap();
    until("a deputy", || leader.metrics().deputies == Some(1));
    lock.cut_off();
    assert!(term.sleep(Namespace::LEASE + secs(1)));

    let maps = ns.api("v1", "configmaps");
    maps.create(&json!({ "metadata": { "name": "work" } })).unwrap();
    let reconciler = Reconciler::new(&Informer::spawn(maps.clone()).unwrap());
    let slice = ns.api("discovery.k8s.io/v1", "endpointslices").get("web-leader").unwrap();
    assert_eq!(slice["endpoints"][0]["addresses"][0], "192.0.2.1");
    reconciler
        .run(&leader, |cx, map| {
            cx.api(map).delete("work")?;
            lock.heal();
            leader.shutdown();
            Ok(Next::Done)
        })
        .unwrap();
    assert!(maps.get("work").unwrap_err().is_not_found());
    drop(term);
}

#[test]
fn run_keeps_its_command_and_serve_promises_no_more_than_is_left() {
    let ns = Cluster::shared().namespace();
    let proxy = Proxy::to(ns.cluster.port);
    let flags = format!("{ON} {} --http :0 --valid-for 1800ms", ns.through(&proxy));
    let mut a = program::run(&ns, "a", &flags, "echo started; exec sleep 600");
    let at = program::address(&mut a);
    a.expect("started");
    let _b = Process::spawn("b", &mut ns.program("b", &format!("serve {flags}")));
    until_listed(&ns, &["b"]);
    proxy.black_hole();
    sleep(Namespace::LEASE * 2);
    let answer = program::get(&at, "/leader").1;
    assert!((1..=1800).contains(&answer["validForMs"].as_u64().unwrap()), "{answer}");
    assert_eq!((a.count("started"), a.count("! *stopped leading")), (1, 0));
    assert!(program::get(&at, "/metrics").1.as_str().unwrap().contains("\nkube_elect_deputies{"));
}

#[test]
fn settings_that_do_not_fit_are_refused_with_the_reason() {
    let taken = UdpSocket::bind("127.0.0.1:0").unwrap();
    let ns = Cluster::shared().namespace();
    let plain = Elector::builder("lock");
    let with = || ns.elector("a").deputies("127.0.0.1:0");
    for (builder, reason) in [
        (with().lock_kind(LockKind::ConfigMaps), "a Lease only"),
        (with().lock(Box::new(MemoryLock::new())), "a Lease only"),
        (with().coordinated("1.0.0", "1.0.0"), "exclude each other"),
        (with().failover(secs(5)), "to the lease duration (4s)"),
        (
            with().timing(kube_elect::Timing::new(secs(900), secs(10), secs(2)).unwrap()),
            "would last under 50ms",
        ),
        (with().ride_out(std::time::Duration::MAX), "a day or less"),
        (with().deputies(taken.local_addr().unwrap().to_string()), "cannot listen"),
        (plain.lock(MemoryLock::new()).failover(secs(1)), "give their address too"),
    ] {
        let error = builder.spawn().unwrap_err().to_string();
        assert!(error.contains(reason), "{error}");
    }
}

#[test]
fn the_example_rides_out_an_outage_with_no_cluster() {
    let ns = Cluster::shared().namespace();
    let mut outage = Process::spawn("outage", ns.command(example("outage")).env("KUBECONFIG", "absent"));
    assert!(outage.wait().success());
    assert_eq!(
        ["alpha still leads", "alpha stopped (expired)", "beta leads"].map(|line| outage.count(line)),
        [8, 1, 1]
    );
}

#[test]
fn partitions_in_a_network_of_the_tests_own() {
    let mut command = Command::new("unshare");
    command.args(["--map-root-user", "--net"]).arg(std::env::current_exe().unwrap());
    let said =
        output(command.args(["--ignored", "--exact", "deputies::partitions"]).env("IN_OWN_NETWORK", "1"));
    assert!(said.contains("1 passed"), "{said}");
}

/// The kernel's routing drops the packets. Each candidate has an address of its own on the loopback device.
#[test]
#[ignore = "the test above runs it in a network namespace"]
fn partitions() {
    assert!(std::env::var_os("IN_OWN_NETWORK").is_some(), "it would change this machine's routes");
    let ip = |args: String| _ = output(Command::new("ip").args(args.split(' ')));
    ip("link set lo up".to_owned());
    let cluster = Cluster::start(Options { no_audit: true, ..Options::default() });
    let run = |family: &str, hosts: [&str; 3]| {
        let ns = cluster.namespace();
        // Local addresses are looked up before any rule, unless that lookup is moved.
        for rule in ["add pref 100 lookup local", "del pref 0"] {
            ip(format!("{family} rule {rule}"));
        }
        for host in hosts {
            ip(format!("{family} address add {host} dev lo"));
        }
        let partition = |verb: &str, one: usize, other: usize| {
            for (from, to) in [(hosts[one], hosts[other]), (hosts[other], hosts[one])] {
                ip(format!("{family} rule {verb} pref 10 from {from} to {to} blackhole"));
            }
        };
        let address = |index: usize| std::net::SocketAddr::new(hosts[index].parse().unwrap(), 4041);
        let proxy = Proxy::to(cluster.port);
        let flags = [0, 1, 2].map(|index| format!("--deputies {}", address(index)));

        partition("add", 0, 1);
        let mut a = ns.candidate("a", &format!("{} {}", flags[0], ns.through(&proxy)));
        a.leads();
        let mut b = ns.candidate("b", &flags[1]);
        a.expect("! *allow UDP port 4041");
        assert_eq!(roster(&ns)["long"], false);
        partition("del", 0, 1);
        let c = ns.candidate("c", &flags[2]);
        until_listed(&ns, &["b", "c"]);

        partition("add", 0, 2);
        until_listed(&ns, &["b"]);
        assert_eq!((a.count("stopped"), a.count("! *allow UDP")), (0, 1));

        proxy.black_hole();
        partition("add", 0, 1);
        a.expect("stopped reason=expired");
        b.leads();
        assert_eq!(assert_one_leader_at_a_time([&a, &b, &c]).len(), 2);
    };
    std::thread::scope(|scope| {
        scope.spawn(|| run("-4", ["10.9.0.1", "10.9.0.2", "10.9.0.3"]));
        run("-6", ["fd00::1", "fd00::2", "fd00::3"]);
    });
}
