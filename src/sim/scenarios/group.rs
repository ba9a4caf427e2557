//! One story for each thing that a group promises, at the default timing.

use std::time::Duration;

use crate::election::{Outcome, StopReason};
use crate::sim::chaos::{LEASE_EDITS, TABLE_EDITS};
use crate::sim::node::{Act, Spec};
use crate::sim::server::{Key, TABLE};
use crate::sim::world::World;
use crate::sim::{ms, secs};
use crate::{Error, Timing};

const LEASE: Duration = secs(15);
const SOON: Duration = ms(50);

/// A group at rest, with nothing on record yet.
fn group(members: usize, spec: &Spec) -> World {
    let mut world = World::new(1, true);
    for _ in 0..members {
        let _ = world.add(spec.clone());
    }
    world.run(secs(60));
    (world.terms, world.stops) = Default::default();
    world
}

impl World {
    #[track_caller]
    fn expect(&mut self, after: Duration, shares: &[usize]) {
        self.run(after);
        assert!(self.violation.is_none() && self.shares() == shares, "{}\n{:?}", self.story(), self.shares());
    }

    fn lease_of(&self, node: usize) -> Key {
        self.nodes[node].objects()[0]
    }
}

#[test]
fn a_newcomer_waits_a_lease_and_then_only_its_share_moves() {
    let mut world = group(3, &Spec::member());
    world.add(Spec::member());
    world.expect(LEASE - SOON, &[4, 4, 4, 0]);
    world.expect(SOON * 2, &[3, 3, 3, 3]);
    world.expect(secs(60), &[3, 3, 3, 3]);
    assert!(world.terms.len() == 3 && world.stops.iter().all(|loss| loss.2 == StopReason::Yielded));
}

#[test]
fn a_leaver_hands_over_at_once_and_its_lease_is_removed() {
    let mut world = group(4, &Spec::member());
    world.command(0, Act::Shutdown);
    world.expect(SOON, &[0, 4, 4, 4]);
    world.expect(LEASE + SOON, &[0, 4, 4, 4]);
    assert_eq!((world.terms.len(), world.server.objects.len()), (3, 4));
    assert!(matches!(world.nodes[0].finished, Some(Ok(Outcome::Released))));
    assert!(world.nodes.iter().all(|node| node.reports.is_empty()));
}

#[test]
fn a_killed_members_shards_move_after_a_lease_or_at_once_with_a_guard() {
    for (guarded, wait) in [(false, LEASE), (true, ms(0))] {
        let mut world = group(4, &Spec { guarded, ..Spec::member() });
        world.crash(0);
        if !guarded {
            world.expect(LEASE - secs(2), &[0, 3, 3, 3]);
        }
        world.expect(wait.min(secs(2)) + SOON, &[0, 4, 4, 4]);
        world.expect(LEASE + SOON, &[0, 4, 4, 4]);
        assert_eq!((world.terms.len(), world.server.objects.len()), (3, 4));
    }
}

#[test]
fn one_slow_drain_holds_up_no_other_shard() {
    for act in [Act::Pause, Act::Shutdown] {
        let mut world = group(1, &Spec { odd_drain: Some(secs(18)), ..Spec::member() });
        world.add(Spec::member());
        world.run(secs(1));
        world.command(0, act);
        world.expect(SOON, &[0, 6]);
        world.expect(secs(17), &[0, 6]);
        world.expect(secs(1), &[0, 12]);
    }
}

#[test]
fn overdue_work_keeps_its_shard_until_it_stops() {
    for (rolling, is_shut_down) in [(false, false), (true, false), (true, true)] {
        let spec = Spec { count: 2, rolling, ..Spec::member() };
        let mut world = group(1, &Spec { odd_drain: Some(secs(900)), ..spec.clone() });
        world.add(spec);
        world.run(LEASE);
        if is_shut_down {
            world.command(0, Act::Shutdown);
        }
        let moved = usize::from(is_shut_down);
        world.expect(secs(900) - SOON, &[1 - moved, moved]);
        world.expect(SOON * 2, &[1 - moved, 1 + moved]);
        assert!(matches!(&world.nodes[0].reports[..], [warning] if warning.contains("shard 1 after 20s")));
    }
}

#[test]
fn after_an_outage_one_shards_stuck_work_keeps_a_member_from_no_other() {
    let mut world = group(1, &Spec { count: 2, rolling: true, odd_drain: Some(secs(900)), ..Spec::member() });
    world.nodes[0].cut_until = world.now + secs(12);
    world.expect(secs(12), &[0]);
    world.expect(secs(20), &[1]);
    world.expect(secs(900), &[2]);
}

#[test]
fn a_member_that_only_asks_keeps_the_next_owner_out_for_the_margin() {
    for act in [Act::Shutdown, Act::Pause] {
        let mut world = group(1, &Spec { only_asks: true, rolling: true, ..Spec::member() });
        world.add(Spec { rolling: true, ..Spec::member() });
        world.run(secs(9));
        world.command(0, act);
        world.run(SOON);
        assert_eq!(world.nodes[0].finished.is_some(), matches!(act, Act::Shutdown));
        world.expect(secs(5) - SOON * 2, &[0, 0]);
        world.expect(SOON * 2, &[0, 12]);
    }
}

#[test]
fn a_shard_past_its_drain_limit_expires_alone_and_moves_a_lease_later() {
    let drain_limit = Some(secs(20));
    let mut world = group(1, &Spec { count: 2, odd_drain: Some(secs(900)), drain_limit, ..Spec::member() });
    world.add(Spec { count: 2, ..Spec::member() });
    world.expect(LEASE + secs(20) + LEASE - SOON, &[1, 0]);
    world.expect(SOON * 2, &[1, 1]);
    assert!(matches!(world.stops[..], [(_, 0, StopReason::Yielded, 1)]));
    assert!(world.nodes[0].reports[0].contains("shard 1 after the drain limit"));
}

#[test]
fn a_paused_member_has_nothing_until_it_resumes() {
    let mut world = group(3, &Spec::member());
    world.command(1, Act::Pause);
    world.expect(SOON, &[6, 0, 6]);
    world.expect(secs(100), &[6, 0, 6]);
    world.command(1, Act::Resume);
    world.expect(SOON, &[4, 4, 4]);
}

#[test]
fn with_a_cap_of_one_the_members_take_turns() {
    let mut world = group(5, &Spec { count: 2, cap: 1, ..Spec::member() });
    for round in 0..10 {
        let holds = |node: &usize| world.nodes[*node].work.iter().any(|work| work.slot == round % 2);
        let node = (0..5).find(holds).unwrap();
        world.command(node, Act::Finish(round % 2, world.nodes[node].work[0].term));
        world.run(SOON);
        assert_eq!(world.shares().iter().sum::<usize>(), 2);
    }
    let turns = |node| world.terms.iter().filter(|gain| gain.1 == node).count();
    assert_eq!([0, 1, 2, 3, 4].map(turns), [2; 5]);
}

#[test]
fn another_count_is_refused_while_the_group_lives_and_not_after() {
    let mut world = group(2, &Spec::member());
    let late = world.add(Spec { count: 8, ..Spec::member() });
    world.expect(secs(3), &[6, 6, 0]);
    let refusal = world.nodes[late].finished.clone().unwrap().unwrap_err().to_string();
    assert!(refusal.contains("given 8 shards") && refusal.contains("has 12"), "{refusal}");
    assert!(world.stops.is_empty() && world.server.objects.len() == 3);

    world.crash(0);
    world.command(1, Act::Shutdown);
    world.run(SOON);
    world.boot(late);
    world.expect(LEASE - SOON, &[0, 0, 0]);
    world.expect(SOON * 2, &[0, 0, 8]);
}

#[test]
fn tampering_with_the_table_costs_no_shard_and_a_newcomer_takes_none() {
    for edit in TABLE_EDITS {
        let mut world = group(1, &Spec::member());
        world.nodes[0].cut_until = world.now + secs(5);
        world.tamper_with(TABLE, edit);
        world.add(Spec::member());
        world.expect(secs(14), &[12, 0]);
        world.expect(secs(20), &[6, 6]);
        assert_eq!(world.stops.len(), 6);
    }
}

#[test]
fn a_newcomer_waits_out_a_member_whose_lease_was_tampered_with() {
    for (edit, lands_again) in LEASE_EDITS.map(|edit| (edit, false)).into_iter().chain([(None, true)]) {
        let mut world = group(1, &Spec::member());
        world.nodes[0].cut_until = world.now + secs(40);
        world.tamper_with(world.lease_of(0), edit);
        if lands_again {
            world.repeat_creation(world.lease_of(0));
        }
        world.add(Spec::member());
        world.expect(secs(5), &[12, 0]);
        world.expect(secs(10) + SOON, &[0, 12]);
        assert!(world.nodes[1].reports[0].starts_with("no shard can be gained"));
        world.expect(secs(90), &[6, 6]);
    }
}

#[test]
fn a_member_that_sees_its_lease_tampered_with_stops_at_once() {
    for edit in LEASE_EDITS {
        let mut world = group(2, &Spec::member());
        world.tamper_with(world.lease_of(0), edit);
        world.run(ms(4));
        assert!(
            world.stops.len() == 6 && world.stops.iter().all(|loss| loss.1 == 0 && !loss.2.is_voluntary())
        );
        world.expect(secs(60), &[6, 6]);
    }
}

#[test]
fn a_lost_request_or_a_silent_watch_costs_no_shard() {
    let mut world = group(3, &Spec::member());
    for node in 0..3 {
        world.nodes[node].lose_next_request = true;
        world.break_watches(node, true);
    }
    world.expect(secs(7), &[4, 4, 4]);
    world.command(0, Act::Shutdown);
    world.expect(SOON, &[0, 6, 6]);
    assert_eq!(world.stops.len(), 4);
}

#[test]
fn after_an_outage_each_member_has_its_shards_again() {
    let mut world = group(3, &Spec::member());
    world.server.refusal = Some(Error::other("server down"));
    for node in 0..3 {
        world.break_watches(node, false);
    }
    world.expect(secs(60), &[0, 0, 0]);
    world.server.refusal = None;
    world.expect(secs(15), &[4, 4, 4]);
    assert_eq!(world.terms.len(), 12);
    assert!(world.nodes.iter().all(|node| node.reports[0].contains("server down")));
    assert!(world.nodes.iter().all(|node| node.reports.last().unwrap() == "recovered"));
}

#[test]
fn at_rest_a_member_only_renews() {
    let mut world = group(4, &Spec { count: 100, cap: 100, ..Spec::member() });
    world.nodes[0].requests = 0;
    world.expect(secs(60), &[25; 4]);
    assert_eq!(world.nodes[0].requests, 30);
}

#[test]
fn members_that_live_for_less_than_a_lease_leave_no_pile() {
    let mut world = group(1, &Spec::member());
    for _ in 0..100 {
        world.command(0, Act::Shutdown);
        world.run(SOON);
        world.boot(0);
        world.expect(secs(3), &[12]);
    }
    assert!(world.server.objects.len() <= 8);
}

#[test]
fn a_silent_watch_is_found_out_before_we_have_joined() {
    let mut world = group(1, &Spec { count: 5, ..Spec::member() });
    world.crash(0);
    world.add(Spec::member());
    world.run(SOON);
    world.break_watches(1, true);
    world.expect(LEASE * 2, &[0, 12]);
}

#[test]
fn no_shard_waits_for_a_member_that_renews_but_cannot_list() {
    let mut world = group(1, &Spec::member());
    let blind = world.add(Spec::member());
    world.run(secs(1));
    world.nodes[blind].loses_lists = true;
    world.break_watches(blind, false);
    world.expect(LEASE + SOON, &[12, 0]);
    world.nodes[blind].loses_lists = false;
    world.expect(LEASE * 2, &[6, 6]);
}

#[test]
fn the_table_keeps_a_deleted_member_for_the_longer_of_two_leases() {
    let slow = Spec { timing: Timing::new(secs(60), secs(40), secs(2)).unwrap(), ..Spec::member() };
    let mut world = group(1, &slow);
    world.add(Spec { cap: 0, ..Spec::member() });
    world.run(secs(1));
    world.nodes[0].cut_until = world.now + secs(100);
    world.tamper_with(world.lease_of(0), None);
    world.run(LEASE + secs(1));
    world.add(slow);
    world.expect(secs(1), &[12, 0, 0]);
}

#[test]
fn a_member_that_resumes_goes_to_the_back_of_the_queue() {
    let spec = Spec { count: 1, cap: 1, ..Spec::member() };
    let mut world = group(1, &spec);
    for _ in 0..2 {
        world.add(spec.clone());
        world.run(LEASE * 2);
    }
    world.command(0, Act::Pause);
    world.expect(SOON, &[0, 1, 0]);
    world.command(0, Act::Resume);
    world.expect(SOON, &[0, 1, 0]);
    world.command(1, Act::Pause);
    world.expect(SOON, &[0, 0, 1]);
}

#[test]
fn a_crash_loop_keeps_no_shard_from_the_healthy_and_leaves_no_pile() {
    let timing = Timing::new(secs(3), secs(2), ms(400)).unwrap();
    let mut world = group(3, &Spec { timing, ..Spec::member() });
    for node in &mut world.nodes {
        node.reports.clear();
    }
    let mut ownerless = Duration::ZERO;
    for step in 0..600 {
        if step % 10 == 0 {
            world.boot(0);
        }
        world.run(ms(100));
        ownerless += if world.shares().iter().sum::<usize>() < 12 { ms(100) } else { ms(0) };
    }
    // A young incarnation may be given the first one's shards. It is the only one that is.
    assert!(ownerless <= secs(3) * 2 + ms(1200), "{ownerless:?}");
    world.expect(ms(0), &[0, 6, 6]);
    assert!(world.server.objects.len() <= 3 + 8, "{}", world.server.objects.len());
    assert!(world.stops.is_empty());
}

#[test]
fn shards_that_were_kept_for_a_newcomer_who_died_are_taken_with_a_warning() {
    let mut world = group(2, &Spec::member());
    world.add(Spec::member());
    world.run(secs(1));
    world.crash(2);
    world.command(0, Act::Shutdown);
    world.expect(secs(4) - SOON, &[0, 6, 0]);
    world.expect(SOON * 2, &[0, 12, 0]);
    assert!(
        matches!(&world.nodes[1].reports[..], [report] if report.starts_with("6 of the shards had no owner"))
    );
}

#[test]
fn a_member_that_keeps_losing_its_membership_takes_no_shard_from_the_others() {
    let mut world = group(2, &Spec::member());
    world.nodes[0].lag = ms(2900);
    world.expect(secs(300), &[0, 12]);
    assert!(world.stops.iter().all(|loss| loss.1 == 0));
}

#[test]
fn a_lease_that_cannot_be_removed_or_taken_holds_up_no_other() {
    for has_finalizer in [true, false] {
        let mut world = group(4, &Spec::member());
        let stuck = (0..3).map(|node| world.lease_of(node)).min().unwrap();
        if has_finalizer {
            world.edit(stuck, |json| json["metadata"]["finalizers"] = ["a.b/c"].into());
        }
        world.server.read_only = Some(stuck).filter(|_| !has_finalizer);
        for node in 0..3 {
            world.crash(node);
        }
        world.expect(LEASE + secs(3), &[0, 0, 0, if has_finalizer { 12 } else { 9 }]);
        world.run(LEASE + secs(3));
        assert_eq!(world.server.objects.len(), 3);
        world.nodes[3].requests = 0;
        world.run(secs(60));
        assert!(!has_finalizer || world.nodes[3].requests == 30);
    }
}

#[test]
fn a_member_that_cannot_list_does_not_spin_on_the_leases_that_it_takes_for_expired() {
    let mut world = group(3, &Spec::member());
    world.nodes[0].loses_lists = true;
    world.break_watches(0, false);
    world.nodes[0].requests = 0;
    world.run(secs(60));
    assert!(world.violation.is_none() && world.nodes[0].requests < 120, "{}", world.nodes[0].requests);
}
