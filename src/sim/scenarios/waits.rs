//! Nobody works, and each replica says why.

use super::*;
use crate::election::Cause;

impl Story {
    fn cause(&self, node: usize) -> Option<Cause> {
        Some(self.nodes[node].process.as_ref()?.account.said.clone()?.cause)
    }

    fn idle_for(&self, node: usize) -> Option<u64> {
        let clock = self.nodes[node].clock(self.now);
        Some((clock - self.nodes[node].engine().overview(clock).idle_since?).as_secs())
    }
}

#[test]
fn an_ordinary_failover_says_nothing() {
    for spec in [plain(), with_deputies(), rolling_member()] {
        let mut story = Story::of([spec.clone(), spec]);
        story.run(secs(40));
        story.crash(0);
        story.run(secs(60));
        assert_eq!((story.silence.statements, story.idle_for(1)), (0, None));
    }
}

#[test]
fn each_replica_names_its_own_cause_and_counts_from_the_last_sign_of_work() {
    let mut story = Story::of([with_deputies(), with_deputies(), plain(), plain()]);
    story.run(secs(40));
    story.command(3, Act::Pause);
    story.crash(0);
    story.nodes[1].cut_until = story.now + secs(100);
    story.run(secs(60));
    let causes = [1, 2, 3].map(|node| story.cause(node).unwrap());
    assert_eq!(causes, [Cause::Server, Cause::LongLease("n0".to_owned()), Cause::Paused]);
    assert_eq!(story.idle_for(1), Some(60));
    assert!((60..=70).contains(&story.idle_for(2).unwrap()));
}

#[test]
fn a_back_off_ends_after_a_lease_if_nobody_else_takes_the_lock() {
    let mut story = Story::of([(); 2].map(|()| Spec { uses_run: true, ..plain() }));
    for _ in 0..16 {
        let leader = story.leaders()[0];
        story.command(leader, Act::Fail);
        let (_, took) = story.next_term();
        assert!(took < ms(15_100), "{took:?}");
    }
}

#[test]
fn a_member_that_cannot_list_blames_neither_a_lost_lock_nor_a_late_renewal() {
    let mut story = Story::of([rolling_member(), rolling_member()]);
    story.run(secs(40));
    story.nodes[1].loses_lists = true;
    story.break_watches(1, true);
    story.run(secs(60));
    let reports = story.nodes[1].reports.join("\n");
    assert!(reports.contains("have not seen the group renew"), "{reports}");
    assert!(!reports.contains("no longer holds"), "{reports}");
    assert!(!reports.contains("late renewal"), "{reports}");
    assert_eq!(story.cause(1), Some(Cause::Server));
}

#[test]
fn members_say_that_their_caps_leave_shards_over() {
    let mut story = Story::of([(); 2].map(|()| Spec { cap: 5, ..rolling_member() }));
    story.run(secs(40));
    assert_eq!([story.cause(0), story.cause(1)], [Some(Cause::NoRoom), Some(Cause::NoRoom)]);
}
