//! Finding, moving and pausing the leader.

use std::thread::sleep;

use kube_elect::{Client, Elector, Event, Leader};
use serde_json::json;

use crate::faults::GLACIAL;
use crate::harness::{Namespace, PATIENCE, Proxy, assert_one_leader_at_a_time, eventually, ms, secs, until};
use crate::locks::Lock;

crate::on_every_lock!(a_third_party_moves_the_lead, an_address_goes_with_its_claim);

fn a_third_party_moves_the_lead(lock: &Lock) {
    let kubeconfig =
        lock.kubeconfig(json!({}), json!({ "token": lock.account("ops", &["get", "watch", "update"]) }));
    let client = Client::builder().kubeconfig(kubeconfig).build().unwrap();
    let transfer = |to| lock.elector("ops").client(client.clone()).transfer(to, PATIENCE);
    assert_eq!(transfer(None).unwrap_err().to_string(), "nobody holds the lock");

    let mut a = lock.leader("a", &format!("{GLACIAL} --drain 1s"));
    let [mut b, mut c] =
        ["b", "c"].map(|name| lock.candidate(name, &format!("{GLACIAL} --advertise at-{name}")).follows("a"));
    assert!(transfer(Some("typo")).unwrap_err().to_string().contains(r#""typo" did not answer"#));
    assert_eq!(a.count("stopped"), 0);
    assert!(
        lock.objects()
            .iter()
            .all(|object| object.object()["metadata"]["annotations"]["kube-elect/invite"].is_null())
    );

    let leader = transfer(Some("c")).unwrap();
    assert_eq!((&*leader.identity, leader.address.as_deref(), leader.is_us), ("c", Some("at-c"), false));
    a.expect("stopped reason=yielded");
    c.leads();
    a.stop();
    assert_eq!(transfer(None).unwrap().identity, "b");
    b.leads();
    assert_eq!(assert_one_leader_at_a_time([&a, &b, &c]).len(), 3);
}

fn an_address_goes_with_its_claim(lock: &Lock) {
    const ODD: &str = r#"https://a/?"b"=\é"#;
    let mut before = lock.leader("a", "--advertise http://same");
    let observer = lock.elector("observer").observer(true).spawn().unwrap();
    let events = observer.subscribe();
    before.kill();
    let restarted = lock.elector("a").advertise("http://same").spawn().unwrap();
    let Leader { identity, address, is_us, .. } = eventually("the old record", || restarted.current_leader());
    assert_eq!((&*identity, address, is_us), ("a", None, false));
    until("a term", || restarted.current_leader().is_some_and(|leader| leader.is_us));

    drop(restarted);
    let _next = lock.elector("a").advertise(ODD).spawn().unwrap();
    let is_odd = |event| matches!(event, Event::NewLeader { address, is_us: false, .. } if address.as_deref() == Some(ODD));
    until("the new address", || events.try_iter().any(is_odd));
    for object in lock.objects().iter() {
        object.overwrite("go", 900, None);
    }
    until("none", || {
        observer.current_leader().is_some_and(|leader| leader.identity == "go" && leader.address.is_none())
    });
}

#[test]
fn a_transfer_that_cannot_work_says_why() {
    let lock = Lock::new("leases");
    let complaint = |builder: kube_elect::Builder| builder.transfer(None, PATIENCE).unwrap_err().to_string();
    assert!(
        complaint(Elector::builder("x").lock(kube_elect::lock::MemoryLock::new()))
            .contains("needs a lock in Kubernetes")
    );

    let leader = lock.leader("a", "");
    let kubeconfig =
        lock.kubeconfig(json!({}), json!({ "token": lock.account("reader", &["get", "watch"]) }));
    let reader = lock.elector("ops").client(Client::builder().kubeconfig(kubeconfig).build().unwrap());
    assert!(complaint(reader).contains(r#"grant the verb "update""#));
    drop(leader);

    lock.objects()[0].overwrite("go", 900, None);
    assert!(complaint(lock.elector("ops")).contains(r#""go" cannot be asked to yield"#));
}

#[test]
fn a_paused_elector_gives_up_its_term_and_stays_out() {
    let lock = Lock::new("leases");
    let a = lock.elector("a").spawn().unwrap();
    let term = a.wait_for_term().unwrap();
    let mut b = lock.candidate("b", "").follows("a");
    a.pause();
    assert!(!term.is_active() && a.is_paused());
    drop(term);
    b.leads();
    b.stop();
    a.start();
    assert!(a.wait_for_term_timeout(secs(3)).unwrap().is_none() && a.try_term().is_err());
    a.resume();
    assert!(a.wait_for_term().unwrap().is_active());
}

#[test]
fn a_try_gives_way_to_a_live_holder_and_waits_out_a_dead_one() {
    let lock = Lock::new("leases");
    let mut holder = lock.leader("a", "");
    let job = lock.elector("job").build().unwrap();
    assert!(job.try_term().unwrap().is_none());
    holder.kill();
    assert!(lock.elector("next").build().unwrap().try_term().unwrap().is_some());
    sleep(Namespace::LEASE);
    assert_eq!(job.metrics().terms, 0);

    let proxy = Proxy::to(lock.cluster.port);
    proxy.black_hole();
    let cut_off = lock.elector("job").client(lock.client_through(&proxy)).build().unwrap();
    assert!(cut_off.try_term().unwrap_err().to_string().contains("no answer"));
}

#[test]
fn a_transfer_to_nobody_does_not_cost_a_distant_leader_its_term() {
    let lock = Lock::new("leases");
    let proxy = Proxy::to(lock.cluster.port);
    let timing = "--lease-duration 15s --renew-deadline 10s --retry-period 2s";
    let leader = lock.leader("a", &format!("{timing} {}", lock.through(&proxy)));
    proxy.delay_replies(ms(1800));
    for _ in 0..2 {
        let caller = lock.elector("ops").timing(kube_elect::Timing::default());
        assert!(caller.transfer(Some("nobody"), PATIENCE).is_err());
    }
    assert_eq!(leader.count("stopped"), 0);
}
