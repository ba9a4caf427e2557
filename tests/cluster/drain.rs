//! The lock does not move under running work. The grace is 20 s at any timing, so these take that long.

use std::thread::{self, sleep};
use std::time::Instant;

use kube_elect::controller::{Informer, Next, Reconciler};
use kube_elect::crossbeam_channel::{bounded, unbounded};
use kube_elect::shards::Group;
use kube_elect::{Outcome, Replica, Timing};
use serde_json::{Value, json};

use crate::harness::{
    Cluster, Namespace, PATIENCE, Proxy, assert_one_leader_at_a_time, eventually, ms, secs, until,
};
use crate::informer::put;
use crate::program;

fn member(ns: &Namespace<'_>, identity: &str) -> kube_elect::shards::Builder {
    let timing = Timing::new(Namespace::LEASE, secs(3), ms(500)).unwrap();
    Group::builder(Namespace::LOCK, 1).client(ns.client.clone()).identity(identity).timing(timing)
}

#[test]
fn overdue_work_fails_join_and_then_liveness_and_keeps_the_lock() {
    let ns = Cluster::shared().namespace();
    let elector = ns.elector("a").spawn().unwrap();
    let handle = elector.handle();
    let term = elector.wait_for_term().unwrap();
    let mut b = ns.candidate("b", "").follows("a");
    let began = Instant::now();
    elector.shutdown();
    let error = elector.join().unwrap_err().to_string();
    assert!(error.starts_with("work still holds the term") && began.elapsed() >= secs(20), "{error}");
    assert!(term.expired().recv_timeout(PATIENCE).unwrap_err().is_disconnected());
    until("liveness to fail", || handle.health().is_err());
    assert!(began.elapsed() >= secs(20) + Namespace::LEASE);
    sleep(Namespace::LEASE);
    assert_eq!(b.count("leading"), 0);
    drop(term);
    b.leads();
}

#[test]
fn a_running_reconcile_keeps_its_lock_or_its_shard_and_can_still_write() {
    let reconcile_under = |is_group: bool| {
        let ns = Cluster::shared().namespace();
        put(&ns.api("v1", "configmaps"), "slow", "1");
        let (began, calls) = unbounded();
        let (finish, finished) = bounded::<()>(0);
        let start = |name: &'static str| {
            let replica: Box<dyn Replica> = match is_group {
                true => Box::new(member(&ns, name).build().unwrap()),
                false => Box::new(ns.elector(name).build().unwrap()),
            };
            let maps = Informer::spawn(ns.client.api::<Value>("v1", "configmaps")).unwrap();
            let began = began.clone();
            let finished = finished.clone();
            thread::spawn(move || {
                Reconciler::new(&maps).run_as(&replica, |cx, map| {
                    began.send(name)?;
                    let _ = finished.recv();
                    cx.api(map).patch("slow", &json!({ "data": { name: "done" } }))?;
                    Ok(Next::Done)
                })
            });
        };
        start("a");
        assert_eq!(calls.recv_timeout(PATIENCE), Ok("a"));
        start("b");
        program::output(&ns, "cordon --name lock a");
        assert!(calls.recv_timeout(secs(20) + Namespace::LEASE * 3).is_err());
        drop(finish);
        assert_eq!(calls.recv_timeout(PATIENCE), Ok("b"));
        assert_eq!(ns.api("v1", "configmaps").get("slow").unwrap()["data"]["a"], "done");
    };
    thread::scope(|scope| _ = [false, true].map(|is_group| scope.spawn(move || reconcile_under(is_group))));
}

#[test]
fn a_program_that_only_asks_does_not_wait_at_its_shutdown_but_its_successor_does() {
    let ns = Cluster::shared().namespace();
    let timing = Timing::new(secs(600), secs(597), ms(500)).unwrap();
    let elector = ns.elector("a").timing(timing).spawn().unwrap();
    until("a term", || elector.is_leader());
    let successor = ns.elector("b").spawn().unwrap();
    let began = Instant::now();
    elector.shutdown();
    assert_eq!(elector.join().unwrap(), Outcome::LeftToExpire);
    assert_eq!(ns.leases().get(Namespace::LOCK).unwrap()["spec"]["leaseDurationSeconds"], 3);
    drop(successor.wait_for_term_timeout(PATIENCE).unwrap().unwrap());
    assert!(began.elapsed() >= secs(3));

    let ns = Cluster::shared().namespace();
    let group = member(&ns, "a").timing(timing).spawn().unwrap();
    until("the shard", || group.owns(0));
    let successor = member(&ns, "b").spawn().unwrap();
    eventually("the owner", || successor.owner(0));
    let began = Instant::now();
    group.shutdown();
    assert_eq!(group.join().unwrap(), Outcome::LeftToExpire);
    drop(successor.wait_for_shard_timeout(PATIENCE).unwrap().unwrap());
    assert!(began.elapsed() >= secs(3));
}

#[test]
fn a_holder_that_is_cleared_by_hand_while_it_is_cut_off_is_waited_out() {
    let ns = Cluster::shared().namespace();
    let proxy = Proxy::to(ns.cluster.port);
    let mut a = ns.candidate("a", &ns.through(&proxy));
    a.leads();
    let mut b = ns.candidate("b", "").follows("a");
    proxy.black_hole();
    ns.leases().patch(Namespace::LOCK, &json!({ "spec": { "holderIdentity": "" } })).unwrap();
    b.leads();
    a.expect("stopped");
    assert_eq!(assert_one_leader_at_a_time([&a, &b]).len(), 2);
}
