use super::*;

fn guarded() -> Spec {
    Spec { guarded: true, ..plain() }
}

#[test]
fn g11_a_crashed_leader_is_replaced_at_once_and_a_dead_twin_frees_nothing() {
    for objects in [vec![LEASE], vec![CONFIG_MAP, LEASE]] {
        let mut story = Story::of(vec![Spec { identity: "twin".to_owned(), objects, ..guarded() }; 3]);
        story.crash(1);
        story.run(secs(30));
        assert_eq!(story.reasons(), []);
        story.crash(0);
        story.expect_term(2, 0..25);
    }
}

#[test]
fn g11_a_claim_that_lands_after_the_death_is_released_too() {
    let mut story = Story::of([]);
    story.network.latency = ms(400);
    story.join(guarded());
    story.run(ms(600));
    story.crash(0);
    story.run(ms(500));
    assert_eq!(story.claim(LEASE).holder, "n0");
    story.run(secs(3));
    assert!(story.claim(LEASE).is_free());
}

#[test]
fn g11_a_dead_displacers_embargo_still_runs() {
    let mut story = Story::of([]);
    story.add_go(40);
    story.join(Spec { priority: Some(1), ..guarded() });
    story.join(plain());
    story.go.as_mut().unwrap().cut_until = secs(900);
    story.crash(0);
    story.expect_term(1, 39_000..40_000);
}

#[test]
fn g11_a_request_to_yield_outlives_the_holder() {
    let mut story = Story::of([Spec { drain: secs(9), ..guarded() }, plain()]);
    story.join(Spec { priority: Some(1), may_watch: false, ..plain() });
    story.crash(0);
    story.expect_term(2, 0..2500);
}
