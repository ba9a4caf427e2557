//! Handlers that run while leading.

use std::collections::BTreeMap;
use std::sync::{Arc, Mutex};
use std::thread::{self, JoinHandle, sleep};
use std::time::Instant;

use kube_elect::controller::{Context, Controller, Handler, HandlerResult, Informer, Object};
use kube_elect::crossbeam_channel::{Receiver, Sender, unbounded};
use kube_elect::{Elector, Error};
use serde_json::{Value, json};

use crate::harness::{Cluster, Namespace, Options, PATIENCE, ms, secs, until};
use crate::informer::put;

/// All replicas' calls, in order, and when each was made.
#[derive(Clone, Default)]
struct Calls(Arc<Mutex<Vec<(String, Instant)>>>);

type Hook = fn(&str, &Context<'_>) -> HandlerResult;

struct Recording {
    name: &'static str,
    calls: Calls,
    state: Arc<Mutex<BTreeMap<String, Value>>>,
    hook: Hook,
}

struct Replica {
    elector: Elector,
    state: Arc<Mutex<BTreeMap<String, Value>>>,
    errors: Receiver<Error>,
    thread: JoinHandle<Result<(), Error>>,
}

impl Calls {
    fn all(&self) -> Vec<String> {
        self.0.lock().unwrap().iter().map(|(call, _)| call.clone()).collect()
    }

    fn times_of(&self, call: &str) -> Vec<Instant> {
        self.0.lock().unwrap().iter().filter(|(made, _)| made == call).map(|&(_, at)| at).collect()
    }

    fn count(&self, call: &str) -> usize {
        self.all().iter().filter(|made| made.starts_with(call)).count()
    }

    #[track_caller]
    fn expect(&self, call: &str) {
        until(call, || self.count(call) > 0);
    }
}

impl Recording {
    fn note(&self, cx: &Context<'_>, call: &str) -> HandlerResult {
        let at = Instant::now();
        let result = (self.hook)(call, cx);
        self.calls.0.lock().unwrap().push((format!("{} {call}", self.name), at));
        result
    }
}

impl Handler<Value> for Recording {
    fn start(&mut self, cx: &Context<'_>) -> HandlerResult {
        self.state.lock().unwrap().clear();
        self.note(cx, "start")
    }

    fn add(&mut self, cx: &Context<'_>, map: &Object<Value>) -> HandlerResult {
        self.state.lock().unwrap().insert(map.name().to_owned(), map["data"].clone());
        self.note(cx, &format!("add {}", map.name()))
    }

    fn update(&mut self, cx: &Context<'_>, old: &Object<Value>, new: &Object<Value>) -> HandlerResult {
        let before = self.state.lock().unwrap().insert(new.name().to_owned(), new["data"].clone());
        assert_eq!(before.as_ref(), Some(&old["data"]));
        cx.recorder().normal(&new.reference(), "Updated", cx.client().namespace());
        self.note(cx, &format!("update {}", new.name()))
    }

    fn delete(&mut self, cx: &Context<'_>, map: &Object<Value>) -> HandlerResult {
        self.state.lock().unwrap().remove(map.name()).unwrap();
        self.note(cx, &format!("delete {}", map.name()))
    }

    fn stop(&mut self, cx: &Context<'_>) -> HandlerResult {
        self.note(cx, "stop")
    }
}

impl Replica {
    fn start(ns: &Namespace<'_>, name: &'static str, calls: &Calls, hook: Hook) -> Self {
        let elector = ns.elector(name).build().unwrap();
        let controller = Controller::new(&elector, &Informer::spawn(ns.api("v1", "configmaps")).unwrap());
        let mut handler = Recording { name, calls: calls.clone(), state: Arc::default(), hook };
        let state = handler.state.clone();
        let errors = controller.errors();
        Self { elector, state, errors, thread: thread::spawn(move || controller.run(&mut handler)) }
    }

    fn stop(self) {
        self.elector.shutdown();
        self.thread.join().unwrap().unwrap();
    }

    #[track_caller]
    fn catches_up(&self, ns: &Namespace<'_>) {
        let entry = |map: Value| (map["metadata"]["name"].as_str().unwrap().to_owned(), map["data"].clone());
        let server: BTreeMap<_, _> =
            ns.api("v1", "configmaps").list().unwrap().into_iter().map(entry).collect();
        until("the server's state", || *self.state.lock().unwrap() == server);
    }

    fn error(&self) -> String {
        self.errors.recv_timeout(PATIENCE).unwrap().to_string()
    }
}

#[test]
fn a_term_is_start_adds_changes_and_stop_before_the_lock_moves() {
    let ns = Cluster::shared().namespace();
    let calls = Calls::default();
    let maps = ns.api("v1", "configmaps");
    put(&maps, "x", "1");
    let a = Replica::start(&ns, "a", &calls, |call, _| {
        sleep(if matches!(call, "stop" | "update x") { Namespace::LEASE + secs(1) } else { ms(0) });
        Ok(())
    });
    calls.expect("a add x");
    let b = Replica::start(&ns, "b", &calls, |_, _| Ok(()));
    put(&maps, "x", "2");
    put(&maps, "late", "1"); // It waits behind the slow update, and the term ends first.
    until("the handler's Event", || {
        ns.api("v1", "events").list().unwrap().iter().any(|event| event["message"] == *ns.name)
    });
    a.stop();
    calls.expect("b add x");
    maps.delete("x").unwrap();
    calls.expect("b delete x");
    b.stop();
    let expected = "a start, a add x, a update x, a stop, b start, b add late, b add x, b delete x, b stop";
    assert_eq!(calls.all().join(", "), expected);
}

#[test]
fn an_error_is_reported_and_the_controller_goes_on() {
    let ns = Cluster::shared().namespace();
    let calls = Calls::default();
    let maps = ns.api("v1", "configmaps");
    for name in ["bad", "good"].iter() {
        put(&maps, name, "1");
    }
    let a = Replica::start(
        &ns,
        "a",
        &calls,
        |call, _| if call == "add bad" { Err("not yet".into()) } else { Ok(()) },
    );
    assert_eq!(a.error(), format!(r#"the handler failed to add ConfigMap "{}/bad": not yet"#, ns.name));
    put(&maps, "bad", "2");
    calls.expect("a update bad");
    assert_eq!(["a add bad", "a add good", "a start"].map(|call| calls.count(call)), [1, 1, 1]);
}

#[test]
fn a_handler_writes_to_its_objects_namespace_and_not_after_a_loss() {
    struct Labeller(Sender<Result<Value, Error>>);
    impl Handler<Value> for Labeller {
        fn add(&mut self, cx: &Context<'_>, map: &Object<Value>) -> HandlerResult {
            let api = cx.api(map);
            self.0.send(api.patch(map.name(), &json!({ "data": { "v": "leading" } })))?;
            cx.term().wait();
            Ok(self.0.send(api.patch(map.name(), &json!({ "data": { "v": "lost" } })))?)
        }
    }
    let ns = Cluster::shared().namespace();
    let other = Cluster::shared().namespace();
    let (results, result) = unbounded();
    put(&other.api("v1", "configmaps"), &other.name, "1");
    let maps =
        ns.api("v1", "configmaps").all_namespaces().field_selector(&format!("metadata.name={}", other.name));
    let elector = ns.elector("a").stop_on_loss(true).build().unwrap();
    let controller = Controller::new(&elector, &Informer::spawn(maps.clone()).unwrap());
    let runner = thread::spawn(move || controller.run(&mut Labeller(results)));
    result.recv_timeout(PATIENCE).unwrap().unwrap();
    ns.leases().delete(Namespace::LOCK).unwrap();
    assert!(result.recv_timeout(PATIENCE).unwrap().unwrap_err().to_string().contains("nothing was sent"));
    assert!(
        runner.join().unwrap().unwrap_err().is_lost() && maps.list().unwrap()[0]["data"]["v"] == "leading"
    );
}

#[test]
fn a_call_goes_to_the_resource_that_its_object_came_from() {
    struct Cleaner(Informer<Value>, Sender<Result<(), Error>>);
    impl Handler<Value> for Cleaner {
        fn add(&mut self, cx: &Context<'_>, secret: &Object<Value>) -> HandlerResult {
            let map = self.0.get(secret.namespace(), secret.name()).ok_or("no such map")?;
            Ok(self.1.send(cx.api(&map).delete(map.name()))?)
        }
    }
    let ns = Cluster::shared().namespace();
    let (results, result) = unbounded();
    let [secrets, maps] = ["secrets", "configmaps"].map(|plural| {
        ns.api("v1", plural).create(&json!({ "metadata": { "name": "x" } })).unwrap();
        Informer::spawn(ns.api("v1", plural)).unwrap()
    });
    maps.wait_for_sync(PATIENCE).unwrap();
    let elector = ns.elector("a").build().unwrap();
    let controller = Controller::new(&elector, &secrets);
    thread::spawn(move || controller.run(&mut Cleaner(maps, results)));
    result.recv_timeout(PATIENCE).unwrap().unwrap();
    assert_eq!(["secrets", "configmaps"].map(|plural| ns.api("v1", plural).get("x").is_ok()), [true, false]);
}

#[test]
fn a_failed_start_or_a_panic_gives_the_lock_up_with_a_back_off() {
    let fails: Hook = |call, _| if call == "start" { Err("broken".into()) } else { Ok(()) };
    let panics: Hook = |call, _| if call == "add x" { panic!("broken") } else { Ok(()) };
    let panics_in_stop: Hook = |call, cx| {
        if call == "stop" {
            panic!("broken");
        }
        cx.term().step_down();
        Ok(())
    };
    for (hook, stops) in [(fails, 3), (panics, 3), (panics_in_stop, 0)] {
        let ns = Cluster::shared().namespace();
        let calls = Calls::default();
        put(&ns.api("v1", "configmaps"), "x", "1");
        let broken = Replica::start(&ns, "broken", &calls, hook);
        for _ in 0..3 {
            assert!(broken.error().ends_with("broken"));
        }
        let starts = calls.times_of("broken start");
        assert!(starts[1] - starts[0] >= secs(2), "{starts:?}");
        assert!(starts[2] - starts[1] >= secs(4), "{starts:?}");
        let _sound = Replica::start(&ns, "sound", &calls, |_, _| Ok(()));
        calls.expect("sound add x");
        assert_eq!(
            ["broken start", "broken stop", "broken add"].map(|call| calls.count(call)),
            [3, stops, 0]
        );
    }
}

#[test]
fn the_last_leader_ends_with_the_servers_state_through_handovers_and_a_restart() {
    let cluster = Cluster::start(Options::default());
    let ns = cluster.namespace();
    let calls = Calls::default();
    let replicas = ["a", "b", "c"].map(|name| Replica::start(&ns, name, &calls, |_, _| Ok(())));
    let maps = ns.api("v1", "configmaps");
    let mut rng = fastrand::Rng::with_seed(1);
    let leader = || {
        crate::harness::eventually("a leader", || replicas.iter().find(|replica| replica.elector.is_leader()))
    };
    for edit in 0..600 {
        let name = format!("m{}", rng.u8(..30));
        if rng.u8(..4) == 0 {
            _ = maps.delete(&name)
        } else {
            put(&maps, &name, &edit.to_string())
        }
        match edit {
            100 | 200 | 500 => leader().elector.step_down(),
            300 => {
                cluster.kill_server();
                cluster.start_server();
            }
            _ => {}
        }
    }
    leader().catches_up(&ns);

    let mut at_work = None;
    for call in calls.all() {
        match call.split_once(' ').unwrap() {
            (name, "start") => assert_eq!(at_work.replace(name.to_owned()), None),
            (name, "stop") => assert_eq!(at_work.take().as_deref(), Some(name)),
            (name, _) => assert_eq!(at_work.as_deref(), Some(name)),
        }
    }
    assert!(
        replicas
            .iter()
            .flat_map(|replica| replica.errors.try_iter())
            .all(|error| !error.to_string().contains("panicked"))
    );
}
