//! `kube-elect run`.

use std::os::unix::fs::PermissionsExt;
use std::thread::sleep;

use rustix::process::{Pid, Signal, kill_process};
use serde_json::json;

use super::{address, get, numbers, run, through};
use crate::harness::{ADMIN_TOKEN, Cluster, Namespace, Process, Proxy, Sink, built, is_alive, secs, until};

/// Prints the ids of itself, of an orphan in a session of its own that ignores SIGTERM, and of its keeper.
const SPRAWLING: &str =
    r#"trap '' TERM; echo ids $$ $(setsid sleep 600 >/dev/null 2>&1 & echo $!) $PPID; exec sleep 600"#;

#[test]
fn nothing_of_the_command_is_left_when_the_lock_moves() {
    let ns = Cluster::shared().namespace();
    for end in ["stop", "kill", "freeze", "partition", "freeze the keeper", "kill the keeper"] {
        let proxy = Proxy::to(ns.cluster.port);
        let log = Sink::open().stall();
        let mut command = ns.program("a", &format!("run --grace 300ms {} -- sh -c", ns.through(&proxy)));
        let mut a = Process::logging_to(log.writer(), "a", command.arg(SPRAWLING).env("RUST_LOG", "debug"));
        let ids = numbers(&mut a, "ids");
        let mut b =
            run(&ns, "b", "", &format!("kill -0 {} || kill -0 {} || echo alone; sleep 600", ids[0], ids[1]));
        match end {
            "stop" => a.signal(Signal::TERM),
            "kill" => a.signal(Signal::KILL),
            "freeze" => a.signal(Signal::STOP),
            "partition" => proxy.black_hole(),
            "freeze the keeper" => {
                kill_process(Pid::from_raw(ids[2] as i32).unwrap(), Signal::STOP).unwrap();
                proxy.black_hole();
            }
            _ => kill_process(Pid::from_raw(ids[2] as i32).unwrap(), Signal::KILL).unwrap(),
        }
        b.expect("alone");
        b.terminate();
    }
}

#[test]
fn it_passes_on_signals_the_token_and_the_status_and_campaigns_again() {
    let ns = Cluster::shared().namespace();
    let script = "trap 'echo hup' HUP; trap 'exit 7' USR1; echo token $KUBE_ELECT_TOKEN; while :; do sleep 1 & wait; done";
    let mut a = run(&ns, "a", "", script);
    let first = numbers(&mut a, "token");
    ns.leases().delete(Namespace::LOCK).unwrap();
    assert!(numbers(&mut a, "token") > first);
    a.signal(Signal::HUP);
    a.expect("hup");
    a.signal(Signal::USR1);
    assert_eq!(a.wait().code(), Some(7));
    assert_eq!(ns.leases().get(Namespace::LOCK).unwrap()["spec"]["holderIdentity"], "");
}

#[test]
fn as_the_first_process_it_reaps_orphans_and_takes_nobodys_status() {
    let ns = Cluster::shared().namespace();
    let credential = json!({ "apiVersion": "client.authentication.k8s.io/v1beta1", "kind": "ExecCredential",
        "status": { "token": ADMIN_TOKEN, "expirationTimestamp": "2001-01-01T00:00:00Z" } });
    // Each leaves an orphan, and the plugin lingers as a zombie until that has closed its output.
    let args = json!(["-c", format!("sleep 0.05 & echo '{credential}'")]);
    let flag = ns.flag(
        json!({}),
        json!({ "exec": { "apiVersion": credential["apiVersion"], "command": "sh", "args": args } }),
    );
    let inner = ns.program("a", &format!("run {flag} --check-interval 20ms --check"));
    let mut command = through(&ns, "unshare --map-root-user --pid --fork --mount-proc --kill-child", &inner);
    let script = "for n in 1 2 3 4 5; do (sleep 0.1 &); done; sleep 3; echo zombies $(grep -l ') Z ' /proc/[0-9]*/stat | wc -l)";
    let mut first =
        Process::spawn("a", command.args(["sh -c 'sleep 0.01 & exit 0'", "--", "sh", "-c", script]));
    assert!(numbers(&mut first, "zombies")[0] < 5); // A check or a plugin may have just ended.
    assert!(first.wait().success());
    assert_eq!(first.lines("! kube-elect: warn"), [""; 0]);
}

#[test]
fn no_wait_gives_way_to_a_live_holder_only() {
    let ns = Cluster::shared().namespace();
    let mut holder = run(&ns, "a", "", "echo up; sleep 600");
    holder.expect("up");
    let job = |flags: &str| run(&ns, "job", &format!("--no-wait {flags}"), "exit 3").wait().code();
    assert_eq!([job(""), job("--check false")], [Some(75), Some(69)]);
    holder.kill();
    assert_eq!(job(""), Some(3));
}

#[test]
fn a_check_that_fails_or_hangs_gives_the_lead_up_until_it_passes() {
    let ns = Cluster::shared().namespace();
    let script = "echo ids $$; exec sleep 600";
    let check = ns.write("the check", "#!/bin/sh\n. ./verdict");
    std::fs::set_permissions(&check, PermissionsExt::from_mode(0o755)).unwrap();
    ns.write("verdict", "exit 1");
    let mut command = ns.program("a", "run --check-interval 50ms --check-timeout 1s --check");
    let mut a = Process::spawn("a", command.arg(format!("'{check}'")).args(["--", "sh", "-c", script]));
    a.expect("! *the check failed (exit status: 1)");
    sleep(secs(1));
    assert_eq!(a.count("ids"), 0);
    for (verdict, cause) in [("exit 2", "exit status: 2"), ("sleep 600", "no result within 1s")] {
        ns.write("verdict", "exit 0");
        let id = numbers(&mut a, "ids")[0];
        ns.write("verdict", verdict);
        a.expect(&format!("! *the check failed ({cause})"));
        until("the command to end", || !is_alive(id));
    }
}

#[test]
fn a_url_is_a_check_too_and_the_leader_is_routed_to() {
    let ns = Cluster::shared().namespace();
    ns.kubectl("create service clusterip web --tcp 80:8080");
    ns.api("v1", "services").patch("web", &json!({ "spec": { "selector": null } })).unwrap();
    let mut other = Process::spawn("other", &mut ns.program("other", "serve --name other --http :0"));
    let check = format!("--check http://{}/leader --check-interval 50ms", address(&mut other));
    let mut a = run(
        &ns,
        "a",
        &format!("{check} --http :0 --service web --pod-ip 192.0.2.1 --events --priority -1"),
        "echo up; sleep 600",
    );
    let at = address(&mut a);
    a.expect("up");
    assert_eq!(get(&at, "/leader").0, 200);
    let slices = ns.api("discovery.k8s.io/v1", "endpointslices");
    until("the route", || {
        slices.get("web-leader").is_ok_and(|slice| slice["endpoints"][0]["addresses"][0] == "192.0.2.1")
    });
    until("the Event", || !ns.api("v1", "events").list().unwrap().is_empty());
    other.kill();
    until("the loss", || get(&at, "/leader").0 == 503);
}

#[test]
fn a_mistake_fails_before_the_election_with_its_cause() {
    let ns = Cluster::shared().namespace();
    let taken = std::net::TcpListener::bind("127.0.0.1:0").unwrap();
    let in_use = format!("serve --http {}", taken.local_addr().unwrap());
    for (args, code, message) in [
        ("run", 2, "required"),
        ("run --grace 5 -- true", 2, "--grace*unit"),
        ("run --check= -- true", 2, "--check*empty"),
        ("run --check https://x -- true", 2, "only http://"),
        ("run --check no-such-check -- true", 1, "no-such-check*not found"),
        ("run -- no-such-program", 127, "no-such-program*not found"),
        ("run -- ./kubeconfig", 126, "not executable"),
        ("run --lease-duration 1s -- true", 1, "lease duration (1s)"),
        ("run --lifeline /proc/none -- true", 1, "cannot keep a lifeline"),
        ("run --service web -- true", 1, "POD_IP"),
        ("run --notice 2500ms -- true", 1, "--notice would stop*use 2.375s or less"),
        ("run --notice 1s --deputies 127.0.0.1:0 -- true", 1, "use 900ms or less, or raise --failover"),
        ("run --stop-signal SEGV -- true", 2, "no signal that can stop a command"),
        ("run --check=| -- true", 2, "no shell runs it*sh -c"),
        ("run --check=a>b -- true", 2, "no shell runs it*sh -c"),
        ("run --identity $(POD_NAME) -- true", 2, "still holds $(POD_NAME)"),
        ("serve --http :0 --advertise $(POD_IP):80", 2, "still holds $(POD_IP)"),
        (
            "serve --http :0 --valid-for 5s",
            1,
            "--valid-for cannot*use 2.375s or less, or raise --renew-deadline",
        ),
        ("serve --http :0 --valid-for 2s --deputies 127.0.0.1:0", 1, "use 1.8s or less, or raise --failover"),
        ("serve --rolling", 2, "Usage*--shards"),
        ("serve --lifeline x", 2, "unexpected argument"),
        (&in_use, 1, "cannot listen on*in use"),
    ] {
        let mut process = Process::spawn(args, &mut ns.program("a", args));
        assert_eq!(
            (process.wait().code(), process.count(&format!("! *{message}"))),
            (Some(code), 1),
            "{args}"
        );
    }
    assert!(ns.leases().list().unwrap().is_empty());
    let mut help = Process::spawn("help", ns.command(built("kube-elect")).arg("--help"));
    help.expect("  kube-elect run --name");
}

#[test]
fn at_a_terminal_a_plugin_may_prompt() {
    let ns = Cluster::shared().namespace();
    let script = r#"test -t 0 && read -r token && echo '{"apiVersion":"client.authentication.k8s.io/v1","kind":"ExecCredential","status":{"token":"'$token'"}}'"#;
    let exec = json!({ "apiVersion": "client.authentication.k8s.io/v1", "interactiveMode": "IfAvailable", "command": "sh", "args": ["-c", script] });
    let status =
        format!("{} status {}", built("kube-elect").display(), ns.flag(json!({}), json!({ "exec": exec })));
    let typed = format!("echo {ADMIN_TOKEN} | script -qec '{status}' /dev/null");
    let works = |line: &str| Process::spawn("status", ns.command("sh").args(["-c", line])).wait().success();
    assert_eq!([works(&typed), works(&status)], [true, false]);
}
