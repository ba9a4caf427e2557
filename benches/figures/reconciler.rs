//! A reconciler's queue, its delay, and what more replicas gain.

use std::sync::atomic::Ordering::SeqCst;
use std::sync::atomic::{AtomicBool, AtomicUsize};
use std::thread::{self, sleep};
use std::time::Instant;

use kube_elect::controller::{Informer, MemoryServer, Next, Reconciler};
use kube_elect::crossbeam_channel::unbounded;
use kube_elect::lock::MemoryLock;
use kube_elect::shards::Group;
use kube_elect::{Client, Elector};
use serde::de::IgnoredAny;
use serde_json::{Value, json};

use crate::floor::bare_watch;
use crate::harness::{Cluster, Namespace, PATIENCE, Process, Usage, micros, ms, secs, until};
use crate::report::{Samples, Table, megabytes, milliseconds, time};

const CHANGES: usize = 101;
const OBJECTS: usize = 2000;
const SHARDS: usize = 64;

pub fn measure(cluster: &Cluster) -> Vec<Table> {
    let ns = cluster.namespace();
    let queue = |keys: usize| again(&ns, &["--queue", &keys.to_string()]).expect(&format!("{keys} |")).text;
    let queues = [10_000, 100_000].map(queue);
    let delays = [false, true].map(|busy| delay(cluster, busy));
    for index in 0..OBJECTS {
        ns.api("v1", "configmaps")
            .create(&json!({ "metadata": { "name": format!("map-{index}") } }))
            .unwrap();
    }
    let times = [1, 4].map(|replicas| (replicas, spread(&ns, replicas)));
    let spreads =
        times.map(|(replicas, took)| format!("{replicas} | {} | {:.2}", time(took), times[0].1 / took));
    vec![
        Table::new("keys | CPU | memory while all wait | for each key", queues),
        Table::new("from a change | bare watch, median | worst | reconcile, median | worst | ratio", delays),
        Table::new("replicas | 2,000 objects | speed", spreads),
    ]
}

fn again(ns: &Namespace<'_>, args: &[&str]) -> Process {
    Process::spawn(args[0], ns.command(std::env::current_exe().unwrap()).args(args))
}

/// Prints its row. The first call waits until every key is queued.
pub fn run_queue(keys: usize) {
    let server = MemoryServer::new().unwrap();
    let calls = AtomicUsize::new(0);
    let maps = server.client().api::<IgnoredAny>("v1", "configmaps");
    // Filled through its watch: the memory that a list leaves free would hide the queue's.
    let informer = Informer::spawn(maps.clone()).unwrap();
    informer.wait_for_sync(PATIENCE).unwrap();
    for index in 0..keys {
        _ = maps.create(&json!({ "metadata": { "name": format!("map-{index}") } })).unwrap()
    }
    until("the cache", || informer.list().len() == keys);
    let elector = Elector::builder("queue").lock(MemoryLock::new()).build().unwrap();
    let before = Usage::of(std::process::id());
    let full = std::sync::OnceLock::new();
    let ran = Reconciler::new(&informer).run(&elector, |_, _| {
        full.get_or_init(|| (sleep(secs(1)), Usage::of(std::process::id()).anonymous).1);
        if calls.fetch_add(1, SeqCst) + 1 == keys {
            elector.shutdown();
        }
        Ok(Next::Done)
    });
    ran.unwrap();
    let cpu = Usage::of(std::process::id()).cpu - before.cpu;
    let memory = full.get().unwrap() - before.anonymous;
    println!("{keys} | {cpu:?} | {} | {} bytes", megabytes(memory), memory / keys as u64);
}

/// Both count from the sending of one change.
fn delay(cluster: &Cluster, busy: bool) -> String {
    let ns = cluster.namespace();
    let maps = ns.api("v1", "configmaps");
    let is_over = AtomicBool::new(false);
    let put = |name: &str, value: usize| {
        maps.apply(
            name,
            "bench",
            &json!({ "apiVersion": "v1", "kind": "ConfigMap", "data": { name: value.to_string() } }),
        )
        .unwrap()
    };
    let changes = bare_watch(&ns).filter(|event| event["object"]["metadata"]["name"] == "calm");
    let informer = Informer::<Value>::spawn(maps.clone()).unwrap();
    let elector = ns.elector("a").build().unwrap();
    let (watched, bare) = unbounded();
    let (reconciled, ours) = unbounded();
    thread::spawn(move || changes.map(|_| watched.send(Instant::now())).all(|sent| sent.is_ok()));
    thread::scope(|scope| {
        scope.spawn(|| {
            Reconciler::new(&informer).run(&elector, |_, map| {
                if map.name() == "calm" {
                    reconciled.send(Instant::now())?;
                }
                Ok(Next::Done)
            })
        });
        scope.spawn(|| {
            let start = Instant::now();
            for value in (1..).take_while(|_| busy && !is_over.load(SeqCst)) {
                put("busy", value);
                sleep((ms(50) * value as u32).saturating_sub(start.elapsed()));
            }
        });
        let one = |value| {
            sleep(ms(fastrand::u64(50..100)));
            let sent = Instant::now();
            put("calm", value);
            [&bare, &ours].map(|seen| (seen.recv_timeout(PATIENCE).unwrap() - sent).as_secs_f64() * 1e3)
        };
        let pairs: Vec<_> = (0..=CHANGES).map(one).skip(1).collect();
        is_over.store(true, SeqCst);
        elector.shutdown();
        let [bare, ours] = [0, 1].map(|index| pairs.iter().map(|pair| pair[index]).collect::<Samples>());
        let name = if busy { "beside 20 others a second" } else { "alone" };
        format!("{name} | {bare} | {ours} | {:.2}", ours.median() / bare.median())
    })
}

/// From when all are told to begin, with their shares even, to the last object.
fn spread(ns: &Namespace<'_>, replicas: usize) -> f64 {
    let name = format!("group-{replicas}");
    let mut all: Vec<_> = (0..replicas).map(|_| again(ns, &["--replica", &name])).collect();
    until("even shares", || {
        sleep(secs(1));
        all.iter()
            .all(|replica| replica.lines("shards").last() == Some(&format!("shards {}", SHARDS / replicas)))
    });
    let start = micros();
    for replica in &mut all {
        replica.signal(rustix::process::Signal::USR1);
    }
    until("every object", || {
        sleep(secs(1));
        all.iter().map(|replica| replica.count("reconciled")).sum::<usize>() == OBJECTS
    });
    milliseconds(start, all.iter().filter_map(|replica| replica.last_at("reconciled")).max().unwrap())
}

pub fn run_replica(name: &str) {
    let mut begin = signal_hook::iterator::Signals::new([signal_hook::consts::SIGUSR1]).unwrap();
    let client = Client::discover().unwrap();
    let informer = Informer::spawn(client.api::<IgnoredAny>("v1", "configmaps")).unwrap();
    let group = Group::builder(name, SHARDS).client(client).spawn().unwrap();
    informer.wait_for_sync(PATIENCE).unwrap();
    while begin.pending().next().is_none() {
        println!("shards {}", group.metrics().shards.unwrap());
        sleep(ms(20));
    }
    let ran = Reconciler::new(&informer).run_sharded(&group, |_, _| {
        sleep(ms(20));
        println!("reconciled");
        Ok(Next::Done)
    });
    ran.unwrap();
}
