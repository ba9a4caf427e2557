use super::*;

fn candidate() -> Spec {
    Spec { coordinated: true, ..plain() }
}

fn elected(count: usize) -> Story {
    let mut story = Story::of(vec![candidate(); count]);
    story.after(ms(0), Happening::Coordinate);
    story.expect_term(0, 0..50);
    story
}

#[test]
fn a_slow_wall_clock_neither_loses_the_election_nor_the_lease() {
    let mut story = elected(2);
    for node in &mut story.nodes {
        node.wall_offset = -30_000_000;
    }
    story.run(secs(400));
    assert_eq!(story.reasons(), []);
    story.command(0, Act::Shutdown);
    story.expect_term(1, 0..1100);
    assert!(!story.server.objects.contains_key(&Key::Candidate(0)));
}

#[test]
fn stepping_down_withdraws_for_one_lease() {
    let mut story = elected(2);
    story.command(0, Act::StepDown);
    story.expect_term(1, 0..1100);
    story.expect_term(0, 14_000..17_000);
    assert_eq!(story.reasons(), [StopReason::SteppedDown, StopReason::Yielded]);
}

#[test]
fn a_record_left_in_our_name_is_waited_out_and_taken() {
    let mut story = elected(2);
    story.boot(0);
    story.expect_term(0, 15_000..15_030);
}

#[test]
fn the_date_of_an_error_does_not_move_our_clock() {
    let mut story = elected(2);
    story.server.error_date_offset = -60;
    story.server.refusal = Some(Error::other("503 from a proxy"));
    story.run(secs(3));
    story.server.refusal = None;
    let before = story.server.revision;
    while story.server.revision == before {
        story.run(ms(5));
    }
    let written = parse_time(&story.claim(LEASE).renewed).unwrap();
    assert!(written >= story.server_time() - 100_000, "{} µs slow", story.server_time() - written);
}

#[test]
fn a_holder_that_the_server_replaces_too_soon_is_waited_out() {
    let mut story = elected(2);
    story.run(ms(2100)); // Just after a renewal.
    story.nodes[0].cut_until = secs(100);
    let holder = "n1".to_owned();
    let renewed = format_time(story.server_time());
    story.store(LEASE, Some(&Claim { holder, renewed, seconds: Some(5), ..Claim::default() }), false);
    story.expect_term(1, 14_800..17_000);
}

#[test]
fn a_preference_for_a_candidate_that_has_left_keeps_nobody_out() {
    let mut story = Story::of([Spec { version: Some(9), drain: secs(10), ..candidate() }]);
    story.after(ms(0), Happening::Coordinate);
    story.expect_term(0, 0..50);
    story.join(candidate());
    story.run(secs(2));
    assert_eq!(story.reasons(), [StopReason::Yielded]);
    story.boot(0);
    story.command(1, Act::Shutdown);
    story.expect_term(0, 15_000..18_000);
}

#[test]
fn equal_versions_that_start_in_one_second_settle() {
    let mut story = Story::of([]);
    for index in 0..3 {
        story.add(Spec { identity: format!("n{index}"), version: Some(1), ..candidate() });
    }
    story.after(ms(0), Happening::Coordinate);
    story.run(secs(600));
    assert!(story.terms.len() <= 4 && story.leaders().len() == 1, "{} terms", story.terms.len());
}

#[test]
fn a_holder_that_yields_releases_however_slow_the_server_is() {
    for latency in (600..=1400).step_by(100) {
        let mut story = Story::of([Spec { version: Some(9), ..candidate() }]);
        story.after(ms(0), Happening::Coordinate);
        story.expect_term(0, 0..50);
        story.network.latency = ms(latency);
        story.join(candidate());
        story.expect_term(1, 0..25_000);
    }
}

#[test]
fn no_tie_with_the_holder_outlasts_the_first_seconds() {
    let mut story = Story::of([]);
    for index in 0..3 {
        story.add(Spec { identity: format!("n{index}"), version: Some(1), ..candidate() });
    }
    // The real server can go for minutes without another look, so this one elects only once.
    story.run(ms(100));
    let holder = "n1".to_owned();
    let renewed = format_time(story.server_time());
    story.store(LEASE, Some(&Claim { holder, renewed, seconds: Some(5), ..Claim::default() }), false);
    story.run(secs(3));
    let created = [0, 1, 2].map(|node| story.server.created[&Key::Candidate(node)].as_secs());
    assert!(created[1] < created[0].min(created[2]) && story.leaders() == [1], "{created:?}");
    assert_eq!(story.server.objects.range(Key::Candidate(0)..).count(), 3);
}

#[test]
fn a_favourite_in_a_crash_loop_does_not_keep_the_lease() {
    let mut story = elected(2);
    for _ in 0..7 {
        story.boot(0);
        story.run(secs(3));
    }
    assert!(story.terms.iter().any(|term| term.1 == 1));
}

#[test]
fn the_twin_of_the_holder_leaves_their_candidate_alone() {
    let mut story = Story::of(vec![Spec { identity: "n0".to_owned(), ..candidate() }; 2]);
    story.after(ms(0), Happening::Coordinate);
    story.run(secs(5));
    // On a real server the two have one candidate, which the holder would create again each time.
    assert_eq!((story.leaders().len(), story.server.objects.range(Key::Candidate(0)..).count()), (1, 2));
}
