//! etcd is restored from a backup.

use super::*;

impl Story {
    /// The checks of the world excuse an overlap after a restore, since a newcomer could not avoid one. Here nobody is new.
    #[track_caller]
    fn run_with_no_overlap(&mut self, span: Duration) {
        let end = self.now + span;
        while self.now < end && self.violation.is_none() {
            self.run(ms(50));
            let mut slots = Vec::from_iter(
                self.nodes.iter().flat_map(|node| node.at_work(self.now)).map(|work| work.slot),
            );
            let count = slots.len();
            slots.sort_unstable();
            slots.dedup();
            assert_eq!(slots.len(), count, "two are at work at {:?}", self.now);
        }
    }

    fn has_reported(&self, node: usize, text: &str) -> bool {
        self.nodes[node].reports.iter().any(|report| report.contains(text))
    }
}

#[test]
fn a_record_that_has_gone_back_to_a_release_is_no_release() {
    for spec in [plain(), with_deputies()] {
        let mut story = Story::of([spec.clone()]);
        story.command(0, Act::Shutdown);
        story.run(secs(1));
        let backup = story.back_up();
        story.join(spec.clone());
        story.join(spec);
        story.run(secs(30));
        story.nodes[1].cut_until = story.now + secs(90);
        story.restore_with_revision(&backup);
        story.run_with_no_overlap(secs(18));
        assert_eq!(story.leaders(), [2]);
        assert!(story.has_reported(2, "fencing tokens have fallen"));
    }
}

#[test]
fn a_deputy_promises_nothing_to_a_leader_whose_claims_were_undone() {
    let mut story = Story::of([with_deputies()]);
    let backup = story.back_up();
    story.join(with_deputies());
    story.run(secs(30));
    story.nodes[0].cut_until = story.now + secs(90);
    story.restore(&backup);
    story.run_with_no_overlap(secs(18));
    assert_eq!(story.leaders(), [1]);
    assert!(!story.has_reported(1, "fencing tokens have fallen"));
}

#[test]
fn an_edit_does_not_hide_a_restore() {
    let mut story = Story::of([with_deputies()]);
    let backup = story.back_up();
    story.join(with_deputies());
    story.run(secs(30));
    story.nodes[0].cut_until = story.now + secs(90);
    story.restore(&backup);
    story.edit(LEASE, |_| {});
    story.run_with_no_overlap(secs(18));
    assert_eq!(story.leaders(), [1]);
}

#[test]
fn a_replica_that_has_led_before_a_restore_becomes_a_deputy_again() {
    let mut story = Story::of([with_deputies()]);
    story.command(0, Act::Shutdown);
    story.run(secs(1));
    let backup = story.back_up();
    story.join(with_deputies());
    story.join(with_deputies());
    story.run(secs(600));
    story.crash(1);
    story.expect_term(2, 0..3100);
    story.command(2, Act::Pause);
    story.run(secs(1));
    story.restore_with_revision(&backup);
    story.boot(1);
    story.expect_term(1, 0..100);
    story.command(2, Act::Resume);
    story.run(secs(40));
    story.crash(1);
    story.expect_term(2, 0..3100);
}

#[test]
fn a_member_waits_for_another_whose_shards_were_undone() {
    for spec in [Spec::member(), rolling_member()] {
        let mut story = Story::of([spec.clone()]);
        story.add(spec);
        story.run(ms(500));
        story.command(1, Act::Pause);
        story.run(secs(20));
        let backup = story.back_up();
        story.command(1, Act::Resume);
        story.run(secs(30));
        assert_eq!(story.shares(), [6, 6]);
        story.nodes[1].cut_until = story.now + secs(90);
        story.restore(&backup);
        story.run_with_no_overlap(secs(45));
        assert_eq!(story.shares(), [12, 0]);
    }
}

#[test]
fn under_running_servers_a_lock_is_led_by_polling_and_a_group_says_why_it_has_no_owner() {
    for spec in [plain(), rolling_member()] {
        let mut story = Story::of([spec.clone()]);
        story.run(secs(5));
        let backup = story.back_up();
        story.run(secs(900));
        story.restore_under_running_servers(&backup, secs(100));
        story.run(secs(100));
        assert!(story.has_reported(0, if spec.is_member() { "restart the API servers" } else { "polling" }));
        assert_eq!(story.shares(), [if spec.is_member() { 0 } else { 1 }]);
        assert_eq!(story.stops.len(), spec.count);
        story.break_all_watches();
        story.run(secs(40));
        assert_eq!(story.shares(), [spec.count]);
    }
}
