//! Seeded runs of a lock with deputies: any faults for safety, and one fault at a time for what the term must survive.

use std::time::Duration;

use super::faults::{COMMON, run_all, seeds, some_drain, some_drain_limit, some_timing};
use crate::error::{Error, Kind};
use crate::format::roster::Listing;
use crate::sim::node::{Act, Spec};
use crate::sim::server::LEASE;
use crate::sim::world::{Happening, World};
use crate::sim::{ms, secs};

/// Some of the candidates are strangers, with no deputies of their own.
fn any_faults(seed: u64, trace: bool) -> World {
    let mut world = World::new(seed, trace);
    let with_go = world.rng.u8(..5) == 0;
    let ranked = world.rng.u8(..4) == 0;
    let twins = world.rng.u8(..4) == 0;
    for index in 0..world.rng.usize(2..=4) {
        let rng = &mut world.rng;
        let spec = Spec {
            identity: format!("n{}", if twins && index == 1 { 0 } else { index }),
            timing: some_timing(rng),
            rate: 1.0 + if with_go { 0.05 } else { 0.19 } * f64::from(rng.i32(-1..=1)),
            deputies: (index < 2 || rng.u8(..3) > 0).then(|| (secs(rng.u64(2..=6)), secs(rng.u64(..=20)))),
            drain: some_drain(rng),
            drain_limit: some_drain_limit(rng),
            priority: ranked.then(|| rng.u32(1..=2)),
            may_watch: rng.u8(..4) > 0,
            release: rng.u8(..5) > 0,
            reclaim: !twins && rng.bool(),
            guarded: rng.u8(..3) == 0,
            ..Spec::default()
        };
        world.log(format_args!("n{index} is {spec:?}"));
        world.add(spec);
    }
    if with_go {
        world.add_go(15);
    }
    world.run(secs(20));
    let choices = COMMON + if world.rng.u8(..5) == 0 { 20 } else { 14 };
    world.inflict(choices, fault);
    world.calm_down(300, |world| world.leaders().len() == 1);
    world
}

fn fault(world: &mut World, choice: u32, node: usize) -> &'static str {
    let until = world.now + world.up_to(secs(35));
    let listed = listed(world).into_iter().map(|listing| usize::from(listing.deputy.address.port()));
    let deputy = world.rng.choice(Vec::from_iter(listed)).unwrap_or(node);
    match choice {
        0..=1 => (world.nodes[node].isolated_until = until, "no datagrams").1,
        2..=3 => (world.nodes[deputy].isolated_until = until, "a deputy gets no datagrams").1,
        4 => {
            (
                world.nodes[deputy].isolated_until = world.now + world.up_to(secs(4)),
                "a deputy's link stutters",
            )
                .1
        }
        5 => (world.nodes[deputy].cut_until = until, "a deputy loses the server").1,
        6 => (world.network.disturbed = world.rng.u32(0..4) * 20, "datagrams are disturbed").1,
        7 => (world.server.frozen_until = until, "the server freezes").1,
        8 => (world.nodes[node].lose_next_reply = true, "a reply is lost").1,
        9..=10 => {
            world.nodes[node].cut_until = until;
            world.nodes[node].isolated_until = until;
            "a node is cut off from everything"
        }
        11 => {
            world.command(deputy, Act::Pause);
            let rest = world.up_to(secs(5));
            world.after(rest, Happening::Act(world.pid(deputy), Act::Resume));
            "a deputy pauses"
        }
        16.. => world.back_up_or_restore(),
        // A transfer, a partition of client-go, and in some runs a deletion.
        _ => super::lock::fault(world, choice - 12, node),
    }
}

fn listed(world: &World) -> Vec<Listing> {
    let roster = world.server.objects.get(&LEASE).and_then(|lease| lease.record.claim.roster.clone());
    roster.map(|roster| roster.listed.clone()).unwrap_or_default()
}

/// Node 0 leads, at the default timing, and its deputies have been listed for a lease.
fn one_fault(seed: u64, trace: bool) -> World {
    let mut world = World::new(seed, trace);
    let failover = [secs(3), secs(3), ms(500)][world.rng.usize(..3)];
    let count = world.rng.usize(2..=4);
    let ride_out = if seed.is_multiple_of(10) { secs(180) } else { secs(40) };
    for _ in 0..count {
        world.add(Spec { deputies: Some((failover, ride_out)), ..Spec::default() });
        world.run(ms(100));
    }
    let phase = secs(20) + world.up_to(secs(10));
    world.run(phase);
    let before = listed(&world);
    let choice = world.rng.u32(..14);
    let span = if world.rng.bool() { ride_out } else { world.up_to(ride_out) };
    let began = world.now;
    let until = world.now + span;
    let deputy = before.last().map_or(1, |it| it.deputy.address.port().into());
    world.log(format_args!("FAULT  {choice}: for {span:.1?}"));
    let refusal = |kind, retry_after: Option<u64>| {
        Some(Error::with_retry_after(kind, "no".into(), retry_after.map(secs)))
    };
    let mut successor_within = None::<Duration>;
    match choice {
        0 => world.server.frozen_until = until,
        1 => {
            for node in &mut world.nodes {
                node.cut_until = until;
            }
        }
        2 => world.server.refusal = refusal(Kind::Transient, None),
        3 => world.server.refusal = refusal(Kind::Transient, Some(world.rng.u64(1..300))),
        4 => world.server.refusal = refusal([Kind::Forbidden, Kind::Credentials][world.rng.usize(..2)], None),
        5 => world.crash(deputy),
        6 => world.nodes[deputy].paused_until = until,
        7 => world.nodes[deputy].isolated_until = until,
        8 => world.nodes[deputy].cut_until = until,
        9 => world.nodes[0].isolated_until = until,
        // A deputy that leaves in good order is no fault, even in an outage.
        10 => {
            world.server.frozen_until = until;
            let when = world.up_to(span);
            let act = [Act::Shutdown, Act::Pause][world.rng.usize(..2)];
            world.after(when, Happening::Act(world.pid(deputy), act));
        }
        11 => {
            world.nodes[0].cut_until = Duration::MAX / 2;
            successor_within = Some(secs(30));
        }
        _ => successor_within = Some((world.crash(0), failover + ms(30)).1),
    }
    world.run(successor_within.unwrap_or(span));
    world.server.refusal = None;
    let terms = world.terms.len();
    if successor_within.is_some() {
        world.check(
            13,
            terms == 2,
            format_args!("{terms} terms, {:.1?} after the leader was lost", world.now - began),
        );
        return world;
    }
    world.run(secs(45));
    let stops = world.stops.len();
    let after = listed(&world);
    world.check(
        13,
        stops == 0 && before.len() == (count - 1).min(2),
        format_args!("one fault has ended the term"),
    );
    world.check(
        13,
        choice > 4 || after == before,
        format_args!("an outage has cost the leader its deputies"),
    );
    world
}

/// Each run has thousands of pings, so these take only a part of the seeds.
fn one_seed_in(parts: u64) -> std::ops::Range<u64> {
    seeds().start..seeds().start + (seeds().count() as u64).div_ceil(parts)
}

#[test]
fn never_two_with_deputies() {
    run_all(one_seed_in(5), false, any_faults);
}

#[test]
fn no_single_fault_ends_a_term_with_deputies() {
    run_all(one_seed_in(20), false, one_fault);
}
