//! Sharing a lock with real client-go.

use std::thread::sleep;

use rustix::process::Signal;

use crate::harness::{Namespace, Process, assert_one_leader_at_a_time, micros, secs, until};
use crate::locks::Lock;

pub const ACQUIRED: &str = "! *uccessfully acquired lease";
pub const WAITING: &str = "! *ttempting to acquire leader lease";
const LONGER_THAN_A_LEASE: std::time::Duration = secs(Namespace::LEASE.as_secs() + 2);

/// The last release of client-go with all five locks is in here.
pub fn old_go(lock: &Lock, kind: &str) -> Process {
    let flags = format!("--controllers=ttl --leader-elect-resource-lock {kind}");
    let mut go = lock.go_candidate(&["kube-controller-manager", "1.23.6"], &flags);
    go.expect(WAITING);
    go
}

crate::on_every_lock!(each_waits_for_the_other_and_takes_over);

fn each_waits_for_the_other_and_takes_over(lock: &Lock) {
    share(lock, || old_go(lock, lock.kind));
}

#[test]
fn a_lease_is_shared_with_kube_scheduler() {
    let lock = Lock::new("leases");
    share(&lock, || {
        let mut scheduler = lock.go_candidate(&["kube-scheduler"], "");
        scheduler.expect(WAITING);
        scheduler
    });
}

/// Each side leads beside the other, and ends once by SIGTERM and once by SIGKILL.
fn share(lock: &Lock, start_go: impl Fn() -> Process) {
    let mut ours = lock.leader("ours", "");
    for signal in [Signal::TERM, Signal::KILL] {
        let mut go = start_go();
        sleep(LONGER_THAN_A_LEASE);
        assert_eq!((go.count(ACQUIRED), ours.count("stopped")), (0, 0));
        ours.signal(signal);
        ours.wait();
        assert!(go.expect(ACQUIRED).at > ours.spans()[0].last);

        ours = lock.candidate("ours", "").follows("*_");
        sleep(LONGER_THAN_A_LEASE);
        assert!(go.is_running() && ours.count("leading") == 0);
        let asked = micros();
        go.signal(signal);
        go.wait();
        assert!(ours.leads().at > asked);
    }
}

/// Each step starts the new replicas beside the old, and only then ends the old.
#[test]
fn a_fleet_moves_from_go_on_a_config_map_to_us_on_a_lease() {
    let lock = Lock::new("configmaps");
    let pair = |kind: &str| {
        [1, 2].map(|index| lock.candidate(&format!("{kind}-{index}"), &format!("--lock {kind}")))
    };
    let terms = |pair: &[Process; 2]| pair.iter().map(|candidate| candidate.spans().len()).sum::<usize>();

    let mut go = old_go(&lock, "configmaps");
    go.expect(ACQUIRED);
    let mut both = pair("configmapsleases");
    sleep(LONGER_THAN_A_LEASE);
    assert!(go.is_running() && terms(&both) == 0);
    go.signal(Signal::TERM);
    go.wait();
    until("a leader on the multi-lock", || terms(&both) == 1);

    let leases = pair("leases");
    sleep(LONGER_THAN_A_LEASE);
    assert_eq!((terms(&both), terms(&leases)), (1, 0));
    both.sort_by_key(|candidate| candidate.spans().is_empty());
    for old in &mut both {
        old.stop();
        sleep(secs(1)); // Either kind may win in between.
    }
    until("a leader on the Lease", || terms(&leases) == 1);
    assert_one_leader_at_a_time(both.iter().chain(&leases));
}
