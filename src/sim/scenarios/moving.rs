use super::*;

impl Story {
    fn transfer(&mut self, to: Option<&str>) -> usize {
        let objects = self.nodes[0].spec.objects.clone();
        self.add(Spec { transfer: Some(to.map(str::to_owned)), objects, ..plain() })
    }

    /// Runs until the caller is done. Empty if it succeeded.
    fn complaint(&mut self, caller: usize) -> String {
        while self.nodes[caller].finished.is_none() {
            assert!(self.now < secs(300));
            self.run(ms(5));
        }
        self.nodes[caller].finished.clone().unwrap().err().map(|error| error.to_string()).unwrap_or_default()
    }

    fn is_inviting(&self) -> bool {
        self.server.objects.values().any(|stored| stored.record.invitation.is_some())
    }
}

#[test]
fn g10_the_lead_moves_to_the_one_named_after_the_drain_and_back() {
    for objects in [vec![LEASE], vec![CONFIG_MAP, LEASE]] {
        let spec = Spec { objects, drain: secs(8), ..plain() };
        let mut story = Story::of(vec![spec; 3]);
        for (to, node) in [("n2", 2), ("n0", 0)] {
            let caller = story.transfer(Some(to));
            story.expect_term(node, 8000..8050);
            assert_eq!(story.complaint(caller), "");
            assert!(!story.is_inviting());
        }
        assert_eq!(story.reasons(), [StopReason::Yielded; 2]);
    }
}

#[test]
fn g10_with_no_name_any_other_gets_it_even_one_that_polls() {
    let mut story = Story::of([plain(), Spec { may_watch: false, ..plain() }]);
    let caller = story.transfer(None);
    story.expect_term(1, 0..5000);
    assert_eq!(story.complaint(caller), "");
}

#[test]
fn g10_a_wrong_dead_paused_or_outranked_candidate_leaves_the_leader_be() {
    let ranked = |priority| Spec { priority: Some(priority), ..plain() };
    let mut story = Story::of([ranked(2), ranked(2), ranked(2), ranked(1), plain()]);
    story.crash(1);
    story.command(2, Act::Pause);
    for to in [Some("typo"), Some("n1"), Some("n2"), Some("n3"), Some("n4"), None] {
        let caller = story.transfer(to);
        assert!(story.complaint(caller).ends_with("paused or outranked; \"n0\" still leads"));
        assert!(!story.is_inviting());
    }
    story.command(2, Act::Resume);
    story.run(secs(60));
    assert_eq!(story.reasons(), []);
}

#[test]
fn g10_the_one_named_leads_only_if_it_is_alive() {
    for (crashed, complaint) in [(false, ""), (true, "nobody took the lock within 30s")] {
        let mut story = Story::of([plain()]);
        if crashed {
            story.crash(0);
        }
        let caller = story.transfer(Some("n0"));
        assert_eq!(story.complaint(caller), complaint);
    }
}

#[test]
fn g10_client_go_is_left_alone() {
    let mut story = Story::of([]);
    story.add_go(15);
    story.join(plain());
    let caller = story.transfer(None);
    assert!(story.complaint(caller).contains("cannot be asked to yield"));
    assert_eq!(story.leaders(), [usize::MAX]);
}

#[test]
fn g10_a_dead_callers_invitation_moves_nothing() {
    let mut story = Story::of([plain(), plain(), plain()]);
    story.command(1, Act::Pause);
    story.nodes[2].cut_until = secs(60);
    story.break_watches(2, true);
    let caller = story.transfer(None);
    story.run(secs(2));
    story.crash(caller);
    story.run(secs(4));
    story.command(1, Act::Resume);
    story.join(plain());
    story.run(secs(120));
    assert!(story.is_inviting() && story.reasons().is_empty());
}

#[test]
fn g10_an_asker_that_pauses_or_shuts_down_takes_its_request_back() {
    for act in [Act::Pause, Act::Shutdown] {
        let mut story = Story::of([Spec { drain: secs(2), ..plain() }, plain(), plain()]);
        let caller = story.transfer(Some("n1"));
        story.run(secs(1));
        story.command(1, act);
        story.expect_term(2, 1000..1050);
        assert_eq!(story.complaint(caller), "the lock went to \"n2\"");
    }
}

#[test]
fn only_resume_undoes_a_pause() {
    let mut story = Story::of([Spec { drain: secs(3), uses_run: true, ..plain() }]);
    story.command(0, Act::Pause);
    story.run(secs(2));
    assert_eq!(story.claim(LEASE).holder, "n0");
    for act in [Act::Start, Act::StepDown, Act::Fail, Act::GiveUpTrying, Act::Start] {
        story.command(0, act);
        story.run(secs(60));
    }
    assert!(story.claim(LEASE).is_free() && story.terms.len() == 1);
    story.command(0, Act::Resume);
    story.expect_term(0, 0..20);
}

#[test]
fn an_address_goes_with_its_claim_and_is_never_our_own() {
    let mut story = Story::of([plain(), plain()]);
    let seen_by = |story: &Story, node: usize| {
        let (leader, _) = story.nodes[node].engine().overview(story.nodes[node].clock(story.now)).leader?;
        Some((leader.identity, leader.address.unwrap_or_default(), leader.is_us))
    };
    assert_eq!(seen_by(&story, 0), Some(("n0".into(), "address of n0".into(), true)));
    assert_eq!(seen_by(&story, 1), Some(("n0".into(), "address of n0".into(), false)));
    story.boot(0);
    story.run(secs(1));
    assert_eq!(seen_by(&story, 0), Some(("n0".into(), String::new(), false)));
    story.tamper(Some(r#"{"holderIdentity":"go"}"#));
    story.run(secs(1));
    assert_eq!(seen_by(&story, 1), Some(("go".into(), String::new(), false)));
}

#[test]
fn g10_a_holder_that_is_draining_is_not_said_to_lead() {
    let mut story = Story::of([Spec { drain: secs(10), ..plain() }, plain()]);
    story.transfer(Some("n1"));
    story.run(secs(1));
    let undo = story.transfer(Some("n0"));
    assert_eq!(story.complaint(undo), "the lock went to \"n1\"");
}

#[test]
fn g10_an_answer_at_the_last_moment_is_not_reported_as_none() {
    for wait in (5990..6030).step_by(2) {
        let mut story = Story::of([plain(), plain()]);
        story.command(1, Act::Pause);
        let caller = story.transfer(None);
        story.run(ms(wait));
        story.command(1, Act::Resume);
        let complaint = story.complaint(caller);
        story.run(secs(1));
        assert_eq!(complaint.is_empty(), story.leaders() == [1], "{wait}: {complaint}");
    }
}

#[test]
fn a_try_sees_life_in_a_renewal_but_not_in_a_first_read_or_a_drain() {
    let mut story = Story::of([Spec { drain: secs(9), ..plain() }, plain()]);
    let signs =
        |story: &Story, node: usize| story.nodes[node].engine().overview(Default::default()).signs_of_life;
    assert_eq!(signs(&story, 1), 0);
    story.run(ms(1500));
    assert_eq!(signs(&story, 1), 1);
    story.join(Spec { priority: Some(1), ..plain() });
    story.run(secs(8));
    assert_eq!(signs(&story, 2), 0);
}

#[test]
fn g10_no_invitations_cost_the_term_of_a_holder_whose_round_trip_is_under_a_quarter_of_its_deadline() {
    let timings = [
        Timing::default(),
        Timing::from_ttl(secs(8)).unwrap(),
        Timing::new(secs(90), secs(30), secs(10)).unwrap(),
    ];
    for (timing, may_watch) in timings.into_iter().flat_map(|timing| [(timing, true), (timing, false)]) {
        for percent in [36, 60, 85, 98] {
            let mut story = Story::of([Spec { timing, may_watch, ..plain() }]);
            story.nodes[0].lag = timing.renew_deadline() / 8 * percent / 100;
            // Callers come and go, and several are at it at once.
            for _ in 0..40 {
                story.transfer(Some("nobody"));
                let gap = story.up_to(secs(6));
                story.run(gap);
            }
            assert_eq!(story.reasons(), [], "{timing:?}, {may_watch}, {percent}%");
        }
    }
}

#[test]
fn g10_an_asker_that_keeps_changing_its_mind_does_not_cut_a_slow_holders_drain_short() {
    let mut story = Story::of([Spec { drain: secs(18), ..plain() }]);
    story.nodes[0].lag = ms(900);
    story.join(Spec { priority: Some(1), ..plain() });
    for act in [Act::Pause, Act::Resume].repeat(17) {
        story.command(1, act);
        story.run(ms(500));
        assert_eq!(story.leaders(), [0]);
    }
}

#[test]
fn g10_a_holder_that_seldom_renews_holds_up_neither_a_withdrawal_nor_the_next_transfer() {
    let slow = Spec { timing: Timing::new(secs(3600), secs(1800), secs(900)).unwrap(), ..plain() };
    let mut story = Story::of([slow.clone(), slow]);
    let caller = story.transfer(Some("typo"));
    assert!(story.complaint(caller).contains("did not answer"));
    story.transfer(Some("n1"));
    story.expect_term(1, 0..2100);
}

#[test]
fn g10_a_transfer_waits_for_the_renewals_of_a_holder_that_does_not_watch() {
    let timing = Timing::new(secs(150), secs(100), secs(20)).unwrap();
    let mut story = Story::of([Spec { timing, may_watch: false, ..plain() }, Spec { timing, ..plain() }]);
    let caller = story.transfer(Some("typo"));
    assert!(story.complaint(caller).contains("did not answer"));
    story.transfer(Some("n1"));
    story.expect_term(1, 0..45_000);
}
