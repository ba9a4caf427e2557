use super::*;

#[test]
fn g1_a_crashed_leader_is_replaced_one_lease_after_its_last_renewal() {
    let mut story = Story::of([plain(), plain()]);
    story.run(ms(5010)); // A renewal was sent at 6.004 s.
    story.crash(0);
    story.expect_term(1, 14_990..15_020);
}

#[test]
fn g1_each_object_of_a_multi_lock_is_judged_by_its_own_record() {
    let mut story = Story::of([]);
    story.store(
        CONFIG_MAP,
        Some(&Claim::from_text(r#"{"holderIdentity":"","leaseDurationSeconds":1}"#)),
        false,
    );
    story.add_go(15);
    story.join(Spec { objects: vec![CONFIG_MAP, LEASE], ..plain() });
    story.run(secs(60));
    assert!(story.terms.is_empty() && story.claim(CONFIG_MAP).is_free());
}

#[test]
fn g1_half_a_multi_lock_is_no_term_and_is_given_back() {
    let mut story = Story::of([]);
    story.server.read_only = Some(LEASE);
    story.join(Spec { objects: vec![CONFIG_MAP, LEASE], ..plain() });
    assert_eq!(story.claim(CONFIG_MAP).holder, "n0");
    story.run(secs(10));
    assert!(story.terms.is_empty() && story.claim(CONFIG_MAP).is_free());
    story.server.read_only = None;
    story.expect_term(0, 14_000..15_000);
    assert_eq!(story.nodes[0].reports, ["degraded: read only", "recovered"]);
}

#[test]
fn g2_a_term_ends_one_deadline_after_its_last_write_was_sent() {
    let mut story = Story::of([]);
    story.network.latency = secs(1);
    story.join(plain());
    story.expect_term(0, 3500..4500);
    let sent = story.now - ms(2250); // A round trip is 2 to 2.5 s.
    story.nodes[0].cut_until = secs(100);
    story.run(secs(20));
    assert_eq!(story.reasons(), [StopReason::Expired]);
    // The renewal that left before the cut was never answered.
    assert!((story.stops[0].0 - sent).abs_diff(secs(10)) < ms(260));
}

#[test]
fn g2_a_pause_past_the_deadline_ends_the_term_though_the_record_is_still_ours() {
    let mut story = Story::of([plain()]);
    story.nodes[0].paused_until = secs(12);
    story.expect_term(0, 11_500..11_520);
    assert_eq!(story.reasons(), [StopReason::Expired]);
}

#[test]
fn g3_a_holder_expires_by_its_own_duration_whatever_its_times_and_labels_say() {
    let mut story = Story::of([]);
    let record = r#"{"holderIdentity":"x","leaseDurationSeconds":40,"renewTime":"1999-01-01T00:00:00Z"}"#;
    story.tamper(Some(record));
    story.join(plain());
    story.run(secs(30));
    story.edit(LEASE, |_| {});
    story.expect_term(0, 9500..9520);
}

#[test]
fn g3_an_unreadable_record_is_held_for_our_own_lease() {
    let mut story = Story::of([]);
    story.store(CONFIG_MAP, Some(&Claim::from_text("<html>")), false);
    story.join(Spec { priority: Some(9), objects: vec![CONFIG_MAP], ..plain() });
    story.expect_term(0, 14_500..14_520);
}

#[test]
fn g4_a_write_whose_reply_was_lost_is_recognised() {
    let mut story = Story::of([Spec { may_watch: false, ..plain() }]);
    for _ in 0..5 {
        story.nodes[0].lose_next_reply = true;
        story.run(secs(7));
    }
    assert_eq!((story.terms.len(), story.reasons()), (1, vec![]));
}

#[test]
fn g4_twins_do_not_both_lead_and_only_reclaim_skips_the_wait() {
    let twin = Spec { identity: "twin".to_owned(), ..plain() };
    let mut story = Story::of([twin.clone(), twin.clone()]);
    story.run(secs(40));
    assert_eq!(story.terms.len(), 1);
    story.crash(0);
    story.crash(1);
    story.add(Spec { reclaim: true, ..twin });
    story.expect_term(2, 0..20);
}

#[test]
fn g4_client_go_sees_renewals_while_our_wall_clock_stands_still() {
    let mut story = Story::of([plain()]);
    story.nodes[0].wall_is_stuck = true;
    story.add_go(15);
    story.run(secs(120));
    assert_eq!(story.leaders(), [0]);
}

#[test]
fn g4_client_go_sees_a_restart_in_the_same_name_and_the_same_second() {
    let mut story = Story::of([plain()]);
    story.nodes[0].wall_is_stuck = true;
    story.boot(0);
    story.run(secs(2));
    story.add_go(15);
    story.run(secs(60));
    assert_eq!((story.leaders(), story.claim(LEASE).transitions), (vec![0], 1));
}

#[test]
fn g5_the_lock_moves_when_the_work_has_stopped() {
    let mut story = Story::of([Spec { drain: secs(18), ..plain() }, plain()]);
    story.command(0, Act::Shutdown);
    story.expect_term(1, 18_000..18_015);
    assert_eq!(story.outcome(0), Some(Outcome::Released));
}

#[test]
fn g5_overdue_work_is_told_so_and_keeps_the_lock_until_it_stops() {
    for act in [Act::Shutdown, Act::Pause] {
        let mut story = Story::of([Spec { drain: secs(200), ..plain() }, plain()]);
        story.command(0, act);
        story.run(ms(19_900));
        assert!(story.nodes[0].has_time_left(story.now) && story.nodes[0].reports.is_empty());
        story.run(ms(200));
        assert!(!story.nodes[0].has_time_left(story.now));
        story.expect_term(1, 179_900..179_915);
        assert!(matches!(&story.nodes[0].reports[..], [warning] if warning.contains("term after 20s")));
    }
}

#[test]
fn g5_a_program_that_only_asks_keeps_its_successor_out_for_the_margin() {
    for act in [Act::Shutdown, Act::Pause, Act::StepDown] {
        for objects in [vec![LEASE], vec![CONFIG_MAP, LEASE]] {
            let follower = Spec { objects, ..plain() };
            let mut story = Story::of([Spec { only_asks: true, ..follower.clone() }, follower]);
            story.command(0, act);
            story.run(ms(100));
            assert_eq!(story.outcome(0), matches!(act, Act::Shutdown).then_some(Outcome::LeftToExpire));
            story.expect_term(1, 4900..4930);
        }
    }
}

#[test]
fn g6_an_edit_by_hand_lets_nobody_in_beside_a_leader_that_is_cut_off() {
    let edits: [fn(&mut serde_json::Value); 4] = [
        |lease| lease["spec"]["holderIdentity"] = "".into(),
        |lease| lease["spec"]["holderIdentity"] = serde_json::Value::Null,
        |lease| lease["spec"] = serde_json::json!({}),
        |lease| lease["spec"]["leaseDurationSeconds"] = 1.into(),
    ];
    for edit in edits {
        let mut story = Story::of([plain(), plain()]);
        story.nodes[0].cut_until = secs(999);
        story.edit(LEASE, edit);
        story.expect_term(1, 14_000..15_020);
    }
}

#[test]
fn g6_a_newcomer_can_tell_a_cleared_holder_from_a_release() {
    let mut story = Story::of([plain()]);
    story.nodes[0].cut_until = secs(999);
    story.edit(LEASE, |lease| lease["spec"]["holderIdentity"] = "".into());
    story.add(plain());
    story.expect_term(1, 15_000..15_020);
}

#[test]
fn g5_past_the_drain_limit_the_lock_is_left_to_expire() {
    let mut story = Story::of([Spec { drain: secs(99), drain_limit: Some(secs(20)), ..plain() }, plain()]);
    story.command(0, Act::Shutdown);
    story.expect_term(1, 33_000..35_020);
    assert_eq!(story.outcome(0), Some(Outcome::LeftToExpire));
}

#[test]
fn g5_shutdown_releases_a_claim_that_was_still_on_its_way() {
    let mut story = Story::of([]);
    story.network.latency = ms(400);
    story.join(Spec { may_watch: false, ..plain() });
    story.run(ms(600));
    story.command(0, Act::Shutdown);
    story.run(secs(3));
    assert!(story.terms.is_empty() && story.claim(LEASE).is_free());
}

#[test]
fn g5_stepping_down_lets_a_polling_follower_go_first() {
    let mut story = Story::of([plain(), Spec { may_watch: false, ..plain() }]);
    story.command(0, Act::StepDown);
    story.expect_term(1, 0..2500);
    story.run(ms(100));
    story.command(1, Act::Shutdown);
    story.expect_term(0, 0..15);
    story.command(0, Act::StepDown);
    story.expect_term(0, 6000..6020);
}

#[test]
fn a_follower_that_once_stepped_down_has_released_nothing() {
    for objects in [vec![LEASE], vec![CONFIG_MAP, LEASE]] {
        let mut story = Story::of([Spec { objects, ..plain() }, plain()]);
        story.command(0, Act::StepDown);
        story.expect_term(1, 0..20);
        story.run(secs(1));
        story.command(0, Act::Shutdown);
        assert_eq!(story.outcome(0), Some(Outcome::NotHeld));
    }
}

#[test]
fn g6_tampering_ends_the_term_at_once() {
    let mut story = Story::of([Spec { stop_on_loss: true, ..plain() }]);
    story.tamper(Some(r#"{"holderIdentity":"n0"}"#));
    story.run(ms(5));
    assert_eq!(story.reasons(), [StopReason::Replaced]);
    assert!(story.nodes[0].finished.clone().unwrap().unwrap_err().is_lost());
}

#[test]
fn g6_and_7_a_vanished_lock_is_waited_out_and_tokens_still_rise() {
    let mut story = Story::of([plain(), plain()]);
    story.nodes[0].cut_until = secs(100);
    story.tamper(None);
    story.expect_term(1, 15_000..15_020);
    assert!(story.terms[1].2 > story.terms[0].2);
    assert_eq!(story.claim(LEASE).transitions, 0);
}

#[test]
fn g9_a_slow_server_does_not_cost_the_lead() {
    let mut story = Story::of([Spec { may_watch: false, ..plain() }]);
    story.network.latency = ms(1900);
    story.run(secs(300));
    assert_eq!(story.reasons(), []);
}

#[test]
fn g9_a_lasting_fault_is_told_once_with_back_off_and_so_is_its_end() {
    let mut story = Story::of([]);
    story.server.refusal = Some(Error::new(Kind::Forbidden, "no"));
    story.join(plain());
    story.run(secs(120));
    assert!(story.nodes[0].requests < 40);
    story.server.refusal = None;
    story.expect_term(0, 0..5000);
    assert_eq!(story.nodes[0].reports, ["degraded: no", "recovered"]);
}

#[test]
fn g9_a_restarting_servers_refusals_are_not_believed() {
    let mut story = Story::of([plain(), plain()]);
    story.server.refusal = Some(Error::new(Kind::Forbidden, "not yet"));
    for node in [0, 1] {
        story.break_watches(node, false);
    }
    story.run(secs(2));
    story.server.refusal = None;
    story.run(secs(5));
    story.command(0, Act::Shutdown);
    story.expect_term(1, 0..15);
    assert!(story.nodes.iter().all(|node| node.reports.is_empty()));
}

#[test]
fn g9_a_term_is_said_to_be_at_risk_before_it_is_lost_and_once() {
    let mut story = Story::of([Spec { may_watch: false, ..plain() }]);
    story.run(secs(9));
    story.nodes[0].reports.clear();
    story.network.latency = ms(2700); // A write takes 5.4 to 6.75 s.
    while story.nodes[0].reports.is_empty() {
        story.run(ms(100));
        assert_eq!(story.reasons(), []);
    }
    story.run(secs(60));
    assert!(story.reasons().len() > 2);
    story.network.latency = ms(2);
    story.run(secs(30));
    let [risk, recovered] = &story.nodes[0].reports[..] else { panic!("{:?}", story.nodes[0].reports) };
    assert!(risk.contains("at risk") && risk.contains("answers slowly") && recovered == "recovered");
}

#[test]
fn g9_edits_that_keep_every_write_out_are_named_to_a_leader_and_to_a_newcomer() {
    for (leads, problem) in [(true, "at risk"), (false, "cannot be taken")] {
        let mut story = Story::of(leads.then(plain));
        story.network.latency = ms(75);
        if !leads {
            story.add(Spec { identity: "new".to_owned(), ..plain() });
        }
        for _ in 0..80 {
            story.edit(LEASE, |_| {});
            story.run(ms(100));
        }
        story.run(secs(9));
        let [risk, recovered] = &story.nodes[0].reports[..] else { panic!("{:?}", story.nodes[0].reports) };
        assert!(risk.contains(problem) && risk.contains("others edit") && recovered == "recovered");
        assert_eq!((story.reasons(), story.leaders()), (vec![], vec![0]));
    }
}

#[test]
fn g9_attempts_go_on_through_a_long_silence_within_eight_sockets() {
    for objects in [vec![LEASE], vec![CONFIG_MAP, LEASE]] {
        let timing = Timing::new(secs(900), secs(600), ms(100)).unwrap();
        let mut story = Story::of([Spec { timing, objects, ..plain() }]);
        story.nodes[0].cut_until = secs(300);
        story.run(secs(310));
        let renewed = parse_time(&story.claim(LEASE).renewed).unwrap();
        assert!(story.server_time() - renewed < 1_000_000 && story.reasons().is_empty());
    }
}

#[test]
fn g9_retry_after_is_honoured_but_never_costs_the_term() {
    let mut story = Story::of([plain()]);
    story.server.refusal = Some(Error::with_retry_after(Kind::Transient, "busy".to_owned(), Some(secs(60))));
    story.join(plain());
    story.run(secs(6));
    assert_eq!(story.nodes[0].requests, 4); // Read, watch, create and one renewal.
    story.server.refusal = None;
    story.run(secs(50));
    assert_eq!((story.reasons(), story.nodes[1].requests), (vec![], 1));
}

#[test]
fn a_steady_state_costs_one_request_for_each_renewal_and_one_a_minute_for_followers() {
    let mut story = Story::of([
        plain(),
        plain(),
        Spec { observer: true, ..plain() },
        Spec { may_watch: false, ..plain() },
    ]);
    story.run(secs(6)); // Until the refusal to watch is believed.
    for node in &mut story.nodes {
        node.requests = 0;
    }
    story.run(secs(60));
    let requests: Vec<_> = story.nodes.iter().map(|node| node.requests).collect();
    assert!(matches!(requests[..], [30, 1, 0, 26..=32]), "{requests:?}");
    assert_eq!(story.nodes[3].reports, ["polling"]);
}

#[test]
fn a_silently_dead_watch_is_found_and_replaced() {
    let mut story = Story::of([plain(), plain()]);
    story.break_watches(1, true);
    story.run(secs(14));
    story.command(0, Act::Shutdown);
    story.expect_term(1, 0..15);
}

#[test]
fn an_observer_never_writes() {
    let mut story = Story::of([Spec { observer: true, ..plain() }]);
    story.run(secs(100));
    assert_eq!(story.server.revision, 0);
}

#[test]
fn g9_a_followers_long_retry_after_does_not_cost_the_term_that_it_wins() {
    let mut story = Story::of([plain(), plain()]);
    story.run(ms(59_400));
    // Its read of each minute is told to stay away for five.
    story.server.refusal = Some(Error::with_retry_after(Kind::Transient, "busy".to_owned(), Some(secs(300))));
    story.run(ms(200));
    story.server.refusal = None;
    story.command(0, Act::Shutdown);
    story.expect_term(1, 0..15);
    // An edit that it does not hear of makes the next renewal conflict, so it has to read.
    story.run(secs(1));
    story.break_watches(1, true);
    story.edit(LEASE, |_| {});
    story.run(secs(30));
    assert_eq!(story.reasons(), [StopReason::Shutdown]);
}

#[test]
fn g9_a_long_retry_after_does_not_cost_the_release() {
    let mut story = Story::of([plain()]);
    story.server.refusal = Some(Error::with_retry_after(Kind::Transient, "busy".to_owned(), Some(secs(300))));
    story.run(secs(2));
    story.server.refusal = None;
    story.command(0, Act::Shutdown);
    story.run(secs(4));
    assert_eq!(story.outcome(0), Some(Outcome::Released));
}

#[test]
fn g9_a_passing_fault_costs_seconds_however_long_the_timing_is() {
    for silent in [false, true] {
        let mut story = Story::of([]);
        story.server.refusal = (!silent).then(|| Error::other("503"));
        let node = story.add(Spec {
            identity: "slow".to_owned(),
            timing: Timing::new(secs(3600), secs(1800), secs(900)).unwrap(),
            ..plain()
        });
        story.nodes[node].lose_next_request = silent;
        story.run(secs(1));
        story.server.refusal = None;
        story.expect_term(0, 0..2000);
    }
}

#[test]
fn g9_a_candidate_whose_claims_come_back_too_late_makes_way() {
    let mut story = Story::of([plain(), plain()]);
    story.nodes[0].lag = secs(6);
    story.expect_term(1, 10_000..45_000);
    story.run(secs(300));
    assert_eq!(story.leaders(), [1]);
}

#[test]
fn g9_a_recovery_is_told_only_after_a_request_has_succeeded() {
    let mut story = Story::of([Spec { uses_run: true, drain: secs(2), ..plain() }]);
    story.nodes[0].cut_until = secs(40);
    story.run(secs(39));
    assert!(
        matches!(&story.nodes[0].reports[..], [risk] if risk.contains("at risk")),
        "{:?}",
        story.nodes[0].reports
    );
    // Even an elector that no longer has a reason to ask anything finds out.
    story.command(0, Act::Pause);
    story.run(secs(20));
    assert_eq!(story.nodes[0].reports[1..], ["recovered"]);
}
