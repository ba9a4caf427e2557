//! The example `site`, and how fresh and how visible a reconciler is.

use std::thread::{self, sleep};

use k8s_openapi::api::core::v1::ConfigMap;
use kube_elect::controller::{Informer, Next, Object, Reconciler};
use kube_elect::crossbeam_channel::unbounded;
use serde_json::{Value, json};

use crate::harness::{Cluster, Options, PATIENCE, Process, Proxy, eventually, example, ms, secs, until};

#[test]
fn site_keeps_its_children_in_the_sites_namespace_with_its_role() {
    let flags = &["--enable-admission-plugins", "OwnerReferencesPermissionEnforcement"];
    let cluster = Cluster::start(Options { flags, ..Options::default() });
    let home = cluster.namespace();
    let shop = cluster.namespace();
    home.kubectl(&format!("apply -f {}/examples/site.yaml", env!("CARGO_MANIFEST_DIR")));
    home.kubectl("create serviceaccount site");
    home.kubectl(&format!("create rolebinding site --role site --serviceaccount {}:site", home.name));
    home.kubectl(&format!(
        "create clusterrolebinding site --clusterrole site --serviceaccount {}:site",
        home.name
    ));
    home.wait_until_allowed("site", json!({ "verb": "list", "resource": "secrets" }));
    let kubeconfig = home.kubeconfig(json!({}), json!({ "token": home.kubectl("create token site") }));
    let sites = shop.api("example.com/v1", "sites");
    let secrets = shop.api("v1", "secrets");
    let deployments = shop.api("apps/v1", "deployments");
    until("the resource", || sites.list().is_ok());
    let mut operator = Process::spawn(
        "site",
        home.command(example("site")).arg("127.0.0.1:0").env("KUBECONFIG", kubeconfig),
    );

    let spec = json!({ "page": "hello", "secret": "key" });
    sites
        .apply("a", "test", &json!({ "apiVersion": "example.com/v1", "kind": "Site", "spec": spec }))
        .unwrap();
    let ready_says = |message: &str| {
        let ready = || sites.get("a").unwrap()["status"]["conditions"][0].clone();
        eventually(message, || Some(ready()).filter(|ready| ready["message"] == message))
    };
    let first = ready_says("the Secret does not exist");
    let theirs = json!({ "type": "Theirs", "status": "Unknown", "reason": "R", "message": "", "lastTransitionTime": "2026-01-01T00:00:00Z" });
    sites.patch_status("a", &json!({ "status": { "conditions": [first, theirs] } })).unwrap();
    sleep(ms(1100));
    secrets.create(&json!({ "metadata": { "name": "key" } })).unwrap();
    assert_eq!(ready_says("0 of 1 Pods are ready")["lastTransitionTime"], first["lastTransitionTime"]);
    assert_eq!(shop.api("v1", "configmaps").get("a").unwrap()["data"]["PAGE"], "hello");

    deployments.patch_status("a", &json!({ "status": { "replicas": 1, "readyReplicas": 1 } })).unwrap();
    shop.kubectl("wait --for condition=Ready site/a");
    assert_ne!(ready_says("1 of 1 Pods are ready")["lastTransitionTime"], first["lastTransitionTime"]);
    let version =
        secrets.patch("key", &json!({ "stringData": { "a": "b" } })).unwrap()["metadata"]["resourceVersion"]
            .take();
    until("a restart for the new Secret", || {
        deployments.get("a").unwrap()["spec"]["template"]["metadata"]["annotations"]["secret"] == version
    });
    let site = sites.get("a").unwrap();
    assert_eq!(site["status"]["conditions"][1], theirs);
    assert_eq!(
        deployments.get("a").unwrap()["metadata"]["ownerReferences"][0]["uid"],
        site["metadata"]["uid"]
    );

    sites.delete("a").unwrap();
    until("the Site to go, and both Events", || {
        sites.list().unwrap().is_empty() && shop.api("v1", "events").list().unwrap().len() == 2
    });
    operator.stop();
    let requests = shop.requests_of("site");
    let writes = requests
        .iter()
        .filter(|request| request.entry["objectRef"]["subresource"] == "status" && request.code == 200);
    assert_eq!((writes.count(), operator.count("! *Forbidden")), (3, 0));
}

#[test]
fn no_call_gets_an_object_from_before_its_own_write() {
    let ns = Cluster::shared().namespace();
    let maps = ns.api("v1", "configmaps");
    let slow = Proxy::to(ns.cluster.port);
    maps.create(&json!({ "metadata": { "name": "a", "finalizers": ["a.b/c"] }, "data": { "step": "0" } }))
        .unwrap();
    let informer = Informer::spawn(ns.client_through(&slow).api::<Value>("v1", "configmaps")).unwrap();
    informer.wait_for_sync(PATIENCE).unwrap();
    slow.delay_replies(ms(300));
    let elector = ns.elector("a").build().unwrap();
    let (sender, calls) = unbounded();
    let handle = elector.handle();
    thread::spawn(move || {
        Reconciler::new(&informer).run(&handle, |_, map| {
            let step: u32 = map["data"]["step"].as_str().unwrap().parse()?;
            sender.send((step, Object::is_being_deleted(map)))?;
            match step {
                _ if Object::is_being_deleted(map) => {
                    _ = maps.patch("a", &json!({ "metadata": { "finalizers": null } }))?
                }
                2 => maps.delete("a")?,
                _ => _ = maps.patch("a", &json!({ "data": { "step": (step + 1).to_string() } }))?,
            }
            Ok(Next::After(ms(0)))
        })
    });
    assert_eq!(
        [(); 4].map(|()| calls.recv_timeout(PATIENCE).unwrap()),
        [(0, false), (1, false), (2, false), (2, true)]
    );
    assert_eq!(calls.recv_timeout(secs(1)).ok(), None);
}

#[test]
fn a_call_that_hangs_is_warned_of_by_its_key_even_after_its_term() {
    let ns = Cluster::shared().namespace();
    ns.api("v1", "configmaps").create(&json!({ "metadata": { "name": "a" } })).unwrap();
    let informer = Informer::spawn(ns.api("v1", "configmaps")).unwrap();
    let elector = ns.elector("a").build().unwrap();
    let (_go_on, stuck) = unbounded::<()>();
    let errors = informer.errors();
    let handle = elector.handle();
    thread::spawn(move || {
        Reconciler::new(&informer).run(&handle, |_, _| {
            handle.pause();
            Ok(stuck.recv().map(|()| Next::Done)?)
        })
    });
    let warning = errors.recv_timeout(secs(60) + PATIENCE).unwrap().to_string();
    assert!(warning.contains(&format!("\"{}/a\" has been running for 6", ns.name)), "{warning}");
}

#[test]
fn the_types_of_k8s_openapi_work() {
    let maps = Cluster::shared().namespace().client.api::<ConfigMap>("v1", "configmaps");
    let mut map = ConfigMap::default();
    map.metadata.name = Some("typed".into());
    map = maps.create(&map).unwrap();
    let informer = Informer::spawn(maps.clone()).unwrap();
    let changes = informer.subscribe().unwrap();
    assert_eq!(**changes.recv().unwrap().object(), map);
    map.immutable = Some(true);
    map = maps.replace("typed", &map).unwrap();
    assert_eq!(**changes.recv().unwrap().object(), map);
    assert_eq!(kube_elect::ObjectRef::of(&map).unwrap(), informer.list()[0].reference());
    assert_eq!(maps.list().unwrap(), [map]);
}
