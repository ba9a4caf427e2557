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
