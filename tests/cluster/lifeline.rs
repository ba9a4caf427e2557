//! Freeing a dead elector's lock, and nothing else.

use std::fs;
use std::path::PathBuf;
use std::thread::sleep;
use std::time::Instant;

use kube_elect::lock::MemoryLock;
use kube_elect::{Outcome, Timing};
use rustix::process::{Pid, Signal, kill_process};
use serde_json::json;

use crate::faults::GLACIAL;
use crate::harness::{
    Cluster, Gateway, Namespace, Process, assert_one_leader_at_a_time, micros, ms, secs, until,
};
use crate::locks::Lock;
use crate::program::{address, get, numbers, run};

/// With this timing, only a release can hand the lock over within a test.
fn flags() -> String {
    format!("{GLACIAL} --lifeline dir")
}

fn guard(ns: &Namespace<'_>, flags: &str) -> Process {
    let mut guard = Process::spawn("guard", &mut ns.program("", &format!("guard --lifeline dir {flags}")));
    guard.expect("! *guarding");
    guard
}

fn files(ns: &Namespace<'_>) -> Vec<PathBuf> {
    fs::read_dir(ns.dir.join("dir")).unwrap().map(|entry| entry.unwrap().path()).collect()
}

#[track_caller]
fn stays_with(ns: &Namespace<'_>, holder: &str) {
    sleep(ms(1500));
    assert_eq!(ns.leases().get(Namespace::LOCK).unwrap()["spec"]["holderIdentity"], holder);
}

crate::on_every_lock!(a_restart_and_a_guard_each_free_the_lock);

fn a_restart_and_a_guard_each_free_the_lock(lock: &Lock) {
    let mut a = lock.leader("a", &flags());
    a.kill();
    let mut b = lock.leader("b", &flags());

    let _guard =
        guard(lock, &lock.flag(json!({}), json!({ "token": lock.account("guard", &["get", "update"]) })));
    let mut c = lock.candidate("c", GLACIAL).follows("b");
    b.kill();
    c.leads();
    assert_eq!(assert_one_leader_at_a_time([&a, &b, &c]).len(), 3);
}

#[test]
fn a_frozen_leader_and_a_dead_twin_free_nothing() {
    let ns = Cluster::shared().namespace();
    let _guard = guard(&ns, "");
    let mut a = ns.candidate("a", &flags());
    a.leads();
    a.signal(Signal::STOP);
    ns.candidate("a", &flags()).follows("a").kill();
    stays_with(&ns, "a");
    a.kill();
    stays_with(&ns, "");
}

#[test]
fn a_file_that_is_not_the_one_that_was_locked_frees_nothing() {
    let ns = Cluster::shared().namespace();
    let mut a = ns.candidate("a", &flags());
    a.leads();
    let [file] = &files(&ns)[..] else { panic!() };
    let text = fs::read_to_string(file).unwrap();
    let _guard = guard(&ns, "");
    ns.write("dir/notes.lifeline", "not ours");
    ns.write("dir/0123456789abcdef.lifeline", &text); // Copied.
    stays_with(&ns, "a");
    ns.write(file.to_str().unwrap(), &text); // Replaced, which deletes the original.
    stays_with(&ns, "a");
    a.kill();
    stays_with(&ns, "a");
    assert_eq!(files(&ns), [ns.dir.join("dir/notes.lifeline")]);

    let edits: [fn(&str) -> String; 2] =
        [|text| text[..text.len() - 1].to_owned(), |text| text.replace(r#""bootId":""#, r#""bootId":"0"#)];
    for (edit, cause) in edits.into_iter().zip(["cut short", "gVisor"]) {
        let ns = Cluster::shared().namespace();
        let mut a = ns.candidate("a", &flags());
        a.leads();
        a.kill();
        fs::write(&files(&ns)[0], edit(&fs::read_to_string(&files(&ns)[0]).unwrap())).unwrap();
        let restarted = ns.candidate("b", &flags()).follows("a");
        stays_with(&ns, "a");
        assert_eq!(restarted.count(&format!("! *no proof*{cause}")), 1);
    }
}

#[test]
fn a_live_process_whose_elector_has_ended_with_no_release_frees_nothing() {
    let ns = Cluster::shared().namespace();
    let _guard = guard(&ns, "");
    let elector = ns.elector("a").lifeline(ns.dir.join("dir")).drain_limit(ms(10)).spawn().unwrap();
    let _work = elector.wait_for_term().unwrap();
    elector.shutdown();
    assert_eq!(elector.join().unwrap(), Outcome::LeftToExpire);
    stays_with(&ns, "a");
}

#[test]
fn a_dead_displacers_embargo_is_waited_out() {
    let lock = Lock::new("leases");
    let _guard = guard(&lock, "");
    lock.objects()[0].overwrite("go", 900, None);
    let mut a = lock.candidate("a", &format!("{} --priority 1", flags()));
    until("the displacement", || lock.objects()[0].record()["holderIdentity"] == "a");
    a.kill();
    stays_with(&lock, "a");
}

#[test]
fn a_write_that_lands_after_the_death_is_released_too() {
    let ns = Cluster::shared().namespace();
    let _guard = guard(&ns, "");
    let (sender, sent) = std::sync::mpsc::channel();
    let gateway = Gateway::new(&ns, move |request| {
        if request.line.starts_with("POST") {
            let _ = sender.send(());
            sleep(secs(1));
        }
        None
    });
    let mut a = ns.candidate("a", &format!("{} {}", flags(), gateway.flag));
    sent.recv().unwrap();
    a.kill();
    until("its release", || {
        ns.leases().get(Namespace::LOCK).is_ok_and(|lease| lease["spec"]["holderIdentity"] == "")
    });
}

#[test]
fn under_run_the_command_and_each_promise_must_be_gone_too() {
    let ns = Cluster::shared().namespace();
    let _guard = guard(&ns, "");
    let mut a = run(&ns, "a", &flags(), "sleep 600 & echo ids $$ $! $PPID; wait");
    let [command, descendant, keeper] =
        numbers(&mut a, "ids").iter().map(|&id| Pid::from_raw(id as i32).unwrap()).collect::<Vec<_>>()[..]
    else {
        panic!()
    };
    kill_process(keeper, Signal::STOP).unwrap();
    a.signal(Signal::STOP);
    kill_process(keeper, Signal::KILL).unwrap();
    a.signal(Signal::KILL);
    until("Linux to kill the command", || !crate::harness::is_alive(command.as_raw_pid() as u32));
    stays_with(&ns, "a");
    kill_process(descendant, Signal::KILL).unwrap();

    let mut b = run(&ns, "b", &format!("{} --http :0 --valid-for 2s", flags()), "echo up; sleep 600");
    let at = address(&mut b);
    b.expect("up");
    let mut c = ns.candidate("c", GLACIAL).follows("b");
    let sent = micros();
    let promised = get(&at, "/").1["validForMs"].as_u64().unwrap();
    b.signal(Signal::KILL);
    assert!(promised == 2000 && c.leads().at > sent + 2_000_000);
}

#[test]
fn a_guard_that_is_stopped_sweeps_once_more_and_an_idle_one_is_silent() {
    let ns = Cluster::shared().namespace();
    let mut a = run(&ns, "a", &format!("{} --lifeline-delay 1s", flags()), "echo up; exec sleep 600");
    a.expect("up");
    let mut guard =
        guard(&ns, &ns.flag(json!({}), json!({ "token": ns.account("guard", &["get", "update"]) })));
    sleep(secs(3));
    assert_eq!(
        ns.requests_of("kube-elect").iter().filter(|request| request.user == ns.user("guard")).count(),
        1
    );
    guard.signal(Signal::STOP);
    a.kill();
    guard.signal(Signal::TERM);
    guard.signal(Signal::CONT);
    assert!(guard.wait().success());
    assert_eq!(ns.leases().get(Namespace::LOCK).unwrap()["spec"]["holderIdentity"], "");
}

#[test]
fn files_do_not_pile_up() {
    let ns = Cluster::shared().namespace();
    let dir = ns.dir.join("dir");
    let timing = Timing::from_ttl(ms(400)).unwrap();
    let restart = || ns.elector("a").lock(MemoryLock::new()).timing(timing).lifeline(&dir).build().unwrap();
    for _ in 0..10_000 {
        drop(restart());
    }
    assert_eq!(files(&ns).len(), 0);

    // No process of this crash loop lives for a lease.
    let started = Instant::now();
    let mut crashes = 0;
    while started.elapsed() < secs(5) || crashes < 20 {
        let mut a = ns.candidate(
            "a",
            "--lifeline dir --lease-duration 500ms --renew-deadline 400ms --retry-period 100ms",
        );
        a.expect("leading");
        sleep(ms(100));
        a.kill();
        crashes += 1;
    }
    assert!(files(&ns).len() <= 8, "{} files after {crashes} crashes", files(&ns).len());
}

#[test]
fn a_guard_goes_on_in_a_directory_that_was_made_again() {
    let ns = Cluster::shared().namespace();
    let _guard = guard(&ns, "");
    let mut old = ns.candidate("old", &format!("{} --name other", flags()));
    old.leads();
    fs::remove_dir_all(ns.dir.join("dir")).unwrap();
    fs::create_dir(ns.dir.join("dir")).unwrap();
    old.expect("! *lifeline file*was removed");
    let mut a = ns.candidate("a", &flags());
    a.leads();
    let mut b = ns.candidate("b", GLACIAL).follows("a");
    a.kill();
    b.leads();
}

#[test]
fn an_elector_that_is_built_again_after_each_loss_leaves_one_file() {
    let ns = Cluster::shared().namespace();
    for _ in 0..5 {
        let elector = ns.elector("a").stop_on_loss(true).lifeline(ns.dir.join("dir")).spawn().unwrap();
        let term = elector.wait_for_term().unwrap();
        ns.leases().delete(Namespace::LOCK).unwrap();
        term.wait();
        drop(term);
        assert!(elector.join().unwrap_err().is_lost());
    }
    let targets = fs::read_dir("/proc/self/fd").unwrap().filter_map(|fd| fs::read_link(fd.ok()?.path()).ok());
    assert_eq!((files(&ns).len(), targets.filter(|target| target.starts_with(&ns.dir)).count()), (1, 1));
}
