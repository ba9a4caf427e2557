//! Large inputs: a list for the informer, and a kubeconfig.

use std::collections::BTreeMap;
use std::time::Instant;

use kube_elect::Client;
use kube_elect::controller::Informer;
use serde_json::json;

use crate::harness::{Cluster, Namespace, PATIENCE, Process, Usage};
use crate::report::{Samples, Table, megabytes, time};

const RUNS: usize = 5;

#[derive(serde::Deserialize)]
#[expect(dead_code, reason = "it is only kept")]
struct ConfigMap {
    metadata: Metadata,
    data: BTreeMap<String, String>,
}

#[derive(serde::Deserialize)]
#[serde(rename_all = "camelCase")]
#[expect(dead_code, reason = "it is only kept")]
struct Metadata {
    name: String,
    namespace: String,
    uid: String,
    resource_version: String,
    #[serde(default)]
    labels: BTreeMap<String, String>,
}

/// Prints the time that `work` takes, and how far the peak of memory rises over the idle process.
fn report<T>(work: impl FnOnce() -> T) {
    let idle = Usage::of(std::process::id()).resident;
    let start = Instant::now();
    let _kept = work();
    println!("took {} {}", start.elapsed().as_secs_f64() * 1e3, Usage::of(std::process::id()).peak - idle);
}

/// The medians of what `report` printed.
fn in_a_process(ns: &Namespace<'_>, argument: &str) -> (f64, u64) {
    let run = |_| {
        let line = Process::spawn(argument, ns.command(std::env::current_exe().unwrap()).arg(argument))
            .expect("took")
            .text;
        let mut numbers = line.split(' ').skip(1).map(|number| number.parse::<f64>().unwrap());
        (numbers.next().unwrap(), numbers.next().unwrap())
    };
    let (times, bytes): (Vec<_>, Vec<_>) = (0..RUNS).map(run).unzip();
    (Samples::from_iter(times).median(), Samples::from_iter(bytes).median() as u64)
}

pub fn informer(cluster: &Cluster) -> Vec<Table> {
    let row = |count: usize| {
        let ns = cluster.namespace();
        let maps = ns.api("v1", "configmaps");
        for index in 0..count {
            maps.create(
                &json!({ "metadata": { "name": format!("map-{index}") }, "data": { "v": "x".repeat(1024) } }),
            )
            .unwrap();
        }
        let json = ns.kubectl(&format!("get --raw /api/v1/namespaces/{}/configmaps", ns.name)).len() as u64;
        let kubectl = |_| {
            let start = Instant::now();
            ns.kubectl("get configmaps -o json");
            start.elapsed().as_secs_f64() * 1e3
        };
        let theirs = (0..RUNS).map(kubectl).collect::<Samples>().median();
        let (ours, bytes) = in_a_process(&ns, "--informer");
        let memory =
            format!("{} | {} | {:.2}", megabytes(bytes), megabytes(json), bytes as f64 / json as f64);
        format!("{count} | {} | {} | {:.2} | {memory}", time(ours), time(theirs), ours / theirs)
    };
    vec![Table::new(
        "ConfigMaps | first sync | kubectl | ratio | peak memory | the list's JSON | ratio",
        [1000, 10_000].map(row),
    )]
}

pub fn run_informer() {
    // The idle process is one that has connected, and so has its TLS code in memory.
    let client = Client::discover().unwrap();
    assert!(
        client.api::<ConfigMap>("v1", "configmaps").get("absent").is_err_and(|error| error.is_not_found())
    );
    report(|| {
        let informer = Informer::spawn(client.api::<ConfigMap>("v1", "configmaps")).unwrap();
        informer.wait_for_sync(PATIENCE).unwrap();
        assert!(informer.list().len() >= 1000);
        informer
    });
}

pub fn kubeconfig(cluster: &Cluster) -> Vec<Table> {
    let ns = cluster.namespace();
    let contexts = |count: usize| {
        let mut config = ns.config(json!({}), json!({ "token": "t" }));
        for index in 0..count {
            let name = format!("entry-{index}");
            let data = "QUJD".repeat(350);
            let cluster = json!({ "server": "https://cluster.example", "certificate-authority-data": data });
            let entries = [
                ("cluster", cluster),
                ("user", json!({ "token": data })),
                ("context", json!({ "cluster": name, "user": name })),
            ];
            for (kind, entry) in entries {
                config[format!("{kind}s")].as_array_mut().unwrap().push(json!({ "name": name, kind: entry }));
            }
        }
        serde_yaml::to_string(&config).unwrap()
    };
    let laughs = (1..12).map(|n| format!("a{n}: &a{n} [{}]\n", format!("*a{},", n - 1).repeat(9)));
    let plugin =
        json!({ "exec": { "apiVersion": "client.authentication.k8s.io/v1beta1", "command": "yes" } });
    let files = [
        ("1,000 contexts", contexts(1000), true),
        ("5,000 contexts", contexts(5000), true),
        ("over 16 MiB", " ".repeat(17 << 20), false),
        ("runaway aliases", format!("a0: &a0 x\n{}", laughs.collect::<String>()), false),
        ("runaway nesting", "[".repeat(15 << 20), false),
        ("a plugin with endless output", ns.config(json!({}), plugin).to_string(), false),
    ];
    let row = |(name, text, loads): (&str, String, bool)| {
        assert_eq!(Client::builder().kubeconfig(ns.write("kubeconfig", &text)).build().is_ok(), loads);
        let (took, bytes) = in_a_process(&ns, "--kubeconfig");
        let verdict = if loads { "loaded" } else { "refused" };
        format!(
            "{name} | {} | {verdict} in {} | {}",
            megabytes(text.len() as u64),
            time(took),
            megabytes(bytes)
        )
    };
    vec![Table::new("kubeconfig | size | result | peak memory", files.map(row))]
}

pub fn run_kubeconfig() {
    report(Client::discover);
}
