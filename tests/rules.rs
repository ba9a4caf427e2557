//! Breaks each rule that a guarantee rests on, and expects a breach of that very guarantee.
//!
//! The wrong versions stand only here. They go into a copy of the crate, each behind a switch, so that
//! one build serves all.

#[path = "harness/copy.rs"]
mod copy;

use std::path::PathBuf;
use std::process::Command;
use std::sync::Mutex;

use copy::CrateCopy;

const SIMULATION: &str = "never_two_leaders";
const GROUP_SIMULATION: &str = "never_two_owners";
const ROLLING_SIMULATION: &str = "never_two_forms";
const LOOM: &str = "latch_check";
const DEPUTY_SIMULATION: &str = "never_two_with_deputies";

/// The rule; its guarantee; its file; the code around it, with the rule between « and »; the wrong
/// version; and the tests that must each notice.
type Rule = (&'static str, u8, &'static str, &'static str, &'static str, &'static [&'static str]);

const KERNEL: &str = "election/safety/kernel.rs";
const OBJECT: &str = "election/safety/object.rs";
const TENURE: &str = "election/safety/tenure.rs";
const DEATH: &str = "election/safety/death.rs";
const CLOCK: &str = "election/safety/server_clock.rs";
const HOLDINGS: &str = "election/safety/holdings.rs";
const SNAPSHOT: &str = "election/safety/snapshot.rs";
const ROLLING: &str = "election/safety/rolling.rs";
const PROMISES: &str = "election/safety/promises.rs";
const DEPUTY: &str = "election/safety/deputy.rs";
const WITH_DEPUTIES: &str = "election/safety/with_deputies.rs";
const LEDGER: &str = "election/ledger.rs";
const MEMBER: &str = "election/group/member.rs";
const KEEPER: &str = "bin/kube-elect/supervisor/deadline.rs";

#[rustfmt::skip]
const RULES: &[Rule] = &[
    ("displacing a holder sets an embargo", 1, OBJECT, "if «ours.displaced_until > now»", "false", &[SIMULATION, "small::plain"]),
    ("no term begins in an embargo", 1, KERNEL, "all(|object| «object.embargo_is_over(now)»)", "true", &[SIMULATION, "small::plain"]),
    ("nothing is released in an embargo", 1, KERNEL, "&& «object.embargo_is_over(now)»", "true", &[SIMULATION, "small::slow_work"]),
    ("a displacer states the longer duration", 1, OBJECT, "= «claim.seconds.max(embargo.seconds)»", "claim.seconds", &[SIMULATION, "small::foreign"]),
    ("a waiting record is not reclaimed", 1, OBJECT, "config.reclaim && «!new.waiting»", "true", &[SIMULATION, "small::crashes"]),
    ("an appointee waits for a live holder", 1, OBJECT, "if «granted» && let", "false", &["small::appointed_over_foreign"]),
    ("our times follow a coordinating server's", 1, KERNEL, "«self.server_clock.read(now.at)»", "None", &[SIMULATION, "small::coordinator"]),
    ("an error's Date is not the server's", 1, CLOCK, "if «is_success» &&", "true", &[SIMULATION, "small::coordinator"]),
    ("a term counts from the sending", 2, OBJECT, "sent: «ours.sent», version", "now", &[SIMULATION, "small::plain"]),
    ("every object counts", 2, TENURE, "for object in «objects» {", "&objects[..1]", &[SIMULATION, "small::migration"]),
    ("a holder expires by its own duration", 3, OBJECT, "Some(seconds) if «!claim.unreadable» =>", "false", &[SIMULATION, "small::foreign"]),
    ("each change restarts the wait", 3, OBJECT, "if «*stored.record.claim == *old» =>", "stored.record.claim.holder == old.holder && old.holder != config.identity", &[SIMULATION, "small::plain"]),
    ("a name proves nothing", 4, OBJECT, "if «granted» && new.holder", "true", &[SIMULATION, "small::guard"]),
    ("the time in a record moves on", 4, TENURE, "«wall.max(self.renewed.saturating_add(step))»", "wall", &[SIMULATION, "small::plain"]),
    ("nothing is released during a term", 5, KERNEL, "«matches!(self.stage, Stage::Following)»", "true", &[SIMULATION, "small::plain"]),
    ("only our own record is released", 5, KERNEL, "«matches!(object.owner, Owner::Ours(_) | Owner::Granted)»", "object.claim().is_some_and(|claim| !claim.is_free())", &[SIMULATION, "small::plain"]),
    ("past the drain limit the record is left", 5, OBJECT, "«Owner::Abandoned { until: now + lasts(claim, config) }»", "self.owner", &[SIMULATION, "small::slow_work"]),
    ("only a private lock skips that", 5, KERNEL, "if «!self.config.alone»", "false", &[SIMULATION, "small::slow_work"]),
    ("tampering ends the term", 6, KERNEL, "None => «StopReason::Replaced»", "return Review::Unchanged", &[SIMULATION, "small::plain"]),
    ("a lost term stays lost", 6, KERNEL, "*until = «Moment(0)»", "*until", &["small::plain"]),
    ("a vanished holder is waited out", 6, OBJECT, "if «was_ours» {", "true", &[SIMULATION, "small::deletions"]),
    ("a cleared holder is waited out", 6, OBJECT, "if let Some(old) = «edited» {", "None", &["small::edits"]),
    ("a shortened claim is waited out in full", 6, OBJECT, "= («edited», self.held_until())", "None", &["small::edits"]),
    ("a record that has gone back is waited out", 6, OBJECT, "«new.version < old.version || is_earlier_claim»", "false", &[SIMULATION, "small::restored_release", "small::restored_deputy"]),
    ("so is an old claim under a new version", 6, OBJECT, "«Some(replaces) < old_replaces»", "false", &["small::restored_release", "small::restored_deputy"]),
    ("a deputy forsakes a leader whose claim was undone", 6, DEPUTY, "«self.refuse(object, u64::MAX)»", "", &["small::restored_deputy"]),
    ("our own record is waited out after its release", 6, OBJECT, "«!own.is_given_up»", "true", &["small::deletions"]),
    ("each term has a write of its own", 7, TENURE, "«own.serial >= self.first_serial»", "true", &[SIMULATION, "small::plain"]),
    ("only the dead elector's record is released", 11, DEATH, "«mark.split('-').next() == Some(&death.contents().elector)»", "true", &[SIMULATION, "small::guard"]),
    ("a dead displacer's record stays", 11, DEATH, "if «is_waiting» {", "false", &[SIMULATION, "small::guard"]),
    ("a shard that another lists is not begun", 12, HOLDINGS, "&& «!snapshot.is_anothers(shard)»", "true", &[GROUP_SIMULATION, "small::free_shard"]),
    ("an expired membership counts until it is taken", 12, HOLDINGS, "«snapshot.is_anothers(shard)»", "snapshot.is_anothers(shard) && snapshot.others().any(|(_, peer)| peer.object.is_held(now))", &["small::unheard_renewals"]),
    ("the snapshot shows our own claim", 12, HOLDINGS, "!(«shows_our_claim» &&", "true", &[GROUP_SIMULATION, "small::free_shard"]),
    ("a member stands in the table first", 12, HOLDINGS, "«snapshot.is_in_table(membership)»", "true", &["small::deleted_unlisted"]),
    ("a shard past its drain limit is waited out", 12, HOLDINGS, "until: «now + self.lease»", "now", &["small::contested_shard"]),
    ("only an expired membership is taken", 12, SNAPSHOT, "|| «peer.object.is_held(now)»", "false", &[GROUP_SIMULATION, "small::contested_shard"]),
    ("a membership with no Lease is waited out", 12, SNAPSHOT, "all(|&until| «now.reached_or_wake(until)»)", "true", &[GROUP_SIMULATION, "small::deleted_lease"]),
    ("so is a Lease that we saw vanish", 12, SNAPSHOT, "&& «now.reached_or_wake(self.embargo)»", "true", &["small::deleted_both"]),
    ("so is a restore", 12, SNAPSHOT, "«self.wait_out_restore(now, name, &stored)»", "", &["small::restored_group"]),
    ("the table names a member while it may work", 12, SNAPSHOT, "=> «!now.reached_or_wake(until.max(self.embargo))»", "false", &["small::deleted_lease"]),
    ("an earlier Lease accounts for nothing", 12, SNAPSHOT, "«peer.membership() >= Some(token)»", "true", &["small::recreated_lease"]),
    ("an unreadable Lease holds every shard", 12, SNAPSHOT, "«is_known(peer)»", "true", &[GROUP_SIMULATION, "small::edited_lease"]),
    ("a snapshot is of one watch", 12, SNAPSHOT, "if «self.watch != Some(watch)» &&", "false", &["small::free_shard"]),
    ("a rolling group's claim limits each shard's term", 14, HOLDINGS, "map_or(Moment::NEVER, |cover| «cover.until»)", "Moment::NEVER", &[ROLLING_SIMULATION, "small::rolling_record_expires"]),
    ("a member counts from a write before the claim", 14, ROLLING, "«write.version <= snapshot.record_is_after»", "true", &["small::rolling_record_expires"]),
    ("a change of the table renews no claim", 14, SNAPSHOT, "if «self.record.claim() != Some(&claim)» {", "true", &["small::rolling_record_expires"]),
    ("a group takes only an open record", 14, ROLLING, "None if «is_open» =>", "true", &[ROLLING_SIMULATION, "small::rolling_from_a_lock"]),
    ("the last member releases the record", 14, ROLLING, "if !«have_all_left» ||", "true", &[ROLLING_SIMULATION, "small::rolling_members"]),
    ("a shard's token is above the last leader's", 7, HOLDINGS, "token.max(«table.version»)", "0", &["small::rolling_from_a_lock"]),
    ("only a released Lease is deleted", 12, SNAPSHOT, "«peer.is_released() && !self.table.0.contains_key(&member)»", "true", &["small::free_shard"]),
    ("the term rests on the oldest promise too", 1, PROMISES, "min(on_newest).min(«on_oldest»)", "Moment::NEVER", &["small::second_deputy"]),
    ("the short wait needs every vote", 1, DEPUTY, "= if «have_all_voted» {", "true", &["small::second_deputy"]),
    ("a deputy that has voted promises no more", 1, WITH_DEPUTIES, "|| «has_voted» {", "false", &["small::second_deputy"]),
    ("a lease that is cut short covers our own wait", 1, WITH_DEPUTIES, "«until.max(object.embargo.until) - now.at»", "std::time::Duration::ZERO", &["small::short_cut"]),
    ("no answer while our short cut may land", 1, WITH_DEPUTIES, "«self.deputy.note_claim(object)»;", "", &["small::short_cut"]),
    ("the long lease ends a ride", 1, PROMISES, "«deputies.longest_term(&config.timing)»", "std::time::Duration::from_secs(9999)", &["small::dismissed_deputy"]),
    ("an unconfirmed claim counts", 1, PROMISES, "«limits.extend(self.unconfirmed.clone())»", "", &["small::dismissed_deputy"]),
    ("it is forgotten only at a higher version", 1, PROMISES, "«version > self.unconfirmed_over»", "true", &["small::dismissed_deputy"]),
    ("work is given a renew deadline at most", 1, PROMISES, "if «allowed <= furthest»", "true", &["small::resigned_deputy"]),
    ("a promise counts from its ping", 1, WITH_DEPUTIES, "known.promised.max(«answer.serial»)", "now", &["small::stale_deputy"]),
    ("a resignation is of earlier listings", 1, PROMISES, "«answer.resigned < listed.number»", "answer.resigned == Moment(0)", &["small::returning_deputy"]),
    ("a new deputy waits a lease", 1, DEPUTY, "«self.listed_since + roster.lease()»", "self.listed_since", &["small::new_deputy", DEPUTY_SIMULATION]),
    ("so does one that was listed anew", 1, DEPUTY, "«listing != self.listing»", "self.listing.is_none()", &["small::relisted_deputy"]),
    ("a deputy waits after each claim", 1, DEPUTY, "«self.seen».max", "Moment(0)", &["small::dismissed_deputy"]),
    ("a deputy waits after each promise", 1, WITH_DEPUTIES, "deputy.promised = «now»", "Moment(0)", &["small::stale_deputy", DEPUTY_SIMULATION]),
    ("a deputy that has resigned stays out", 1, DEPUTY, "«self.resigned.as_ref().is_some_and(covers_listing)»", "false", &["small::repeating_deputy"]),
    ("no answer while our claim may land", 1, WITH_DEPUTIES, "«deputy.refuses(&tenure, stored.version)»", "false", &["small::stale_deputy"]),

    // These stand outside the kernel. `docs/internals/argument.md` lists those that it trusts.
    ("an expired term is not extended", 2, LEDGER, "filter(|term| «term.until.is_some()») {", "true", &[SIMULATION, LOOM]),
    ("a reader latches the expiry", 2, "runtime/latch.rs", "«drop(self.lock())»;", "return None", &[LOOM]),
    ("the keeper's deadline errs early", 2, KEEPER, "«now + valid_for()»", "valid_for() + uptime()", &["the_keepers_deadline"]),
    ("the keeper's deadline is not revived", 2, KEEPER, "if «!self.has_passed(now)»", "true", &["the_keepers_deadline"]),
    ("a held term has not drained", 5, LEDGER, "if «term.is_held()» { None }", "false", &[SIMULATION]),
    ("old news is ignored", 6, "election/net/view.rs", "if «!is_news»", "false", &[SIMULATION]),
    ("a term ends once", 8, LEDGER, "filter(|term| «term.ended_at.is_none()») else { return false }", "true", &[SIMULATION]),
    ("silence gets a second attempt", 9, "election/net/attempts.rs", "«last.sent + wait.max(self.least_wait)»", "Moment::NEVER", &[SIMULATION]),
    ("a wait is told", 9, "election/waits.rs", "if «!now.reached_or_wake(say_at)» {", "true", &[SIMULATION, GROUP_SIMULATION]),
    ("its cause is true", 9, "election/machine/waits.rs", "} else if «self.orders.is_paused» {", "true", &[SIMULATION]),
    ("an invitation alone moves nothing", 10, "election/policy/yielding.rs", "object.own().is_some() && «object.record().and_then(Record::live_ask).is_some()»", "object.record().is_some_and(|record| record.invitation.is_some())", &[SIMULATION]),
    ("a locked file proves no death", 11, "sys/death.rs", "match «flock(file, FlockOperation::NonBlockingLockShared)» {", "Ok(())", &["proves_a_death"]),
    ("a copy proves no death", 11, "sys/death.rs", "if «contents.origin == origin» =>", "true", &["proves_a_death"]),
    ("a removed file proves no death", 11, "sys/death.rs", "if «file.metadata()?.nlink() == 0» =>", "false", &["proves_a_death"]),
    ("each claim bears the latest share", 12, MEMBER, "if «share != self.share» {", "share != self.share && { share.shards.pop_last(); true }", &[GROUP_SIMULATION]),
    ("a membership has drained when its shards have", 12, MEMBER, "if «self.terms.holdings.is_empty()» {", "true", &[GROUP_SIMULATION]),
    ("the seal shows an edit", 12, "lock/group_lease.rs", "«annotation(object, SEAL) == Some(&seal(id, &claim, share))»", "true", &["any_edit_that_matters"]),
    ("a group's list comes in one piece", 12, "shards/cluster.rs", "&& «is_last_page»", "true", &["one_page_is_not"]),
    ("only a hidden table is replaced unread", 12, "shards/cluster.rs", "«!is_labelled(lease, &self.group)»", "true", &["replaces_only_a_hidden_one"]),
];

/// Whether the test is one bound of the model check. Only the small ones count, since `tests/run` sees those pass unbroken.
fn is_model(check: &str) -> bool {
    check.starts_with("small::")
}

/// The second rule of each pair hides the loss of the first for a lease, which is longer than a small bound runs.
const BROKEN_TOGETHER: &[(&str, &str)] = &[("a snapshot is of one watch", "so is a restore")];

/// The numbers of the rules to break, with commas between.
fn switches(rule: &str) -> String {
    let is_broken = |other| other == rule || BROKEN_TOGETHER.contains(&(rule, other));
    let broken = RULES.iter().enumerate().filter(|(_, (other, ..))| is_broken(*other));
    broken.map(|(index, _)| index.to_string()).collect::<Vec<_>>().join(",")
}

const SWITCH: &str = r#"
fn broken(rule: usize) -> bool {
    static BROKEN: std::sync::LazyLock<Vec<usize>> =
        std::sync::LazyLock::new(|| std::env::var("BREAK").unwrap().split(',').map(|it| it.parse().unwrap()).collect());
    BROKEN.contains(&rule)
}
#[path = "bin/kube-elect/supervisor/deadline.rs"]
mod keepers_deadline;
"#;

/// Gives the copy's test program.
fn build_with_switches() -> PathBuf {
    let copy = CrateCopy::new("broken");
    for (index, (rule, _, file, place, wrong, _)) in RULES.iter().enumerate() {
        let right = place.replace(['«', '»'], "");
        let switched = place
            .replace('«', &format!("(if crate::broken({index}) {{ {wrong} }} else {{ "))
            .replace('»', " })");
        copy.edit(&format!("src/{file}"), |source| {
            assert_eq!(source.matches(&right).count(), 1, "{rule}: {file} must hold {right:?} once");
            source.replace(&right, &switched)
        });
    }
    copy.edit("src/lib.rs", |source| source + SWITCH);
    let features = "controller,coordinated,deputies,lifeline,shards";
    let output =
        copy.cargo(&format!("test --no-run --lib --profile sim --no-default-features --features {features}"));
    let said = String::from_utf8(output.stderr).unwrap();
    assert!(output.status.success(), "{said}");
    copy.0.join(said.rsplit(['(', ')']).nth(1).unwrap())
}

#[test]
fn each_rule_of_the_kernel_is_left_to_the_model_check() {
    for (rule, .., checks) in RULES.iter().filter(|(_, _, file, ..)| file.starts_with("election/safety/")) {
        assert!(checks.iter().any(|check| is_model(check)), "{rule}");
    }
}

#[test]
fn each_broken_rule_breaches_the_guarantee_that_it_names() {
    let program = build_with_switches();
    let missed = Mutex::new(Vec::new());
    let next = Mutex::new(RULES.iter());
    let hunt = || {
        let take = || next.lock().unwrap().next();
        for &(rule, guarantee, .., checks) in std::iter::from_fn(take) {
            for check in checks {
                let mut command = Command::new(&program);
                command
                    .env("BREAK", switches(rule))
                    .env("BREACH", guarantee.to_string())
                    .env("SEEDS", "10000");
                let said = String::from_utf8(command.arg(check).output().unwrap().stdout).unwrap();
                match said.lines().find(|line| line.contains(&format!("guarantee {guarantee}: "))) {
                    Some(breach) => println!("unless {rule}: {breach:.150}"),
                    None => missed.lock().unwrap().push((rule, check)),
                }
            }
        }
    };
    // A simulation uses only one core.
    std::thread::scope(|scope| _ = [scope.spawn(hunt), scope.spawn(hunt)]);
    assert_eq!(missed.into_inner().unwrap(), []);
}
