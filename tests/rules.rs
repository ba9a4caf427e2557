//! Breaks each rule that a guarantee rests on, and expects a breach of that very guarantee.
//!
//! The wrong versions stand only here. They go into a copy of the crate, each behind a switch, so that
//! one build serves all.

use std::fs;
use std::path::Path;
use std::process::Command;

const SIMULATION: &str = "never_two_leaders";
const MODEL: &str = "small_bounds";
const GROUP_SIMULATION: &str = "never_two_owners";
const GROUP_MODEL: &str = "small_groups";
const LOOM: &str = "latch_check";

/// The rule; its guarantee; its file; the code around it, with the rule between « and »; the wrong
/// version; and the checks that must each notice.
type Rule = (&'static str, u8, &'static str, &'static str, &'static str, &'static [&'static str]);

const KERNEL: &str = "election/safety/kernel.rs";
const OBJECT: &str = "election/safety/object.rs";
const TENURE: &str = "election/safety/tenure.rs";
const DEATH: &str = "election/safety/death.rs";
const HOLDINGS: &str = "election/safety/holdings.rs";
const SNAPSHOT: &str = "election/safety/snapshot.rs";
const LEDGER: &str = "election/ledger.rs";

#[rustfmt::skip]
const RULES: &[Rule] = &[
    ("displacing a holder sets an embargo", 1, OBJECT, "if «ours.displaced_until > now»", "false", &[SIMULATION, MODEL]),
    ("no term begins in an embargo", 1, KERNEL, "all(|object| «object.embargo_is_over(now)»)", "true", &[SIMULATION, MODEL]),
    ("nothing is released in an embargo", 1, KERNEL, "&& «object.embargo_is_over(now)»", "true", &[SIMULATION]),
    ("a displacer states the longer duration", 1, OBJECT, "= «claim.seconds.max(embargo.seconds)»", "claim.seconds", &[SIMULATION, MODEL]),
    ("a waiting record is not reclaimed", 1, OBJECT, "config.reclaim && «!new.waiting»", "true", &[SIMULATION]),
    ("an appointee waits for a live holder", 1, OBJECT, "if «granted» && let", "false", &[SIMULATION]),
    ("our times follow a coordinating server's", 1, "election/machine.rs", "«policy.wall_clock(now)»", "None", &[SIMULATION]),
    ("an error's Date is not the server's", 1, "election/policy/coordinated.rs", "is_servers = «reply.result.is_ok()»", "true", &[SIMULATION]),
    ("a term counts from the sending", 2, OBJECT, "sent: «ours.sent», version", "now", &[SIMULATION]),
    ("every object counts", 2, TENURE, "«objects».iter().try_fold", "&objects[..1]", &[SIMULATION]),
    ("an expired term is not extended", 2, LEDGER, "filter(|term| «term.until.is_some()») {", "true", &[SIMULATION, LOOM]),
    ("a reader latches the expiry", 2, "elector/latch.rs", "«drop(self.lock())»;", "return None", &[LOOM]),
    ("a holder expires by its own duration", 3, OBJECT, "filter(|_| «!claim.unreadable»)", "false", &[SIMULATION]),
    ("each change restarts the wait", 3, OBJECT, "if «*stored.record.claim == *old» =>", "stored.record.claim.holder == old.holder && old.holder != config.identity", &[SIMULATION]),
    ("a name proves nothing", 4, OBJECT, "if «granted» && new.holder", "true", &[SIMULATION]),
    ("the time in a record moves on", 4, TENURE, "«wall.max(last.saturating_add(step))»", "wall", &[SIMULATION]),
    ("a held term has not drained", 5, LEDGER, "(«!is_held»)", "true", &[SIMULATION]),
    ("nothing is released during a term", 5, KERNEL, "«matches!(self.stage, Stage::Following)»", "true", &[SIMULATION]),
    ("only our own record is released", 5, KERNEL, "«matches!(object.owner, Owner::Ours(_) | Owner::Granted)»", "object.claim().is_some_and(|claim| !claim.is_free())", &[SIMULATION]),
    ("past the drain limit the record is left", 5, OBJECT, "«Owner::Abandoned { until: now + lasts(claim, config) }»", "self.owner", &[SIMULATION]),
    ("tampering ends the term", 6, KERNEL, "«Review::Lost(StopReason::Replaced)»", "Review::Unchanged", &[SIMULATION]),
    ("old news is ignored", 6, "election/net/view.rs", "if «!is_news»", "false", &[SIMULATION]),
    ("a vanished holder is waited out", 6, OBJECT, "if «!was_ours»", "false", &[SIMULATION]),
    ("each term has a write of its own", 7, TENURE, "«own.serial >= self.first_serial»", "true", &[SIMULATION]),
    ("a term ends once", 8, LEDGER, "filter(|term| «term.ended_at.is_none()») else { return false }", "true", &[SIMULATION]),
    ("silence gets a second attempt", 9, "election/net/lane.rs", "«last.sent + timing.patience() * (1 << earlier.min(16))»", "Moment::NEVER", &[SIMULATION]),
    ("an invitation alone moves nothing", 10, "election/policy/yielding.rs", "object.own().is_some() && «object.record().and_then(Record::live_ask).is_some()»", "object.record().is_some_and(|record| record.invitation.is_some())", &[SIMULATION]),
    ("only the dead elector's record is released", 11, DEATH, "«writer == Some(&self.elector)»", "writer.is_some()", &[SIMULATION]),
    ("a dead displacer's record stays", 11, DEATH, "«!is_waiting» &&", "true", &[SIMULATION]),
    ("a shard that another lists is not begun", 12, HOLDINGS, "&& «!snapshot.is_anothers(shard)»", "true", &[GROUP_SIMULATION, GROUP_MODEL]),
    ("an expired membership counts until it is taken", 12, HOLDINGS, "«snapshot.is_anothers(shard)»", "snapshot.is_anothers(shard) && snapshot.others().any(|(_, peer)| peer.object.is_held(now))", &[GROUP_MODEL]),
    ("the snapshot shows our own claim", 12, HOLDINGS, "!(«shows_our_claim» &&", "true", &[GROUP_SIMULATION, GROUP_MODEL]),
    ("a member stands in the table first", 12, HOLDINGS, "«snapshot.is_in_table(membership)»", "true", &[GROUP_MODEL]),
    ("a shard past its drain limit is waited out", 12, HOLDINGS, "until: «now + self.lease»", "now", &[GROUP_MODEL]),
    ("only an expired membership is taken", 12, SNAPSHOT, "«!peer.object.is_held(now)»", "true", &[GROUP_SIMULATION, GROUP_MODEL]),
    ("a membership with no Lease is waited out", 12, SNAPSHOT, "all(|&until| «now.reached_or_wake(until)»)", "true", &[GROUP_SIMULATION, GROUP_MODEL]),
    ("an unreadable Lease holds every shard", 12, SNAPSHOT, "«is_known(peer)»", "true", &[GROUP_SIMULATION]),
];

const SWITCH: &str = r#"
fn broken(rule: usize) -> bool {
    static BROKEN: std::sync::LazyLock<usize> = std::sync::LazyLock::new(|| std::env::var("BREAK").unwrap().parse().unwrap());
    *BROKEN == rule
}
"#;

/// Gives the copy's test program.
fn build_with_switches(root: &Path, copy: &Path) -> String {
    let _ = fs::remove_dir_all(copy);
    fs::create_dir_all(copy).unwrap();
    let parts = ["src", "docs", "examples", "benches", "tests", "README.md", "Cargo.toml", "Cargo.lock"];
    assert!(Command::new("cp").arg("-r").args(parts).arg(copy).current_dir(root).status().unwrap().success());
    for (index, (rule, _, file, place, wrong, _)) in RULES.iter().enumerate() {
        let (path, right) = (copy.join("src").join(file), place.replace(['«', '»'], ""));
        let source = fs::read_to_string(&path).unwrap();
        assert_eq!(source.matches(&right).count(), 1, "{rule}: {file} must hold {right:?} once");
        let switched = place
            .replace('«', &format!("(if crate::broken({index}) {{ {wrong} }} else {{ "))
            .replace('»', " })");
        fs::write(path, source.replace(&right, &switched)).unwrap();
    }
    fs::write(copy.join("src/lib.rs"), fs::read_to_string(root.join("src/lib.rs")).unwrap() + SWITCH)
        .unwrap();
    // Under the same version, cargo would later take this build for the real one.
    let version = concat!("\nversion = \"", env!("CARGO_PKG_VERSION"));
    let manifest = fs::read_to_string(root.join("Cargo.toml")).unwrap();
    fs::write(copy.join("Cargo.toml"), manifest.replacen(version, &format!("{version}-broken"), 1)).unwrap();

    let mut cargo = Command::new(env!("CARGO"));
    cargo.args("test --no-run --lib --profile sim --no-default-features --target-dir".split(' '));
    let output = cargo.arg(copy.parent().unwrap().parent().unwrap()).current_dir(copy).output().unwrap();
    let said = String::from_utf8(output.stderr).unwrap();
    assert!(output.status.success(), "{said}");
    said.rsplit(['(', ')']).nth(1).unwrap().to_owned()
}

#[test]
fn each_broken_rule_breaches_the_guarantee_that_it_names() {
    let copy = Path::new(env!("CARGO_TARGET_TMPDIR")).join("rules");
    let program = copy.join(build_with_switches(Path::new(env!("CARGO_MANIFEST_DIR")), &copy));
    let mut missed = Vec::new();
    for (index, &(rule, guarantee, .., checks)) in RULES.iter().enumerate() {
        for check in checks {
            let mut command = Command::new(&program);
            command
                .env("BREAK", index.to_string())
                .env("BREACH", guarantee.to_string())
                .env("SEEDS", "10000");
            let said = String::from_utf8(command.arg(check).output().unwrap().stdout).unwrap();
            match said.lines().find(|line| line.contains(&format!("guarantee {guarantee}: "))) {
                Some(breach) => println!("unless {rule}: {breach:.150}"),
                None => missed.push((rule, check)),
            }
        }
    }
    assert_eq!(missed, []);
}
