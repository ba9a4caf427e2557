//! Deputies, with a failover of 3 s and a ride-out of 3 minutes.

use super::*;
use crate::sim::server::LEASE;

/// Node 0 leads, and the others have been listed for a lease.
fn settled(specs: impl IntoIterator<Item = Spec>) -> Story {
    let mut story = Story::of(specs);
    story.run(secs(20));
    story
}

fn deputies(story: &Story) -> Vec<&str> {
    let listed = story.claim(LEASE).roster.iter().flat_map(|roster| &roster.listed);
    listed.map(|listing| &*listing.deputy.identity).collect()
}

#[test]
fn two_followers_are_listed_and_all_then_send_few_requests() {
    let mut story = settled([(); 5].map(|()| with_deputies()));
    assert_eq!((deputies(&story), story.claim(LEASE).seconds), (vec!["n1", "n2"], Some(300)));
    for node in &mut story.nodes {
        node.requests = 0;
    }
    story.run(secs(300));
    let requests: Vec<_> = story.nodes.iter().map(|node| node.requests).collect();
    assert!(requests[0] <= 31 && requests[1..].iter().all(|&count| count <= 5), "{requests:?}");
    assert!(story.nodes.iter().all(|node| node.reports.is_empty()));
}

#[test]
fn an_outage_is_told_once_with_the_ride_that_is_left_and_ends_the_term_only_after_that() {
    for (outage, stops) in [(180, vec![]), (201, vec![StopReason::Expired])] {
        let mut story = settled([with_deputies(), with_deputies()]);
        story.server.frozen_until = story.now + secs(outage);
        story.run(secs(outage + 20));
        let reports = &story.nodes[0].reports;
        assert!(reports[0].starts_with("degraded: the term goes on for up to 186 s more"), "{reports:?}");
        assert!(!reports[0].contains("raise the renew deadline"), "deputies make that advice needless");
        assert_eq!((&reports[1..], story.reasons()), (&["recovered".to_owned()][..], stops));
    }
}

/// The renewal that lands first after an outage may have been sent long before. The seed chooses which one that is.
#[test]
fn a_short_outage_costs_the_leader_no_deputy() {
    for seed in 0..40 {
        let mut story = settled([with_deputies(), with_deputies()]);
        story.run(secs(9)); // Until just before a renewal.
        let before = story.claim(LEASE).roster.clone();
        let outage = secs(8 + seed % 10);
        story.rng.seed(seed);
        story.server.frozen_until = story.now + outage;
        story.run(outage + secs(5));
        assert_eq!(story.claim(LEASE).roster, before, "seed {seed}");
    }
}

#[test]
fn once_no_deputy_is_left_a_crash_costs_the_usual_lease() {
    let mut story = settled([with_deputies(), with_deputies(), plain()]);
    story.crash(1);
    story.run(secs(2));
    assert_eq!((deputies(&story).len(), story.claim(LEASE).seconds), (0, Some(15)));
    story.crash(0);
    story.expect_term(2, 13_000..15_100);
}

#[test]
fn a_stranger_waits_out_the_long_lease() {
    let mut story = settled([with_deputies(), with_deputies(), plain()]);
    for node in [0, 1] {
        story.crash(node);
    }
    story.expect_term(2, 290_000..300_000);
}

#[test]
fn a_spare_follower_replaces_a_deputy() {
    let mut story = settled([(); 4].map(|()| with_deputies()));
    story.crash(1);
    story.run(secs(5));
    assert_eq!((deputies(&story), story.stops.len()), (vec!["n2", "n3"], 0));
}

#[test]
fn a_deputy_that_pauses_is_dismissed_and_comes_back() {
    let mut story = settled([with_deputies(), with_deputies()]);
    story.command(1, Act::Pause);
    story.run(ms(50));
    assert_eq!(deputies(&story), [""; 0]);
    story.command(1, Act::Resume);
    story.run(secs(20));
    story.crash(0);
    story.expect_term(1, 2600..3050);
}

#[test]
fn blocked_datagrams_cost_one_warning_and_a_rare_offer() {
    let mut story = Story::of([with_deputies()]);
    story.nodes[0].isolated_until = secs(1000);
    for _ in 0..2 {
        story.join(with_deputies());
    }
    story.run(secs(600));
    let reports: Vec<_> = story.nodes.iter().flat_map(|node| &node.reports).collect();
    assert!(reports.len() == 1 && reports[0].contains("allow UDP port 1 "), "{reports:?}");
    assert!(
        story.claim(LEASE).seconds == Some(15) && story.nodes[1].requests < 22,
        "{}",
        story.nodes[1].requests
    );
    story.crash(0);
    assert!(story.next_term().1 > secs(13));
}

#[test]
fn a_follower_on_the_leaders_node_is_not_listed() {
    let on = |node| Spec { node_name: Some(node), ..with_deputies() };
    assert_eq!(deputies(&settled([on("a"), on("a"), on("b")])), ["n2"]);
}

#[test]
fn a_leader_that_leaves_with_no_release_leaves_the_usual_lease() {
    for (spec, drains) in [
        (Spec { release: false, ..with_deputies() }, 0),
        (Spec { drain: secs(60), drain_limit: Some(secs(20)), ..with_deputies() }, 20),
    ] {
        let mut story = settled([spec, with_deputies()]);
        story.command(0, Act::Shutdown);
        story.expect_term(1, (drains + 15) * 1000..(drains + 15) * 1000 + 100);
        assert_eq!(story.outcome(0), Some(Outcome::LeftToExpire));
    }
}

#[test]
fn a_release_a_transfer_a_higher_priority_and_a_guard_are_as_quick_as_ever() {
    type Cause = fn(&mut Story);
    let moves: [(Cause, u128); 4] = [
        (|story| story.command(0, Act::Shutdown), 20),
        (|story| _ = story.add(Spec { transfer: Some(None), ..plain() }), 50),
        (|story| _ = story.add(Spec { priority: Some(1), ..with_deputies() }), 50),
        (|story| story.crash(0), 30),
    ];
    for (cause, millis) in moves {
        let mut story = settled([Spec { guarded: true, ..with_deputies() }, with_deputies()]);
        cause(&mut story);
        assert!(story.next_term().1.as_millis() < millis);
    }
}

#[test]
fn a_leader_whose_lease_is_deleted_makes_it_again_at_once() {
    let mut story = settled([with_deputies(), with_deputies()]);
    story.tamper(None);
    story.expect_term(0, 0..50);
}

#[test]
fn a_frozen_leader_whose_new_deputy_has_left_wakes_to_the_end_of_its_term() {
    let mut story = Story::of([with_deputies(), with_deputies()]);
    story.nodes[0].paused_until = story.now + secs(7);
    story.run(secs(4));
    story.command(1, Act::Shutdown);
    story.run(secs(4));
    assert_eq!(story.reasons(), [StopReason::Replaced]);
}

#[test]
fn a_short_pause_of_the_leader_costs_it_no_deputy() {
    let mut story = settled([with_deputies(), with_deputies()]);
    let before = story.claim(LEASE).roster.clone();
    story.nodes[0].paused_until = story.now + ms(1500);
    story.run(secs(5));
    assert_eq!((&story.claim(LEASE).roster, story.stops.len()), (&before, 0));
}

#[test]
fn a_leader_that_leaves_while_its_first_listing_is_on_its_way_leaves_the_usual_lease() {
    let mut story = Story::of([Spec { release: false, ..with_deputies() }]);
    story.nodes[0].lag = ms(100);
    story.add(with_deputies());
    story.run(ms(150));
    assert_eq!(story.claim(LEASE).seconds, Some(15));
    story.command(0, Act::Shutdown);
    story.run(secs(2));
    assert!(
        story.claim(LEASE).mark.as_ref().unwrap().ends_with("-left")
            && story.claim(LEASE).seconds == Some(15)
    );
}

#[test]
fn a_lease_of_many_renew_deadlines_keeps_its_term_and_outlives_a_deputy() {
    let timing = Timing::new(secs(120), secs(10), secs(2)).unwrap();
    let mut story = settled([(); 2].map(|()| Spec { timing, ..with_deputies() }));
    assert_eq!(deputies(&story), ["n1"]);
    story.crash(1);
    story.run(secs(20));
    assert_eq!(story.reasons(), []);
}

#[test]
fn a_deputy_that_is_replaced_just_after_the_leaders_crash_cuts_the_long_lease_short() {
    let mut story = settled([with_deputies(), with_deputies()]);
    story.crash(0);
    story.command(1, Act::Shutdown);
    story.join(with_deputies());
    story.expect_term(2, 0..15_000);
}

#[test]
fn deputies_that_pause_as_the_leader_crashes_take_over_when_they_resume() {
    let mut story = settled([(); 3].map(|()| with_deputies()));
    story.crash(0);
    for (act, span) in [(Act::Pause, secs(4)), (Act::Resume, secs(2))] {
        story.command(1, act);
        story.command(2, act);
        story.run(span);
    }
    assert_eq!(story.leaders().len(), 1);
}

#[test]
fn a_deputy_that_has_lost_the_server_is_dismissed_within_two_leases() {
    let mut story = settled([with_deputies(), with_deputies(), plain()]);
    story.nodes[1].cut_until = secs(1000);
    story.run(secs(30));
    assert_eq!((deputies(&story).len(), story.claim(LEASE).seconds), (0, Some(15)));
    story.crash(0);
    story.expect_term(2, 13_000..15_100);
}

#[test]
fn a_leader_that_restarts_in_its_own_pod_waits_only_the_usual_lease() {
    let mut story = settled([(); 3].map(|()| with_deputies()));
    for node in 0..3 {
        story.crash(node);
    }
    for node in 0..3 {
        story.boot(node);
    }
    story.expect_term(0, 15_000..15_100);
    assert_eq!(last_change(&story), r#""n0" (death)"#);
}

#[test]
fn the_leaders_address_in_another_pod_proves_nothing() {
    let mut story = settled([with_deputies(), with_deputies()]);
    story.crash(0);
    story.crash(1);
    story.nodes[0].spec.pod += 1;
    story.boot(0);
    story.run(secs(290));
    assert_eq!(story.leaders(), [0; 0]);
}

#[test]
fn a_handover_is_quick_again_a_lease_after_a_deletion() {
    let mut story = settled([with_deputies(), with_deputies(), plain()]);
    story.store(LEASE, None, true);
    story.run(secs(16));
    story.command(1, Act::Pause);
    story.command(0, Act::Shutdown);
    story.expect_term(2, 0..50);
}

#[test]
fn a_replica_with_a_longer_lease_waits_its_own_after_a_deletion() {
    let timing = Timing::new(secs(30), secs(20), secs(4)).unwrap();
    let mut story = settled([with_deputies(), with_deputies(), Spec { timing, ..plain() }]);
    story.store(LEASE, None, true);
    story.run(secs(16));
    story.command(1, Act::Pause);
    story.command(0, Act::Shutdown);
    story.expect_term(2, 14_000..14_100);
}

#[test]
fn one_deputy_of_two_may_die_as_the_server_stalls() {
    let mut story = settled([(); 3].map(|()| with_deputies()));
    story.crash(1);
    story.server.frozen_until = story.now + secs(3);
    story.run(secs(30));
    assert_eq!((deputies(&story), story.stops.len()), (vec!["n2"], 0));
}

#[test]
fn the_only_deputy_may_die_with_the_leaders_connections() {
    let mut story = settled([with_deputies(), with_deputies()]);
    story.crash(1);
    story.kill_connections(0);
    story.run(secs(30));
    assert_eq!((deputies(&story).len(), story.stops.len()), (0, 0));
}

#[test]
fn with_two_deputies_a_vote_keeps_the_failover_short() {
    let mut story = settled([(); 3].map(|()| with_deputies()));
    story.crash(0);
    let (_, took) = story.next_term();
    assert!(took < ms(3050), "{took:?}");
    assert_eq!(last_change(&story), r#""n0" (silence)"#);
}

fn last_change(story: &Story) -> String {
    story.claim(LEASE).after.as_ref().unwrap().to_string()
}

#[test]
fn without_deputies_too_the_record_says_why_the_lock_moved() {
    type Happen = fn(&mut Story);
    let cases: [(Happen, &str); 3] = [
        (|story| story.command(0, Act::Shutdown), r#""n0" (shutdown)"#),
        (|story| story.crash(0), r#""n0" (expiry)"#),
        (|story| story.store(LEASE, None, true), r#""n0" (deletion)"#),
    ];
    for (event, change) in cases {
        let mut story = settled([plain(), plain()]);
        event(&mut story);
        story.run(secs(40));
        assert_eq!(last_change(&story), change);
    }
}

#[test]
fn the_time_in_office_begins_anew_after_an_outage() {
    let mut story = settled([plain()]);
    let first = story.claim(LEASE).acquired.clone();
    story.server.frozen_until = story.now + secs(50);
    story.run(secs(70));
    assert_eq!(story.terms.len(), 2);
    assert!(story.claim(LEASE).acquired > first);
}

#[test]
fn a_restarted_leader_that_is_stopped_at_once_cuts_the_long_lease_short() {
    let mut story = settled([with_deputies(), with_deputies(), plain()]);
    story.crash(0);
    story.crash(1);
    story.boot(0);
    story.run(secs(2));
    story.command(0, Act::Shutdown);
    story.expect_term(2, 13_000..14_100);
}

#[test]
fn a_replica_whose_old_work_goes_on_is_no_deputy() {
    let mut story = settled([Spec { drain: secs(600), ..with_deputies() }, with_deputies(), plain()]);
    story.nodes[0].paused_until = story.now + secs(4);
    story.run(secs(30));
    assert_eq!((story.claim(LEASE).holder.as_str(), deputies(&story).len()), ("n1", 0));
}

#[test]
fn a_restart_waits_out_the_holder_that_its_predecessor_has_displaced() {
    let mut story = settled([with_deputies()]);
    story.crash(0);
    story.edit(LEASE, |json| {
        let text = &mut json["metadata"]["annotations"]["kube-elect/claim"];
        let mut claim: serde_json::Value = serde_json::from_str(text.as_str().unwrap()).unwrap();
        claim["waiting"] = true.into();
        claim["seconds"] = 60.into();
        *text = claim.to_string().into();
        json["spec"]["leaseDurationSeconds"] = 60.into();
    });
    assert!(story.claim(LEASE).waiting && story.claim(LEASE).roster.is_some());
    story.boot(0);
    story.expect_term(0, 60_000..60_100);
}

#[test]
fn after_a_deletion_a_stranger_waits_out_a_leader_that_rides_on() {
    let mut story = settled([with_deputies(), with_deputies(), plain()]);
    for node in [0, 1] {
        story.nodes[node].cut_until = secs(200);
    }
    story.store(LEASE, None, true);
    story.run(secs(100));
    assert_eq!(story.leaders(), [0]);
}

#[test]
fn so_does_a_deputy_that_has_missed_its_dismissal() {
    let mut story = settled([(); 3].map(|()| with_deputies()));
    story.nodes[1].cut_until = secs(40);
    story.nodes[1].isolated_until = secs(200);
    story.kill_connections(1);
    story.run(secs(10));
    assert_eq!(deputies(&story), ["n2"]);
    for node in [0, 2] {
        story.nodes[node].cut_until = secs(200);
    }
    story.store(LEASE, None, true);
    story.run(secs(120));
    assert_eq!(story.leaders(), [0]);
}
