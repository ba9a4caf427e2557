//! A server that is sick, slow or busy, and a process that has run out of something.

use std::os::unix::fs::PermissionsExt;
use std::os::unix::process::CommandExt;
use std::process::Command;
use std::sync::Arc;
use std::sync::atomic::Ordering::SeqCst;
use std::sync::atomic::{AtomicBool, AtomicUsize};
use std::thread::{self, sleep};
use std::time::{Duration, Instant};

use kube_elect::Timing;
use serde_json::json;

use crate::harness::{
    ADMIN_TOKEN, Cluster, Gateway, Namespace, Process, Proxy, Usage, eventually, example, ms, output, secs,
    until,
};
use crate::informer::put;

/// Holds each write up for so long, once the flag is set.
fn with_slow_writes(ns: &Namespace<'_>, delay: Duration) -> (Gateway, Arc<AtomicBool>) {
    let slow = Arc::<AtomicBool>::default();
    let is_slow = slow.clone();
    let gateway = Gateway::new(ns, move |request| {
        if request.line.starts_with("PUT") && is_slow.load(SeqCst) {
            sleep(delay);
        }
        None
    });
    (gateway, slow)
}

#[test]
fn open_connections_that_keep_failing_are_left() {
    let ns = Cluster::shared().namespace();
    let sick = Arc::<AtomicUsize>::default();
    let below = sick.clone();
    let gateway = Gateway::new(&ns, move |request| {
        Gateway::UNAVAILABLE.filter(|_| request.connection < below.load(SeqCst))
    });
    let mut a = ns.candidate("a", &gateway.flag);
    a.leads();
    sleep(secs(1));
    sick.store(gateway.connections(), SeqCst);
    sleep(Namespace::LEASE * 2);
    assert!(gateway.connections() > sick.load(SeqCst));
    assert_eq!(a.count("stopped"), 0);
}

#[test]
fn a_failed_call_costs_no_connection_but_its_own() {
    let ns = Cluster::shared().namespace();
    let gateway = Gateway::new(&ns, |request| {
        sleep(ms(500)); // So that calls overlap, and each needs a connection.
        request.line.contains("/broken ").then_some("no HTTP")
    });
    let maps = gateway.client.api::<serde_json::Value>("v1", "configmaps");
    let ten_at_once =
        || thread::scope(|scope| (0..10).for_each(|_| _ = scope.spawn(|| maps.list().unwrap())));
    ten_at_once();
    maps.get("broken").unwrap_err();
    ten_at_once();
    assert!(gateway.connections() <= 12, "{}", gateway.connections());
}

#[test]
fn slow_writes_take_at_most_eight_sockets() {
    let ns = Cluster::shared().namespace();
    let repeats = Arc::<AtomicUsize>::default();
    let counted = repeats.clone();
    let under_way = AtomicUsize::new(0);
    let gateway = Gateway::new(&ns, move |request| {
        if request.line.starts_with("PUT") {
            if under_way.fetch_add(1, SeqCst) > 0 {
                counted.fetch_add(1, SeqCst);
            }
            // That is over twice the retry period, so a write is repeated although the last one was slow too.
            sleep(ms(600));
            under_way.fetch_sub(1, SeqCst);
        }
        None
    });
    let mut a = ns.candidate("a", &format!("{} --retry-period 200ms", gateway.flag));
    a.leads();
    let others = Usage::of(a.id()).sockets.saturating_sub(2); // Its own, for signals.
    until("many second attempts", || {
        assert!(Usage::of(a.id()).sockets <= others + 8);
        repeats.load(SeqCst) > 30
    });
    assert_eq!(a.count("stopped"), 0);
}

#[test]
fn a_term_that_slow_writes_will_cost_is_first_told_to_be_at_risk() {
    let ns = Cluster::shared().namespace();
    let (gateway, slow) = with_slow_writes(&ns, ms(1800));
    let mut a = ns.candidate("a", &format!("{} --events", gateway.flag));
    a.leads();
    slow.store(true, SeqCst);
    a.expect("degraded the term is at risk*answers slowly");
    a.expect("stopped reason=expired");
    a.expect("! WARN *stopped leading (expired)");
    let events = ns.api("v1", "events");
    let loss =
        eventually("the Event", || events.list().unwrap().into_iter().find(|e| e["type"] == "Warning"));
    assert!(
        loss["message"].as_str().unwrap().starts_with("a stopped leading (expired), with token "),
        "{loss}"
    );
    slow.store(false, SeqCst);
    a.expect("recovered");
}

#[test]
fn a_lock_that_others_keep_editing_is_named_as_the_cause() {
    let ns = Cluster::shared().namespace();
    let (gateway, slow) = with_slow_writes(&ns, ms(300));
    let mut a = ns.candidate("a", &format!("{} --lock configmaps", gateway.flag));
    a.leads();
    slow.store(true, SeqCst);
    until("a report", || {
        put(&ns.api("v1", "configmaps"), Namespace::LOCK, &fastrand::u64(..).to_string());
        a.count("degraded *others edit the lock's object") > 0
    });
}

#[test]
fn a_passing_outage_is_not_sat_out_on_the_scale_of_a_long_lease() {
    let ns = Cluster::shared().namespace();
    let refusals = AtomicUsize::new(0);
    let gateway =
        Gateway::new(&ns, move |_| Gateway::UNAVAILABLE.filter(|_| refusals.fetch_add(1, SeqCst) < 4));
    let timing = Timing::new(secs(3600), secs(1800), secs(900)).unwrap();
    let elector = ns.elector("a").client(gateway.client.clone()).timing(timing).spawn().unwrap();
    until("a term", || elector.metrics().leading);
}

#[test]
fn a_refusal_that_passes_is_not_reported() {
    let ns = Cluster::shared().namespace();
    let first = std::sync::OnceLock::new();
    let gateway = Gateway::new(&ns, move |_| {
        (first.get_or_init(Instant::now).elapsed() < ms(800)).then_some("403 Forbidden")
    });
    let mut a = ns.candidate("a", &gateway.flag);
    a.leads();
    assert_eq!(a.count("*grant the verb"), 0);
}

/// A leader whose limits we can lower: root has none on threads.
fn unprivileged_leader(ns: &Namespace<'_>, proxy: &Proxy) -> (Process, impl Fn(&str) + use<>) {
    const NOBODY: u32 = 65534;
    let demote = |mut command: Command| {
        if rustix::process::geteuid().is_root() {
            command.uid(NOBODY).gid(NOBODY);
        }
        command
    };
    let cluster = json!({ "server": proxy.url("https"), "certificate-authority": ns.write("ca", ns.cluster.pki.read("ca.crt")) });
    let usual = ns.example("candidate", "a", &ns.flag(cluster, json!({ "token": ADMIN_TOKEN })));
    let copy = ns.dir.join("candidate");
    output(Command::new("cp").arg(example("candidate")).arg(&copy));
    std::fs::set_permissions(&ns.cluster.pki.0, PermissionsExt::from_mode(0o755)).unwrap();
    let mut leader = Process::spawn("a", demote(ns.command(copy)).args(usual.get_args()));
    leader.expect("leading");
    let id = leader.id().to_string();
    (leader, move |limit| _ = output(demote(Command::new("prlimit")).args(["--pid", &id, limit])))
}

#[test]
fn a_process_that_can_start_no_thread_still_warns_of_its_loss() {
    let ns = Cluster::shared().namespace();
    let proxy = Proxy::to(ns.cluster.port);
    let (mut a, limit) = unprivileged_leader(&ns, &proxy);
    limit("--nproc=1:");
    a.expect("! WARN *cannot start a thread");
    a.expect("! WARN *stopped leading (expired)");
}

#[test]
fn a_process_with_no_descriptor_left_does_not_blame_the_server() {
    let ns = Cluster::shared().namespace();
    let proxy = Proxy::to(ns.cluster.port);
    let (mut a, limit) = unprivileged_leader(&ns, &proxy);
    limit("--nofile=3:");
    proxy.cut();
    a.expect("degraded *raise its limit on open files");
    assert_eq!(a.count("*check that the API server"), 0);
}
