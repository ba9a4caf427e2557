//! The Prometheus alerts: each fires when it should, and no other fires with it.

use kube_elect::Elector;
use kube_elect::controller::{Informer, Next, Reconciler};
use kube_elect::http::Probes;
use kube_elect::shards::{Group, MemoryGroup};
use serde_json::{Value, json};

use crate::harness::{Cluster, Namespace, output, tool, until};

const ALERTS: &str = include_str!("../../deploy/prometheus/alerts.yaml");

fn promtool(ns: &Namespace<'_>, args: &str) {
    output(ns.command("sh").args(["-c", &format!("\"$0\" {args}")]).arg(tool(&["promtool"])));
}

#[test]
fn we_export_each_metric_that_an_alert_uses_and_the_runbook_has_its_section() {
    let ns = Cluster::shared().namespace();
    let group = Group::builder("test", 1).in_memory(MemoryGroup::new()).build().unwrap();
    let probes = Probes::new(&group);
    let member = group.handle();
    let informer = Informer::spawn(ns.api("v1", "configmaps")).unwrap();
    std::thread::spawn(move || Reconciler::new(&informer).run_sharded(&member, |_, _| Ok(Next::Done)));
    until("the reconciler", || probes.readiness().is_ok());
    let builder = Elector::builder("lock").client(ns.client.clone());
    let elector = builder.deputies("127.0.0.1:0").spawn().unwrap();
    let _term = elector.wait_for_term().unwrap();
    let scrapes = [probes.prometheus(), Probes::new(&elector).prometheus()];
    for scrape in &scrapes {
        promtool(&ns, &format!("check metrics < {}", ns.write("metrics", scrape)));
    }

    let words = || ALERTS.split(|letter: char| !letter.is_alphanumeric() && !"_-#".contains(letter));
    let is_metric =
        |word: &&str| ["kube_elect_", "leader_", "workqueue_"].iter().any(|start| word.starts_with(start));
    for metric in words().filter(is_metric) {
        assert!(scrapes.concat().contains(&format!("# TYPE {metric} ")), "{metric}");
    }
    let runbook = include_str!("../../docs/runbook.md").to_lowercase().replace(' ', "-").replace('\'', "");
    let sections = Vec::from_iter(words().filter_map(|word| word.strip_prefix("md#")));
    assert_eq!(sections.len(), ALERTS.matches("- alert:").count());
    for section in sections {
        assert!(runbook.contains(&format!("##-{section}\n")), "{section}");
    }
}

/// A Pod, a metric, and its values each minute in promtool's notation.
type Series = (&'static str, &'static str, &'static str);

const LEADS: &str = "leader_election_master_status";
const TERMS: &str = "kube_elect_terms_total";
const TOKEN: &str = "kube_elect_token";
const LONGEST_CALL: &str = "workqueue_longest_running_processor_seconds";
const STALE: &str = "kube_elect_informer_stale_seconds";
const LEADERLESS: &str = "kube_elect_leaderless_seconds";
const SHARDS: &str = "kube_elect_shards";
const DEGRADED: &str = "kube_elect_degraded";
const DEPUTIES: &str = "kube_elect_deputies";
const EXPIRIES: &str = "kube_elect_stops_total{reason=\"expired\"}";

/// The Pod `a` leads and `b` follows, unless a case says otherwise.
const USUAL: [Series; 4] =
    [("a", LEADS, "1x30"), ("a", TERMS, "1x30"), ("b", LEADS, "0x30"), ("b", TERMS, "0x30")];

/// What happens, the one alert that fires after half an hour or else "", and what differs from [`USUAL`].
#[rustfmt::skip]
const CASES: &[(&str, &str, &[Series])] = &[
    ("all is well", "", &[("a", TOKEN, "7x30"), ("a", DEPUTIES, "1x30"), ("b", DEPUTIES, "0x30"), ("a", STALE, "20x30")]),
    ("both follow", "NobodyLeads", &[("a", LEADS, "1x20 0x9")]),
    ("a short gap", "", &[("a", LEADS, "1x29 0")]),
    ("every replica is down", "NobodyLeads", &[("a", LEADS, "1x9 stale"), ("a", TERMS, "1x9 stale"), ("b", LEADS, "0x9 stale"), ("b", TERMS, "0x9 stale")]),
    ("terms keep expiring", "LeaderKeepsChanging", &[("a", EXPIRIES, "0+1x30")]),
    ("the leader keeps crashing", "LeaderKeepsChanging", &[("a", TOKEN, "1x4 2x4 3x4 4x4 5x4 6x5")]),
    ("a rollout of many Pods", "", &[("c", TOKEN, "_x20 1 stale"), ("d", TOKEN, "_x21 2 stale"), ("e", TOKEN, "_x22 3 stale"), ("f", TOKEN, "_x23 4 stale"), ("g", TOKEN, "_x24 5 stale"), ("a", TOKEN, "_x25 6x5")]),
    ("shards move", "", &[("a", EXPIRIES, "0+1x30"), ("a", SHARDS, "8x20 4x9"), ("b", SHARDS, "0x20 4x9"), ("a", LEADERLESS, "0x30")]),
    ("a member sits on a shard", "ShardHasNoOwner", &[("a", SHARDS, "8x20 7x9"), ("b", SHARDS, "8x30"), ("b", LEADERLESS, "0x30")]),
    ("shards have no owner", "ShardHasNoOwner", &[("a", SHARDS, "4x30"), ("a", LEADERLESS, "0x20 60+60x9")]),
    ("one member is blind", "", &[("a", SHARDS, "8x30"), ("a", LEADERLESS, "0x30"), ("b", SHARDS, "0x30"), ("b", LEADERLESS, "0+60x30")]),
    ("all requests fail", "ElectorsCannotReachTheApiServer", &[("a", DEGRADED, "1x30"), ("b", DEGRADED, "1x30")]),
    ("one replica's requests fail", "", &[("a", DEGRADED, "0x30"), ("b", DEGRADED, "1x30")]),
    ("our call hangs", "ReconcileHangs", &[("a", LONGEST_CALL, "0+60x30")]),
    ("a Go operator's call hangs", "", &[("go", LONGEST_CALL, "0+60x30")]),
    ("a cache is dead", "CacheIsStale", &[("b", STALE, "10x25 70+60x4")]),
    ("the leader is alone", "LeaderHasNoDeputy", &[("a", DEPUTIES, "1x20 0x9")]),
    ("a deputy is being replaced", "", &[("a", DEPUTIES, "1x27 0x2")]),
];

#[test]
fn each_alert_fires_when_it_should_and_is_quiet_otherwise() {
    let input = |&(pod, metric, values): &Series| {
        let (metric, more) = metric.split_once('{').map_or((metric, "}"), |(metric, more)| (metric, more));
        let series = format!(r#"{metric}{{namespace="n",name="lock",job="j",instance="{pod}",{more}"#);
        json!({ "series": series, "values": values })
    };
    let test = |&(name, alert, own): &(&str, &str, &[Series])| {
        let is_replaced =
            |usual: &&Series| own.iter().any(|series| (series.0, series.1) == (usual.0, usual.1));
        let series = USUAL.iter().filter(|usual| !is_replaced(usual)).chain(own).map(input);
        let firing = [alert].into_iter().filter(|alert| !alert.is_empty());
        let firing =
            firing.map(|alert| json!({ "labels": format!(r#"{{alertname="{alert}"}}"#), "value": 1 }));
        let check = json!({
            "expr": r#"count by (alertname) (ALERTS{alertstate="firing"})"#,
            "eval_time": "30m",
            "exp_samples": Value::from_iter(firing),
        });
        json!({ "name": name, "interval": "1m", "input_series": Value::from_iter(series), "promql_expr_test": [check] })
    };
    let ns = Cluster::shared().namespace();
    let rules = ns.write("alerts.yaml", ALERTS);
    let tests = json!({ "rule_files": [rules], "tests": Value::from_iter(CASES.iter().map(test)) });
    promtool(&ns, &format!("test rules {}", ns.write("tests.yaml", tests.to_string())));
    for alert in ALERTS.lines().filter_map(|line| line.trim().strip_prefix("- alert: ")) {
        assert!(CASES.iter().any(|case| case.1 == alert), "{alert} has no case");
    }
}
