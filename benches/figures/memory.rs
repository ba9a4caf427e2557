//! What a sharded informer saves, and what it costs.

use std::thread::{self, sleep};
use std::time::Instant;

use kube_elect::controller::{Informer, Next, Reconciler, ShardedInformer};
use kube_elect::crossbeam_channel::unbounded;
use kube_elect::shards::{Event, Group};
use kube_elect::{Client, Timing};
use serde_json::{Value, json};

use crate::harness::{Cluster, Namespace, PATIENCE, Process, Usage, ms, secs, until};
use crate::report::{Samples, Table, megabytes, time};

const SHARDS: usize = 64;
const GAINS: usize = 5;

pub fn measure(cluster: &Cluster) -> Vec<Table> {
    let mut memory = Vec::new();
    let mut gains = Vec::new();
    for count in [2000, 20_000] {
        let ns = cluster.namespace();
        let maps = &ns.api("v1", "configmaps");
        let data = json!({ "a": "x".repeat(4096) });
        let create = &|index| {
            _ = maps.create(&json!({ "metadata": { "name": format!("map-{index}") }, "data": data })).unwrap()
        };
        thread::scope(|scope| {
            for first in 0..4 {
                let _ = scope.spawn(move || (first..count).step_by(4).for_each(create));
            }
        });
        let start = |replicas, flag| Replicas::start(&ns, count, replicas, SHARDS / replicas, flag).peak();
        let [full, one, four] = [start(1, "--full-cache"), start(1, "--own-cache"), start(4, "--own-cache")];
        let share = |peak: u64| format!("{} ({:.0}%)", megabytes(peak), 100.0 * peak as f64 / full as f64);
        let shares = [one, four, rebalance(&ns, count)].map(share).join(" | ");
        memory.push(format!("{count} | {} | {shares}", megabytes(full)));
        gains.extend([1, 4].map(|replicas| format!("{count} | {replicas} | {}", gain(&ns, replicas))));
    }
    vec![
        Table::new(
            "objects | a full cache | sharded, 1 replica | sharded, the largest of 4 | from 3 to 4 and back",
            memory,
        ),
        Table::new("objects | replicas | a list | from a gain to the first call | ratio", gains),
    ]
}

/// The processes of one group.
struct Replicas {
    all: Vec<Process>,
    objects: usize,
}

impl Replicas {
    /// Returns when they have loaded all objects.
    fn start(ns: &Namespace<'_>, objects: usize, replicas: usize, cap: usize, flag: &str) -> Self {
        let this = Self { all: (0..replicas).map(|_| spawn(ns, flag, cap)).collect(), objects };
        this.until_loaded();
        this
    }

    fn until_loaded(&self) {
        until("the caches", || self.all.iter().map(kept).sum::<u64>() == self.objects as u64);
        sleep(secs(1));
    }

    /// Of the largest replica, over what it took when it had connected.
    fn peak(&self) -> u64 {
        self.all.iter().map(|replica| Usage::of(replica.id()).peak - number(replica, "idle ")).max().unwrap()
    }
}

fn spawn(ns: &Namespace<'_>, flag: &str, cap: usize) -> Process {
    Process::spawn(flag, ns.command(std::env::current_exe().unwrap()).args([flag, &cap.to_string()]))
}

fn number(replica: &Process, word: &str) -> u64 {
    replica.lines(word).last().map_or(0, |line| line[word.len()..].parse().unwrap())
}

fn kept(replica: &Process) -> u64 {
    number(replica, "kept ")
}

/// The peak while a fourth replica takes its share from three, and then one of those three is killed.
fn rebalance(ns: &Namespace<'_>, objects: usize) -> u64 {
    let cap = SHARDS.div_ceil(3);
    let mut replicas = Replicas::start(ns, objects, 3, cap, "--own-cache");
    replicas.all.push(spawn(ns, "--own-cache", cap));
    sleep(Timing::default().lease_duration()); // Only then do the others give up shards for it.
    until("the newcomer's share", || kept(&replicas.all[3]) > objects as u64 / 5);
    replicas.until_loaded();
    let before = replicas.peak();
    replicas.all.remove(0).kill();
    sleep(Timing::default().lease_duration());
    replicas.until_loaded();
    before.max(replicas.peak())
}

/// Without a cap, the first replica to start would take all shards, and load them.
fn member(client: &Client, name: &str, cap: usize) -> Group {
    Group::builder(format!("{name}-{cap}"), SHARDS).cap(cap).client(client.clone()).build().unwrap()
}

pub fn run_replica(is_sharded: bool, cap: usize) {
    let client = Client::discover().unwrap();
    client.api::<Value>("v1", "secrets").list().unwrap();
    println!("idle {}", Usage::of(std::process::id()).peak);
    let api = client.api("v1", "configmaps");
    let group = member(&client, if is_sharded { "own" } else { "full" }, cap);
    let (reconciler, kept): (Reconciler<Value>, Box<dyn Fn() -> usize>) = if is_sharded {
        let informer = ShardedInformer::spawn(api).unwrap();
        (Reconciler::from_sharded(&informer), Box::new(move || informer.list().len()))
    } else {
        let informer = Informer::spawn(api).unwrap();
        (Reconciler::new(&informer), Box::new(move || informer.list().len()))
    };
    thread::spawn(move || reconciler.run_sharded(&group, |_, _| Ok(Next::Done)));
    loop {
        println!("kept {}", kept());
        sleep(ms(500));
    }
}

/// A plain informer's first list takes turns with a gain of one replica's share.
fn gain(ns: &Namespace<'_>, replicas: usize) -> String {
    let api = ns.api("v1", "configmaps");
    let group = member(&ns.client, "gain", SHARDS / replicas);
    let informer = ShardedInformer::spawn(api.clone()).unwrap();
    let events = group.subscribe();
    let (called, calls) = unbounded();
    let reconciler = Reconciler::from_sharded(&informer);
    let handle = group.handle();
    group.pause();
    thread::spawn(move || {
        reconciler.run_sharded(&handle, |_, _| Ok(called.send(Instant::now()).map(|()| Next::Done)?))
    });
    until("the first list", || informer.health().is_ok());
    let one = |_| {
        let start = Instant::now();
        let plain = Informer::spawn(api.clone()).unwrap();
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
