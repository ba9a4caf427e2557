//! A restore of etcd, and a move to another cluster.

use std::thread::sleep;

use serde_json::{Value, json};

use crate::deputies::{ON, until_listed};
use crate::harness::{Cluster, Namespace, Options, Process, Proxy, micros, secs, until};

/// Raises etcd's revision, so that a restore lowers it by more than a test's writes make up for.
fn write_often(ns: &Namespace<'_>) {
    let leases = ns.leases();
    for number in 0..300 {
        leases.create(&json!({ "metadata": { "name": format!("filler-{number}") } })).unwrap();
    }
}

#[test]
fn a_restore_to_a_free_lock_gives_no_two_leaders_and_a_former_leader_becomes_a_deputy_again() {
    let cluster = Cluster::start(Options { durable: true, no_audit: true, ..Options::default() });
    let ns = cluster.namespace();
    let mut first = ns.candidate("first", "");
    first.leads();
    first.stop();
    cluster.back_up();
    write_often(&ns);

    let proxy = Proxy::to(cluster.port);
    let mut b = ns.candidate("b", ON);
    b.leads();
    let mut a = ns.candidate("a", &format!("{ON} {}", ns.through(&proxy))).follows("b");
    b.stop();
    a.leads();
    let mut b = ns.candidate("b", ON).follows("a");
    until_listed(&ns, &["b"]);
    sleep(Namespace::LEASE);

    // The leader does not learn of the restore, and works on for as long as its deputy answers.
    proxy.black_hole();
    cluster.restore();
    let began = b.leads().at;
    a.expect("stopped");
    assert!(a.last_at("working").unwrap() < began, "both have worked");
    b.expect("! *fencing tokens have fallen");

    proxy.heal();
    proxy.cut();
    until_listed(&ns, &["a"]);
}

#[test]
fn after_a_restore_under_a_running_server_a_lock_is_led_and_a_group_says_why_it_is_not() {
    let cluster = Cluster::start(Options { durable: true, no_audit: true, ..Options::default() });
    let ns = cluster.namespace();
    let mut leader = ns.candidate("leader", "");
    let mut member = Process::spawn("member", &mut ns.example("shards", "member", "--name group --shards 1"));
    leader.leads();
    member.expect("gained");
    cluster.back_up();
    write_often(&ns);
    sleep(Namespace::LEASE * 3);

    cluster.restore_under_running_server();
    let restored = micros();
    member.expect("! *restart the API servers");
    until("the member to say what it waits for", || {
        member.last_at("! *no sign of an owner") > Some(restored)
    });
    until("the lock to be led", || leader.last_at("leading") > Some(restored));

    cluster.start_server();
    until("the shard to be owned", || member.last_at("gained") > Some(restored));
}

/// A backup tool creates the Leases anew, with their annotations and with the new cluster's versions.
#[test]
fn a_lease_from_a_cluster_with_higher_tokens_is_reported_with_the_remedy() {
    let old = Cluster::shared().namespace();
    let start = |ns: &Namespace<'_>| {
        let mut member =
            Process::spawn("member", &mut ns.example("shards", "member", "--name group --shards 1"));
        let mut leader = ns.candidate("leader", "");
        member.expect("gained");
        leader.leads();
        [leader, member]
    };
    let running = start(&old);
    sleep(secs(1));
    let backup = old.leases().list().unwrap();
    assert!(running.iter().all(|process| process.count("! *tokens have fallen") == 0));

    // The other cluster's versions are those of this one with six more digits.
    let new = Cluster::shared().namespace();
    for lease in backup {
        let mut annotations = lease["metadata"]["annotations"].clone();
        for key in ["kube-elect/claim", "kube-elect/table"] {
            let Some(text) = annotations[key].as_str() else { continue };
            let mut note: Value = serde_json::from_str(text).unwrap();
            for (field, value) in note.as_object_mut().unwrap() {
                match value {
                    Value::String(version) if field == "replaces" => version.push_str("000000"),
                    Value::Number(token) => *value = (token.as_u64().unwrap() * 1_000_000).into(),
                    _ => {}
                }
            }
            annotations[key] = note.to_string().into();
        }
        let metadata = json!({ "name": lease["metadata"]["name"], "labels": lease["metadata"]["labels"], "annotations": annotations });
        new.leases().create(&json!({ "metadata": metadata, "spec": lease["spec"] })).unwrap();
    }
    for mut process in start(&new) {
        process.expect("! *fencing tokens have fallen*reset the highest token");
    }
}
