//! Two API servers behind a balancer that checks no health.

use super::*;
use crate::sim::balancer::Sickness;

/// Of 400 leaders or members whose own server falls sick for a minute, so many lose a term.
fn losses(spec: &Spec, sickness: Sickness) -> usize {
    let loses = |&seed: &u64| {
        let mut world = World::new(seed, false);
        world.add_server();
        world.add(spec.clone());
        let phase = secs(8) + world.up_to(secs(2));
        world.run(phase);
        let server = world.server_of(0).unwrap_or_default();
        world.sicken_server(server, sickness, secs(60));
        world.run(secs(50));
        assert_eq!(world.violation, None, "seed {seed}");
        !world.stops.is_empty()
    };
    (0..400).filter(loses).count()
}

#[test]
#[cfg_attr(debug_assertions, ignore = "slow without optimisation: tests/run runs it")]
fn one_sick_server_costs_hardly_any_leader_or_member_its_term() {
    for spec in [plain(), Spec { count: 1, ..rolling_member() }] {
        for (sickness, most) in
            [(Sickness::Frozen, 1), (Sickness::CutOff, 1), (Sickness::Lagging(secs(30)), 20)]
        {
            let lost = losses(&spec, sickness);
            println!("{sickness:?}, member {}: {lost} of 400", spec.is_member());
            assert!(lost <= most, "{sickness:?} cost {lost} terms, member: {}", spec.is_member());
        }
    }
}

/// A leader has several tries at each renewal, as long as it does not take the hung ones for a sign of load.
#[test]
#[cfg_attr(debug_assertions, ignore = "slow without optimisation: tests/run runs it")]
fn a_frozen_member_of_etcd_costs_hardly_any_leader_or_member_its_term() {
    for spec in [plain(), Spec { count: 1, ..rolling_member() }] {
        let loses = |&seed: &u64| {
            let mut world = World::new(seed, false);
            world.add(spec.clone());
            world.run(secs(8));
            world.sicken_server(0, Sickness::EtcdMemberFrozen, secs(30));
            world.run(secs(40));
            assert_eq!(world.violation, None, "seed {seed}");
            !world.stops.is_empty()
        };
        let lost = (0..200).filter(loses).count();
        assert!(lost <= 2, "{lost} of 200 terms were lost, member: {}", spec.is_member());
    }
}

#[test]
fn a_leader_makes_no_quick_further_attempts_on_servers_that_are_all_slow() {
    // The latency is of one way. With a quick server, a leader sends 30 requests a minute.
    for (latency, most_requests) in [(ms(1300), 30), (ms(1500), 60)] {
        let mut story = Story::of([plain()]);
        story.network.latency = latency;
        story.run(secs(30));
        story.nodes[0].requests = 0;
        story.run(secs(60));
        let requests = story.nodes[0].requests;
        assert!(requests <= most_requests && story.stops.is_empty(), "{latency:?}: {requests}");
    }
}
