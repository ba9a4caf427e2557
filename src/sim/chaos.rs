//! Seeded runs: a random cast, a minute and a half of faults, then calm.

use super::node::Spec;
use super::server::{CANDIDATES, CONFIG_MAP, LEASE, Network};
use super::world::{Act, Happening, Input, Pid, World};
use super::{ms, secs, seeds};
use crate::format::record::Claim;
use crate::{Error, Timing};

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
    let (round, choice) = (seed as usize / (kinds.len() + 2), seed as usize % (kinds.len() + 2));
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
        one_sick_node(&mut world);
    }
    let tamper = world.rng.u32(0..3) == 0;
    while world.now < secs(90) {
        let gap = world.up_to(secs(9));
        world.run(gap);
        fault(&mut world, tamper);
    }
    calm(&mut world, kind);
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
        let (rng, twin) = (&mut world.rng, twins && index == 1);
        let timings = [
            Timing::default(),
            Timing::default(),
            Timing::from_ttl(secs(8)).unwrap(),
            Timing::new(secs(30), secs(20), secs(4)).unwrap(),
        ];
        let spec = Spec {
            identity: format!("n{}", if twin { 0 } else { index }),
            timing: timings[rng.usize(..timings.len())],
            objects: if multi && (index == 0 || rng.bool()) { vec![CONFIG_MAP, LEASE] } else { vec![single] },
            rate: 1.0 + drift * f64::from(rng.i32(-1..=1)),
            drain: [ms(0), ms(0), secs(3), secs(16), secs(30)][rng.usize(..5)],
            priority: (ranked && rng.u32(0..4) > 0).then(|| rng.u32(1..=3)),
            coordinated: kind == Kind::Coordinated,
            may_watch: rng.u32(0..4) > 0,
            release: rng.u32(0..5) > 0,
            reclaim: !twins && rng.bool(),
            uses_run: rng.bool(),
            guarded: kind != Kind::Coordinated && rng.bool(),
            ..Spec::default()
        };
        let (identity, timing, rate) = (&spec.identity, spec.timing, spec.rate);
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

fn one_sick_node(world: &mut World) {
    world.nodes.iter_mut().for_each(|node| node.spec.drain = node.spec.drain.min(secs(3)));
    world.run(secs(50));
    let leader = world.leaders().into_iter().find(|&node| node < world.nodes.len());
    let node = leader.unwrap_or_default();
    while world.now < secs(250) {
        let (until, period) = (world.now + world.up_to(secs(120)), ms(300) + world.up_to(secs(9)));
        let sickness = world.rng.u32(0..6);
        world.log(format_args!("FAULT  sickness {sickness}: n{node}, each {period:.1?} until {until:.1?}"));
        while world.now < until {
            world.vacancies.note_sick(node, world.now);
            match sickness {
                0 => world.boot(node),
                1 if world.nodes[node].machine.is_some() => world.command(node, Act::Shutdown),
                1 => world.boot(node),
                2 => world.nodes[node].lag = period,
                // It comes back for a moment, just often enough to be heard of.
                3 => world.nodes[node].cut_until = world.now + period - world.up_to(ms(12)),
                4 => world.nodes[node].paused_until = world.now + period - world.up_to(ms(12)),
                // It dies at some step of starting.
                _ => {
                    world.boot(node);
                    let life = world.up_to(ms(12));
                    world.run(life);
                    world.crash(node);
                }
            }
            world.run(period);
        }
        world.nodes[node].lag = ms(0);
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
    let (terms, stops) = (world.terms.len(), world.stops.len());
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
    world.server.read_only = Some(CANDIDATES);
    world.nodes[0].date_offset = -world.rng.i64(15..90);
    world.break_watches(0, true);
    let gap = world.up_to(secs(16));
    world.run(gap);
    world.nodes[0].cut_until = world.now + secs(20);
    world.run(secs(40));
}

fn fault(world: &mut World, tamper: bool) {
    // Faults are aimed at the leader more often than chance would have it.
    let leader = world.leaders().into_iter().find(|&node| node < world.nodes.len() && world.rng.bool());
    let node = leader.unwrap_or_else(|| world.rng.usize(..world.nodes.len()));
    let (span, now) = (world.up_to(secs(35)), world.now);
    let objects = world.nodes[node].spec.objects.clone();
    let object = objects[world.rng.usize(..objects.len())];
    let name = match world.rng.u32(0..if tamper { 22 } else { 18 }) {
        0 => {
            world.crash(node);
            world.after(span, Happening::Boot(node));
            "crash"
        }
        1 => {
            world.nodes[node].paused_until = now + span;
            "pause"
        }
        2 | 3 => {
            world.nodes[node].cut_until = now + span;
            "partition"
        }
        4 => {
            world.command(node, Act::Shutdown);
            world.after(span, Happening::Boot(node));
            "shutdown"
        }
        5 => {
            world.command(node, Act::StepDown);
            "step down"
        }
        6 => {
            let silently = world.rng.bool();
            world.break_watches(node, silently);
            "broken watches"
        }
        7 => {
            world.nodes[node].wall_offset = world.rng.i64(-3_600_000_000..3_600_000_000);
            world.nodes[node].wall_is_stuck = world.rng.bool();
            "wall clock jump"
        }
        8 | 9 => {
            let latency = [ms(2), ms(200), secs(2), secs(4)][world.rng.usize(..4)];
            world.network =
                Network { latency, lost: world.rng.u32(0..3) * 15, late: world.rng.u32(0..3) * 15 };
            "new weather"
        }
        10 => {
            world.server.refusal = (world.rng.u32(0..4) == 0).then(|| Error::other("server down"));
            world.server.read_only = (world.rng.u32(0..3) == 0).then_some(object);
            world.server.error_date_offset = world.rng.i64(-90..90);
            "server trouble begins or ends"
        }
        11 => {
            if world.server.objects.contains_key(&object) {
                world.edit(object, |_| {});
            }
            "label edit"
        }
        12 => {
            world.go.iter_mut().for_each(|go| go.cut_until = now + span);
            "client-go partition"
        }
        13 => {
            (world.network, world.server.refusal, world.server.read_only) = Default::default();
            "fair weather"
        }
        14 => {
            let term = world.nodes[node].work.as_ref().map_or(0, |work| work.term);
            let act = if world.rng.bool() { Act::Finish { term } } else { Act::Fail };
            world.command(node, act);
            "the work ends or fails"
        }
        15 => {
            world.nodes[node].next_stall = Some(span);
            let (pid, delay) = (Pid { node, life: world.nodes[node].life }, world.up_to(span));
            let act = [Act::Look, Act::StepDown, Act::Fail][world.rng.usize(..3)];
            world.after(delay, Happening::To(pid, Input::Program(act)));
            "the driver stalls"
        }
        16 => {
            let (away, back) =
                if world.rng.bool() { (Act::Pause, Act::Resume) } else { (Act::GiveUpTrying, Act::Start) };
            world.command(node, away);
            world
                .after(span, Happening::To(Pid { node, life: world.nodes[node].life }, Input::Program(back)));
            "the program stays out"
        }
        17 => {
            let to = world.rng.bool().then(|| format!("n{}", world.rng.usize(..4)));
            world.add(Spec { transfer: Some(to), objects, ..Spec::default() });
            "transfer"
        }
        18 | 19 => {
            if world.server.objects.contains_key(&object) {
                world.store(object, None, true);
            }
            "deletion"
        }
        choice => {
            let claim = Claim {
                holder: if choice == 20 { "intruder" } else { "" }.to_owned(),
                seconds: Some(45),
                renewed: crate::format::time::format_time(world.server_time()),
                ..Claim::default()
            };
            world.store(object, Some(&claim), true);
            "overwrite"
        }
    };
    world.vacancies.note_sick(node, now + span);
    world.log(format_args!("FAULT  {name}: n{node}, object {object}, {span:.1?}"));
}

/// Once the faults stop, one leader appears, of the highest rank, and stays.
fn calm(world: &mut World, kind: Kind) {
    world.log(format_args!("CALM"));
    (world.network, world.server.refusal, world.server.read_only) = Default::default();
    // Work that overruns the drain limit is a fault too.
    world.nodes.iter_mut().for_each(|node| node.spec.drain = node.spec.drain.min(secs(16)));
    world.nodes.iter_mut().for_each(|node| node.next_stall = None);
    let mut settled = (0, Vec::new(), 0);
    // Long, because client-go knows no reservation and may beat a polling asker several times.
    for _ in 0..300 {
        world.run(secs(6));
        for node in 0..world.nodes.len() {
            if world.nodes[node].machine.is_none() && world.nodes[node].spec.transfer.is_none() {
                world.boot(node);
            }
        }
        let (leaders, changes) = (world.leaders(), world.terms.len() + world.stops.len());
        let rank = |node: usize| world.nodes.get(node).and_then(|node| node.spec.priority);
        let best = match leaders[..] {
            [leader] if kind == Kind::Coordinated => leader == 0,
            [leader] => rank(leader) == (0..world.nodes.len()).map(rank).max().flatten(),
            _ => false,
        };
        let rounds = if best && (changes, &leaders) == (settled.0, &settled.1) { settled.2 + 1 } else { 0 };
        if rounds == 4 {
            return;
        }
        settled = (changes, leaders, rounds);
    }
    world.check(9, false, format_args!("no lasting leader of the highest rank after the faults stopped"));
}

#[test]
fn never_two_leaders() {
    let seeds = seeds();
    let (mut terms, mut time, mut excused, mut required) = (0, 0.0, 0.0, 0.0);
    for seed in seeds.clone() {
        let world = run(seed, false);
        if let Some(violation) = world.violation {
            panic!("{}\nseed {seed} breaks {violation}", run(seed, true).story());
        }
        terms += world.terms.len();
        time += world.now.as_secs_f64();
        excused += world.checks.excused.as_secs_f64();
        required += world.vacancies.in_force.as_secs_f64();
    }
    let (checked, required) = (100.0 * (1.0 - excused / time), 100.0 * required / time);
    println!(
        "seeds {seeds:?}: {terms} terms, no violation; at most one leader was required {checked:.2}% of the time, \
         and a prompt successor {required:.0}%"
    );
    assert!(terms > 0 && ((checked > 99.0 && required > 10.0) || seeds.count() < 100));
}
