use super::*;

fn ranked(priority: u32) -> Spec {
    Spec { priority: Some(priority), ..plain() }
}

#[test]
fn a_lower_holder_drains_and_releases_to_the_one_who_asked() {
    let mut story = Story::of([Spec { drain: secs(5), ..plain() }, plain()]);
    story.add(Spec { may_watch: false, ..ranked(1) });
    story.expect_term(2, 5000..7500);
    assert_eq!(story.reasons(), [StopReason::Yielded]);
}

#[test]
fn the_request_is_written_once_and_answered_in_milliseconds() {
    let mut story = Story::of([ranked(1)]);
    let before = story.server.revision;
    story.add(ranked(2));
    story.expect_term(1, 0..25);
    assert_eq!(story.server.revision - before, 3); // Request, release, claim.
}

#[test]
fn the_highest_of_three_ends_up_leading_in_any_order_and_equals_stay() {
    for order in [[1, 2, 3], [1, 3, 2], [2, 1, 3], [2, 3, 1], [3, 1, 2], [3, 2, 1]] {
        let mut story = Story::of(order.map(ranked));
        let terms = story.terms.len();
        story.join(ranked(3));
        story.run(secs(90));
        assert_eq!((order[story.leaders()[0]], story.terms.len()), (3, terms));
    }
}

#[test]
fn an_asker_that_dies_delays_the_others_by_one_lease() {
    let mut story = Story::of([Spec { drain: secs(1), ..plain() }, ranked(1)]);
    story.crash(1);
    story.expect_term(0, 15_500..15_550);
}

#[test]
fn two_rules_that_both_claim_to_be_higher_pause_between_turns() {
    let mut story = Story::of([1, 2].map(|key| Spec { arrogant: true, ..ranked(key) }));
    story.run(secs(150));
    assert!(story.terms.windows(3).all(|terms| terms[2].0 - terms[0].0 >= secs(15)));
    assert!(story.terms.len() > 3);
}

#[test]
fn an_object_reserved_for_one_who_does_not_use_it_keeps_no_later_asker_out() {
    let both = vec![CONFIG_MAP, LEASE];
    let one = vec![CONFIG_MAP];
    let story = Story::of(
        [(1, both.clone()), (2, one), (3, both)].map(|(rank, objects)| Spec { objects, ..ranked(rank) }),
    );
    assert_eq!(story.leaders(), [2]);
}

#[test]
fn a_long_drain_does_not_use_up_that_pause() {
    for drain in [secs(16), secs(30)] {
        let mut story = Story::of([1, 2].map(|key| Spec { arrogant: true, drain, ..ranked(key) }));
        story.run(secs(300));
        let lengths: Vec<_> =
            story.terms.iter().zip(&story.stops).skip(1).map(|(term, stop)| stop.0 - term.0).collect();
        assert!(lengths.len() > 2 && lengths.iter().all(|&length| length > secs(12)), "{lengths:?}");
    }
}

#[test]
fn client_go_is_displaced_and_waited_out_even_by_a_displacer_that_shuts_down() {
    let mut story = Story::of([]);
    story.add_go(40);
    story.join(ranked(1));
    assert_eq!((story.claim(LEASE).holder.as_str(), story.claim(LEASE).seconds), ("n0", Some(40)));
    story.expect_term(0, 39_500..39_520);
    story.run(secs(3));
    assert_eq!(story.claim(LEASE).seconds, Some(15));

    let mut story = Story::of([]);
    story.add_go(15);
    story.join(ranked(1));
    story.join(ranked(2));
    story.command(0, Act::Shutdown);
    story.run(secs(5));
    assert_eq!((story.claim(LEASE).holder.as_str(), story.outcome(0)), ("n0", Some(Outcome::LeftToExpire)));
}

#[test]
fn a_key_seen_under_an_earlier_holder_is_not_credited_to_the_next() {
    let istio = |holder: &str| {
        let holder = holder.to_owned();
        let key = Some("9".to_owned());
        Claim { holder, key, seconds: Some(15), ..Claim::default() }
    };
    let mut story = Story::of([]);
    story.store(LEASE, Some(&istio("istio")), false);
    story.join(ranked(1));
    assert_eq!(story.claim(LEASE).holder, "istio");
    story.store(LEASE, Some(&istio("plain-go")), false);
    story.run(ms(20));
    assert_eq!(story.claim(LEASE).holder, "n0");
}

#[test]
fn a_rule_that_could_not_be_run_is_asked_again() {
    let mut story = Story::of([ranked(1)]);
    story.add(Spec { identity: "n1".to_owned(), ..ranked(2) });
    story.nodes[1].rule_cannot_run = true;
    story.run(secs(5));
    story.nodes[1].rule_cannot_run = false;
    story.expect_term(1, 0..2050);
}
