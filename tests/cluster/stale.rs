//! Informers and controllers under trouble: they recover, or say why they are stale.

use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::SeqCst;
use std::sync::{Arc, Mutex};
use std::thread::{self, sleep};

use kube_elect::StopReason;
use kube_elect::controller::{Controller, Handler, Informer};
use serde::{Deserialize, Deserializer};
use serde_json::{Value, json};

use crate::harness::{
    Cluster, Gateway, Namespace, Options, PATIENCE, Process, Protocol, Proxy, Sink, eventually, ms, secs,
    until,
};
use crate::informer::put;

fn fill(ns: &Namespace<'_>, count: usize) {
    let maps = ns.api("v1", "configmaps");
    for n in 0..count {
        let _ = maps.create(&json!({ "metadata": { "name": format!("m{n}") } })).unwrap();
    }
}

#[test]
fn a_throttled_page_is_asked_for_again_and_the_list_goes_on() {
    let ns = Cluster::shared().namespace();
    let pages = Arc::<AtomicUsize>::default();
    fill(&ns, 501);
    let count = pages.clone();
    let gateway = Gateway::new(&ns, move |request| {
        Gateway::THROTTLED
            .filter(|_| request.line.contains("limit=250") && count.fetch_add(1, SeqCst) % 2 == 1)
    });
    let informer = Informer::spawn(gateway.client.api::<Value>("v1", "configmaps")).unwrap();
    informer.wait_for_sync(PATIENCE).unwrap();
    assert_eq!((informer.list().len(), pages.load(SeqCst)), (501, 5));
}

#[test]
fn a_call_honours_retry_after_within_its_time_limit() {
    let ns = Cluster::shared().namespace();
    let calls = Arc::<AtomicUsize>::default();
    let count = calls.clone();
    let gateway = Gateway::new(&ns, move |_| Gateway::THROTTLED.filter(|_| count.fetch_add(1, SeqCst) < 3));
    let maps = gateway.client.api::<Value>("v1", "configmaps");
    assert!(maps.timeout(ms(900)).list().unwrap_err().to_string().contains("429"));
    assert_eq!(calls.load(SeqCst), 1);
    maps.create(&json!({ "metadata": { "name": "m" } })).unwrap();
    assert_eq!(calls.load(SeqCst), 4);
}

#[test]
fn a_list_that_is_slower_than_compaction_is_read_in_one_piece() {
    let cluster = Cluster::start(Options {
        flags: &["--etcd-compaction-interval=300ms", "--watch-cache=false"],
        ..Options::default()
    });
    let ns = cluster.namespace();
    fill(&ns, 251);
    let maps = ns.api("v1", "configmaps");
    let gateway = Gateway::new(&ns, move |request| {
        if request.line.contains("continue=") {
            put(&maps, "m0", &fastrand::u64(..).to_string());
            sleep(secs(2));
        }
        None
    });
    let informer = Informer::spawn(gateway.client.api::<Value>("v1", "configmaps")).unwrap();
    informer.wait_for_sync(PATIENCE).unwrap();
    assert_eq!(informer.list().len(), 251);
    assert!(informer.errors().try_recv().unwrap().to_string().contains("read in one piece"));
}

#[test]
fn after_a_restore_of_etcd_it_lists_again() {
    let cluster = Cluster::start(Options { durable: true, ..Options::default() });
    let ns = cluster.namespace();
    let proxy = Proxy::to(cluster.port);
    let maps = ns.api("v1", "configmaps");
    put(&maps, "kept", "1");
    cluster.back_up();
    for n in 0..300 {
        put(&maps, "lost", &n.to_string());
    }
    let informer = Informer::spawn(ns.client_through(&proxy).api::<Value>("v1", "configmaps")).unwrap();
    informer.wait_for_sync(PATIENCE).unwrap();
    assert_eq!(informer.list().len(), 2);

    cluster.restore();
    until("the restored state", || informer.list().len() == 1);
    put(&maps, "new", "1");
    until("a later change", || informer.list().len() == 2 && informer.health().is_ok());
}

#[test]
fn a_missing_crd_is_named_until_it_comes_whatever_its_list_is_called() {
    let ns = Cluster::shared().namespace();
    let group = format!("{}.example.com", ns.name);
    let widgets = ns.api(&format!("{group}/v1"), "widgets");
    let crds = ns.api("apiextensions.k8s.io/v1", "customresourcedefinitions").all_namespaces();
    let names = json!({ "plural": "widgets", "kind": "Widget", "listKind": "WidgetCollection" });
    let version = json!({ "name": "v1", "served": true, "storage": true, "schema": { "openAPIV3Schema": { "type": "object" } } });
    let name = format!("widgets.{group}");
    let spec = json!({ "group": group, "scope": "Namespaced", "names": names, "versions": [version] });
    let informer = Informer::spawn(widgets.clone()).unwrap();

    for round in ["first", "second"] {
        until("the cause", || {
            informer.health().is_err_and(|e| e.to_string().contains(&format!("serves {group}")))
        });
        crds.create(&json!({ "metadata": { "name": name }, "spec": spec })).unwrap();
        let widget =
            json!({ "apiVersion": format!("{group}/v1"), "kind": "Widget", "metadata": { "name": round } });
        until("the resource", || widgets.create(&widget).is_ok());
        let cached = eventually("the widget", || informer.get(Some(&ns.name), round));
        assert_eq!((&cached["kind"], informer.list().len()), (&json!("Widget"), 1));
        informer.health().unwrap();
        crds.delete(&name).unwrap();
    }
}

#[test]
fn a_logger_that_panics_does_not_end_the_informer() {
    let ns = Cluster::shared().namespace();
    let refusals = AtomicUsize::new(0);
    let gateway = Gateway::new(&ns, move |request| {
        Gateway::UNAVAILABLE
            .filter(|_| request.line.contains("configmaps?watch") && refusals.fetch_add(1, SeqCst) < 3)
    });
    let mut command = ns.example("controller", "a", &gateway.flag);
    let mut controller = Process::logging_to(Sink::closed().writer(), "a", &mut command);
    until("the lock", || ns.leases().get(Namespace::LOCK).is_ok());
    put(&ns.api("v1", "configmaps"), "later", "1");
    controller.expect("add later");
}

#[test]
fn a_stalled_informer_fails_the_probe_and_gives_the_lock_up() {
    static GATE: Mutex<()> = Mutex::new(());
    struct Stalling;
    impl<'de> Deserialize<'de> for Stalling {
        fn deserialize<D: Deserializer<'de>>(json: D) -> Result<Self, D::Error> {
            drop(GATE.lock());
            Value::deserialize(json).map(|_| Self)
        }
    }
    struct Idle;
    impl Handler<Stalling> for Idle {}

    let ns = Cluster::shared().namespace();
    let elector = ns.elector("a").build().unwrap();
    let informer = Informer::spawn(ns.client.api::<Stalling>("v1", "configmaps")).unwrap();
    let controller = Controller::new(&elector, &informer);
    thread::spawn(move || controller.run(&mut Idle));
    until("a term", || elector.is_leader());

    let closed = GATE.lock();
    put(&ns.api("v1", "configmaps"), "m", "1");
    until("the step-down", || elector.metrics().stops(StopReason::SteppedDown) > 0);
    assert!(elector.health().unwrap_err().to_string().contains("the informer's thread has been stalled"));
    drop(closed);
    until("the recovery", || elector.health().is_ok() && elector.is_leader());
}

#[test]
fn a_busy_object_does_not_starve_the_others() {
    let ns = Cluster::shared().namespace();
    let maps = ns.api("v1", "configmaps");
    let informer = Informer::spawn(maps.clone()).unwrap();
    informer.wait_for_sync(PATIENCE).unwrap();
    let changes = informer.subscribe().unwrap();
    for n in 0..300 {
        put(&maps, "busy", &n.to_string());
    }
    put(&maps, "calm", "1");
    until("the cache", || informer.list().len() == 2);
    let before_it = changes.iter().take_while(|change| change.object().name() == "busy").count();
    assert!(before_it < 16, "{before_it}");
}

#[test]
fn a_cache_that_a_conversion_webhook_has_killed_shows_in_a_metric_and_fails_no_probe() {
    let ns = Cluster::shared().namespace();
    let group = format!("{}.example.com", ns.name);
    let name = format!("widgets.{group}");
    let crds = ns.api("apiextensions.k8s.io/v1", "customresourcedefinitions").all_namespaces();
    let schema = json!({ "openAPIV3Schema": { "type": "object" } });
    let versions = ["v1", "v2"]
        .map(|name| json!({ "name": name, "served": true, "storage": name == "v1", "schema": schema }));
    let names = json!({ "plural": "widgets", "kind": "Widget" });
    let spec = json!({ "group": group, "scope": "Namespaced", "names": names, "versions": versions });
    crds.create(&json!({ "metadata": { "name": name }, "spec": spec })).unwrap();
    let widget =
        json!({ "apiVersion": format!("{group}/v1"), "kind": "Widget", "metadata": { "name": "a" } });
    until("the CRD", || ns.api(&format!("{group}/v1"), "widgets").create(&widget).is_ok());

    let informer = Informer::spawn(ns.api(&format!("{group}/v2"), "widgets")).unwrap();
    informer.wait_for_sync(PATIENCE).unwrap();
    let elector = ns.elector("a").spawn().unwrap();
    let probes = kube_elect::http::Probes::new(&elector).ready_if_synced(&informer);
    let staleness = || {
        let series = r#"kube_elect_informer_stale_seconds{name="lock",resource="widgets"} "#;
        probes.prometheus().lines().find_map(|line| line.strip_prefix(series)?.parse::<f64>().ok()).unwrap()
    };

    let webhook = Proxy::start("127.0.0.1:0", Protocol::Refusing, 0);
    let settings =
        json!({ "conversionReviewVersions": ["v1"], "clientConfig": { "url": webhook.url("https") } });
    crds.patch(&name, &json!({ "spec": { "conversion": { "strategy": "Webhook", "webhook": settings } } }))
        .unwrap();
    // A sound cache is confirmed at least every 21 s.
    until("the cache to be stale", || staleness() > 25.0);
    assert!(probes.liveness().is_ok() && probes.readiness().is_ok());

    crds.patch(&name, &json!({ "spec": { "conversion": { "strategy": "None", "webhook": null } } })).unwrap();
    until("the cache to be current", || staleness() < 21.0);
    crds.delete(&name).unwrap();
}
