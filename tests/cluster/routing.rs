//! The leader's EndpointSlice.

use std::sync::Arc;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::SeqCst;
use std::thread::sleep;

use kube_elect::routing::Router;
use kube_elect::{Client, Elector};
use serde_json::{Value, json};

use crate::harness::{Cluster, Gateway, Namespace, Options, Process, eventually, secs, tool, until};

const SLICE: &str = "web-leader";

fn create_service(ns: &Namespace<'_>, more: Value) {
    let ports = json!([{ "name": "http", "port": 80, "targetPort": 8080, "appProtocol": "http" }, { "name": "dns", "port": 53, "protocol": "UDP" }]);
    let mut service = json!({ "metadata": { "name": "web" }, "spec": { "ports": ports } });
    service["spec"].as_object_mut().unwrap().extend(more.as_object().unwrap().clone());
    ns.api("v1", "services").create(&service).unwrap();
}

fn replica(ns: &Namespace<'_>, client: &Client, ip: &str) -> (Elector, Router) {
    let elector = ns.elector(ip).spawn().unwrap();
    let router = Router::spawn(&elector, client, "web", ip.parse().ok()).unwrap();
    (elector, router)
}

fn slices(ns: &Namespace<'_>) -> kube_elect::controller::Api<Value> {
    ns.api("discovery.k8s.io/v1", "endpointslices")
}

#[track_caller]
fn routed_to(ns: &Namespace<'_>, addresses: Value) -> Value {
    let is_so =
        |slice: &Value| slice["endpoints"][0]["addresses"] == addresses && slice["endpoints"][1].is_null();
    eventually(&format!("a route to {addresses}"), || slices(ns).get(SLICE).ok().filter(is_so))
}

#[test]
fn the_slice_follows_the_leader_and_is_mended() {
    let ns = Cluster::shared().namespace();
    create_service(&ns, json!({}));
    let (a, _router) = replica(&ns, &ns.client, "192.0.2.1");
    let slice = routed_to(&ns, json!(["192.0.2.1"]));
    let ports = json!([{ "name": "http", "port": 8080, "protocol": "TCP", "appProtocol": "http" }, { "name": "dns", "port": 53, "protocol": "UDP" }]);
    assert_eq!(
        (&slice["ports"], &slice["metadata"]["labels"]["kubernetes.io/service-name"]),
        (&ports, &json!("web"))
    );

    let b = replica(&ns, &ns.client, "192.0.2.2");
    slices(&ns).patch(SLICE, &json!({ "metadata": { "labels": { "theirs": "1" } }, "endpoints": [{ "addresses": ["192.0.2.9"] }] })).unwrap();
    assert_eq!(routed_to(&ns, json!(["192.0.2.1"]))["metadata"]["labels"]["theirs"], "1");
    slices(&ns).delete(SLICE).unwrap();
    routed_to(&ns, json!(["192.0.2.1"]));

    drop(a);
    let version = routed_to(&ns, json!(["192.0.2.2"]))["metadata"]["resourceVersion"].clone();
    sleep(secs(1));
    assert_eq!(slices(&ns).get(SLICE).unwrap()["metadata"]["resourceVersion"], version);
    drop(b);
    assert_eq!(slices(&ns).get(SLICE).unwrap()["endpoints"][0], Value::Null);
}

#[test]
fn a_former_leaders_late_writes_neither_take_the_traffic_nor_withdraw_a_successor() {
    for is_withdrawal in [false, true] {
        let ns = Cluster::shared().namespace();
        create_service(&ns, json!({}));
        let [frozen, held] = [(); 2].map(|()| Arc::<AtomicBool>::default());
        let is_frozen = frozen.clone();
        let is_held = held.clone();
        let gateway = Gateway::new(&ns, move |request| {
            if request.line.starts_with("PUT") && is_frozen.load(SeqCst) {
                is_held.store(true, SeqCst);
                until("the thaw", || !is_frozen.load(SeqCst));
            }
            None
        });
        let (a, router) = replica(&ns, &gateway.client, "192.0.2.1");
        routed_to(&ns, json!(["192.0.2.1"]));
        frozen.store(true, SeqCst);
        if is_withdrawal {
            a.pause();
        } else {
            slices(&ns).patch(SLICE, &json!({ "endpoints": [] })).unwrap();
        }
        until("its write", || held.load(SeqCst));
        a.pause();
        let _b = replica(&ns, &ns.client, "192.0.2.2");
        let slice = routed_to(&ns, json!(["192.0.2.2"]));
        frozen.store(false, SeqCst);
        drop(router);
        until("the write to fail", || {
            ns.requests_of("").iter().any(|r| r.resource == "endpointslices" && r.code == 409)
        });
        assert_eq!(slices(&ns).get(SLICE).unwrap(), slice);
    }
}

#[test]
fn ipv6_and_a_change_of_family() {
    let flags = &["--service-cluster-ip-range=10.96.0.0/24,fd00::/112"];
    let cluster = Cluster::start(Options { flags, ..Options::default() });
    let ns = cluster.namespace();
    create_service(&ns, json!({ "ipFamilyPolicy": "RequireDualStack" }));
    for (ip, family) in [("2001:db8::1", "IPv6"), ("192.0.2.1", "IPv4")] {
        let (_elector, router) = replica(&ns, &ns.client, ip);
        assert_eq!(routed_to(&ns, json!([ip]))["addressType"], family);
        let remedy = format!("SingleStack with {family}");
        until("word of the other family", || {
            router.health().is_err_and(|error| error.to_string().contains(&remedy))
        });
    }
}

#[test]
fn what_is_missing_is_named_and_does_not_cost_the_lead() {
    let ns = Cluster::shared().namespace();
    let kubeconfig = ns.kubeconfig(json!({}), json!({ "token": ns.account("a", &["get"]) }));
    let (elector, router) =
        replica(&ns, &Client::builder().kubeconfig(kubeconfig).build().unwrap(), "192.0.2.1");
    let says =
        |text: &str| until(text, || router.health().is_err_and(|error| error.to_string().contains(text)));
    let grant = |name: &str, resource: &str, verbs: &str| {
        ns.kubectl(&format!("create role {name} --resource {resource} --verb {verbs}"));
        ns.kubectl(&format!("create rolebinding {name} --role {name} --serviceaccount {}:a", ns.name));
    };
    says(r#"grant the verb "get" on "services""#);
    grant("service", "services", "get");
    says("does not exist: create it");
    create_service(&ns, json!({ "selector": { "app": "web" } }));
    says("has a selector");
    ns.api("v1", "services").patch("web", &json!({ "spec": { "selector": null } })).unwrap();
    grant("slices", "endpointslices", "get,create,update");
    routed_to(&ns, json!(["192.0.2.1"]));
    says(r#"grant the verb "watch" on "endpointslices""#);
    grant("watch", "endpointslices", "watch");
    until("the recovery", || router.health().is_ok());
    assert!(elector.is_leader() && elector.metrics().terms == 1);
}

#[test]
fn two_that_both_believe_they_lead_do_not_spin() {
    let ns = Cluster::shared().namespace();
    create_service(&ns, json!({}));
    let _both = ["192.0.2.1", "192.0.2.2"].map(|ip| {
        let elector = ns.elector(ip).lock(kube_elect::lock::MemoryLock::new()).spawn().unwrap();
        (Router::spawn(&elector, &ns.client, "web", ip.parse().ok()).unwrap(), elector)
    });
    sleep(secs(5));
    assert!((4..60).contains(&ns.requests_of("").iter().filter(|request| request.verb == "update").count()));
}

#[test]
fn the_documented_commands_clear_what_a_selector_has_left_behind() {
    let flags = &["--enable-admission-plugins", "OwnerReferencesPermissionEnforcement"];
    let cluster = Cluster::start(Options { flags, ..Options::default() });
    let ns = cluster.namespace();
    let args = "--kubeconfig kubeconfig --secure-port=0 --leader-elect=false \
                --controllers=endpoint,endpointslice,endpointslicemirroring";
    let _manager = Process::spawn(
        "manager",
        ns.command(tool(&["kube-controller-manager"])).args(args.split_whitespace()),
    );
    ns.api("v1", "nodes").all_namespaces().create(&json!({ "metadata": { "name": "node" } })).unwrap();
    let spec = json!({ "nodeName": "node", "containers": [{ "name": "c", "image": "i" }] });
    ns.api("v1", "pods")
        .create(&json!({ "metadata": { "name": "follower", "labels": { "app": "web" } }, "spec": spec }))
        .unwrap();
    let status = json!({ "podIP": "192.0.2.7", "podIPs": [{ "ip": "192.0.2.7" }], "conditions": [{ "type": "Ready", "status": "True" }] });
    ns.api("v1", "pods").patch_status("follower", &json!({ "status": status })).unwrap();
    create_service(&ns, json!({ "selector": { "app": "web" } }));
    let serving =
        || slices(&ns).list().unwrap().iter().filter(|slice| slice["endpoints"][0].is_object()).count();
    until("the controller's slice and Endpoints", || {
        serving() == 1 && ns.api("v1", "endpoints").get("web").is_ok()
    });

    let page = include_str!("../../docs/leader.md");
    let commands = crate::manual::blocks(page, "sh")[0].replace("billing", "web").replace('\'', "");
    let mut commands = commands.split("kubectl").skip(1);
    ns.kubectl(commands.next().unwrap());
    // With the manifest's own Role.
    let manifest =
        include_str!("../../deploy/routed.yaml").split("---").take(3).collect::<Vec<_>>().join("---");
    ns.kubectl(&format!("apply -f {}", ns.write("role.yaml", manifest)));
    let kubeconfig = ns.kubeconfig(json!({}), json!({ "token": ns.kubectl("create token web") }));
    let (_elector, router) =
        replica(&ns, &Client::builder().kubeconfig(kubeconfig).build().unwrap(), "192.0.2.1");
    let says =
        |text: &str| until(text, || router.health().is_err_and(|error| error.to_string().contains(text)));
    says("also sends traffic to the EndpointSlice");
    until("the mirrored slice too", || serving() == 3);

    for args in commands {
        let _ = ns.kubectl(args);
    }
    until("only our slice", || serving() == 1 && router.health().is_ok());
    sleep(secs(2));
    assert_eq!(serving(), 1);
    routed_to(&ns, json!(["192.0.2.1"]));

    // A new Service is a new owner of the slice.
    let role = std::fs::read_to_string(ns.dir.join("role.yaml")).unwrap().replace(", delete]", "]");
    ns.kubectl(&format!("apply -f {}", ns.write("less.yaml", role)));
    ns.api("v1", "services").delete("web").unwrap();
    create_service(&ns, json!({}));
    says(r#"grant the verb "delete" on "endpointslices""#);
    ns.kubectl("apply -f role.yaml");
    until("the recovery", || router.health().is_ok());
}

#[test]
fn the_endpoint_names_its_pod_and_node_and_the_slice_has_the_services_labels() {
    let ns = Cluster::shared().namespace();
    create_service(&ns, json!({ "internalTrafficPolicy": "Local", "clusterIP": "None" }));
    ns.kubectl("label service web team=a tier=b");
    let serve = |node: &str| {
        let mut command = ns.program("a", "serve --service web --http :0");
        Process::spawn(
            "a",
            command.envs([("POD_IP", "192.0.2.1"), ("POD_NAME", "web-0"), ("NODE_NAME", node)]),
        )
    };
    let mut nameless = serve("$(NODE)");
    nameless.expect("! *NODE_NAME*is not valid");
    nameless.expect("! *internalTrafficPolicy: Local*set NODE_NAME");
    routed_to(&ns, json!(["192.0.2.1"]));
    nameless.stop();

    ns.kubectl("label service web tier-");
    let _named = serve("node-1");
    let slice = routed_to(&ns, json!(["192.0.2.1"]));
    let pod = json!({ "kind": "Pod", "namespace": ns.name, "name": "web-0" });
    assert_eq!(
        (&slice["endpoints"][0]["nodeName"], &slice["endpoints"][0]["targetRef"]),
        (&json!("node-1"), &pod)
    );
    let labels = &slice["metadata"]["labels"];
    assert_eq!(
        json!([labels["team"], labels["tier"], labels["service.kubernetes.io/headless"]]),
        json!(["a", null, ""])
    );
}

#[test]
fn a_slice_that_another_tool_manages_is_left_alone() {
    let ns = Cluster::shared().namespace();
    create_service(&ns, json!({}));
    let metadata = json!({ "name": SLICE, "labels": { "endpointslice.kubernetes.io/managed-by": "helm" } });
    let theirs =
        slices(&ns).create(&json!({ "metadata": metadata, "addressType": "IPv6", "endpoints": [] })).unwrap();
    let (_a, router) = replica(&ns, &ns.client, "192.0.2.1");
    let error = eventually("the fault", || router.health().err()).to_string();
    assert!(error.contains(r#"is managed by "helm""#), "{error}");
    assert_eq!(slices(&ns).get(SLICE).unwrap(), theirs);
    slices(&ns).delete(SLICE).unwrap();
    routed_to(&ns, json!(["192.0.2.1"]));
}
