//! The guarantees, with real processes under real faults, on every lock.

use std::thread::sleep;

use rustix::process::Signal;
use serde_json::json;

use crate::harness::{
    Cluster, Namespace, Options, Proxy, assert_one_leader_at_a_time, eventually, micros, ms, secs,
    unix_micros, until,
};
use crate::locks::Lock;

/// Longer than any test waits, so whatever happens does not come from a poll, renewal or expiry.
pub const GLACIAL: &str = "--lease-duration 900s --renew-deadline 600s --retry-period 200s";
const LEASE: u128 = Namespace::LEASE.as_micros();

crate::on_every_lock!(a_role_without_watch_polls_and_says_so_once);
crate::with_every_lock_and_logger!(
    a_release_is_taken_up_through_the_watch,
    a_killed_leader_is_waited_out,
    a_paused_leader_does_no_work_when_it_wakes,
    a_leader_in_a_black_hole_stops_first_and_comes_back,
    lost_replies_and_dead_connections_do_not_cost_the_lead,
    a_follower_with_a_dead_watch_neither_steals_nor_sleeps,
    deletion_ends_the_term_and_is_waited_out,
    overwriting_ends_the_term_and_is_not_released,
    a_drain_longer_than_the_lease_holds_the_lock,
    twins_do_not_both_lead,
    twenty_race_for_a_new_lock,
);

fn a_release_is_taken_up_through_the_watch(lock: &Lock) {
    let mut all = vec![lock.leader("n0", GLACIAL)];
    for turn in 1..4 {
        let mut next = lock.candidate(&format!("n{turn}"), GLACIAL).follows(&format!("n{}", turn - 1));
        all[turn - 1].signal(if turn == 1 { Signal::INT } else { Signal::TERM });
        all[turn - 1].expect("stopped reason=shutdown");
        assert!(all[turn - 1].wait().success());
        next.leads();
        all.push(next);
    }
    assert_eq!(assert_one_leader_at_a_time(&all).len(), 4);
}

fn a_killed_leader_is_waited_out(lock: &Lock) {
    let mut a = lock.leader("a", "");
    let mut b = lock.candidate("b", "").follows("a");
    a.kill();
    let last_renewal = unix_micros(&lock.objects().last().unwrap().record()["renewTime"]);
    assert!(b.leads().at >= last_renewal + LEASE);
    assert_one_leader_at_a_time([&a, &b]);
}

fn a_paused_leader_does_no_work_when_it_wakes(lock: &Lock) {
    let mut a = lock.leader("a", "--drain 5s");
    let mut b = lock.candidate("b", "").follows("a");
    a.signal(Signal::STOP);
    b.leads();
    a.signal(Signal::CONT);
    a.expect("stopped reason=expired");
    a.expect("leader b");
    b.stop();
    a.leads();
    assert_eq!(assert_one_leader_at_a_time([&a, &b]).len(), 3);
}

fn a_leader_in_a_black_hole_stops_first_and_comes_back(lock: &Lock) {
    let proxy = Proxy::to(lock.cluster.port);
    let mut a = lock.leader("a", &lock.through(&proxy));
    let mut b = lock.candidate("b", "").follows("a");
    proxy.black_hole();
    a.expect("stopped reason=expired");
    b.leads();
    until("a to say why", || a.count("degraded") > 0);
    proxy.heal();
    a.expect("recovered");
    b.stop();
    a.leads();
    assert_eq!(a.count("degraded"), 1);
    assert_eq!(assert_one_leader_at_a_time([&a, &b]).len(), 3);
}

fn lost_replies_and_dead_connections_do_not_cost_the_lead(lock: &Lock) {
    let proxy = Proxy::to(lock.cluster.port);
    let timing = "--lease-duration 6s --renew-deadline 5s";
    let mut a = lock.leader("a", &format!("{} {timing}", lock.through(&proxy)));
    let mut b = lock.candidate("b", "").follows("a");
    for fault in
        [Proxy::lose_replies, Proxy::kill_silently, Proxy::cut, |proxy: &Proxy| proxy.delay_replies(ms(700))]
    {
        fault(&proxy);
        sleep(secs(6));
    }
    assert_eq!((a.lines("stopped"), b.count("leading")), (vec![], 0));
    proxy.delay_replies(ms(0));
    a.stop();
    b.leads();
    assert_one_leader_at_a_time([&a, &b]);
}

fn a_follower_with_a_dead_watch_neither_steals_nor_sleeps(lock: &Lock) {
    let proxy = Proxy::to(lock.cluster.port);
    let mut a = lock.leader("a", "");
    let mut b = lock.candidate("b", &lock.through(&proxy)).follows("a");
    until("b's watches", || proxy.open_connections() > lock.objects().len());
    proxy.kill_silently();
    sleep(Namespace::LEASE + secs(2));
    assert_eq!((a.count("stopped"), b.count("leading")), (0, 0));
    a.stop();
    b.leads();
    assert_one_leader_at_a_time([&a, &b]);
}

fn deletion_ends_the_term_and_is_waited_out(lock: &Lock) {
    let mut a = lock.leader("a", "");
    let mut b = lock.candidate("b", "").follows("a");
    a.signal(Signal::STOP); // So that it is the follower who acts first.
    let deleted = micros();
    for object in lock.objects().iter() {
        object.api.delete(Namespace::LOCK).unwrap();
    }
    assert!(b.leads().at >= deleted + LEASE);
    a.kill();
    b.stop();

    // A watch that starts after a deletion shows nothing, and only the next renewal would tell.
    let watches = || lock.requests_of("candidate").iter().filter(|request| request.verb == "watch").count();
    let before = watches();
    let mut c = lock.leader("c", GLACIAL);
    until("c's watches", || watches() >= before + lock.objects().len());
    lock.objects().last().unwrap().api.delete(Namespace::LOCK).unwrap();
    c.expect("stopped reason=deleted");
    c.leads();
    assert_eq!(assert_one_leader_at_a_time([&a, &b, &c]).len(), 4);
}

fn overwriting_ends_the_term_and_is_not_released(lock: &Lock) {
    for object in lock.objects() {
        let mut a = lock.leader("a", GLACIAL);
        object.overwrite("intruder", 900, None);
        a.expect("stopped reason=replaced");
        a.expect("leader intruder");
        a.stop();
        assert_eq!(object.record()["holderIdentity"], "intruder");
        object.overwrite("", 1, None);
    }
}

fn a_drain_longer_than_the_lease_holds_the_lock(lock: &Lock) {
    let mut a = lock.leader("a", "--drain 6s");
    let mut b = lock.candidate("b", "").follows("a");
    let asked = micros();
    a.stop();
    b.leads();
    let spans = assert_one_leader_at_a_time([&a, &b]);
    assert!(spans[0].last > asked + LEASE && spans[1].first > asked + secs(6).as_micros(), "{spans:?}");
}

fn a_role_without_watch_polls_and_says_so_once(lock: &Lock) {
    let account =
        lock.flag(json!({}), json!({ "token": lock.account("poller", &["get", "create", "update"]) }));
    let mut a = lock.leader("a", &format!("{account} --lease-duration 900s"));
    let mut b = lock.candidate("b", &account).follows("a");
    b.expect("! WARN *polling");
    let forbidden = || lock.requests_of("candidate").iter().filter(|request| request.code == 403).count();
    let before = forbidden();
    until("another try to watch", || forbidden() >= before + 2 * lock.objects().len());
    a.stop();
    b.leads();
    assert_eq!(
        (b.count(r#"! WARN *polling*grant the verb "watch""#), b.count("! "), b.count("degraded")),
        (1, 1, 0)
    );
    assert_one_leader_at_a_time([&a, &b]);
}

fn twins_do_not_both_lead(lock: &Lock) {
    let mut first = lock.leader("twin", "--no-release");
    let mut second = lock.candidate("twin", "").follows("twin");
    sleep(Namespace::LEASE + secs(1));
    assert_eq!((first.count("stopped"), second.count("leading")), (0, 0));
    first.stop();
    assert_eq!(lock.objects()[0].record()["holderIdentity"], "twin");
    second.leads();
    assert_one_leader_at_a_time([&first, &second]);
}

fn twenty_race_for_a_new_lock(lock: &Lock) {
    let timing = "--lease-duration 15s --renew-deadline 10s --retry-period 2s";
    let mut all: Vec<_> = (0..20).map(|index| lock.candidate(&format!("n{index}"), timing)).collect();
    for _ in 0..20 {
        let index = eventually("a leader", || {
            all.iter_mut().position(|candidate| candidate.next("working").is_some() && candidate.is_running())
        });
        all[index].stop();
    }
    assert_eq!(assert_one_leader_at_a_time(&all).len(), 20);
}

#[test]
fn every_lock_outlives_a_restart_of_the_api_server() {
    let cluster = Cluster::start(Options::default());
    let start = |kind: &str, timing: &str| {
        let namespace = cluster.namespace();
        let flags = format!("--lock {kind} {timing}");
        let mut a = namespace.candidate("a", &flags);
        a.leads();
        [a, namespace.candidate("b", &flags).follows("a")]
    };
    let kinds = ["leases", "configmaps", "endpoints", "configmapsleases", "endpointsleases"];
    let mut short = kinds.map(|kind| start(kind, ""));
    let mut long = kinds.map(|kind| start(kind, "--lease-duration 900s --renew-deadline 600s"));

    cluster.kill_server();
    for [a, b] in &mut short {
        until("the term to run out", || a.count("stopped reason=expired") == 1);
        until("both to say why", || [&*a, b].iter().all(|candidate| candidate.count("degraded") == 1));
    }
    cluster.start_server();
    for pair in &short {
        until("a new term", || pair.iter().map(|candidate| candidate.spans().len()).sum::<usize>() >= 2);
        until("both to recover", || pair.iter().all(|candidate| candidate.count("recovered") > 0));
        assert_one_leader_at_a_time(pair);
        assert!(pair.iter().all(|candidate| candidate.count("*grant the verb") == 0));
    }
    for [a, b] in &mut long {
        a.expect("recovered");
        assert_eq!(a.count("stopped"), 0);
        a.stop();
        b.leads();
        assert_one_leader_at_a_time([&*a, b]);
    }
}
