//! What a sharded informer saves, and what it costs.

use std::sync::Once;
use std::thread::{self, sleep};
use std::time::Instant;

use kube_elect::Client;
use kube_elect::controller::{Informer, Next, Reconciler, ShardedInformer};
use kube_elect::shards::{Event, Group};
use serde_json::{Value, json};

use crate::harness::{Cluster, Namespace, PATIENCE, Process, Usage, ms, secs, until};
use crate::report::{Table, megabytes, milliseconds, time};

const SHARDS: usize = 64;

pub fn measure(cluster: &Cluster) -> Vec<Table> {
    let rows = [2000, 20_000]
        .into_iter()
        .flat_map(|count| rows(&cluster.namespace(), count))
        .inspect(|row| eprintln!("{row}"));
    vec![Table::new(
        "objects | replicas | the largest share | peak memory | of a full cache | from a gain to its first call | of a list",
        rows,
    )]
}

fn rows(ns: &Namespace<'_>, count: usize) -> Vec<String> {
    let maps = &ns.api("v1", "configmaps");
    let create = |index| {
        _ = maps
            .create(
                &json!({ "metadata": { "name": format!("map-{index}") }, "data": { "a": "x".repeat(4096) } }),
            )
            .unwrap()
    };
    thread::scope(|scope| {
        (0..4).for_each(|first| _ = scope.spawn(move || (first..count).step_by(4).for_each(create)))
    });
    let start =
        |args: &[&str]| Process::spawn("replica", ns.command(std::env::current_exe().unwrap()).args(args));
    let peak = |replica: &Process| Usage::of(replica.id()).peak - number(replica, "idle");

    let mut plain = start(&["--full-cache"]);
    plain.expect("listed");
    let (full, list) = (peak(&plain), number(&plain, "listed") as f64);
    drop(plain);
    let row = |name: &str, replicas: &[Process], timed: usize| {
        until("the shares", || {
            (
                sleep(secs(1)),
                replicas.iter().map(|replica| number(replica, "kept")).sum::<u64>() == count as u64,
            )
                .1
        });
        sleep(secs(1));
        let (most, kept) = (
            replicas.iter().map(peak).max().unwrap(),
            replicas.iter().map(|replica| number(replica, "kept")).max().unwrap(),
        );
        let wait = milliseconds(
            replicas[timed].first_at("gained").unwrap(),
            replicas[timed].first_at("began").unwrap(),
        );
        let wait = format!("{} | {:.2}", time(wait), wait / list);
        format!(
            "{count} | {name} | {kept} | {} | {:.0}% | {wait}",
            megabytes(most),
            100.0 * most as f64 / full as f64
        )
    };
    let mut rows = vec![format!(
        "{count} | 1, with a full cache | {count} | {} | 100% | a list takes {} |",
        megabytes(full),
        time(list)
    )];
    rows.push(row("1", &[start(&["--own-cache", "one", "64"])], 0));
    // Without a cap, the first to start would take all shards, and load them.
    let mut four = Vec::from_iter((0..4).map(|_| start(&["--own-cache", "four", "16"])));
    row("", &four, 0);
    // All four have listed at once, on two cores. So the time is that of a fifth, which replaces one of them.
    four.pop().unwrap().stop();
    four.push(start(&["--own-cache", "four", "16"]));
    rows.push(row("4", &four, 3));
    rows
}

/// On the last line that starts with `word`.
fn number(replica: &Process, word: &str) -> u64 {
    replica.lines(word).last().map_or(0, |line| line.rsplit(' ').next().unwrap().parse().unwrap())
}

fn connect() -> Client {
    let client = Client::discover().unwrap();
    client.api::<Value>("v1", "secrets").list().unwrap();
    println!("idle {}", Usage::of(std::process::id()).peak);
    client
}

pub fn run_full_cache() {
    let (client, start) = (connect(), Instant::now());
    let informer = Informer::spawn(client.api::<Value>("v1", "configmaps")).unwrap();
    informer.wait_for_sync(PATIENCE).unwrap();
    println!("listed {}", start.elapsed().as_millis());
    sleep(secs(3600));
}

pub fn run_own_cache(name: &str, cap: usize) {
    let client = connect();
    let informer = ShardedInformer::spawn(client.api::<Value>("v1", "configmaps")).unwrap();
    let group = Group::builder(name, SHARDS).cap(cap).client(client).build().unwrap();
    let (events, begun) = (group.subscribe(), Once::new());
    thread::scope(|scope| {
        scope.spawn(|| {
            events
                .iter()
                .filter(|event| matches!(event, Event::Gained { .. }))
                .for_each(|_| println!("gained"))
        });
        scope.spawn(|| {
            let mut stop = signal_hook::iterator::Signals::new([signal_hook::consts::SIGTERM]).unwrap();
            while stop.pending().next().is_none() {
                println!("kept {}", informer.list().len());
                sleep(ms(500));
            }
            group.shutdown();
        });
        Reconciler::new(&informer)
            .run_sharded(&group, |_, _| Ok((begun.call_once(|| println!("began")), Next::Done).1))
            .unwrap();
    });
}
