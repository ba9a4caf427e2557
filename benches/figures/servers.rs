//! Two API servers and three etcd members behind a balancer that checks no health, with one of them sick or all slow.

use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::SeqCst;
use std::sync::{Arc, Mutex};
use std::thread::sleep;
use std::time::{Duration, Instant};

use kube_elect::controller::Informer;
use kube_elect::shards::Group;
use kube_elect::{Client, Elector, Metrics, StopReason};
use serde_json::{Value, json};

use crate::floor::Floor;
use crate::harness::{Cluster, Namespace, Options, PATIENCE, Process, Proxy, micros, ms, secs, until};
use crate::peers::Peer;
use crate::report::{Samples, Table, milliseconds};
use crate::speed::side_by_side;

const LEADERS: usize = 100;
/// Two to a group.
const MEMBERS: usize = 100;
const GO_LEADERS: usize = 10;
const OPERATORS: usize = 40;
const SICK_FOR: Duration = secs(30);

/// It returns when the control plane is whole again.
type Fault = fn(&Cluster);

const FAULTS: [(&str, Fault); 5] = [
    ("a rolling upgrade of both servers", |cluster| {
        for server in &cluster.servers {
            server.process.terminate();
            server.process.wait_for_exit();
            cluster.restart(server);
        }
    }),
    ("one server is killed", |cluster| {
        cluster.kill_server();
        sleep(SICK_FOR);
        cluster.start_server();
    }),
    ("one server is frozen", |cluster| cluster.freeze_server(SICK_FOR)),
    ("one server is cut off from etcd", |cluster| {
        cluster.servers[0].cut_off_from_etcd();
        sleep(SICK_FOR);
        cluster.servers[0].reconnect_to_etcd();
    }),
    ("etcd's leader is killed", |cluster| {
        let leader = cluster.etcd_leader();
        leader.process.kill();
        sleep(SICK_FOR);
        leader.process.start();
    }),
];

/// How many of the leaders, of the members and of client-go's leaders have lost a term.
type Losses = [usize; 3];

pub fn measure(_: &Cluster) -> Vec<Table> {
    let cluster = Cluster::start(Options { redundant: true, no_audit: true, ..Options::default() });
    let head = format!(
        "terms lost when | of {LEADERS} leaders | of {MEMBERS} members | of {GO_LEADERS} client-go leaders"
    );
    let row = |name: &str, [leaders, members, go]: Losses| format!("{name} | {leaders} | {members} | {go}");
    let mut rows = FAULTS.map(|(name, fault)| row(name, lost_terms(&cluster, fault))).to_vec();

    // One run would say little, because the harm depends on which connections go to the frozen member.
    let runs = [(); 9].map(|()| lost_terms(&cluster, freeze_etcd_leader));
    let columns = [0, 1, 2].map(|column| Samples::from_iter(runs.map(|losses| losses[column] as f64)));
    let medians = columns.each_ref().map(|column| column.median() as usize);
    let worst = columns.each_ref().map(|column| column.worst() as usize);
    rows.push(row("etcd's leader is frozen, the median of nine runs", medians));
    rows.push(row("the same, the worst of them", worst));

    vec![Table::new(&head, rows), blind_operators(&cluster), handover_while_draining(&cluster)]
}

fn freeze_etcd_leader(cluster: &Cluster) {
    let leader = cluster.etcd_leader();
    leader.process.freeze();
    sleep(SICK_FOR);
    leader.process.thaw();
}

/// Each has connections of its own, as a process would.
fn own_client(ns: &Namespace<'_>) -> Client {
    Client::builder().kubeconfig(ns.dir.join("kubeconfig")).build().unwrap()
}

fn lost_terms(cluster: &Cluster, fault: Fault) -> Losses {
    let ns = cluster.namespace();
    let mut go =
        Vec::from_iter((0..GO_LEADERS).map(|_| Peer::ClientGo.leader(&cluster.namespace(), "kubeconfig")));
    let mut leaders = Vec::new();
    let mut members = Vec::new();
    // They start at different moments, so that their renewals are spread out.
    for index in 0..LEADERS.max(MEMBERS) {
        leaders.push(Elector::builder(format!("lock-{index}")).client(own_client(&ns)).spawn().unwrap());
        members.push(
            Group::builder(format!("group-{}", index / 2), 2).cap(1).client(own_client(&ns)).spawn().unwrap(),
        );
        sleep(ms(60));
    }
    until("all to work", || {
        leaders.iter().all(|leader| leader.metrics().leading)
            && members.iter().all(|member| member.metrics().leading)
    });
    sleep(secs(5));
    fault(cluster);
    sleep(secs(12));

    let has_lost = |metrics: &Metrics| metrics.terms > 1 || metrics.stops(StopReason::Expired) > 0;
    let leaders = leaders.iter().map(|leader| leader.metrics()).filter(has_lost).count();
    let members = members.iter().map(|member| member.metrics()).filter(has_lost).count();
    let go = go.iter_mut().map(Process::is_running).filter(|is_running| !is_running).count();
    eprintln!("{leaders} | {members} | {go}");
    [leaders, members, go]
}

/// Each operator leads, and has all its connections to the server that is then cut off. New ones go to either server.
fn blind_operators(cluster: &Cluster) -> Table {
    let ns = cluster.namespace();
    let ports = [0, 1].map(|index| cluster.servers[index].port);
    let is_random = Arc::new(AtomicBool::new(false));
    let theirs = is_random.clone();
    let balancer = Proxy::balancing(move || ports[usize::from(theirs.load(SeqCst) && fastrand::bool())]);
    // They start at different moments, so that the fault finds their watches at every age.
    let operators = Vec::from_iter((0..OPERATORS).map(|index| {
        let client = ns.client_through(&balancer);
        let informer = Informer::spawn(client.api::<Value>("v1", "configmaps")).unwrap();
        informer.wait_for_sync(PATIENCE).unwrap();
        sleep(ms(500));
        (Elector::builder(format!("operator-{index}")).client(client).spawn().unwrap(), informer)
    }));
    sleep(secs(3));
    is_random.store(true, SeqCst);
    cluster.servers[0].cut_off_from_etcd();
    let maps = cluster.admin_at(ports[1]).api::<Value>("v1", "configmaps").in_namespace(&ns.name);
    maps.create(&json!({ "metadata": { "name": "new" } })).unwrap();
    let changed = Instant::now();
    let times = side_by_side(&operators, |(_, informer)| {
        while informer.list().is_empty() && changed.elapsed() < secs(180) {
            sleep(ms(50));
        }
        changed.elapsed().as_secs_f64() * 1e3
    });
    cluster.servers[0].reconnect_to_etcd();
    cluster.restart(&cluster.servers[0]);
    let in_time = times.iter().filter(|&&time| time <= 30_000.0).count();
    let row = format!("{OPERATORS} | {in_time} | {}", Samples::from_iter(times));
    Table::new("operators whose server is cut off | see a change within 30 s | median | worst", [row])
}

/// Each follower has its connections to the draining server, and its next connection goes to the other.
fn handover_while_draining(cluster: &Cluster) -> Table {
    let [draining, sound] = [0, 1].map(|index| &cluster.servers[index]);
    let port = Arc::new(Mutex::new(draining.port));
    let theirs = port.clone();
    let balancer = Proxy::balancing(move || *theirs.lock().unwrap());
    let direct = json!({ "server": format!("https://127.0.0.1:{}", sound.port) });
    let mut pairs = Vec::from_iter((0..25).map(|_| {
        let ns = cluster.namespace();
        let leader = Peer::Ours
            .leader(&ns, &ns.kubeconfig(direct.clone(), json!({ "token": crate::harness::ADMIN_TOKEN })));
        (leader, Peer::Ours.follower(&ns, &ns.kubeconfig_through(&balancer)))
    }));
    let mut floor = Floor::on(sound.port, &cluster.namespace());
    let request = draining.begin_a_request();
    sleep(secs(2));
    *port.lock().unwrap() = sound.port;
    draining.process.terminate();
    let probe =
        cluster.admin_at(draining.port).api::<Value>("v1", "namespaces").all_namespaces().timeout(secs(1));
    until("the server to drain", || probe.get("default").is_err_and(|error| error.status() == Some(429)));

    let mut floors = Vec::new();
    let times = Samples::from_iter(pairs.iter_mut().map(|(leader, follower)| {
        sleep(ms(200));
        floors.push(floor.hand_over());
        sleep(ms(200));
        let signalled = micros();
        leader.stop();
        milliseconds(signalled, follower.expect("leading").at)
    }));
    assert_eq!(probe.get("default").unwrap_err().status(), Some(429), "the server has stopped draining");
    drop(request);
    let floors = Samples::from_iter(floors);
    let ratio = times.median() / floors.median();
    let rows = [format!("the floor | {floors} | 1.00"), format!("a handover | {times} | {ratio:.2}")];
    Table::new("while the follower's server drains | median | worst | median ÷ floor", rows)
}

/// The requests a minute of one leader, one follower and one informer, when every server is overloaded.
pub fn overload(cluster: &Cluster) -> Vec<Table> {
    let cases = [("at rest", ms(0)), ("each reply takes 3 s", secs(3))];
    let rows = side_by_side(cases.into_iter().enumerate(), |(index, (name, delay))| {
        let ns = cluster.namespace();
        let proxy = Proxy::to(cluster.port);
        let users = ["leader", "follower", "informer", "go-leader", "go-follower"]
            .map(|role| format!("{role}-{index}"));
        let kubeconfig = |ns: &Namespace<'_>, user: &str| {
            ns.kubeconfig(json!({ "server": proxy.url("https") }), ordinary_user(cluster, user))
        };
        let go_ns = cluster.namespace();
        let _running = [
            Peer::Ours.leader(&ns, &kubeconfig(&ns, &users[0])),
            Peer::Ours.follower(&ns, &kubeconfig(&ns, &users[1])),
            Peer::ClientGo.leader(&go_ns, &kubeconfig(&go_ns, &users[3])),
            Peer::ClientGo.follower(&go_ns, &kubeconfig(&go_ns, &users[4])),
        ];
        let client = Client::builder().kubeconfig(kubeconfig(&ns, &users[2])).build().unwrap();
        let informer = Informer::spawn(client.api::<Value>("v1", "configmaps")).unwrap();
        informer.wait_for_sync(PATIENCE).unwrap();
        sleep(secs(10));

        proxy.delay_replies(delay);
        let count = |user: &String| {
            let requests = cluster.requests(&format!("\"username\":\"{user}\""));
            requests.iter().filter(|request| ["leases", "configmaps"].contains(&&*request.resource)).count()
        };
        let before = users.each_ref().map(count);
        sleep(secs(180));
        let rates = users
            .iter()
            .zip(before)
            .map(|(user, before)| format!("{:.1}", (count(user) - before) as f64 / 3.0));
        format!("{name} | {}", Vec::from_iter(rates).join(" | "))
    });
    vec![Table::new(
        "requests a minute | leader | follower | informer | client-go's leader | its follower",
        rows,
    )]
}

/// Each has a name of its own in the audit log.
fn ordinary_user(cluster: &Cluster, name: &str) -> Value {
    let pki = &cluster.pki;
    static ONE_AT_A_TIME: Mutex<()> = Mutex::new(());
    let _turn = ONE_AT_A_TIME.lock();
    pki.issue(name, "ca", &format!("/CN={name}"), "extendedKeyUsage=clientAuth", 30);
    let role = json!({ "kind": "ClusterRole", "name": "cluster-admin" });
    let binding = json!({ "metadata": { "name": name }, "roleRef": role, "subjects": [{ "kind": "User", "name": name }] });
    let bindings = cluster.admin().api::<Value>("rbac.authorization.k8s.io/v1", "clusterrolebindings");
    bindings.all_namespaces().create(&binding).unwrap();
    json!({ "client-certificate": pki.path(&format!("{name}.crt")), "client-key": pki.path(&format!("{name}.key")) })
}
