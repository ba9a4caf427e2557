//! The example `site` beside the same operator on kube-rs.

use std::path::{Path, PathBuf};
use std::thread::{self, sleep};
use std::time::Instant;

use kube_elect::controller::{Conditions, Informer};
use serde::Deserialize;
use serde_json::json;

use crate::harness::{Cluster, Namespace, Options, PATIENCE, Process, Usage, cargo, ms, secs, target, until};
use crate::report::{Samples, Table, megabytes, time};
use crate::size::{crates, package};

const CHANGES: usize = 101;
const THEIRS: &str = "--manifest-path benches/kube-rs/Cargo.toml";
const DEPENDENCIES: &str = "k8s-openapi = { version = '0.29', features = ['latest'] }
    serde = { version = '1', features = ['derive'] }
    serde_json = '1'
    lexopt = '0.3'
    log = '0.4'
    signal-hook = '0.3'";

#[derive(Deserialize)]
struct Site {
    status: Option<Status>,
}

#[derive(Deserialize)]
struct Status {
    conditions: Conditions,
}

pub fn measure(_: &Cluster) -> Vec<Table> {
    cargo(&format!("build --profile small --locked {THEIRS} --target-dir target/kube-rs"));
    let (ours, manifest) = package("site", "ring,kubeconfig,controller,http", DEPENDENCIES);
    let peers: [(&str, PathBuf, &str); 2] =
        [("kube-elect", ours, &manifest), ("kube-rs", target().join("kube-rs/small/kube-rs-site"), THEIRS)];
    let size = |(name, binary, manifest): &(&str, PathBuf, &str)| {
        format!("{name} | {} | {}", megabytes(binary.metadata().unwrap().len()), crates(manifest))
    };
    // The two take turns, so that a slow spell of the machine weighs on both.
    let runs = [(1000, 3), (10_000, 1)]
        .into_iter()
        .flat_map(|(count, rounds)| {
            let runs = Vec::from_iter(
                (0..rounds).map(|_| peers.each_ref().map(|(_, binary, _)| converge(binary, count))),
            );
            [0, 1].map(|peer| {
                let median =
                    |column: usize| Samples::from_iter(runs.iter().map(|run| run[peer][column])).median();
                let [converged, at_rest, cpu, change] = [0, 1, 2, 3].map(median).map(time);
                let memory = megabytes(median(4) as u64);
                format!("{count} | {} | {converged} | {at_rest} | {cpu} | {change} | {memory}", peers[peer].0)
            })
        })
        .inspect(|row| eprintln!("{row}"));
    vec![
        Table::new("operator | binary | crates", peers.iter().map(size)),
        Table::new("Sites | operator | all have a status | at rest | CPU | a change | peak memory", runs),
    ]
}

/// Each run has a control plane of its own, because the operators watch all namespaces. It gives four times in
/// milliseconds, and the bytes of memory.
fn converge(binary: &Path, count: usize) -> [f64; 5] {
    let cluster = Cluster::start(Options { no_audit: true, ..Options::default() });
    let ns = cluster.namespace();
    fill(&ns, count);
    let sites = Informer::spawn(ns.client.api::<Site>("example.com/v1", "sites")).unwrap();
    sites.wait_for_sync(PATIENCE).unwrap();
    let is_deployed =
        |status: &Status| status.conditions.get("Ready").is_some_and(|ready| ready["reason"] == "Deployed");

    let start = Instant::now();
    let operator = Process::spawn("operator", ns.command(binary).arg("127.0.0.1:0"));
    while !sites.list().iter().all(|site| site.status.as_ref().is_some_and(is_deployed)) {
        assert!(start.elapsed() < secs(1800), "it does not converge");
        sleep(ms(100));
    }
    // It goes on for as long as the echoes of its own writes are queued.
    let converged = start.elapsed();
    let mut at_rest = start.elapsed();
    let mut usage = Usage::of(operator.id());
    while start.elapsed() < at_rest + secs(2) {
        sleep(ms(100));
        let before = std::mem::replace(&mut usage, Usage::of(operator.id()));
        at_rest = if usage.cpu > before.cpu { start.elapsed() } else { at_rest };
    }
    let [converged, at_rest, cpu] = [converged, at_rest, usage.cpu].map(|span| span.as_secs_f64() * 1e3);
    [converged, at_rest, cpu, changes(&ns).median(), usage.peak as f64]
}

/// Ten Sites share a Secret.
fn fill(ns: &Namespace<'_>, count: usize) {
    ns.kubectl(&format!("apply -f {}/examples/site.yaml", env!("CARGO_MANIFEST_DIR")));
    let sites = &ns.api("example.com/v1", "sites");
    let secrets = &ns.api("v1", "secrets");
    until("the resource", || sites.list().is_ok());
    let create = |index: usize| {
        let secret = format!("secret-{}", index / 10);
        if index.is_multiple_of(10) {
            secrets
                .create(&json!({ "metadata": { "name": secret }, "stringData": { "KEY": "value" } }))
                .unwrap();
        }
        let metadata = json!({ "name": format!("site-{index}") });
        let spec = json!({ "page": "x".repeat(1000), "secret": secret });
        sites.create(&json!({ "apiVersion": "example.com/v1", "kind": "Site", "metadata": metadata, "spec": spec })).unwrap();
    };
    thread::scope(|scope| {
        for first in 0..4 {
            let _ = scope.spawn(move || (first..count).step_by(4).for_each(create));
        }
    });
}

/// From the sending of a new page to the watch event of its ConfigMap.
fn changes(ns: &Namespace<'_>) -> Samples {
    let map = Informer::spawn(ns.api("v1", "configmaps").field_selector("metadata.name=site-0")).unwrap();
    let seen = map.subscribe().unwrap();
    let one = |index: usize| {
        sleep(ms(fastrand::u64(100..150)));
        let sent = Instant::now();
        let page = index.to_string();
        ns.api("example.com/v1", "sites").patch("site-0", &json!({ "spec": { "page": page } })).unwrap();
        while seen.recv_timeout(PATIENCE).unwrap().object()["data"]["PAGE"] != page {}
        sent.elapsed().as_secs_f64() * 1e3
    };
    (0..=CHANGES).map(one).skip(1).collect()
}
