//! Priority, among ourselves and beside holders that know nothing of it.

use std::thread::sleep;

use rustix::process::Signal;

use crate::client_go::{ACQUIRED, old_go};
use crate::faults::GLACIAL;
use crate::harness::{Namespace, assert_one_leader_at_a_time, micros, ms, secs, until};
use crate::locks::Lock;

crate::on_every_lock!(
    a_lower_holder_drains_and_releases_to_the_one_who_asked,
    a_holder_that_cannot_yield_is_displaced_and_waited_out,
    the_key_is_where_istio_keeps_it,
    a_displacer_that_restarts_and_reclaims_still_waits,
);

fn a_lower_holder_drains_and_releases_to_the_one_who_asked(lock: &Lock) {
    let mut none = lock.leader("none", &format!("{GLACIAL} --drain 1s"));
    let bystanders = ["x", "y"].map(|name| lock.candidate(name, GLACIAL).follows("none"));
    let mut low = lock.leader("low", &format!("{GLACIAL} --priority -1"));
    none.expect("stopped reason=yielded");
    let high = lock.leader("high", &format!("{GLACIAL} --priority 10"));
    low.expect("stopped reason=yielded");
    let equal = lock.candidate("equal", &format!("{GLACIAL} --priority 10")).follows("high");
    sleep(secs(1));

    let terms = assert_one_leader_at_a_time([&none, &low, &high, &equal].into_iter().chain(&bystanders));
    assert!(terms.iter().map(|term| &term.name).eq(["none", "low", "high"]) && high.count("stopped") == 0);
    // Each handover is one request to yield, and a release and a claim of each object.
    let writes = lock.requests_of("candidate").into_iter().filter(|request| request.verb == "update");
    let writes: Vec<_> = writes.map(|write| (write.resource, write.code)).collect();
    assert_eq!(writes.len(), 2 * (1 + 2 * lock.objects().len()), "{writes:?}");
}

fn a_holder_that_cannot_yield_is_displaced_and_waited_out(lock: &Lock) {
    for object in lock.objects().iter() {
        object.overwrite("stranger", 7, None);
    }
    let started = micros();
    let mut ours = lock.candidate("ours", "--priority 1");
    for object in lock.objects() {
        until("the record to be taken", || object.record()["holderIdentity"] == "ours");
        assert_eq!(object.record()["leaseDurationSeconds"], 7);
    }
    assert!(ours.leads().at > started + secs(7).as_micros());
}

fn the_key_is_where_istio_keeps_it(lock: &Lock) {
    let mut ours = lock.leader("ours", &format!("{GLACIAL} --priority 5"));
    for object in lock.objects() {
        let key = match object.plural {
            "leases" => object.object()["metadata"]["annotations"]["leader.istio.io/holder-key"].clone(),
            _ => object.record()["holderKey"].clone(),
        };
        assert_eq!(key, "5");
    }
    for object in lock.objects().iter() {
        object.overwrite("istio", 900, Some("9"));
    }
    ours.expect("stopped reason=replaced");
    ours.stop();

    let holder = || lock.objects().last().unwrap().record()["holderIdentity"].clone();
    let _lower = lock.candidate("lower", "--priority 8").follows("istio");
    sleep(secs(1));
    assert_eq!(holder(), "istio");
    let _higher = lock.candidate("higher", "--priority 10");
    until("the record to be taken", || holder() == "higher");
}

#[test]
fn real_client_go_has_gone_before_its_displacer_begins() {
    let lock = Lock::new("leases");
    // It inherits this key's annotation, which must not be credited to it.
    let mut earlier = lock.leader("earlier", "--priority 99");
    let mut go = old_go(&lock, "leases");
    earlier.kill();
    go.expect(ACQUIRED);

    let mut ours = lock.candidate("ours", "--priority 1");
    let lost = go.expect("! *leaderelection lost").at;
    assert!(ours.leads().at > lost);
}

fn a_displacer_that_restarts_and_reclaims_still_waits(lock: &Lock) {
    for object in lock.objects().iter() {
        object.overwrite("stranger", 7, None);
    }
    let started = std::time::Instant::now();
    let mut first = lock.candidate("ours", "--priority 1");
    until("the record to be taken", || {
        lock.objects().iter().all(|object| object.record()["holderIdentity"] == "ours")
    });
    first.kill();
    let second = lock.elector("ours").priority(1).reclaim(true).spawn().unwrap();
    until("a term", || second.metrics().leading);
    assert!(started.elapsed() > secs(7));
}

#[test]
fn the_highest_of_three_ends_up_leading_in_any_order() {
    let runs = [[1, 2, 3], [1, 3, 2], [2, 1, 3], [2, 3, 1], [3, 1, 2], [3, 2, 1]].map(|order| {
        let lock = Lock::new("leases");
        let mut all = order.map(|rank| {
            (lock.candidate(&format!("p{rank}"), &format!("--priority {rank}")), sleep(ms(30))).0
        });
        all.sort_by(|a, b| b.name.cmp(&a.name));
        all
    });
    for all in runs.iter() {
        until("the highest to lead", || all[0].count("working") > 0);
    }
    sleep(Namespace::LEASE + secs(1));
    for all in &runs {
        assert_eq!(
            (assert_one_leader_at_a_time(all).pop().unwrap().name, all[0].count("stopped")),
            ("p3".into(), 0)
        );
    }
}

#[test]
fn one_who_asks_and_dies_does_not_block_the_rest() {
    let lock = Lock::new("leases");
    let mut low = lock.leader("low", "--priority 1 --drain 2s");
    let mut high = lock.candidate("high", "--priority 2");
    low.expect("stopped reason=yielded");
    high.signal(Signal::KILL);
    low.leads();
}

#[test]
fn rules_that_each_claim_to_be_higher_take_turns_of_a_lease() {
    let lock = Lock::new("leases");
    let started = std::time::Instant::now();
    let pair = ["a", "b"].map(|name| lock.elector(name).priority_by(name, |_| true).spawn().unwrap());
    until("five terms", || pair.iter().map(|elector| elector.metrics().terms).sum::<u64>() >= 5);
    assert!(started.elapsed() > Namespace::LEASE * 3);
}
