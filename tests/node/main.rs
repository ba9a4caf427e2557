//! The walk-through and the manifests on a real node. `tests/node/run` runs it.

#[path = "../harness/mod.rs"]
mod harness;
mod walkthrough;

use std::io::Write;
use std::os::unix::net::UnixStream;
use std::thread::{self, sleep};
use std::time::Instant;

use harness::{ADMIN_TOKEN, Cluster, Namespace, Options, Process, output, secs, static_programs, tool};
use serde_json::{Value, json};

const ROOT: &str = env!("CARGO_MANIFEST_DIR");
/// Longer than any wait here, so that only a release or a guard can move a lock.
const LEASE: &str = "3600s";

/// The node is emulated, so everything takes long.
#[track_caller]
fn eventually<T>(ns: &Namespace<'_>, what: &str, mut find: impl FnMut() -> Option<T>) -> T {
    let started = Instant::now();
    loop {
        if let Some(found) = find() {
            println!("{what}: after {:.0?}", started.elapsed());
            return found;
        }
        assert!(
            started.elapsed() < secs(600),
            "no {what}:\n{}{}{}",
            console(ns),
            ns.kubectl("get nodes,pods"),
            ns.kubectl("get events")
        );
        sleep(secs(1));
    }
}

fn console(ns: &Namespace<'_>) -> String {
    String::from_utf8_lossy(&std::fs::read(ns.dir.join("console")).unwrap_or_default()).into_owned()
}

/// Its kernel has no IPv6, and the manifests' probes must work all the same.
fn boot(ns: &Namespace<'_>) -> Process {
    let ca = base64::Engine::encode(&base64::prelude::BASE64_STANDARD, ns.cluster.pki.read("ca.crt"));
    let cluster = json!({ "server": "https://10.96.0.1", "certificate-authority": null, "certificate-authority-data": ca });
    ns.write("node/kubeconfig", ns.config(cluster, json!({ "token": ADMIN_TOKEN })).to_string());
    output(
        std::process::Command::new(format!("{ROOT}/tests/node/assemble"))
            .arg(static_programs())
            .current_dir(ns.dir.join("node")),
    );
    let network = format!(
        "user,id=n,restrict=on,net=10.96.0.0/24,guestfwd=tcp:10.96.0.1:443-cmd:socat - TCP:127.0.0.1:{},\
         hostfwd=tcp:10.96.0.15:10250-10.96.0.15:10250",
        ns.cluster.port
    );
    let machine = "-m 4096 -smp 2 -nodefaults -display none -no-reboot -kernel node/kernel -initrd node/initrd \
                   -device virtio-net-pci,netdev=n,romfile= -serial file:console -serial unix:shell,server=on,wait=off";
    let mut qemu = ns.command("qemu-system-x86_64");
    Process::spawn(
        "node",
        qemu.args(machine.split_whitespace()).args([
            "-netdev",
            &network,
            "-append",
            "console=ttyS0 quiet panic=-1 mitigations=off ipv6.disable=1",
        ]),
    )
}

/// With no change but the timing, and what it takes to have deputies on one node.
fn apply(ns: &Namespace<'_>, manifest: &str, name: &str) {
    let text = std::fs::read_to_string(format!("{ROOT}/{manifest}")).unwrap();
    let timing =
        format!("--name, {name}, --lease-duration, {LEASE}, --renew-deadline, 300s, --retry-period, 5s");
    // A container that ignored its stop signal would hold the lock for all of this time.
    let text = text
        .replace(
            "serviceAccountName: billing",
            "serviceAccountName: billing\n      terminationGracePeriodSeconds: 3600",
        )
        .replace(&format!("--name, {name}"), &timing)
        .replace("--deputies,", "--failover, 600s, --deputies,")
        .replace("replicas: 3", "replicas: 2")
        .replace("name: NODE_NAME", if name == "ledger" { "name: UNUSED" } else { "name: NODE_NAME" })
        .replace("--check,", "--check-timeout, 60s, --check,")
        .replace("port: http }", "port: http }\n            timeoutSeconds: 60");
    ns.kubectl(&format!(
        "apply -f {}",
        ns.write(name, text.replace("timeoutSeconds: 5 ", "timeoutSeconds: 60 "))
    ));
}

/// The pod that holds the lock, once that is none of `former` and two are running.
fn leader(ns: &Namespace<'_>, name: &str, when: &str, former: &[Value]) -> Value {
    eventually(ns, &format!("{name} has a leader {when}"), || {
        let lease = ns.leases().get(name).ok()?;
        let pods = pods(ns, name);
        let holds = |pod: &&Value| {
            lease["spec"]["holderIdentity"].as_str().and_then(|id| id.split('_').next())
                == pod["metadata"]["name"].as_str()
        };
        let is_new = |pod: &&Value| former.iter().all(|old| old["metadata"]["uid"] != pod["metadata"]["uid"]);
        let is_settled = pods.len() == 2
            && pods.iter().all(|pod| {
                pod["status"]["phase"] == "Running" && pod["metadata"]["deletionTimestamp"].is_null()
            });
        pods.iter().filter(is_new).find(holds).filter(|_| is_settled).cloned()
    })
}

fn pods(ns: &Namespace<'_>, name: &str) -> Vec<Value> {
    ns.api("v1", "pods").label_selector(&format!("app={name}")).list().unwrap()
}

fn roll_out_and_delete(ns: &Namespace<'_>, manifest: &str, name: &str) -> Value {
    let leader = |when, former: &[Value]| {
        let pod = leader(ns, name, when, former);
        let is_routed =
            |slice: Value| (slice["endpoints"][0]["addresses"][0] == pod["status"]["podIP"]).then_some(());
        if name == "web" {
            eventually(ns, "the route", || {
                is_routed(ns.api("discovery.k8s.io/v1", "endpointslices").get("web-leader").ok()?)
            });
        }
        if name == "ledger" {
            let has_deputy = |lease: &Value| lease["metadata"]["annotations"].to_string().contains("number");
            eventually(ns, "a deputy", || ns.leases().get(name).ok().filter(has_deputy));
        }
        pod
    };
    apply(ns, manifest, name);
    leader("at first", &[]);
    let old = pods(ns, name);
    ns.kubectl(&format!("rollout restart deployment {name}"));
    let second = leader("after a rollout", &old);
    ns.api("v1", "pods").delete(second["metadata"]["name"].as_str().unwrap()).unwrap();
    let third = leader("after a deletion", &[second]);
    let mut statuses = pods(ns, name).into_iter().flat_map(|pod| {
        ["initContainerStatuses", "containerStatuses"].map(|list| pod["status"][list][0].clone())
    });
    assert!(statuses.all(|status| status.is_null() || status["restartCount"] == 0));
    third
}

fn run_out_of_memory(ns: &Namespace<'_>, victim: &Value) {
    let pid = "$(ps -o pid,args | grep -E '^ *[0-9]+ /busybox tail.*/work-billing' | awk '{ print $1 }')";
    let group = format!("/sys/fs/cgroup$(cut -d: -f3 /proc/{pid}/cgroup)");
    let mut shell = UnixStream::connect(ns.dir.join("shell")).unwrap();
    writeln!(shell, "echo 4096 >{group}/memory.max").unwrap();
    // Its own restart could free the lock too, but would then be as likely to take it, and is slower.
    leader(ns, "billing", "after an OOM kill", std::slice::from_ref(victim));
    eventually(ns, "the kubelet's word of it", || {
        let pod = ns.api("v1", "pods").get(victim["metadata"]["name"].as_str()?).ok()?;
        let status = &pod["status"]["containerStatuses"][0];
        ["state", "lastState"].iter().find(|state| status[state]["terminated"]["reason"] == "OOMKilled")
    });
}

fn skip_a_second_job(ns: &Namespace<'_>) {
    apply(ns, "deploy/cronjob.yaml", "backup");
    ns.kubectl("create job first --from cronjob/backup");
    eventually(ns, "the first job's lock", || ns.leases().get("backup").ok());
    ns.kubectl("create job second --from cronjob/backup");
    eventually(ns, "the second job's exit with 75", || {
        let pod = ns.api("v1", "pods").label_selector("job-name=second").list().ok()?.pop()?;
        (pod["status"]["containerStatuses"][0]["state"]["terminated"]["exitCode"] == 75).then_some(())
    });
    ns.kubectl("delete job first");
    eventually(ns, "its release", || {
        ns.leases().get("backup").ok().filter(|lease| lease["spec"]["holderIdentity"] == "")
    });
}

/// An ordinary rolling update, from 16 shards to 8.
fn change_the_count(ns: &Namespace<'_>) {
    let has_all = |count: u16| {
        eventually(ns, &format!("{count} shards have owners"), || {
            let shares =
                ns.leases().label_selector("kube-elect/group=tenants").list().ok()?.into_iter().filter_map(
                    |lease| {
                        serde_json::from_str::<Value>(
                            lease["metadata"]["annotations"]["kube-elect/share"].as_str()?,
                        )
                        .ok()
                    },
                );
            let ranges = shares
                .filter(|share| share["count"] == count)
                .flat_map(|share| share["shards"].as_array().cloned())
                .flatten();
            let owned: u64 =
                ranges.map(|range| range[1].as_u64().unwrap() + 1 - range[0].as_u64().unwrap()).sum();
            (owned == u64::from(count)).then_some(())
        })
    };
    apply(ns, "deploy/shards.yaml", "tenants");
    has_all(16);
    let manifest = std::fs::read_to_string(ns.dir.join("tenants")).unwrap().replace("\"16\"", "\"8\"");
    ns.kubectl(&format!("apply -f {}", ns.write("tenants", manifest)));
    has_all(8);
}

#[test]
fn the_manifests_get_through_a_rollout_a_deletion_and_an_oom_kill() {
    static_programs();
    // For `kubectl logs` and `exec`. `run` has put the node's address on loopback, where QEMU forwards the kubelet's port.
    let flags = &["--kubelet-preferred-address-types", "InternalIP"];
    let cluster = Cluster::start(Options { flags, has_pods: true, no_audit: true, ..Options::default() });
    let ns = &cluster.namespace();
    walkthrough::build_the_image(ns);
    let component = |name: &str, flags: &str| {
        let common = "--kubeconfig kubeconfig --secure-port=0 --leader-elect=false";
        Process::spawn(name, ns.command(tool(&[name])).args(common.split(' ')).args(flags.split_whitespace()))
    };
    let manager =
        format!("--root-ca-file {} --controllers=*,-node-lifecycle-controller", cluster.pki.path("ca.crt"));
    let _components = [component("kube-scheduler", ""), component("kube-controller-manager", &manager)];
    let _node = boot(ns);
    eventually(ns, "a ready node", || ns.kubectl("get nodes").contains(" Ready").then_some(()));
    ns.api("v1", "nodes").all_namespaces().patch("node", &json!({ "spec": { "taints": null } })).unwrap();

    // These two go alone, since the emulated node starts many Pods so slowly that leases expire and probes fail.
    walkthrough::fail_over(ns);
    change_the_count(ns);
    thread::scope(|scope| {
        scope.spawn(|| run_out_of_memory(ns, &roll_out_and_delete(ns, "deploy/wrapped.yaml", "billing")));
        scope.spawn(|| skip_a_second_job(ns));
        for (manifest, name) in [
            ("deploy/sidecar.yaml", "reports"),
            ("deploy/routed.yaml", "web"),
            ("deploy/deputies.yaml", "ledger"),
            ("examples/service.yaml", "service"),
        ] {
            scope.spawn(move || roll_out_and_delete(ns, manifest, name));
        }
    });
    assert!(!console(ns).contains("OVERLAP"));
}
