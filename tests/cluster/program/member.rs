//! `kube-elect serve --shards`.

use std::thread;
use std::time::{Duration, Instant};

use rustix::process::Signal;
use serde_json::{Value, json};

use super::serve::{leads, serve};
use super::{get, request};
use crate::harness::{Cluster, Process, assert_one_owner_at_a_time, ms, until};

fn ours(at: &str) -> Vec<Value> {
    get(at, "/shards").1["shards"].as_array().unwrap().clone()
}

#[test]
fn it_waits_for_a_lock_and_then_tells_its_shards_and_each_keys_owner() {
    let ns = Cluster::shared().namespace();
    let (mut lock, at_lock) = serve(&ns, "old", "");
    leads(&at_lock);
    let (_a, at_a) = serve(&ns, "a", "--shards 16 --rolling --advertise here");
    let waiting = json!({ "count": 16, "shards": [], "waitingFor": "the lock's leader \"old\"" });
    until("it to wait", || get(&at_a, "/shards").1 == waiting);
    assert_eq!(
        ["/healthz", "/readyz", "/metrics", "/", "/owner"].map(|path| get(&at_a, path).0),
        [200, 200, 200, 404, 400]
    );
    lock.stop();
    until("all shards", || ours(&at_a).len() == 16);
    let body = get(&at_a, "/shards").1;
    let token = &body["shards"][8]["token"];
    assert!(body.as_object().unwrap().len() == 2 && token.as_str().unwrap().parse::<u64>().is_ok());
    assert_eq!(body["shards"][8], json!({ "shard": 8, "token": token, "validForMs": 1000 }));

    // The shard of "é" is in the page on formats.
    let owner = |is_owner: bool| {
        let (token, valid_for) = if is_owner { (token.clone(), 1000) } else { (Value::Null, 0) };
        json!({ "shard": 8, "name": "a", "address": "here", "isOwner": is_owner, "token": token, "validForMs": valid_for })
    };
    assert_eq!(get(&at_a, "/owner?key=%C3%A9").1, owner(true));
    let shard = |query: &str| get(&at_a, &format!("/owner?{query}")).1["shard"].clone();
    for same in ["key=Acme+Corp", "k%65y=Acme%20Corp", "key=a;b&key=Acme+Corp", "key=%zz&key=Acme+Corp"] {
        assert_eq!(shard(same), shard("key=Acme%20Corp"), "{same}");
    }
    assert_ne!(shard("key=Acme%2BCorp"), shard("key=Acme+Corp"));
    assert_eq!(get(&at_a, "/owner?key=%FF").0, 400);
    let (_b, at_b) = serve(&ns, "b", "--shards 16 --check false");
    until("the other to know", || get(&at_b, "/owner?key=%C3%A9").1 == owner(false));
}

#[test]
fn a_permit_moves_only_after_its_last_promise_and_a_long_poll_tells_of_it() {
    let ns = Cluster::shared().namespace();
    let (mut a, at_a) = serve(&ns, "a", "--shards 2 --cap 1 --valid-for 2s");
    let (_b, at_b) = serve(&ns, "b", "--shards 2 --cap 1");
    until("two permits", || [&at_a, &at_b].map(|at| ours(at).len()) == [1, 1]);
    let (_c, at_c) = serve(&ns, "c", "--shards 2 --cap 1");
    let reply = request(&at_c, "GET /shards HTTP/1.1");
    let tag = reply.lines().find_map(|line| line.strip_prefix("etag: ")).unwrap().to_owned();
    let poll = thread::spawn(move || {
        (request(&at_c, &format!("GET /shards?wait=5m HTTP/1.1\r\nif-none-match: {tag}")), Instant::now())
    });

    let sent = Instant::now();
    let permit = ours(&at_a).remove(0);
    let promised = Duration::from_millis(permit["validForMs"].as_u64().unwrap());
    a.signal(Signal::TERM);
    until("the answer to change", || ours(&at_a).is_empty());
    let (reply, told) = poll.join().unwrap();
    assert!(
        promised > ms(500)
            && told > sent + promised
            && reply.contains(&format!("\"shard\":{}", permit["shard"]))
    );
    assert!(a.wait().success());
}

#[test]
fn flags_that_do_not_go_with_a_group_are_refused() {
    let ns = Cluster::shared().namespace();
    let cases = [
        ("--shards 2 --priority 1", 2, "--priority"),
        ("--cap 1", 2, "--shards"),
        ("--shards 0", 1, "0 shards"),
        ("--shards 2 --lock configmaps", 1, "Leases only"),
    ];
    for (flags, code, cause) in cases {
        let mut process = Process::spawn(flags, &mut ns.program("a", &format!("serve --http :0 {flags}")));
        assert!(process.wait().code() == Some(code) && process.lines("").concat().contains(cause), "{flags}");
    }
}

#[test]
fn the_python_client_works_on_each_shard_alone() {
    let ns = Cluster::shared().namespace();
    let script = "import os, sys, threading, time, kube_elect
def say(line): os.write(1, (line + '\\n').encode())
failed = set()
def work(term):
    if term.shard not in failed:
        failed.add(term.shard)
        raise ValueError('its first thread dies')
    while True:
        now = time.time_ns() // 1000
        if not term.is_valid(seconds=0.1): return
        say(f'working {term.shard} {now}')
        time.sleep(0.01)
group, known = kube_elect.Group(sys.argv[1]), set()
say(f'owner {group.owner(\"a b/&\").shard in (0, 1)}')
while True:
    term = group.wait_for_shard()
    if (term.shard, term.token) not in known: say(f'gained {term.shard} token={term.token}')
    known.add((term.shard, term.token))
    threading.Thread(target=work, args=[term], daemon=True).start()
    del term";
    let start = |at: &String| {
        let mut command = ns.command("python3");
        command.env("PYTHONPATH", concat!(env!("CARGO_MANIFEST_DIR"), "/clients/python"));
        Process::spawn("python", command.args(["-B", "-c", script, at]))
    };
    let (mut a, at_a) = serve(&ns, "a", "--shards 2");
    until("both shards", || ours(&at_a).len() == 2);
    let (mut b, at_b) = serve(&ns, "b", "--shards 2");
    let workers = [&at_a, &at_b].map(start);
    let works_on_both = |worker: &Process| {
        let since = crate::harness::micros();
        until("work on both", || {
            ["working 0", "working 1"].iter().all(|line| worker.last_at(line) > Some(since))
        });
    };
    until("an even share", || workers.iter().all(|worker| worker.count("working") > 0));
    a.signal(Signal::STOP);
    works_on_both(&workers[1]);
    a.signal(Signal::CONT);
    b.stop();
    works_on_both(&workers[0]);
    assert!(assert_one_owner_at_a_time(&workers, 2) >= 5 && workers[0].count("owner True") == 1);
}
