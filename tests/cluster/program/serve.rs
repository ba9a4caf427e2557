//! `kube-elect serve`, and the retired sidecar's form.

use std::thread;
use std::time::{Duration, Instant};

use rustix::process::Signal;
use serde_json::json;

use super::{address, get, request};
use crate::harness::{
    Cluster, Namespace, Process, assert_one_leader_at_a_time, built, eventually, ms, secs, until,
};

pub fn serve(ns: &Namespace<'_>, identity: &str, flags: &str) -> (Process, String) {
    let mut process =
        Process::spawn(identity, &mut ns.program(identity, &format!("serve --http :0 {flags}")));
    let at = address(&mut process);
    assert!(at.starts_with("127.0.0.1:"));
    (process, at)
}

pub fn leads(at: &str) {
    until("the lead", || get(at, "/leader").0 == 200);
}

#[test]
fn it_tells_who_leads_and_changes_nothing() {
    let ns = Cluster::shared().namespace();
    let (mut a, at_a) = serve(&ns, "a", "--advertise here");
    leads(&at_a);
    assert_eq!(get(&at_a, "/readyz").0, 200);
    let (status, body) = get(&at_a, "/");
    assert!(status == 200 && body["token"].as_str().unwrap().parse::<u64>().is_ok());
    assert_eq!(
        body,
        json!({ "name": "a", "isLeader": true, "token": body["token"], "validForMs": 1000, "address": "here" })
    );

    let (_b, at_b) = serve(&ns, "b", "");
    let (_twin, at_twin) = serve(&ns, "a", "");
    let follows =
        json!({ "name": "a", "isLeader": false, "token": null, "validForMs": 0, "address": "here" });
    until("b to follow", || get(&at_b, "/leader") == (503, follows.clone()));
    assert_eq!(get(&at_twin, "/").1["name"], "");
    assert_eq!(["/healthz", "/other", "/?wait=soon"].map(|path| get(&at_b, path).0), [200, 404, 400]);
    assert!(
        get(&at_a, "/metrics").1.as_str().unwrap().contains("leader_election_master_status{name=\"lock\"} 1")
    );
    assert!(request(&at_a, "POST / HTTP/1.1").starts_with("HTTP/1.1 405"));

    a.signal(Signal::STOP);
    until("a successor", || [&at_b, &at_twin].iter().any(|at| get(at, "/leader").0 == 200));
    let asked_while_frozen = thread::spawn(move || get(&at_a, "/").1);
    a.signal(Signal::CONT);
    assert_eq!(asked_while_frozen.join().unwrap()["validForMs"], 0);
}

#[test]
fn a_release_waits_for_the_last_promise_and_a_long_poll_tells_of_it() {
    let ns = Cluster::shared().namespace();
    let (mut a, at_a) = serve(&ns, "a", "--valid-for 2s");
    leads(&at_a);
    let (_b, at_b) = serve(&ns, "b", "");
    until("b to follow", || get(&at_b, "/").1["name"] == "a");
    let reply = request(&at_b, "GET / HTTP/1.1");
    let tag = reply.lines().find_map(|line| line.strip_prefix("etag: ")).unwrap().to_owned();
    let poll = thread::spawn(move || {
        (request(&at_b, &format!("GET /?wait=5m HTTP/1.1\r\nif-none-match: {tag}")), Instant::now())
    });

    let sent = Instant::now();
    let promised = Duration::from_millis(get(&at_a, "/").1["validForMs"].as_u64().unwrap());
    assert!(promised > ms(500) && promised <= secs(3)); // No longer than the term's own.
    a.signal(Signal::TERM);
    until("the answer to change", || get(&at_a, "/").1["validForMs"] == 0);
    assert_eq!(get(&at_a, "/").1["name"], "");
    let (reply, told) = poll.join().unwrap();
    assert!(!reply.contains(r#""name":"a""#) && told > sent + promised, "{reply}");
    assert!(a.wait().success());
}

#[test]
fn the_python_client_never_works_beside_a_successor() {
    let ns = Cluster::shared().namespace();
    let script = "import sys, time, kube_elect
elector = kube_elect.Elector(sys.argv[1])
print('first', elector.wait_for_term(timeout=0.1) is not None)
while True:
    term = elector.wait_for_term()
    print(f'leading token={term.token}')
    while True:
        now = time.time_ns() // 1000
        if not term.is_valid(seconds=0.1): break
        print('working', now)
        time.sleep(0.01)
    print('stopped')";
    let start = |name: &str, at: &str| {
        let mut command = ns.command("python3");
        command
            .env("PYTHONPATH", concat!(env!("CARGO_MANIFEST_DIR"), "/clients/python"))
            .env("HTTP_PROXY", "http://127.0.0.1:1");
        Process::spawn(name, command.args(["-uB", "-c", script, at]))
    };
    let (mut a, at_a) = serve(&ns, "a", "");
    leads(&at_a);
    let (mut b, at_b) = serve(&ns, "b", "");
    let mut first = start("first", &at_a);
    let mut second = start("second", &at_b);
    first.expect("first True");
    second.expect("first False");
    first.leads();
    a.signal(Signal::STOP);
    second.leads();
    first.expect("stopped");
    a.signal(Signal::CONT);
    b.stop();
    first.leads();
    assert_eq!(assert_one_leader_at_a_time([&first, &second]).len(), 3);
}

#[test]
fn the_python_client_refuses_a_step_that_can_never_fit() {
    let ns = Cluster::shared().namespace();
    for (flags, term) in
        [("", "Elector(at).wait_for_term()"), ("--name group --shards 1", "Group(at).wait_for_shard()")]
    {
        let (_a, at) = serve(&ns, "a", flags);
        let script = format!("from kube_elect import *; at = '{at}'; {term}.is_valid(seconds=3)");
        let mut command = ns.command("python3");
        command
            .env("PYTHONPATH", concat!(env!("CARGO_MANIFEST_DIR"), "/clients/python"))
            .args(["-Bc", &script]);
        Process::spawn("python", &mut command)
            .expect("! ValueError: a step of 3 s can never fit*1.0 s at most");
    }
}

#[test]
fn the_retired_sidecars_command_line_works_as_it_stands() {
    let ns = Cluster::shared().namespace();
    let token = ns.account("old", &["get", "create", "update"]);
    let start = |id: &str| {
        let args = format!(
            "--id=ignored --election=example --election-namespace={} --id={id} --ttl=4s --http=localhost:0 --use-cluster-credentials",
            ns.name
        );
        let mut command = ns.command(built("kube-elect"));
        ns.in_pod(command.args(args.split(' ')).env("KUBE_ELECT_SERVICE_ACCOUNT_DIR", "account"), &token);
        let mut process = Process::spawn(id, &mut command);
        (address(&mut process), process)
    };
    let names = |at: &str, name: &str| until(name, || get(at, "/any") == (200, json!({ "name": name })));
    let (at_a, mut a) = start("a");
    names(&at_a, "a");
    assert!(request(&at_a, "POST / HTTP/1.1").starts_with("HTTP/1.1 200"));
    let (at_b, mut b) = start("b");
    names(&at_b, "a");
    let lock = eventually("the lock", || ns.api("v1", "endpoints").get("example").ok());
    assert!(
        lock["metadata"]["annotations"][crate::locks::LEADER]
            .as_str()
            .unwrap()
            .contains(r#""leaseDurationSeconds":4"#)
    );
    a.kill();
    names(&at_b, "b");

    // Its clients count on the TTL, however the term ends.
    let (at_c, _c) = start("c");
    names(&at_c, "b");
    let stopped = Instant::now();
    b.stop();
    names(&at_c, "c");
    assert!(stopped.elapsed() > secs(3));
    let (at_d, _d) = start("d");
    names(&at_d, "c");
    let cordoned = Instant::now();
    super::output(&ns, "cordon --name example --lock endpoints c");
    names(&at_d, "d");
    assert!(cordoned.elapsed() > secs(4));
}

#[test]
fn a_frozen_server_is_not_said_to_have_recovered() {
    let ns = Cluster::shared().namespace();
    let proxy = crate::harness::Proxy::to(ns.cluster.port);
    let mut serve =
        Process::spawn("serve", &mut ns.program("a", &format!("serve --http :0 {}", ns.through(&proxy))));
    serve.expect("! *leading");
    proxy.black_hole();
    serve.expect("! *stopped leading (expired)");
    std::thread::sleep(Namespace::LEASE);
    assert_eq!(serve.count("! *succeed again"), 0);
    proxy.heal();
    serve.expect("! *succeed again");
}
