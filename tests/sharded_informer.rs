//! An informer that keeps only the objects of our shards, in memory.

#[path = "harness/wait.rs"]
#[allow(dead_code)]
mod wait;

use std::collections::BTreeSet;
use std::thread;

use kube_elect::controller::{MemoryServer, Next, Object, Reconciler, ShardedInformer};
use kube_elect::crossbeam_channel::{Receiver, unbounded};
use kube_elect::lock::MemoryLock;
use kube_elect::shards::{Group, MemoryGroup};
use kube_elect::{Elector, Timing};
use serde_json::{Value, json};
use wait::{PATIENCE, ms, secs, until};

const WIDGETS: usize = 40;

struct Member {
    group: Group,
    widgets: ShardedInformer<Value>,
    maps: ShardedInformer<Value>,
    /// For each call: the widget's name and its spec, and whether its child was in the cache.
    calls: Receiver<(String, Value, bool)>,
}

impl Member {
    fn start(server: &MemoryServer, memory: &MemoryGroup) -> Self {
        let timing = Timing::new(secs(3), secs(2), ms(200)).unwrap();
        let group = Group::builder("test", 8).timing(timing).in_memory(memory.clone()).build().unwrap();
        let [widgets, maps] = informers(server);
        let reconciler = Reconciler::from_sharded(&widgets).owns_sharded(&maps);
        let handle = group.handle();
        let children = maps.clone();
        let (sender, calls) = unbounded();
        thread::spawn(move || {
            reconciler.run_sharded(&handle, |_, widget| {
                let child = children.get(Some("default"), &format!("of-{}", widget.name()));
                sender.send((
                    widget.name().to_owned(),
                    widget["spec"].clone(),
                    matches!(child, Ok(Some(_))),
                ))?;
                Ok(Next::Done)
            })
        });
        Self { group, widgets, maps, calls }
    }

    /// Waits until it has so many shards, and keeps their objects and no others. Gives the widgets' names.
    fn settles(&self, shards: usize, prefix: &str) -> BTreeSet<String> {
        let is_ours = |name: &String| self.group.owns(self.group.shard_of(format!("{prefix}{name}")));
        let ours = || BTreeSet::from_iter((0..WIDGETS).map(|index| format!("w{index}")).filter(is_ours));
        let names = |informer: &ShardedInformer<Value>| {
            BTreeSet::from_iter(informer.list().iter().map(|object| object.name().replace("of-", "")))
        };
        until("its share", || {
            // However the shards move meanwhile, no object may look deleted.
            let namespace = prefix.strip_suffix('/');
            assert!(
                (0..WIDGETS)
                    .all(|index| !matches!(self.widgets.get(namespace, &format!("w{index}")), Ok(None)))
            );
            self.group.metrics().shards == Some(shards)
                && names(&self.widgets) == ours()
                && names(&self.maps) == ours()
        });
        ours()
    }
}

fn informers(server: &MemoryServer) -> [ShardedInformer<Value>; 2] {
    ["widgets", "maps"]
        .map(|plural| ShardedInformer::spawn(server.client().api("v1", plural).all_namespaces()).unwrap())
}

/// An empty namespace makes widgets that have none.
fn put_all(server: &MemoryServer, namespace: &str, spec: u32) {
    for name in (0..WIDGETS).map(|index| format!("w{index}")) {
        let object =
            |metadata| json!({ "apiVersion": "v1", "kind": "Thing", "metadata": metadata, "spec": spec });
        let widget: Object<Value> =
            server.insert("widgets", &object(json!({ "name": name, "namespace": namespace }))).unwrap();
        let metadata =
            json!({ "name": format!("of-{name}"), "ownerReferences": [Object::owner_reference(&widget)] });
        server.insert::<Value>("maps", &object(metadata)).unwrap();
    }
}

#[test]
fn each_keeps_its_own_objects_and_their_children_and_loads_a_gained_shard_before_it_works() {
    let run = |namespace: &str, prefix: &str| {
        let server = MemoryServer::new().unwrap();
        let memory = MemoryGroup::new();
        put_all(&server, namespace, 1);
        let a = Member::start(&server, &memory);
        a.settles(8, prefix);
        let b = Member::start(&server, &memory);
        let ours = a.settles(4, prefix);
        let theirs = b.settles(4, prefix);

        let get = |name: &str| {
            a.widgets
                .get(Some(namespace), name)
                .map(|found| found.is_some())
                .map_err(|error| error.to_string())
        };
        assert_eq!([ours.first().unwrap(), "none"].map(get), [Ok(true), Ok(false)]);
        let anothers = theirs.first().unwrap();
        assert!(get(anothers).unwrap_err().contains("not in this replica's shards"));

        put_all(&server, namespace, 2);
        b.group.shutdown();
        let mut missing = theirs;
        for (name, ..) in a.calls.try_iter().filter(|(_, spec, _)| *spec == 2) {
            let _ = missing.remove(&name);
        }
        while !missing.is_empty() {
            let (name, spec, has_child) = a.calls.recv_timeout(PATIENCE).unwrap();
            assert!(has_child && (!missing.remove(&name) || spec == 2), "{name} {spec} {has_child}");
        }
        a.settles(8, prefix);
        until("the other to keep nothing", || b.widgets.list().is_empty());
    };
    thread::scope(|scope| _ = [scope.spawn(|| run("default", "default/")), scope.spawn(|| run("", ""))]);
}

#[test]
fn under_a_lock_only_the_leader_keeps_anything_and_a_wrong_use_is_refused() {
    let server = MemoryServer::new().unwrap();
    put_all(&server, "default", 1);
    let [widgets, _] = informers(&server);
    let elector = Elector::builder("test").lock(MemoryLock::new()).build().unwrap();
    let refusal = |reconciler: Reconciler<Value>| {
        reconciler.run(&elector, |_, _| Ok(Next::Done)).unwrap_err().to_string()
    };
    assert!(refusal(Reconciler::from_sharded(&widgets).owns_sharded(&widgets)).contains("only once"));

    let reconciler = Reconciler::from_sharded(&widgets);
    let handle = elector.handle();
    thread::spawn(move || reconciler.run(&handle, |_, _| Ok(Next::Done)));
    until("the leader's cache", || widgets.list().len() == WIDGETS);
    elector.pause();
    until("the follower's", || widgets.list().is_empty());
}

#[test]
fn a_call_that_is_still_running_on_a_lost_shard_keeps_its_children() {
    let server = MemoryServer::new().unwrap();
    put_all(&server, "default", 1);
    let [widgets, maps] = informers(&server);
    let group = Group::builder("test", 1).in_memory(MemoryGroup::new()).build().unwrap();
    let (sender, seen) = unbounded();
    let reconciler = Reconciler::from_sharded(&widgets).owns_sharded(&maps);
    let handle = group.handle();
    let children = maps.clone();
    thread::spawn(move || {
        reconciler.run_sharded(&handle, |_, _| {
            handle.pause();
            thread::sleep(ms(300));
            Ok(sender.send(children.list().len()).map(|()| Next::Done)?)
        })
    });
    assert_eq!(seen.recv_timeout(PATIENCE).unwrap(), WIDGETS);
    until("them to go", || maps.list().is_empty());
}
