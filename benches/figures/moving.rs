//! A transfer, and the route that follows it.

use std::thread::sleep;
use std::time::Instant;

use kube_elect::controller::Informer;
use kube_elect::routing::Router;
use kube_elect::{Elector, Event};
use serde_json::json;

use crate::floor::Floor;
use crate::harness::{Cluster, Namespace, PATIENCE, ms};
use crate::report::{Samples, Table};

const TRANSFERS: usize = 25;

pub fn transfer(cluster: &Cluster) -> Vec<Table> {
    let ns = cluster.namespace();
    let mut floor = Floor::new(&cluster.namespace());
    ns.api("v1", "services")
        .create(&json!({ "metadata": { "name": "web" }, "spec": { "ports": [{ "port": 80 }] } }))
        .unwrap();
    let informer = Informer::spawn(ns.api("discovery.k8s.io/v1", "endpointslices")).unwrap();
    let slices = informer.subscribe().unwrap();
    let mut rows = Vec::new();
    let builder = || Elector::builder(Namespace::LOCK).client(ns.client.clone());
    let ips = ["192.0.2.1", "192.0.2.2"];
    let electors = ips.map(|ip| (builder().identity(ip).spawn().unwrap(), sleep(ms(300))).0);
    let since = |start: Instant| start.elapsed().as_secs_f64() * 1e3;

    let mut floors = Vec::new();
    let mut transfers = Vec::new();
    for turn in 1..=TRANSFERS {
        floors.push(floor.hand_over());
        sleep(ms(500));
        let start = Instant::now();
        builder().transfer(Some(ips[turn % 2]), PATIENCE).unwrap();
        transfers.push(since(start));
        sleep(ms(500));
    }
    rows.extend([("the floor", floors), ("a transfer", transfers)]);

    let _routers =
        [0, 1].map(|n| Router::spawn(&electors[n], &ns.client, "web", ips[n].parse().ok()).unwrap());
    let route = |_| {
        sleep(ms(500));
        let next = usize::from(electors[0].metrics().leading);
        let events = electors[next].subscribe();
        slices.try_iter().for_each(drop);
        electors[1 - next].step_down();
        events.iter().find(|event| matches!(event, Event::Started { .. }));
        let start = Instant::now();
        slices.iter().find(|change| change.object()["endpoints"][0]["addresses"][0] == ips[next]);
        since(start)
    };
    rows.push(("from a term's start to its route", (0..TRANSFERS).map(route).collect()));

    let rows: Vec<_> = rows.into_iter().map(|(name, times)| (name, Samples::from_iter(times))).collect();
    let row = |(name, times): &(&str, Samples)| {
        format!("{name} | {times} | {:.2}", times.median() / rows[0].1.median())
    };
    vec![Table::new("transfer | median | worst | median ÷ floor", rows.iter().map(row))]
}
