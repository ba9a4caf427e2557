//! Seeded runs of one lock.

use super::faults::{COMMON, run_all, seeds, some_drain, some_drain_limit, some_timing};
use crate::format::record::Claim;
use crate::sim::node::Spec;
use crate::sim::server::{CONFIG_MAP, Key, LEASE};
use crate::sim::world::{Happening, World};
use crate::sim::{ms, secs};

#[derive(Clone, Copy, Debug, PartialEq)]
enum Kind {
    Plain,
    MultiLock,
    Priority,
    PriorityOnMultiLock,
    Coordinated,
    /// Coordinated, and the leader is told a wrong time.
    WrongDates,
    /// Now and then one request or reply is lost, which must cost nobody the lead.
    Mild,
}

/// In these runs, all that goes wrong is with one node.
const ONE_SICK: [Kind; 4] = [Kind::Plain, Kind::MultiLock, Kind::Priority, Kind::Coordinated];

fn run(seed: u64, trace: bool) -> World {
    use Kind::*;
    let mut world = World::new(seed, trace);
    let kinds = [
        Plain,
        Plain,
        Plain,
        MultiLock,
        MultiLock,
        Priority,
        Priority,
        PriorityOnMultiLock,
        Coordinated,
        WrongDates,
        Mild,
    ];
    let round = seed as usize / (kinds.len() + 2);
    let choice = seed as usize % (kinds.len() + 2);
    let kind = kinds.get(choice).copied().unwrap_or(ONE_SICK[round % ONE_SICK.len()]);
    world.log(format_args!("seed {seed}: {kind:?}"));
    if kind == WrongDates {
        wrong_dates(&mut world);
        return world;
    }
    cast(&mut world, kind);
    // A coordinating server decides by itself how long a sick favourite is waited for.
    if kind != Kind::Coordinated {
        world.after(ms(0), Happening::CheckVacancy);
    }
    if kind == Mild {
        mild_faults(&mut world);
        return world;
    } else if choice >= kinds.len() {
        world.sicken_one_node();
    }
    let choices = COMMON + if world.rng.u32(0..3) == 0 { 9 } else { 2 };
    world.inflict(choices, fault);
    // Long, because client-go knows no reservation and may beat a polling asker several times.
    world.calm_down(300, |world| {
        let rank = |node: usize| world.nodes.get(node).and_then(|node| node.spec.priority);
        match world.leaders()[..] {
            [leader] if kind == Coordinated => leader == 0,
            [leader] => rank(leader) == (0..world.nodes.len()).map(rank).max().flatten(),
            _ => false,
        }
    });
    world
}

fn cast(world: &mut World, kind: Kind) {
    let multi = matches!(kind, Kind::MultiLock | Kind::PriorityOnMultiLock);
    let ranked = matches!(kind, Kind::Priority | Kind::PriorityOnMultiLock);
    let with_go = kind != Kind::Coordinated && kind != Kind::Mild && world.rng.u32(0..3) == 0;
    // A fleet in migration mixes the multi-lock with one of its objects, never with both.
    let single = if with_go || !multi || world.rng.bool() { LEASE } else { CONFIG_MAP };
    // As far as guarantee 1 allows: 1.19 ÷ 0.81 is just under 15 ÷ 10. client-go has less room.
    let drift = if with_go || kind == Kind::Coordinated { 0.05 } else { 0.19 };
    let twins = kind != Kind::Coordinated && world.rng.u32(0..4) == 0;
    for index in 0..world.rng.usize(2..=4) {
        let rng = &mut world.rng;
        let twin = twins && index == 1;
        let spec = Spec {
            identity: format!("n{}", if twin { 0 } else { index }),
            timing: some_timing(rng),
            objects: if multi && (index == 0 || rng.bool()) { vec![CONFIG_MAP, LEASE] } else { vec![single] },
            rate: 1.0 + drift * f64::from(rng.i32(-1..=1)),
            drain: some_drain(rng),
            drain_limit: some_drain_limit(rng),
            priority: (ranked && rng.u32(0..4) > 0).then(|| rng.u32(1..=3)),
            coordinated: kind == Kind::Coordinated,
            may_watch: rng.u32(0..4) > 0,
            release: rng.u32(0..5) > 0,
            reclaim: !twins && rng.bool(),
            uses_run: rng.bool(),
            guarded: kind != Kind::Coordinated && rng.bool(),
            ..Spec::default()
        };
        let identity = &spec.identity;
        let timing = spec.timing;
        let rate = spec.rate;
        world.log(format_args!(
            "n{index} is {identity} on {:?}, {timing:?}, rate {rate}, priority {:?}",
            spec.objects, spec.priority
        ));
        world.add(spec);
    }
    if with_go {
        let lease = [15, 45][world.rng.usize(..2)];
        world.add_go(lease);
    }
    if kind == Kind::Coordinated {
        world.after(ms(0), Happening::Coordinate);
    }
}

fn mild_faults(world: &mut World) {
    for _ in 0..3 {
        let gap = secs(25) + world.up_to(secs(4));
        world.run(gap);
        for node in &mut world.nodes {
            *(if world.rng.bool() { &mut node.lose_next_request } else { &mut node.lose_next_reply }) = true;
        }
    }
    world.run(secs(25));
    let terms = world.terms.len();
    let stops = world.stops.len();
    world.check(
        9,
        (terms, stops) == (1, 0),
        format_args!("single losses led to {terms} terms and {stops} stops"),
    );
    let alarm = world.nodes.iter().flat_map(|node| &node.reports).any(|report| report.contains("at risk"));
    world.check(9, !alarm, format_args!("a single loss was said to put the term at risk"));
}

/// Wrongly dated successes make the server take the Lease
/// from a live leader, whose dead watch does not tell it so.
fn wrong_dates(world: &mut World) {
    for index in 0..world.rng.usize(2..=3) {
        world.add(Spec { identity: format!("n{index}"), coordinated: true, ..Spec::default() });
    }
    world.after(ms(0), Happening::Coordinate);
    world.checks.server_is_misled = true;
    let gap = secs(20) + world.up_to(secs(9));
    world.run(gap);
    // The server moves a Lease only away from a candidate that it no longer favours.
    world.server.read_only = Some(Key::Candidate(0));
    world.nodes[0].date_offset = -world.rng.i64(15..90);
    world.break_watches(0, true);
    let gap = world.up_to(secs(16));
    world.run(gap);
    world.nodes[0].cut_until = world.now + secs(20);
    world.run(secs(40));
}

pub fn fault(world: &mut World, choice: u32, node: usize) -> &'static str {
    let objects = world.nodes[node].objects();
    let object = objects[world.rng.usize(..objects.len())];
    match choice {
        0 => {
            let until = world.now + world.up_to(secs(35));
            if let Some(go) = &mut world.go {
                go.cut_until = until;
            }
            "client-go partition"
        }
        1 => {
            let to = world.rng.bool().then(|| format!("n{}", world.rng.usize(..4)));
            world.add(Spec { transfer: Some(to), objects, ..Spec::default() });
            "transfer"
        }
        2 | 3 => {
            if world.server.objects.contains_key(&object) {
                world.store(object, None, true);
            }
            "deletion"
        }
        6.. => world.back_up_or_restore(),
        _ => {
            let claim = Claim {
                holder: if choice == 4 { "intruder" } else { "" }.to_owned(),
                seconds: Some(45),
                renewed: crate::format::time::format_time(world.server_time()),
                ..Claim::default()
            };
            world.store(object, Some(&claim), true);
            "overwrite"
        }
    }
}

#[test]
fn never_two_leaders() {
    run_all(seeds(), true, run);
}
