//! Coordinated election, on a server that has it and on one that does not.

use std::sync::LazyLock;
use std::thread::sleep;

use rustix::process::Signal;
use serde_json::Value;

use crate::harness::{
    Cluster, Namespace, Options, Process, assert_one_leader_at_a_time, micros, secs, until,
};

const FLAGS: &[&str] =
    &["--feature-gates=CoordinatedLeaderElection=true", "--runtime-config=coordination.k8s.io/v1beta1=true"];

/// The server runs one election at a time, and waits 5 s for a dead candidate. So those that leave
/// one behind get a server of their own.
fn cluster() -> Cluster {
    Cluster::start(Options { flags: FLAGS, ..Options::default() })
}

fn shared() -> Namespace<'static> {
    static SHARED: LazyLock<Cluster> = LazyLock::new(cluster);
    SHARED.namespace()
}

fn candidates(ns: &Namespace<'_>) -> Vec<String> {
    let name = |candidate: Value| candidate["metadata"]["name"].as_str().unwrap().to_owned();
    ns.api("coordination.k8s.io/v1beta1", "leasecandidates").list().unwrap().into_iter().map(name).collect()
}

fn candidate(ns: &Namespace<'_>, identity: &str, version: &str) -> Process {
    let candidate = ns.candidate(identity, &format!("--coordinated {version} --drain 300ms"));
    until("the candidate to stand", || candidates(ns).iter().any(|name| name == identity));
    candidate
}

#[test]
fn the_oldest_version_leads_through_an_upgrade_and_a_rollback() {
    let ns = shared();
    let mut old = candidate(&ns, "old-1", "1.9.0");
    old.leads();
    assert_eq!(ns.leases().get("lock").unwrap()["spec"]["leaseDurationSeconds"], 4);
    let mut new = candidate(&ns, "new", "1.10.0");
    let mut other = candidate(&ns, "old-2", "1.9.0");
    old.stop();
    other.leads();
    other.stop();
    new.leads();
    assert_eq!(candidates(&ns), ["new"]);

    let mut back = candidate(&ns, "old-3", "1.9.0");
    new.expect("stopped reason=yielded");
    back.leads();
    let terms = assert_one_leader_at_a_time([&old, &other, &new, &back]);
    assert!(terms.iter().map(|term| &term.name).eq(["old-1", "old-2", "new", "old-3"]), "{terms:?}");
    [new, back].iter_mut().for_each(Process::stop);
    assert_eq!(candidates(&ns), [""; 0]);
}

#[test]
fn a_favourite_that_steps_down_stays_out_for_a_lease() {
    let ns = shared();
    let favourite = ns.elector("favourite").coordinated("1.2.0", "1.0.0").spawn().unwrap();
    let term = favourite.wait_for_term().unwrap();
    let mut other = candidate(&ns, "other", "1.1.0");
    let token = term.token();
    let stepped_down = std::time::Instant::now();
    drop(term);
    other.leads();
    assert!(favourite.wait_for_term().unwrap().token() > token && stepped_down.elapsed() > Namespace::LEASE);
    other.expect("stopped reason=yielded");
}

#[test]
fn a_favourite_that_restarts_or_crashes() {
    let cluster = cluster();
    let ns = cluster.namespace();
    let mut first = candidate(&ns, "favourite", "1.0.0");
    first.leads();
    let mut other = candidate(&ns, "other", "1.1.0");

    first.kill();
    let restarted = micros();
    let mut second = candidate(&ns, "favourite", "1.0.0");
    assert!(second.leads().at > restarted + Namespace::LEASE.as_micros());
    second.kill();
    until("the other to lead", || other.count("leading") > other.count("stopped"));
    other.expect("working");
    assert_one_leader_at_a_time([&first, &second, &other]);
}

#[test]
fn a_lease_is_shared_with_a_coordinated_kube_scheduler() {
    let cluster = cluster();
    let ns = Namespace::absent(&cluster, "kube-system");
    let ours =
        |identity, version| ns.candidate(identity, &format!("--name kube-scheduler --coordinated {version}"));
    let mut newer = ours("newer", "1.99.0");
    newer.leads();

    let mut scheduler = ns.go_candidate(
        &["kube-scheduler"],
        &format!("{} --leader-elect-resource-name kube-scheduler", FLAGS[0]),
    );
    newer.expect("stopped reason=yielded");
    assert!(scheduler.expect(crate::client_go::ACQUIRED).at > newer.spans()[0].last);
    sleep(Namespace::LEASE + secs(2));
    assert!(scheduler.is_running() && newer.count("leading") == 1);

    let mut older = ours("older", "1.0.0");
    let lost = scheduler.expect("! *eaderelection lost").at;
    assert!(older.leads().at > lost);
    scheduler.signal(Signal::KILL);
    assert_one_leader_at_a_time([&newer, &older]);
}

#[test]
fn a_server_without_the_feature_is_named_with_its_flags() {
    let mut candidate = Cluster::shared().namespace().candidate("a", "--coordinated 1.0.0");
    assert!(!candidate.wait().success());
    candidate.expect(&format!("! error: *{}*{}", FLAGS[0], FLAGS[1]));
}

#[test]
fn a_preference_for_a_candidate_that_has_left_keeps_nobody_out() {
    let ns = shared();
    let mut first = ns.candidate("a", "--coordinated 1.1.0 --drain 15s");
    first.leads();
    let mut preferred = candidate(&ns, "b", "1.0.0");
    first.expect("stopped reason=yielded");
    preferred.stop();
    first.kill();
    assert_eq!(ns.leases().get("lock").unwrap()["spec"]["preferredHolder"], "b");
    let mut second = candidate(&ns, "a", "1.1.0");
    second.leads();
    second.stop();
}

#[test]
fn equal_versions_that_start_in_one_second_settle() {
    let ns = shared();
    until("a second to begin", || micros() % 1_000_000 < 100_000);
    let mut all = ["a", "b", "c"].map(|name| ns.candidate(name, "--coordinated 1.0.0"));
    let terms = |all: &[Process]| all.iter().map(|candidate| candidate.count("leading")).sum::<usize>();
    // The server may act on a tie minutes later, so we look at what it would go by.
    until("a holder that is older than both rivals", || {
        let holder = ns.leases().get("lock").map(|lease| lease["spec"]["holderIdentity"].clone());
        let stored = ns.api("coordination.k8s.io/v1beta1", "leasecandidates").list().unwrap();
        let mut ranks: Vec<_> = stored
            .iter()
            .map(|one| &one["metadata"])
            .map(|one| (one["creationTimestamp"].as_str(), &one["name"]))
            .collect();
        ranks.sort_by_key(|(created, _)| *created);
        ranks.len() == 3 && ranks[0].0 < ranks[1].0 && holder.is_ok_and(|holder| holder == *ranks[0].1)
    });
    until("a term", || all.iter().any(|one| one.count("leading") > one.count("stopped")));
    sleep(secs(2));
    let before = terms(&all);
    sleep(secs(10));
    assert_eq!(terms(&all), before);
    assert!(assert_one_leader_at_a_time(&all).len() <= 4);
    all.iter_mut().for_each(Process::stop);
}

#[test]
fn a_transfer_is_refused() {
    let ns = shared();
    let mut leader = candidate(&ns, "a", "1.0.0");
    leader.leads();
    let error = ns.elector("ops").transfer(None, secs(30)).unwrap_err();
    assert!(error.to_string().contains("by coordinated election") && leader.count("stopped") == 0);
}

#[test]
fn a_candidate_of_another_election_is_left_alone() {
    let ns = shared();
    let mut other = candidate(&ns, "a", "1.0.0 --name other");
    other.leads();
    let mut namesake = ns.candidate("a", "--coordinated 1.0.0");
    namesake.expect(r#"! ERROR *the LeaseCandidate "a" stands for the Lease "other""#);
    namesake.stop();
    assert!(ns.requests_of("candidate").iter().all(|request| request.verb != "delete"));
    other.stop();
}
