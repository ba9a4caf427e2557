//! Groups of real processes.

use std::sync::Arc;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::SeqCst;
use std::thread::sleep;

use kube_elect::shards::Group;
use rustix::process::Signal;
use serde_json::{Value, json};

use crate::faults::GLACIAL;
use crate::harness::{
    Cluster, Gateway, Namespace, Process, Proxy, Sink, assert_one_owner_at_a_time, eventually, ms, secs,
    until,
};

pub const COUNT: usize = 6;
const NOT_ROLLING: &str = "--rolling=false";

pub fn member(ns: &Namespace<'_>, identity: &str, flags: &str) -> Process {
    Process::spawn(
        identity,
        &mut ns.example("shards", identity, &format!("--shards {COUNT} --tick 20ms {flags}")),
    )
}

/// Waits until the members have these shares, and have worked on them. One that is killed or frozen
/// cannot say what it has lost, so it is given as None.
#[track_caller]
pub fn settle<const N: usize>(members: &mut [Process], shares: [impl Into<Option<usize>> + Copy; N]) {
    until("the shares", || {
        members.iter().zip(shares).all(|(member, share)| share.into().is_none_or(|n| member.shards() == n))
    });
    for (member, _) in members.iter().zip(shares).filter(|(_, share)| (*share).into() > Some(0)) {
        until("work", || member.last_at("working") > member.last_at("gained").map(|at| at + 50_000));
    }
}

pub fn leases(ns: &Namespace<'_>) -> Vec<Value> {
    ns.leases().label_selector("kube-elect/group=lock").list().unwrap()
}

fn lease_of(ns: &Namespace<'_>, identity: &str) -> String {
    let lease = leases(ns).into_iter().find(|lease| lease["spec"]["holderIdentity"] == identity).unwrap();
    lease["metadata"]["name"].as_str().unwrap().to_owned()
}

#[test]
fn with_the_documented_role_shards_follow_joins_a_leave_and_a_kill() {
    let ns = Cluster::shared().namespace();
    let role =
        include_str!("../../docs/shards.md").split("```yaml\n").nth(1).unwrap().split("```").next().unwrap();
    ns.kubectl(&format!("apply -f {}", ns.write("role.yaml", role)));
    ns.kubectl("create serviceaccount worker");
    ns.kubectl(&format!("create rolebinding worker --role tenants --serviceaccount {}:worker", ns.name));
    ns.wait_until_allowed(
        "worker",
        json!({ "verb": "delete", "group": "coordination.k8s.io", "resource": "leases" }),
    );
    let flags = ns.flag(json!({}), json!({ "token": ns.kubectl("create token worker") })) + " --drain 200ms";

    let mut members = vec![member(&ns, "a", &flags)];
    settle(&mut members, [6]);
    members.push(member(&ns, "b", &flags));
    settle(&mut members, [3, 3]);
    members.push(member(&ns, "c", &flags));
    settle(&mut members, [2, 2, 2]);
    members[0].stop();
    settle(&mut members, [0, 3, 3]);
    members[1].kill();
    settle(&mut members, [None, None, Some(6)]);
    until("the dead members' Leases to go", || leases(&ns).len() == 2);

    assert_eq!(assert_one_owner_at_a_time(&members, COUNT), 6 + 3 + 2 + 2 + 3);
    assert!(members.iter().all(|member| member.count("! ") + member.count("degraded") == 0));
}

#[test]
fn a_frozen_or_cut_off_member_loses_its_shards_and_gets_its_share_back() {
    let ns = Cluster::shared().namespace();
    let proxy = Proxy::to(ns.cluster.port);
    let mut members = [member(&ns, "a", &ns.through(&proxy)), member(&ns, "b", "")];
    settle(&mut members, [3, 3]);
    members[0].signal(Signal::STOP);
    settle(&mut members, [None, Some(6)]);
    members[0].signal(Signal::CONT);
    settle(&mut members, [3, 3]);

    proxy.black_hole();
    settle(&mut members, [0, 6]);
    members[0].expect("degraded");
    proxy.heal();
    settle(&mut members, [3, 3]);
    assert_eq!(members[0].count("lost * reason=expired"), 6);
    assert_one_owner_at_a_time(&members, COUNT);
}

#[test]
fn a_logger_that_blocks_keeps_no_shard_past_its_time() {
    let ns = Cluster::shared().namespace();
    let sink = Sink::open();
    let proxy = Proxy::to(ns.cluster.port);
    let mut command =
        ns.example("shards", "a", &format!("--shards {COUNT} --tick 20ms {}", ns.through(&proxy)));
    let mut members = vec![Process::logging_to(sink.writer(), "a", command.env("RUST_LOG", "debug"))];
    settle(&mut members, [6]);
    let _stalled = sink.stall();
    proxy.black_hole();
    members.push(member(&ns, "b", ""));
    settle(&mut members, [0, 6]);
    assert_one_owner_at_a_time(&members, COUNT);
}

#[test]
fn a_table_that_is_deleted_or_edited_under_a_silent_watch_gives_no_second_owner() {
    let annotate = r#"annotate lease lock --overwrite kube-elect/table="#;
    for edit in [
        "delete lease lock",
        &format!("{annotate}{{}}"),
        &format!("{annotate}?"),
        "label lease lock kube-elect/group-",
    ] {
        let ns = Cluster::shared().namespace();
        // Its renewals go through, and it hears nothing of the group.
        let deaf = Arc::new(AtomicBool::new(false));
        let is_deaf = deaf.clone();
        let gateway = Gateway::new(&ns, move |request| {
            let is_held_up = || request.line.contains("watch=1") || is_deaf.load(SeqCst);
            while request.line.contains("labelSelector") && is_held_up() && Arc::strong_count(&is_deaf) > 1 {
                sleep(ms(50));
            }
            None
        });
        let mut members = vec![member(&ns, "a", &format!("{NOT_ROLLING} {}", gateway.flag))];
        settle(&mut members, [6]);
        deaf.store(true, SeqCst);
        ns.kubectl(edit);
        members.push(member(&ns, "b", NOT_ROLLING));
        until("the new table", || leases(&ns).len() == 3);
        sleep(Namespace::LEASE + secs(1));
        assert_eq!(members[1].shards(), 0);
        drop(deaf);
        settle(&mut members, [3, 3]);
        assert_one_owner_at_a_time(&members, COUNT);
        let table = ns.leases().get("lock").unwrap()["metadata"]["annotations"]["kube-elect/table"].clone();
        assert_eq!(
            serde_json::from_str::<Value>(table.as_str().unwrap()).unwrap().as_object().unwrap().len(),
            2
        );
    }
}

#[test]
fn a_newcomer_waits_out_a_cut_off_member_whose_lease_was_deleted_or_edited() {
    let edits = [
        "delete lease $",
        "label lease $ kube-elect/group-",
        r#"patch lease $ -p {"spec":{"holderIdentity":""}}"#,
    ];
    for edit in edits {
        let ns = Cluster::shared().namespace();
        let proxy = Proxy::to(ns.cluster.port);
        let mut members = vec![member(&ns, "a", &ns.through(&proxy))];
        settle(&mut members, [6]);
        let edit = edit.replace('$', &lease_of(&ns, "a"));
        proxy.black_hole();
        ns.kubectl(&edit);
        members.push(member(&ns, "b", ""));
        members[1].expect("! *no shard can be gained");
        settle(&mut members, [0, 6]);
        proxy.heal();
        settle(&mut members, [3, 3]);
        assert_one_owner_at_a_time(&members, COUNT);
    }
}

#[test]
fn a_restart_and_a_guard_each_free_a_dead_members_shards() {
    let ns = Cluster::shared().namespace();
    let flags = format!("{GLACIAL} --lifeline dir");
    let mut members = vec![member(&ns, "a", &flags)];
    settle(&mut members, [6]);
    members[0].kill();
    members.push(member(&ns, "b", &flags));
    settle(&mut members, [None, Some(6)]);

    members.push(member(&ns, "c", GLACIAL));
    let _guard = Process::spawn("guard", &mut ns.program("", "guard --lifeline dir"));
    members[1].signal(Signal::STOP);
    sleep(secs(1));
    assert_eq!(members[2].shards(), 0);
    members[1].kill();
    settle(&mut members, [None, None, Some(6)]);
    assert_one_owner_at_a_time(&members, COUNT);
}

#[test]
fn without_rolling_another_count_is_refused_until_every_member_has_stopped() {
    let ns = Cluster::shared().namespace();
    let mut members = [member(&ns, "a", NOT_ROLLING)];
    settle(&mut members, [6]);
    let mut other = member(&ns, "b", "--shards 8 --rolling=false");
    other.expect("! error: *given 8 shards*has 6");
    assert_eq!((other.wait().code(), other.count("gained"), members[0].count("lost")), (Some(1), 0, 0));
    members[0].stop();
    settle(&mut [member(&ns, "b", "--shards 8")], [8]);
}

#[test]
fn a_missing_verb_is_named_and_without_watch_it_still_works() {
    let ns = Cluster::shared().namespace();
    let token = ns.account("worker", &["get", "create", "update"]);
    let mut members = [member(&ns, "a", &ns.flag(json!({}), json!({ "token": token })))];
    members[0].expect(r#"degraded *grant the verb "list""#);
    ns.grant("worker", &["get", "create", "update", "list"]);
    settle(&mut members, [6]);
    ns.grant("worker", &["get", "create", "update", "list", "watch"]);
    members[0].expect("recovered");
}

#[test]
fn an_onlooker_and_status_say_who_owns_what() {
    let ns = Cluster::shared().namespace();
    let mut members = [member(&ns, "a", "--advertise http://a --cap 4")];
    settle(&mut members, [4]);
    let onlooker = Group::builder("lock", COUNT).client(ns.client.clone()).build().unwrap();
    let owner = eventually("an owner", || onlooker.owner(3));
    assert_eq!((&*owner.identity, owner.address.as_deref(), owner.is_us), ("a", Some("http://a"), false));
    assert_eq!((onlooker.owner(4), onlooker.metrics().peers), (None, Some(1)));

    let status = |args: &str| Process::spawn("status", ns.program("", args).env_remove("KUBE_ELECT_NAME"));
    let shown: Value = serde_json::from_str(&status("status --name lock -o json").expect("{").text).unwrap();
    let [a] = &shown["members"].as_array().unwrap()[..] else { panic!("{shown}") };
    assert_eq!(
        json!([a["holder"], a["address"], a["count"], a["shards"]]),
        json!(["a", "http://a", 6, [[0, 3]]])
    );
    let mut watch = status("status --name lock --watch");
    watch.expect("test-* lock-* a * http://a * yes * 4 of 6");
    let _b = member(&ns, "b", "--cap 1");
    watch.expect("test-* lock-* b * yes * 1 of 6");
    assert_eq!(status("status -o json").expect("[").text.matches(r#""holder""#).count(), 3); // With the group's own.
}

#[test]
fn a_crash_loop_keeps_no_shard_from_the_others_and_a_finalizer_keeps_no_other_lease() {
    let ns = Cluster::shared().namespace();
    let mut members = Vec::from(["a", "b", "c"].map(|name| member(&ns, name, "")));
    settle(&mut members, [2, 2, 2]);
    let stuck = lease_of(&ns, "c");
    ns.leases().patch(&stuck, &json!({ "metadata": { "finalizers": ["example.com/keep"] } })).unwrap();
    let mut restarts = 0;
    until("the healthy two to have every shard, for three restarts in a row", || {
        members.last_mut().unwrap().kill();
        members.push(member(&ns, "c", ""));
        sleep(secs(1));
        restarts = if members[0].shards() + members[1].shards() == COUNT { restarts + 1 } else { 0 };
        restarts == 3
    });
    members.last_mut().unwrap().kill();
    until("all other Leases of the dead to go", || leases(&ns).len() == 4);
    assert_one_owner_at_a_time(&members, COUNT);
}

#[test]
fn each_change_of_a_share_is_one_line_of_the_log() {
    let ns = Cluster::shared().namespace();
    let mut command = ns.example("shards", "a", "--shards 6 --tick 20ms");
    let mut members = vec![Process::spawn("a", command.env("RUST_LOG", "info"))];
    settle(&mut members, [6]);
    members.push(member(&ns, "b", ""));
    settle(&mut members, [3, 3]);
    members[0].stop();
    let lines = members[0].lines("! ");
    assert!(
        lines.iter().map(|line| line.split_once("/lock: ").unwrap().1).eq([
            "gained shards 0-5; we now own 6",
            "lost shards 3-5 (yielded); we now own 3",
            "lost shards 0-2 (shutdown); we now own 0"
        ]),
        "{lines:?}"
    );
}

#[test]
fn a_lock_and_a_group_of_one_name_are_both_shown_and_the_clean_up_spares_the_lock() {
    let ns = Cluster::shared().namespace();
    let mut leader = ns.candidate("leader", "");
    leader.leads();
    let mut members = [member(&ns, "a", NOT_ROLLING)];
    settle(&mut members, [6]);
    members[0].expect(r#"! *"leader" leads a lock that has this group's name"#);

    let status = |flags: &str| -> Value {
        let mut status = Process::spawn("status", &mut ns.program("", &format!("status -o json {flags}")));
        let shown = serde_json::from_str(&status.expect("{").text).unwrap();
        assert!(status.wait().success());
        shown
    };
    let shown = status("");
    assert_eq!(
        json!([shown["holder"], shown["renewing"], shown["members"][0]["holder"]]),
        json!(["leader", true, "a"])
    );
    let shown = status(&ns.flag(json!({}), json!({ "token": ns.account("reader", &["get"]) })));
    assert_eq!(json!([shown["holder"], shown["members"]]), json!(["leader", null]));
    members[0].stop();
    assert_eq!(members[0].count("! "), 1);

    let blocks = crate::manual::blocks(include_str!("../../docs/shards.md"), "sh");
    for args in blocks[0].replace("tenants", "lock").split("kubectl").skip(1) {
        let _ = ns.kubectl(args);
    }
    assert_eq!((leases(&ns).len(), ns.leases().list().unwrap().len()), (0, 1));
    sleep(secs(1));
    assert_eq!(leader.count("stopped"), 0);

    leader.stop();
    let mut members = [member(&ns, "b", GLACIAL)];
    settle(&mut members, [6]);
    assert_eq!((&status("")["members"][0]["holder"], members[0].count("! ")), (&json!("b"), 0));
}
