//! `kube-elect status` and `transfer`.

use serde_json::{Value, json};

use super::{output, start};
use crate::harness::{Cluster, Process};
use crate::locks::Lock;

crate::on_every_lock!(status_shows_what_transfer_does);

fn status_shows_what_transfer_does(lock: &Lock) {
    let flags = format!("--name lock --lock {} -n {}", lock.kind, lock.name);
    let a = lock.leader("a", "--advertise http://a");
    let mut b = lock.candidate("b", "").follows("a");
    let shown: Value = serde_json::from_str(&output(lock, &format!("status -o json {flags}"))).unwrap();
    assert_eq!(json!([shown["holder"], shown["address"], shown["renewing"]]), json!(["a", "http://a", true]));

    let mut watch = start(lock, &format!("status --watch {flags}"));
    watch.expect("test-* lock * a * http://a *s * 0 * yes");
    assert!(output(lock, &format!("transfer --to b {flags}")).starts_with("b leads, after "));
    watch.expect("test-* lock * b * - *s * 1 * yes");
    let mut wrong = start(lock, &format!("transfer --to nobody --timeout 1s {flags}"));
    assert_eq!((wrong.wait().code(), wrong.count(r#"! *"nobody" did not answer"#)), (Some(1), 1));
    b.kill();
    watch.expect("test-* lock * a * yes");
    assert_eq!(a.count("! *deprecated") + watch.count("! *deprecated"), 0);
}

#[test]
fn status_lists_client_gos_leases_and_dead_ones_and_tames_their_text() {
    let lock = Lock::new("leases");
    let mut go = lock.go_candidate(&["kube-scheduler"], "--leader-elect-resource-name go");
    go.expect("! *successfully acquired lease");
    lock.objects()[0].overwrite("evil\x1b[2J\r\u{9b}\u{202e}", 15, None);
    let table = output(&lock, "status");
    let json = output(&lock, "status -A -o json");
    assert!(
        table.contains(r"evil\u{1b}[2J\r")
            && [&table, &json].iter().all(|text| !text.contains(['\x1b', '\r', '\u{9b}', '\u{202e}']))
    );
    let rows: Vec<Value> = serde_json::from_str(&json).unwrap();
    let ours: Vec<_> = rows
        .iter()
        .filter(|row| row["namespace"] == *lock.name)
        .map(|row| json!([row["name"], row["renewing"]]))
        .collect();
    assert!(ours == [json!(["go", true]), json!(["lock", false])] && rows.len() > 2, "{ours:?}");
}

#[test]
fn transfer_says_what_is_wrong() {
    let ns = Cluster::shared().namespace();
    let mut a = ns.candidate("a", "");
    let mut member = Process::spawn("m", &mut ns.example("shards", "m", "--shards 2 --name group"));
    a.leads();
    member.expect("gained");
    let reader = ns.flag(json!({}), json!({ "token": ns.account("reader", &["get", "watch"]) }));
    let stranger = ns.flag(json!({}), json!({ "token": ns.account("stranger", &["create"]) }));
    let cases = [
        (
            "--name typo".to_owned(),
            r#"error: there is no lock "typo" among the leases of the namespace "test-"#,
        ),
        ("--name lock -n nowhere".to_owned(), r#"error: there is no lock "lock" * "nowhere""#),
        ("--name group".to_owned(), "error: *is a group of shards*cordon"),
        (format!("--name lock {reader}"), "error: *403"),
        (format!("--name lock {stranger}"), "error: *403"),
    ];
    // None of them may wait for the time limit.
    for (mut process, message) in
        cases.map(|(flags, message)| (start(&ns, &format!("transfer --timeout 1h {flags}")), message))
    {
        assert_eq!((process.wait().code(), process.count(&format!("! kube-elect: {message}"))), (Some(1), 1));
    }
    let _b = ns.candidate("b", "").follows("a");
    let mut slip = start(&ns, "transfer --name lock --identity b");
    assert_eq!((slip.wait().code(), slip.count("! *--identity says who is asking*--to")), (Some(2), 1));
    assert_eq!(a.count("stopped"), 0);
}
