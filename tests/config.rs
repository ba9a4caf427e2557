//! The `leaderElection:` block.

use std::time::Duration;

use kube_elect::lock::{Call, Lock, MemoryLock};
use kube_elect::{Elector, LeaderElectionConfig, Timing};

fn read(yaml: &str) -> Result<LeaderElectionConfig, String> {
    let through_json = serde_json::from_value::<LeaderElectionConfig>(serde_yaml::from_str(yaml).unwrap());
    assert_eq!(serde_yaml::from_str(yaml).ok().as_ref(), through_json.as_ref().ok());
    through_json.map_err(|error| error.to_string())
}

/// The namespace, the name, and the lease duration in the record.
fn effect(yaml: &str) -> String {
    let config = read(yaml).unwrap();
    let lock = MemoryLock::new();
    assert_eq!(read(&serde_yaml::to_string(&config).unwrap()).unwrap(), config);
    let elector = Elector::builder("fallback")
        .timing(Timing::from_ttl(Duration::from_secs(7)).unwrap())
        .lock(lock.clone())
        .config(&config)
        .spawn()
        .unwrap();
    let _term = elector.wait_for_term().unwrap();
    let record = lock.read(&Call::new(Duration::MAX)).unwrap().unwrap().record().to_string();
    let record: serde_json::Value = serde_json::from_str(&record).unwrap();
    format!("{}/{} {}", elector.namespace(), elector.name(), record["leaseDurationSeconds"])
}

#[test]
fn keys_are_read_as_kubernetes_reads_them() {
    let whole = "leaderElect: true\nleaseDuration: 1m30s\nrenewDeadline: 1m\nretryPeriod: 2.5s\n\
        resourceLock: endpointsleases\nresourceName: n\nresourceNamespace: ns";
    assert_eq!(effect(whole), "ns/n 90");
    for defaults in ["{}", "null", "leaderElect: yes", "leaseDuration: 0s\nresourceLock: ''\nresourceName:"] {
        assert_eq!(effect(defaults), "default/fallback 7");
    }
    assert_eq!(effect("leaderElect: true\nresourceName: ''\nresourceNamespace: ''"), "default/fallback 7");
    assert_eq!(effect("retryPeriod: 1s"), "default/fallback 15");
}

#[test]
fn an_error_names_the_key() {
    for (yaml, message) in [
        ("resourceName: ' '", "resourceName \" \" is not valid"),
        ("resourceNamespace: a.b", "resourceNamespace \"a.b\" is not valid"),
        ("resourceName: 7", "resourceName must be text"),
        ("leaseDuraton: 15s", "unknown field `leaseDuraton`"),
        ("leaseDuration: 15", "leaseDuration: \"15\" is not a duration"),
        ("retryPeriod: '1.5'", "retryPeriod: \"1.5\" is not a duration"),
        ("renewDeadline: -1s", "renewDeadline: \"-1s\""),
        ("renewDeadline: 20s", "renewDeadline, retryPeriod: the lease duration (15s) must be longer"),
        ("resourceLock: lease", "resourceLock: \"lease\" is no kind of lock: use one of leases,"),
        ("leaderElect: 'false'", "leaderElect must be true or false"),
        ("true", "expected a leaderElection block"),
    ] {
        let error = read(yaml).unwrap_err();
        assert!(error.contains(message), "{error}");
    }
}

#[test]
fn with_no_election_it_leads_at_once_with_token_0_and_touches_no_lock() {
    let as_go_writes_it =
        "leaderElect: false\nleaseDuration: 0s\nresourceLock: ''\nresourceName: ''\nresourceNamespace: ''";
    let config = read(as_go_writes_it).unwrap();
    let lock = MemoryLock::new();
    let pair = [(); 2].map(|()| Elector::builder("n").config(&config).lock(lock.clone()).spawn().unwrap());
    for elector in pair {
        assert!(elector.is_leader());
        let term = elector.wait_for_term().unwrap();
        assert!(term.token().get() == 0 && term.valid_for() > Duration::from_secs(365 * 86_400));
    }
    assert!(lock.read(&Call::new(Duration::MAX)).unwrap().is_none());
}

#[test]
fn with_no_election_it_leads_again_after_work_outlasted_the_drain_limit() {
    let builder = Elector::builder("n").config(&read("leaderElect: no").unwrap());
    let elector = builder.drain_limit(Duration::ZERO).spawn().unwrap();
    let old = elector.wait_for_term().unwrap();
    old.step_down();
    assert!(
        elector.wait_for_term_timeout(Duration::from_secs(60)).unwrap().is_some()
            && old.valid_for().is_zero()
    );
}
