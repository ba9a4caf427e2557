//! Each example that the other tests do not drive.

use std::io::{Read, Write};
use std::net::TcpStream;

use rustix::process::Signal;
use serde_json::{Value, json};

use crate::faults::GLACIAL;
use crate::harness::{Cluster, Namespace, Process, Proxy, Sink, example, get, is_alive, until};
use crate::informer::put;

fn run(ns: &Namespace<'_>, example: &str, identity: &str, flags: &str) -> Process {
    Process::spawn(identity, &mut ns.example(example, identity, flags))
}

fn holder(ns: &Namespace<'_>, lock: &str) -> Value {
    ns.leases().get(lock).unwrap()["spec"]["holderIdentity"].clone()
}

#[test]
fn minimal_leads_under_a_unique_identity() {
    let ns = Cluster::shared().namespace();
    let mut minimal = Process::spawn("minimal", ns.command(example("minimal")).arg("small"));
    minimal.expect("leading");
    let host = gethostname::gethostname().into_string().unwrap();
    assert_eq!(
        holder(&ns, "small").as_str().unwrap().strip_prefix(&format!("{host}_")).map(str::len),
        Some(16)
    );
    assert_eq!(ns.requests_of("minimal")[0].agent, concat!("minimal kube-elect/", env!("CARGO_PKG_VERSION")));
    assert_eq!(minimal.lines(""), ["leading"]);
}

#[test]
fn failover_shows_three_leaders_with_no_cluster() {
    let ns = Cluster::shared().namespace();
    let mut failover =
        Process::spawn("failover", ns.command(example("failover")).env("KUBECONFIG", "absent"));
    assert!(failover.wait().success());
    for line in [
        "* leads with token",
        "* stopped (shutdown)",
        "* leads with token*gap",
        "* stopped (expired)",
        "* leads with token*gap",
    ] {
        failover.expect(line);
    }
}

#[test]
fn select_commits_only_while_leading() {
    let ns = Cluster::shared().namespace();
    let mut a = run(&ns, "select", "a", "");
    a.expect("committed job");
    let mut b = run(&ns, "select", "b", "");
    b.expect("skipped job=2");
    assert_eq!(b.count("committed"), 0);
    a.stop();
    a.expect("lock Released");
    b.expect("committed job");
}

#[test]
fn controller_prints_the_changes_of_its_term() {
    let ns = Cluster::shared().namespace();
    let maps = ns.api("v1", "configmaps");
    put(&maps, "x", "1");
    let mut a = run(&ns, "controller", "a", "");
    a.expect("add x");
    let mut b = run(&ns, "controller", "b", "");
    for (name, value) in [("y", "1"), ("y", "2")].iter() {
        put(&maps, name, value);
    }
    maps.delete("x").unwrap();
    a.expect("delete x");
    until("b to watch", || {
        ns.requests_of("controller").iter().filter(|request| request.verb == "watch").count() == 4
    });
    assert_eq!(b.count(""), 0);
    a.stop();
    b.expect("add y");
    assert_eq!(a.lines(""), ["add x", "add y", "update y", "delete x"]);
}

#[test]
fn publisher_writes_statuses_only_while_leading_and_goes_on_after_a_failure() {
    let ns = Cluster::shared().namespace();
    let status =
        json!({ "type": "object", "properties": { "address": { "type": "string", "enum": ["192.0.2.1"] } } });
    let schema = json!({ "openAPIV3Schema": { "type": "object", "properties": { "status": status } } });
    let version = json!({ "name": "v1", "served": true, "storage": true, "schema": schema, "subresources": { "status": {} } });
    let spec = json!({ "group": "example.com", "scope": "Namespaced", "names": { "plural": "widgets", "kind": "Widget" }, "versions": [version] });
    let definitions = ns.api("apiextensions.k8s.io/v1", "customresourcedefinitions").all_namespaces();
    definitions.create(&json!({ "metadata": { "name": "widgets.example.com" }, "spec": spec })).unwrap();
    let widgets = ns.api("example.com/v1", "widgets");
    let ingresses = ns.api("networking.k8s.io/v1", "ingresses");
    let widget = json!({ "apiVersion": "example.com/v1", "kind": "Widget", "metadata": { "name": "w" } });
    until("the resource", || widgets.create(&widget).is_ok());
    let backend = json!({ "defaultBackend": { "service": { "name": "s", "port": { "number": 80 } } } });
    let add = |name| ingresses.create(&json!({ "metadata": { "name": name }, "spec": backend })).unwrap();
    let addresses = || {
        ingresses
            .list()
            .unwrap()
            .iter()
            .map(|i| i["status"]["loadBalancer"]["ingress"][0]["ip"].clone())
            .collect::<Value>()
    };

    add("first");
    let start = |name, address| {
        run(&ns, "publisher", name, &format!("--address {address} --resource example.com/v1/widgets"))
    };
    let mut a = start("a", "192.0.2.1");
    until("the widget's status", || widgets.get("w").unwrap()["status"]["address"] == "192.0.2.1");
    let mut b = start("b", "192.0.2.2");
    until("b to follow", || {
        ns.requests_of("publisher").iter().filter(|request| request.verb == "watch").count() == 2
    });
    add("second");
    until("a's address", || addresses() == json!(["192.0.2.1", "192.0.2.1"]));
    assert_eq!(b.count(""), 0);

    a.stop();
    b.expect(r#"! WARN cannot patch widgets "w"*422"#);
    add("third");
    until("b's address", || addresses() == json!(["192.0.2.2", "192.0.2.2", "192.0.2.2"]));
}

#[test]
fn job_runs_while_leading_and_releases_on_sigterm() {
    let ns = Cluster::shared().namespace();
    let start = |config: &str, kubeconfig| {
        let path = ns.write(&format!("job-{}.yaml", fastrand::u32(..)), config);
        Process::spawn("job", ns.command(example("job")).arg(path).env("KUBECONFIG", kubeconfig))
    };
    let config = include_str!("../../examples/job.yaml").replace("interval: 5s", "interval: 50ms");
    let mut a = start(&config, "kubeconfig");
    a.expect("ran token=");
    let mut b = start(&format!("\u{feff}{}", config.replace('\n', "\r\n")), "kubeconfig");
    until("b to follow", || {
        ns.requests_of("job").iter().filter(|request| request.verb == "watch").count() == 2
    });
    assert_eq!(b.count(""), 0);
    a.stop();
    a.expect("lock Released");
    b.expect("ran token=");

    start(&config.replace("leaderElect: true", "leaderElect: false"), "absent").expect("ran token=0");
    start(&config.replace("15s", "15"), "absent").expect("! error: *job-*leaseDuration*unit");
}

/// The command prints its token and the id of a child of its own, and takes `on_term` for SIGTERM.
/// `timeout` makes a process group for itself, which must not take it out of reach.
fn supervise(ns: &Namespace<'_>, identity: &str, flags: &str, on_term: &str) -> Process {
    let script = format!(
        "trap '' TERM; sleep 600 & trap '{on_term}' TERM; echo token $KUBE_ELECT_TOKEN $!; while :; do wait; done"
    );
    Process::spawn(
        identity,
        ns.example("supervise", identity, flags).args(["--", "timeout", "600", "sh", "-c", &script]),
    )
}

fn started(supervisor: &mut Process) -> (u64, u32) {
    let line = supervisor.expect("token ").text;
    let [_, token, id] = line.split(' ').collect::<Vec<_>>()[..] else { panic!("{line}") };
    (token.parse().unwrap(), id.parse().unwrap())
}

#[test]
fn supervise_ends_its_command_before_another_starts() {
    let ns = Cluster::shared().namespace();
    let proxy = Proxy::to(ns.cluster.port);
    let mut polite = supervise(&ns, "polite", &format!("{GLACIAL} --grace 3s"), "echo bye; exit");
    let first = started(&mut polite);
    let mut deaf = supervise(&ns, "deaf", &format!("{GLACIAL} --grace 1s"), "echo no");
    polite.stop();
    polite.expect("bye");
    let second = started(&mut deaf);

    let mut cut_off = supervise(&ns, "cut-off", &ns.through(&proxy), "echo no");
    deaf.signal(Signal::TERM);
    deaf.expect("no");
    let third = started(&mut cut_off);
    assert!(!is_alive(first.1) && !is_alive(second.1));

    let mut last = supervise(&ns, "last", "", "echo no");
    proxy.black_hole();
    let fourth = started(&mut last);
    assert!(!is_alive(third.1) && [first.0, second.0, third.0, fourth.0].is_sorted_by(|a, b| a < b));
    last.kill();
    until("the command to end with its supervisor", || !is_alive(fourth.1));
}

/// At debug level ureq logs, also while it is being interrupted. The thread that keeps time
/// cancels a dead watch after half a deadline, and by then the logger blocks.
#[test]
fn supervise_ends_its_command_though_the_logger_blocks_at_debug_level() {
    let ns = Cluster::shared().namespace();
    let proxy = Proxy::to(ns.cluster.port);
    let log = Sink::open();
    let timing = "--lease-duration 7s --renew-deadline 6s";
    let mut command = ns.example("supervise", "a", &format!("{} {timing}", ns.through(&proxy)));
    command
        .args(["--", "sh", "-c", "echo token $KUBE_ELECT_TOKEN $$; exec sleep 600"])
        .env("RUST_LOG", "debug");
    let mut a = Process::logging_to(log.writer(), "a", &mut command);
    let first = started(&mut a);
    let mut b = supervise(&ns, "b", "", "exit");
    until("a's watch", || proxy.open_connections() > 1);

    proxy.kill_silently();
    std::thread::sleep(crate::harness::secs(2));
    let _log = log.stall();
    started(&mut b);
    assert!(!is_alive(first.1));
}

#[test]
fn supervise_passes_on_the_status_of_a_command_that_ends() {
    let ns = Cluster::shared().namespace();
    assert_eq!(
        Process::spawn("a", ns.example("supervise", "a", "").args(["--", "sh", "-c", "exit 7"]))
            .wait()
            .code(),
        Some(7)
    );
    assert_eq!(holder(&ns, "lock"), "");
    let mut missing = run(&ns, "supervise", "b", "-- no-such-program");
    missing.expect("! *no-such-program*not found");
    assert!(!missing.wait().success() && holder(&ns, "lock") == "");
}

#[test]
fn service_runs_from_its_manifests_with_their_account() {
    let ns = Cluster::shared().namespace();
    ns.kubectl(&format!(
        "apply -f {}",
        ns.write("service.yaml", include_str!("../../examples/service.yaml"))
    ));
    ns.wait_until_allowed("service", json!({ "verb": "create", "resource": "events" }));
    let pod = ns.api("apps/v1", "deployments").get("service").unwrap()["spec"]["template"]["spec"].clone();
    let container = &pod["containers"][0];
    let token = ns.kubectl(&format!("create token {}", pod["serviceAccountName"].as_str().unwrap()));
    let proxy = Proxy::to(ns.cluster.port);
    let start = |name| {
        let mut command = ns.command(example("service"));
        command.args(container["args"].as_array().unwrap().iter().filter_map(Value::as_str));
        command
            .args(["--listen", "127.0.0.1:0", "--service-account-dir", "account"])
            .env(container["env"][0]["name"].as_str().unwrap(), name);
        let mut service = Process::spawn(
            name,
            ns.in_pod(&mut command, &token).env("KUBERNETES_SERVICE_PORT", proxy.address.port().to_string()),
        );
        let address = service.expect("listening ").text.replace("listening ", "");
        (service, address)
    };
    let probes_pass = |address: &str| {
        let path = |probe: &str| container[probe]["httpGet"]["path"].as_str().unwrap();
        ["livenessProbe", "readinessProbe"]
            .iter()
            .all(|probe| get(address, path(probe)).starts_with("HTTP/1.1 200"))
    };

    let (mut a, at_a) = start("pod-a");
    a.expect("leading");
    let (mut b, at_b) = start("pod-b");
    for (address, status) in [(&at_a, 1), (&at_b, 0)] {
        assert!(probes_pass(address));
        assert!(
            get(address, "/metrics")
                .contains(&format!("\nleader_election_master_status{{name=\"service\"}} {status}\n"))
        );
    }
    a.stop();
    b.expect("leading");
    assert_eq!(holder(&ns, "service"), "pod-b");
    until("the Events", || ns.api("v1", "events").list().unwrap().len() == 3);
    assert!(
        ns.requests_of("service")
            .iter()
            .all(|request| request.code != 403 && request.user == ns.user("service"))
    );

    proxy.black_hole();
    b.expect("stopped reason=expired");
    until("the outage to show", || {
        get(&at_b, "/metrics")
            .contains(&format!("degraded{{name=\"service\",lock_namespace=\"{}\"}} 1", ns.name))
    });
    assert!(probes_pass(&at_b));
}

#[test]
fn standby_redirects_to_the_leader() {
    let ns = Cluster::shared().namespace();
    let start = |name| {
        let mut replica = run(&ns, "standby", name, "--listen 127.0.0.1:0");
        (replica.expect("listening ").text.replace("listening http://", ""), replica)
    };
    let answers = |address: &str, text: &str| {
        until(text, || {
            let mut stream = TcpStream::connect(address).unwrap();
            let mut reply = String::new();
            stream.write_all(b"GET /a?b HTTP/1.1\r\n\r\n").unwrap();
            stream.read_to_string(&mut reply).is_ok() && reply.contains(text)
        })
    };
    let (first, mut a) = start("a");
    answers(&first, "served by a");
    let (second, _b) = start("b");
    answers(&second, &format!("307 Temporary Redirect\r\nlocation: http://{first}/a?b\r\n"));
    a.stop();
    answers(&second, "served by b");
}
