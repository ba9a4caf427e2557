//! One story for each thing that a rolling group promises, at the default timing.

use std::collections::BTreeSet;

use super::*;
use crate::format::share::{Name, group_holder};

fn members(count: usize) -> Spec {
    Spec { count, rolling: true, ..Spec::member() }
}

impl Story {
    /// Those that are at work: 0 for the lock, else a count of shards.
    fn forms(&self) -> Vec<usize> {
        let form = |node: usize| self.nodes.get(node).map_or(0, |node| node.spec.form());
        BTreeSet::from_iter(self.leaders().into_iter().map(form)).into_iter().collect()
    }

    fn shards_at_work(&self) -> usize {
        self.shares().iter().sum()
    }
}

#[test]
fn a_rollout_goes_from_a_lock_through_two_counts_and_back_with_no_gap() {
    let mut story = Story::of([plain(), plain()]);
    for (old, new) in [(0, members(4)), (2, members(6)), (4, plain())] {
        let before = story.forms();
        for _ in 0..2 {
            story.join(new.clone());
        }
        story.run(secs(60));
        assert_eq!(story.forms(), before);
        story.command(old + 1, Act::Shutdown);
        story.run(secs(5));
        assert_eq!(story.forms(), before);
        story.command(old, Act::Shutdown);
        story.run(ms(100));
        assert_eq!((story.forms(), story.shards_at_work()), (vec![new.form()], new.count));
    }
    let said = [2, 4].map(|node| story.nodes[node].reports.join("; "));
    assert_eq!(said[0], r#"waiting for the lock's leader "n0" to stop, before we work on 4 shards"#);
    assert_eq!(said[1], "waiting for the members with 4 shards to stop, before we work on 6 shards");
}

#[test]
fn after_a_crash_of_all_the_next_form_waits_two_leases_at_most() {
    for next in [plain(), members(6)] {
        let mut story = Story::of([members(4), members(4), next.clone()]);
        story.run(secs(30));
        for node in 0..2 {
            story.crash(node);
        }
        story.expect_term(2, 27_900..30_100);
        story.run(ms(50));
        assert_eq!(story.shards_at_work(), next.count);
    }
}

#[test]
fn an_aborted_rollout_ends_with_the_old_form_at_work() {
    let mut story = Story::of([members(4), members(6), members(4)]);
    story.command(2, Act::Shutdown);
    story.command(0, Act::Shutdown);
    story.run(secs(1));
    story.join(members(4));
    assert_eq!(story.forms(), [6]);
    story.command(1, Act::Shutdown);
    story.expect_term(3, 0..100);
}

#[test]
fn the_record_costs_one_write_in_each_interval_and_outlives_the_member_that_renews_it() {
    for size in [1, 10] {
        let mut story = Story::of(vec![members(12); size]);
        story.run(secs(60));
        let requests = |story: &Story| story.nodes.iter().map(|node| node.requests).sum::<u32>();
        let before = requests(&story);
        story.run(secs(200));
        let extra = requests(&story) - before - 100 * size as u32;
        assert!((90..=105).contains(&extra), "{extra}");

        let renewer = (0..size).min_by_key(|&node| story.nodes[node].id).unwrap();
        story.crash(renewer);
        story.stops.clear();
        story.run(secs(60));
        assert_eq!((story.stops.len(), story.shards_at_work()), (0, if size > 1 { 12 } else { 0 }));
    }
}

#[test]
fn neither_priority_nor_reclaim_gets_past_the_record() {
    let pushy = Spec { identity: group_holder(4), priority: Some(9), reclaim: true, ..plain() };
    let mut story = Story::of([members(4), pushy]);
    story.run(secs(100));
    assert!(story.forms() == [4] && story.stops.is_empty() && story.nodes[1].requests < 10);
    story.command(0, Act::Shutdown);
    story.expect_term(1, 0..100);
}

#[test]
fn members_that_hold_no_record_are_waited_for_and_not_disturbed() {
    let released = Spec { rolling: false, ..members(4) };
    let mut story = Story::of([released.clone(), members(6), released]);
    story.run(secs(100));
    assert_eq!((story.forms(), story.outcome(0), story.outcome(2)), (vec![4], None, None));
    assert!(
        story.claim(LEASE).is_free() && !story.server.group().contains_key(&Name::Member(story.nodes[1].id))
    );
    for node in [0, 2] {
        story.command(node, Act::Shutdown);
    }
    story.expect_term(1, 0..100);
}

#[test]
fn client_go_waits_though_the_members_clocks_stand_still() {
    let mut story = Story::of([members(4), members(4)]);
    for node in &mut story.nodes {
        node.wall_is_stuck = true;
    }
    story.add_go(15);
    story.run(secs(100));
    assert_eq!(story.forms(), [4]);
}

#[test]
fn a_member_with_a_short_lease_does_not_shorten_the_record() {
    let quick = Spec { timing: Timing::from_ttl(secs(4)).unwrap(), ..members(4) };
    let mut story = Story::of([members(4), quick]);
    story.nodes[0].cut_until = secs(100);
    story.run(secs(8));
    assert_eq!(story.claim(LEASE).seconds, Some(30));
}

#[test]
fn losing_the_record_ends_every_term_and_the_group_comes_back_by_itself() {
    let stranger = r#"{"holderIdentity":"x","leaseDurationSeconds":15}"#;
    for (record, reason, wait) in
        // Another member may be cut off, and work on under the claim that the stranger has overwritten.
        [(None, StopReason::Deleted, 30_000), (Some(stranger), StopReason::Replaced, 29_500)]
    {
        let mut story = Story::of([members(4)]);
        story.tamper(record);
        story.run(ms(50));
        assert_eq!(story.reasons(), [reason; 4]);
        story.expect_term(0, wait - 100..wait + 100);
    }
}

#[test]
fn members_that_cannot_write_the_table_do_not_dodge_each_other_without_end() {
    for rolling in [true, false] {
        let mut story = Story::of([Spec { rolling, ..members(3) }]);
        story.crash(0);
        story.server.read_only = Some(LEASE);
        for _ in 0..3 {
            story.join(Spec { rolling, ..members(3) });
        }
        story.run(secs(25));
        assert!(story.nodes.iter().all(|node| node.requests < 100));
        story.server.read_only = None;
        story.run(secs(10));
        assert_eq!(story.shards_at_work(), 3);
    }
}

#[test]
fn a_group_whose_members_are_all_paused_lets_the_lock_have_its_turn() {
    let mut story = Story::of([members(4), plain()]);
    story.command(0, Act::Pause);
    story.expect_term(1, 27_900..30_100);
    story.command(0, Act::Resume);
    story.run(secs(60));
    story.command(1, Act::Shutdown);
    story.expect_term(0, 0..100);
}
