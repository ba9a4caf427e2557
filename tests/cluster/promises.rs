//! The two promises: what was written against a release still works, and each release shares a lock or a group
//! with today's code.

use std::fs;
use std::path::{Path, PathBuf};
use std::process::Command;
use std::sync::{LazyLock, OnceLock};

use crate::faults::GLACIAL;
use crate::harness::{
    Cluster, Namespace, PATIENCE, Process, assert_one_leader_at_a_time, assert_one_owner_at_a_time, output,
    target, until,
};
use crate::locks::Lock;
use crate::program;
use crate::shards::{COUNT, leases, settle};

const ROOT: &str = env!("CARGO_MANIFEST_DIR");

/// The oldest is first.
static RELEASES: LazyLock<Vec<Release>> = LazyLock::new(|| {
    let release = |commit| Release { commit, built: OnceLock::new() };
    include_str!("../released/commits").lines().map(release).collect()
});

/// Released tests that expect a result which was wrong, and has been corrected.
const CORRECTED: &[&str] = &[
    // It expects an empty `resourceName` or `resourceNamespace` to be refused. Go reads both as left out.
    // `tests/config.rs` has the rest of that test.
    "an_error_names_the_key",
    // Now and then its mock takes a write that was broken off before its body for a write of nothing. `tests/replies.rs` has
    // the same test, with the mock mended.
    "whatever_a_reply_holds_a_write_is_a_compare_and_swap_that_keeps_the_rest",
    // It expects a `MemoryServer` to refuse a valid selector. `tests/reconciler.rs` has the same test, with one that is not valid.
    "it_campaigns_only_once_every_cache_is_filled",
];

struct Release {
    commit: &'static str,
    built: OnceLock<()>,
}

impl Release {
    /// The first release had no groups, no reconciler and no program.
    fn is_first(&self) -> bool {
        self.commit == RELEASES[0].commit
    }

    /// The released tree, with these changes to its manifest.
    fn check_out(&self, name: &str, edits: &[(&str, &str)]) -> PathBuf {
        let dir = target().join("released").join(self.commit).join(name);
        let _ = fs::remove_dir_all(&dir);
        fs::create_dir_all(&dir).unwrap();
        let script = r#"{ git cat-file -e "$1" || git fetch --quiet origin "$1"; } && git archive "$1" | tar -xC "$2""#;
        output(Command::new("sh").args(["-c", script, "sh", self.commit]).arg(&dir).current_dir(ROOT));
        let manifest = fs::read_to_string(dir.join("Cargo.toml")).unwrap();
        let edit = |manifest: String, (old, new): &(&str, &str)| {
            assert!(manifest.contains(old), "{old}");
            manifest.replace(old, new)
        };
        fs::write(dir.join("Cargo.toml"), edits.iter().fold(manifest, edit)).unwrap();
        fs::copy(Path::new(ROOT).join("Cargo.lock"), dir.join("Cargo.lock")).unwrap();
        dir
    }

    /// The example `candidate` or `shards`, built on the released library.
    fn example(&self, name: &str) -> PathBuf {
        // The crate and its examples get a version and names of their own, since they share our build directory.
        let renamed = |name: &str| format!("{name}-{}", self.commit);
        self.built.get_or_init(|| {
            let version = format!("\nversion = \"0.0.0-release{}+", self.commit);
            let dir = self.check_out("crate", &[("\nversion = \"", &version)]);
            let mut args = "build".to_owned();
            for name in ["candidate", "shards"] {
                let path = |name: &str| dir.join(format!("examples/{name}.rs"));
                if path(name).exists() {
                    fs::copy(path(name), path(&renamed(name))).unwrap();
                    args += &format!(" --example {}", renamed(name));
                }
            }
            cargo_in(&dir, &args);
        });
        target().join("debug/examples").join(renamed(name))
    }

    /// Starts an example of this release, or with `is_released` false, today's.
    fn start(
        &self,
        ns: &Namespace<'_>,
        is_released: bool,
        example: &str,
        name: &str,
        flags: &str,
    ) -> Process {
        let (today, released) = (ns.example(example, name, flags), self.example(example));
        let program = if is_released { released.as_os_str() } else { today.get_program() };
        Process::spawn(name, ns.command(program).args(today.get_args()))
    }
}

fn cargo_in(dir: &Path, args: &str) {
    let mut command = Command::new(env!("CARGO"));
    output(command.arg("--quiet").args(args.split(' ')).env("CARGO_TARGET_DIR", target()).current_dir(dir));
}

#[test]
fn a_program_written_against_a_release_builds_and_its_tests_pass() {
    let today = format!("kube-elect = {{ path = '{ROOT}',");
    let skipped: String = CORRECTED.iter().map(|test| format!(" --skip {test}")).collect();
    for release in RELEASES.iter() {
        let mut edits = vec![
            ("[package]\nname = \"kube-elect\"", "[package]\nname = \"users\"\nautobins = false"),
            (r#"kube-elect = { path = ".", default-features = false,"#, &today),
        ];
        let mut tests = "--test config --test elector --test replies".to_owned();
        if release.is_first() {
            edits.push((r#"default = ["#, r#"default = ["controller", "coordinated", "#));
        } else {
            edits.push((r#"default = ["#, r#"default = ["cli", "coordinated", "shards", "#));
            // The released program is a user of the library too. As an example, it does not replace today's.
            edits.push((
                "[[bin]]\nname = \"kube-elect\"",
                "[[example]]\nname = \"program\"\npath = \"src/bin/kube-elect/main.rs\"",
            ));
            tests += " --test reconciler --test shards";
        }
        let dir = release.check_out("users", &edits);
        fs::write(dir.join("src/lib.rs"), "//! Nothing.").unwrap();
        // `threads` counts the library's threads, which is no part of its API.
        cargo_in(&dir, "test --no-run --examples --test cluster --test threads");
        cargo_in(&dir, &format!("test {tests} --{skipped}"));
        if !release.is_first() {
            // These run today's program, with the released flags, lines and routes.
            cargo_in(&dir, &format!("test --test cluster -- program:: --test-threads 8{skipped}"));
        }
    }
}

crate::on_every_lock!(shares_a_lock_through_a_release_a_crash_priority_and_a_transfer);

fn shares_a_lock_through_a_release_a_crash_priority_and_a_transfer(lock: &Lock) {
    // Building would starve the leaders of tests that had already begun.
    RELEASES.iter().for_each(|release| _ = release.example("candidate"));
    RELEASES.iter().for_each(|release| share_a_lock(release, lock));
}

fn share_a_lock(release: &Release, lock: &Lock) {
    let start = |is_released: bool, name: &str, flags: &str| {
        release.start(
            lock,
            is_released,
            "candidate",
            name,
            &format!("--tick 10ms --lock {} {flags}", lock.kind),
        )
    };
    let mut all = Vec::new();
    for first in [true, false] {
        let mut a = start(first, "a", "");
        a.leads();
        let mut b = start(!first, "b", GLACIAL).follows("a");
        // A release cannot obey a cordon, but keeps it through all its writes.
        let said = program::output(lock, &format!("cordon --name lock --lock {} nobody", lock.kind));
        assert_eq!(said.contains("an older release"), first, "{said}");
        a.kill();
        b.leads();

        let mut c = start(first, "c", &format!("{GLACIAL} --priority 1"));
        b.expect("stopped reason=yielded");
        c.leads();
        c.stop();
        b.leads();
        // The first release yields to a candidate that was invited, but answers no invitation itself.
        let is_released = first && !release.is_first();
        let mut d = start(is_released, "d", if is_released { "" } else { "--advertise here" }).follows("b");
        assert_eq!(lock.elector("ops").transfer(Some("d"), PATIENCE).unwrap().identity, "d");
        d.leads();
        b.expect("leader d");
        b.stop();
        d.stop();
        all.extend([a, b, c, d]);
    }
    assert_eq!(assert_one_leader_at_a_time(&all).len(), 10);
    assert!(program::output(lock, &format!("status lock --lock {}", lock.kind)).contains(" nobody"));
}

#[test]
fn shares_a_group_through_a_join_a_leave_a_crash_and_a_lifeline() {
    RELEASES.iter().for_each(|release| _ = release.example("candidate"));
    for (release, first) in RELEASES[1..].iter().flat_map(|release| [(release, true), (release, false)]) {
        let ns = Cluster::shared().namespace();
        let start = |is_released: bool, name: &str, flags: &str| {
            release.start(&ns, is_released, "shards", name, &format!("--shards {COUNT} --tick 20ms {flags}"))
        };
        let mut members = vec![start(first, "a", "")];
        settle(&mut members, [6]);
        members.extend([start(!first, "b", ""), start(first, "c", "")]);
        settle(&mut members, [2, 2, 2]);
        members[0].stop();
        settle(&mut members, [0, 3, 3]);
        members[2].kill();
        settle(&mut members, [None, Some(6), None]);
        until("the Leases of the other two to go", || leases(&ns).len() == 2);
        members[1].stop();

        // With this timing, only the dead member's lifeline file can free its shards.
        let flags = format!("{GLACIAL} --lifeline dir");
        members.push(start(first, "d", &flags));
        settle(&mut members[3..], [6]);
        members[3].kill();
        members.push(start(!first, "e", &flags));
        settle(&mut members[4..], [6]);
        assert_one_owner_at_a_time(&members, COUNT);
    }
}

/// To a release, the long lease is just a lease, and a roster means nothing.
#[test]
fn shares_a_lock_with_a_leader_that_has_deputies() {
    use crate::deputies::{ON, until_listed};
    RELEASES.iter().for_each(|release| _ = release.example("candidate"));
    let lock = Lock::new("leases");
    let (ns, proxy) = (&*lock, crate::harness::Proxy::to(lock.cluster.port));
    let flags = format!("{ON} {}", ns.through(&proxy));
    let mut a = ns.candidate("a", &flags);
    a.leads();
    let mut b = ns.candidate("b", &flags);
    until_listed(ns, &["b"]);
    let start =
        |release: &Release| release.start(&lock, true, "candidate", "old", "--tick 10ms").follows("a");
    let old: Vec<_> = RELEASES.iter().map(start).collect();
    proxy.black_hole();
    std::thread::sleep(Namespace::LEASE * 2);
    proxy.heal();
    a.expect("recovered");
    assert_eq!((a.count("stopped"), old.iter().map(|old| old.count("leading")).sum::<usize>()), (0, 0));

    b.stop();
    a.stop();
    until("a release to lead", || old.iter().any(|old| old.count("working") > 0));
    assert_eq!(assert_one_leader_at_a_time(old.iter().chain([&a, &b])).len(), 2);
}

/// Each release's lock, and the second release's group, which holds no record.
#[test]
fn shares_a_rollout_with_a_rolling_group() {
    use crate::rolling::{LONGER_THAN_THE_RECORD, assert_one_form_at_a_time, rolling};
    RELEASES.iter().for_each(|release| _ = release.example("candidate"));
    let roll = |release: &Release, example: &str, flags: &str| {
        let ns = Cluster::shared().namespace();
        let start =
            |name, example, flags| [release.start(&ns, true, example, name, &format!("--tick 10ms {flags}"))];
        let mut old = start("old", example, flags);
        old[0].expect("working");
        let mut group = [rolling(&ns, "a", 4, "")];
        group[0].expect("! *waiting for");
        std::thread::sleep(LONGER_THAN_THE_RECORD);
        assert_eq!(old[0].count("stopped") + old[0].count("lost"), 0);
        old[0].stop();
        settle(&mut group, [4]);
        let mut new = start("new", "candidate", "--priority 9");
        std::thread::sleep(LONGER_THAN_THE_RECORD);
        assert_eq!(group[0].count("lost"), 0);
        group[0].stop();
        new[0].leads();
        assert_one_form_at_a_time(&[&old, &group, &new]);
    };
    std::thread::scope(|scope| {
        RELEASES.iter().for_each(|release| _ = scope.spawn(|| roll(release, "candidate", "")));
        RELEASES[1..].iter().for_each(|release| _ = scope.spawn(|| roll(release, "shards", "--shards 3")));
    });
}
