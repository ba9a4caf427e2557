//! What a sharded informer saves, and what it costs.

use std::thread::{self, sleep};
use std::time::Instant;

use kube_elect::Client;
use kube_elect::controller::{Informer, Next, Reconciler, ShardedInformer};
use kube_elect::crossbeam_channel::unbounded;
use kube_elect::shards::{Event, Group};
use serde_json::{Value, json};

use crate::harness::{Cluster, Namespace, PATIENCE, Process, Usage, ms, secs, until};
use crate::report::{Samples, Table, megabytes, time};

const SHARDS: usize = 64;
const GAINS: usize = 5;

pub fn measure(cluster: &Cluster) -> Vec<Table> {
    let (mut memory, mut gains) = (Vec::new(), Vec::new());
    for count in [2000, 20_000] {
        let ns = cluster.namespace();
        let (maps, data) = (&ns.api("v1", "configmaps"), json!({ "a": "x".repeat(4096) }));
        let create = &|index| {
            _ = maps.create(&json!({ "metadata": { "name": format!("map-{index}") }, "data": data })).unwrap()
        };
        thread::scope(|scope| {
            (0..4).for_each(|first| _ = scope.spawn(move || (first..count).step_by(4).for_each(create)))
        });
        let [full, one, four] = [(1, "--full-cache"), (1, "--own-cache"), (4, "--own-cache")]
            .map(|(replicas, flag)| peak(&ns, count, replicas, flag));
        let share = |peak: u64| format!("{} ({:.0}%)", megabytes(peak), 100.0 * peak as f64 / full as f64);
        memory.push(format!("{count} | {} | {} | {}", megabytes(full), share(one), share(four)));
        gains.extend([1, 4].map(|replicas| format!("{count} | {replicas} | {}", gain(&ns, replicas))));
    }
    vec![
        Table::new("objects | a full cache | sharded, 1 replica | sharded, the largest of 4", memory),
        Table::new("objects | replicas | a list | from a gain to the first call | ratio", gains),
    ]
}

/// Of the largest replica, over what it took when it had connected.
fn peak(ns: &Namespace<'_>, count: usize, replicas: usize, flag: &str) -> u64 {
    let start = |_| {
        Process::spawn(flag, ns.command(std::env::current_exe().unwrap()).args([flag, &replicas.to_string()]))
    };
    let all = Vec::from_iter((0..replicas).map(start));
    let number = |replica: &Process, word| {
        replica.lines(word).last().map_or(0, |line| line[word.len()..].parse::<u64>().unwrap())
    };
    until("the caches", || all.iter().map(|replica| number(replica, "kept ")).sum::<u64>() == count as u64);
    sleep(secs(1));
    all.iter().map(|replica| Usage::of(replica.id()).peak - number(replica, "idle ")).max().unwrap()
}

/// Without a cap, the first replica to start would take all shards, and load them.
fn member(client: &Client, name: &str, replicas: usize) -> Group {
    Group::builder(format!("{name}-{replicas}"), SHARDS)
        .cap(SHARDS / replicas)
        .client(client.clone())
        .build()
        .unwrap()
}

pub fn run_replica(is_sharded: bool, replicas: usize) {
    let client = Client::discover().unwrap();
    client.api::<Value>("v1", "secrets").list().unwrap();
    println!("idle {}", Usage::of(std::process::id()).peak);
    let (api, group) = (
        client.api::<Value>("v1", "configmaps"),
        member(&client, if is_sharded { "own" } else { "full" }, replicas),
    );
    let informer = if is_sharded {
        Informer::clone(&ShardedInformer::spawn(api).unwrap())
    } else {
        Informer::spawn(api).unwrap()
    };
    let reconciler = Reconciler::new(&informer);
    thread::spawn(move || reconciler.run_sharded(&group, |_, _| Ok(Next::Done)));
    loop {
        println!("kept {}", informer.list().len());
        sleep(ms(500));
    }
}

/// A plain informer's first list takes turns with a gain of one replica's share.
fn gain(ns: &Namespace<'_>, replicas: usize) -> String {
    let (api, group) = (ns.api("v1", "configmaps"), member(&ns.client, "gain", replicas));
    let (informer, events, (called, calls)) =
        (ShardedInformer::spawn(api.clone()).unwrap(), group.subscribe(), unbounded());
    let (reconciler, handle) = (Reconciler::new(&informer), group.handle());
    group.pause();
    thread::spawn(move || {
        reconciler.run_sharded(&handle, |_, _| Ok(called.send(Instant::now()).map(|()| Next::Done)?))
    });
    informer.wait_for_sync(PATIENCE).unwrap();
    let one = |_| {
        let (start, plain) = (Instant::now(), Informer::spawn(api.clone()).unwrap());
        plain.wait_for_sync(PATIENCE).unwrap();
        let list = start.elapsed();
        drop(plain);
        calls.try_iter().for_each(drop);
        events.try_iter().for_each(drop);
        group.resume();
        events.iter().find(|event| matches!(event, Event::Gained { .. }));
        let gained = Instant::now();
        let wait = calls.recv_timeout(PATIENCE).unwrap() - gained;
        group.pause();
        until("an empty cache", || informer.list().is_empty());
        [list, wait].map(|span| span.as_secs_f64() * 1e3)
    };
    let pairs = Vec::from_iter((0..GAINS).map(one));
    let [list, wait] = [0, 1].map(|index| Samples::from_iter(pairs.iter().map(|pair| pair[index])).median());
    format!("{} | {} | {:.2}", time(list), time(wait), wait / list)
}
