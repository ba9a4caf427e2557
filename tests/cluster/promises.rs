//! The two promises: what was written against the release still works, and the two share a lock.

use std::fs;
use std::path::{Path, PathBuf};
use std::process::Command;
use std::sync::LazyLock;

use crate::faults::GLACIAL;
use crate::harness::{PATIENCE, Process, assert_one_leader_at_a_time, output, target};
use crate::locks::Lock;

const ROOT: &str = env!("CARGO_MANIFEST_DIR");
const COMMIT: &str = include_str!("../released/commit");

static CANDIDATE: LazyLock<PathBuf> = LazyLock::new(|| {
    // Under a name and version of its own, because it shares our build directory.
    let version = ("\nversion = \"0.", "\nversion = \"1000.");
    let dir = check_out("crate", &[(r#"name = "candidate""#, r#"name = "released-candidate""#), version]);
    fs::rename(dir.join("examples/candidate.rs"), dir.join("examples/released-candidate.rs")).unwrap();
    cargo_in(&dir, "build --example released-candidate");
    target().join("debug/examples/released-candidate")
});

/// The released tree, with these changes to its manifest.
fn check_out(name: &str, edits: &[(&str, &str)]) -> PathBuf {
    let dir = target().join("released").join(name);
    let _ = fs::remove_dir_all(&dir);
    fs::create_dir_all(&dir).unwrap();
    let script =
        r#"{ git cat-file -e "$1" || git fetch --quiet origin "$1"; } && git archive "$1" | tar -xC "$2""#;
    output(Command::new("sh").args(["-c", script, "sh", COMMIT.trim()]).arg(&dir).current_dir(ROOT));
    let manifest = fs::read_to_string(dir.join("Cargo.toml")).unwrap();
    let edit = |manifest: String, (old, new): &(&str, &str)| {
        assert!(manifest.contains(old), "{old}");
        manifest.replace(old, new)
    };
    fs::write(dir.join("Cargo.toml"), edits.iter().fold(manifest, edit)).unwrap();
    fs::copy(Path::new(ROOT).join("Cargo.lock"), dir.join("Cargo.lock")).unwrap();
    dir
}

fn cargo_in(dir: &Path, args: &str) {
    let mut command = Command::new(env!("CARGO"));
    output(command.arg("--quiet").args(args.split(' ')).env("CARGO_TARGET_DIR", target()).current_dir(dir));
}

#[test]
fn a_program_written_against_the_release_builds_and_its_tests_pass() {
    let today = format!("kube-elect = {{ path = '{ROOT}',");
    let dir = check_out(
        "users",
        &[
            (r#"name = "kube-elect""#, r#"name = "users""#),
            (r#"kube-elect = { path = ".", default-features = false,"#, &today),
            (r#"default = ["#, r#"default = ["controller", "coordinated", "#),
        ],
    );
    fs::write(dir.join("src/lib.rs"), "//! Nothing.").unwrap();
    // `threads` counts the library's threads, which is no part of its API.
    cargo_in(&dir, "test --no-run --examples --test cluster --test threads");
    // The release refused an empty `resourceNamespace`, which was wrong. `tests/config.rs` has the rest of that test.
    cargo_in(&dir, "test --test config --test elector --test replies -- --skip an_error_names_the_key");
}

crate::on_every_lock!(shares_a_lock_through_a_release_a_crash_priority_and_a_transfer);

fn shares_a_lock_through_a_release_a_crash_priority_and_a_transfer(lock: &Lock) {
    let start = |released: bool, name: &str, flags: &str| {
        let today = lock.example("candidate", name, &format!("--tick 10ms --lock {} {flags}", lock.kind));
        let program = if released { CANDIDATE.as_os_str() } else { today.get_program() };
        Process::spawn(name, lock.command(program).args(today.get_args()))
    };
    LazyLock::force(&CANDIDATE);
    let mut all = Vec::new();
    for first in [true, false] {
        let mut a = start(first, "a", "");
        a.leads();
        let mut b = start(!first, "b", GLACIAL).follows("a");
        a.kill();
        b.leads();

        let mut c = start(first, "c", &format!("{GLACIAL} --priority 1"));
        b.expect("stopped reason=yielded");
        c.leads();
        c.stop();
        b.leads();
        if first {
            b.stop();
        } else {
            let mut d = start(false, "d", "--advertise here").follows("b");
            assert_eq!(lock.elector("ops").transfer(Some("d"), PATIENCE).unwrap().identity, "d");
            d.leads();
            b.expect("leader d");
            b.stop();
            d.stop();
            all.push(d);
        }
        all.extend([a, b, c]);
    }
    assert_eq!(assert_one_leader_at_a_time(&all).len(), 9);
}
