//! Rolling updates between a lock and groups, with real processes.

use std::thread::sleep;

use crate::client_go::{ACQUIRED, WAITING};
use crate::faults::GLACIAL;
use crate::harness::{Cluster, Namespace, Process, ms, until};
use crate::program;
use crate::shards::{member, settle};

/// The record of a group lasts two leases.
pub const LONGER_THAN_THE_RECORD: std::time::Duration =
    Namespace::LEASE.saturating_mul(2).saturating_add(ms(500));

pub fn rolling(ns: &Namespace<'_>, identity: &str, count: usize, flags: &str) -> Process {
    member(ns, identity, &format!("--shards {count} {flags}"))
}

/// Each form has worked, all of it after the one before, and with higher tokens.
#[track_caller]
pub fn assert_one_form_at_a_time(forms: &[&[Process]]) {
    for (pattern, separator) in [("working", ' '), ("*token=", '=')] {
        let range = |form: &&[Process]| {
            let lines =
                form.iter().flat_map(|process| process.lines(pattern)).filter(|line| !line.starts_with('!'));
            let numbers = Vec::from_iter(
                lines.map(|line| line.rsplit(separator).next().unwrap().parse::<u128>().unwrap()),
            );
            (*numbers.iter().min().unwrap(), *numbers.iter().max().unwrap())
        };
        let ranges = Vec::from_iter(forms.iter().map(range));
        assert!(ranges.windows(2).all(|pair| pair[0].1 < pair[1].0), "{pattern}: {ranges:?}");
    }
}

/// With this timing, nothing but a release can move the work.
#[test]
fn a_rollout_goes_from_a_lock_through_two_counts_and_back() {
    let ns = Cluster::shared().namespace();
    let mut lock = [ns.candidate("old", GLACIAL)];
    lock[0].leads();
    let mut four = ["a", "b"].map(|name| rolling(&ns, name, 4, &format!("{GLACIAL} --cap 2")));
    for member in four.iter_mut() {
        let _ = member.expect(r#"! *waiting for the lock's leader "old""#);
    }
    lock[0].stop();
    settle(&mut four, [2, 2]);
    assert!(program::output(&ns, "status lock").contains("a group of 4 shards"));

    let mut six = [rolling(&ns, "c", 6, GLACIAL)];
    six[0].expect("! *waiting for the members with 4 shards");
    four.iter_mut().for_each(Process::stop);
    settle(&mut six, [6]);

    let mut back = [ns.candidate("new", &format!("{GLACIAL} --priority 9")).follows("a group of 6 shards")];
    until("its request to yield", || {
        ns.leases().get("lock").unwrap().to_string().contains("kube-elect/yield")
    });
    six[0].stop();
    back[0].leads();
    assert_one_form_at_a_time(&[&lock, &four, &six, &back]);
    assert!(four.iter().chain(&six).all(|member| member.count("degraded") == 0));
}

#[test]
fn after_a_crash_of_all_members_the_next_form_takes_over_by_itself() {
    let ns = Cluster::shared().namespace();
    let mut four = [rolling(&ns, "a", 4, "")];
    settle(&mut four, [4]);
    let mut six = [rolling(&ns, "b", 6, "")];
    sleep(LONGER_THAN_THE_RECORD);
    four[0].kill();
    settle(&mut six, [6]);
    let mut lock = [ns.candidate("c", "").follows("a group")];
    six[0].kill();
    lock[0].leads();
    assert_one_form_at_a_time(&[&four, &six, &lock]);
}

#[test]
fn kube_scheduler_and_a_group_wait_for_each_other() {
    let ns = Cluster::shared().namespace();
    let mut first = ns.go_candidate(&["kube-scheduler"], "");
    first.expect(ACQUIRED);
    let mut group = [rolling(&ns, "a", 4, "")];
    group[0].expect("! *waiting for the lock's leader");
    sleep(LONGER_THAN_THE_RECORD);
    assert!(first.is_running() && group[0].count("gained") == 0);
    first.signal(rustix::process::Signal::TERM);
    settle(&mut group, [4]);

    let mut second = ns.go_candidate(&["kube-scheduler"], "");
    second.expect(WAITING);
    sleep(LONGER_THAN_THE_RECORD);
    assert_eq!((second.count(ACQUIRED), group[0].count("lost")), (0, 0));
    group[0].stop();
    second.expect(ACQUIRED);
}

#[test]
fn one_process_cannot_have_a_lock_and_a_rolling_group_of_one_name() {
    let ns = Cluster::shared().namespace();
    let group = || kube_elect::shards::Group::builder(Namespace::LOCK, 2).client(ns.client.clone());
    let lock = ns.elector("a").spawn().unwrap();
    assert!(group().spawn().unwrap_err().to_string().contains("both a lock and a group"));
    drop(group().rolling(false).build().unwrap());
    drop(lock);

    let _members = [group().spawn().unwrap(), group().spawn().unwrap()];
    assert!(ns.elector("a").spawn().unwrap_err().to_string().contains("both a lock and a group"));
    drop(ns.elector("a").observer(true).spawn().unwrap());
}
