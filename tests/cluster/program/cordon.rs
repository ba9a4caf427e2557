//! `kube-elect cordon` and `uncordon`. Those who obey are plain users of the library.

use std::thread::sleep;

use serde_json::{Value, json};

use super::{output, start};
use crate::deputies::{ON, until_listed};
use crate::harness::{
    Cluster, Namespace, Process, assert_one_leader_at_a_time, assert_one_owner_at_a_time, example, secs,
};
use crate::locks::Lock;
use crate::shards::{COUNT, member, settle};

crate::on_every_lock!(a_cordoned_leader_hands_over_and_stays_out_across_a_restart);

fn a_cordoned_leader_hands_over_and_stays_out_across_a_restart(lock: &Lock) {
    let account = lock.flag(json!({}), json!({ "token": lock.account("ops", &["get", "update"]) }));
    let ops = |args: &str| output(lock, &format!("{args} --name lock --lock {} {account}", lock.kind));
    let mut a = lock.leader("a", "--priority 2");
    let mut b = lock.candidate("b", "--priority 1").follows("a");
    assert_eq!([ops("cordon a"), ops("cordon a")], ["a cordoned", "a already cordoned"]);
    a.expect("stopped reason=yielded");
    b.leads();
    assert!(ops("status").lines().zip(["CORDONED", " a"]).all(|(line, end)| line.ends_with(end)));
    assert_eq!(serde_json::from_str::<Value>(&ops("status -o json")).unwrap()["cordoned"], json!(["a"]));

    a.stop();
    let mut again = lock.candidate("a", "--priority 2").follows("b");
    again.expect("! *this replica is cordoned");
    b.stop();
    sleep(secs(1));
    assert_eq!(again.count("leading"), 0);
    assert!(lock.elector("a").build().unwrap().try_term().unwrap_err().to_string().contains("cordoned"));
    assert_eq!(ops("uncordon a"), "a uncordoned");
    again.leads();
    assert!(!ops("status").contains("CORDONED"));
    assert_eq!(assert_one_leader_at_a_time([&a, &b, &again]).len(), 3);
}

#[test]
fn a_pods_name_covers_its_default_identity() {
    let ns = Cluster::shared().namespace();
    let mut a = Process::spawn("a", ns.command(example("candidate")).args(["--name", "lock"]));
    a.expect("leading");
    let identity = ns.leases().get("lock").unwrap()["spec"]["holderIdentity"].take();
    let (identity, pod) = identity.as_str().map(|all| (all, all.rsplit_once('_').unwrap().0)).unwrap();
    assert_eq!(output(&ns, &format!("cordon --name lock {identity}")), format!("{pod} cordoned"));
    a.expect("stopped reason=yielded");
    a.stop();
    let mut again = Process::spawn("again", ns.command(example("candidate")).args(["--name", "lock"]));
    again.expect("! *this replica is cordoned");
    assert_eq!(output(&ns, &format!("cordon --name lock {pod}")), format!("{pod} already cordoned"));
    assert_eq!(output(&ns, &format!("uncordon --name lock {identity}")), format!("{pod} uncordoned"));
    again.expect("leading");
    let mut typo = start(&ns, "cordon --name typo a");
    assert_eq!((typo.wait().code(), typo.count(r#"! *there is no lock "typo""#)), (Some(1), 1));
}

#[test]
fn a_cordoned_member_gives_its_shards_away() {
    let ns = Cluster::shared().namespace();
    let mut members = ["a", "b"].map(|name| member(&ns, name, ""));
    settle(&mut members, [3, 3]);
    assert_eq!(output(&ns, "cordon --name lock a"), "a cordoned");
    settle(&mut members, [0, 6]);
    assert_eq!(
        serde_json::from_str::<Value>(&output(&ns, "status lock -o json")).unwrap()["cordoned"],
        json!(["a"])
    );
    output(&ns, "uncordon --name lock a");
    settle(&mut members, [3, 3]);
    assert_one_owner_at_a_time(&members, COUNT);
}

#[test]
fn a_cordoned_deputy_resigns() {
    let ns = Cluster::shared().namespace();
    let mut a = ns.candidate("a", ON);
    a.leads();
    let _b = ns.candidate("b", ON);
    until_listed(&ns, &["b"]);
    output(&ns, "cordon --name lock b");
    until_listed(&ns, &[]);
    assert_eq!(a.count("stopped"), 0);
}

#[test]
fn client_go_keeps_the_mark_but_cannot_obey_it() {
    let ns = Cluster::shared().namespace();
    let mut go = ns.go_candidate(&["kube-scheduler"], "");
    go.expect("! *successfully acquired lease");
    assert!(output(&ns, "cordon --name lock a").contains("runs client-go or an older release"));
    sleep(Namespace::LEASE / 2);
    assert!(output(&ns, "status").ends_with(" a"));
    let holder = ns.leases().get("lock").unwrap()["spec"]["holderIdentity"].take();
    let mut in_vain = start(&ns, &format!("cordon --name lock {}", holder.as_str().unwrap()));
    assert_eq!((in_vain.wait().code(), in_vain.count("! *error: *ignores a cordon")), (Some(1), 1));
}
