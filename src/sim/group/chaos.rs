//! Seeded runs: a random cast, a minute and a half of faults, then calm.

use serde_json::{Value, json};

use super::node::{Act, Spec};
use super::server::Request;
use super::world::{Happening, Message, World};
use crate::election::Command;
use crate::format::share::Name;
use crate::sim::server::Network;
use crate::sim::{ms, secs, seeds};
use crate::{Error, Timing};

#[derive(Clone, Copy, Debug, PartialEq)]
enum Kind {
    Plain,
    /// Some have another count.
    Mixed,
    TableTampering,
    LeaseTampering,
    BothTamperings,
    /// All that goes wrong is with one member.
    OneSick,
}

type Edit = Option<fn(&mut Value)>;

pub const TABLE_EDITS: [Edit; 4] = [
    None,
    Some(|json| json["metadata"]["annotations"]["kube-elect/table"] = "{}".into()),
    Some(|json| json["metadata"]["annotations"]["kube-elect/table"] = "[".into()),
    Some(|json| json["metadata"]["annotations"]["kube-elect/table"] = r#"{"00000000000000aa":9}"#.into()),
];

pub const LEASE_EDITS: [Edit; 6] = [
    None,
    Some(|json| json["metadata"]["labels"] = Value::Null),
    Some(|json| json["spec"]["holderIdentity"] = "".into()),
    Some(|json| {
        json["spec"]["holderIdentity"] = "".into();
        let note = &mut json["metadata"]["annotations"]["kube-elect/claim"];
        let mut fields: Value = serde_json::from_str(note.as_str().unwrap_or("{}")).unwrap();
        fields["holderIdentity"] = "".into();
        *note = fields.to_string().into();
    }),
    Some(|json| json["spec"]["leaseDurationSeconds"] = 1.into()),
    Some(|json| {
        let share = &mut json["metadata"]["annotations"]["kube-elect/share"];
        let mut fields: Value = serde_json::from_str(share.as_str().unwrap_or("{}")).unwrap();
        fields["shards"] = json!([]);
        *share = fields.to_string().into();
    }),
];

fn run(seed: u64, trace: bool) -> World {
    use Kind::*;
    let mut world = World::new(seed, trace);
    let kinds =
        [Plain, Plain, Plain, Mixed, TableTampering, LeaseTampering, LeaseTampering, BothTamperings, OneSick];
    let (kind, count) = (kinds[seed as usize % kinds.len()], world.rng.usize(1..=6));
    for index in 0..world.rng.usize(2..=4) {
        let (rng, drains) = (&mut world.rng, [ms(0), ms(0), secs(3), secs(16), secs(30)]);
        let timings = [
            Timing::default(),
            Timing::from_ttl(secs(8)).unwrap(),
            Timing::new(secs(30), secs(20), secs(4)).unwrap(),
        ];
        // What cannot be read is waited out for our own lease, so that must be no shorter than others'.
        let timing = if matches!(kind, LeaseTampering | BothTamperings) {
            timings[0]
        } else {
            timings[rng.usize(..3)]
        };
        let spec = Spec {
            count: count + usize::from(kind == Mixed && rng.bool()),
            cap: [1, 2, 9, 9, 9][rng.usize(..5)],
            timing,
            rate: 1.0 + 0.19 * f64::from(rng.i32(-1..=1)),
            drain: [drains[rng.usize(..5)], drains[rng.usize(..5)]],
            guarded: rng.bool(),
            may_watch: rng.u32(0..6) > 0,
        };
        world.log(format_args!("seed {seed}, {kind:?}: n{index} is {spec:?}"));
        world.add(spec);
    }
    world.after(ms(0), Happening::CheckVacancy);
    if kind == OneSick {
        one_sick_member(&mut world);
    }
    while world.now < secs(90) {
        let gap = world.up_to(secs(9));
        world.run(gap);
        fault(&mut world, kind);
    }
    calm(&mut world, count);
    world
}

fn one_sick_member(world: &mut World) {
    for node in &mut world.nodes {
        (node.spec.drain, node.spec.may_watch) = (node.spec.drain.map(|drain| drain.min(secs(3))), true);
    }
    world.run(secs(60));
    while world.now < secs(250) {
        let (until, period) = (world.now + world.up_to(secs(120)), ms(300) + world.up_to(secs(9)));
        let sickness = world.rng.u32(0..7);
        world.log(format_args!("FAULT  sickness {sickness}: n0, each {period:.1?} until {until:.1?}"));
        while world.now < until {
            world.vacancies.note_sick(0, world.now);
            match sickness {
                0 => world.boot(0),
                1 if world.nodes[0].member.is_some() => world.act(0, Act::Tell(Command::Shutdown)),
                1 => world.boot(0),
                2 => world.nodes[0].lag = period,
                // It comes back for a moment, just often enough to be heard of.
                3 => world.nodes[0].cut_until = world.now + period - world.up_to(ms(12)),
                4 => world.nodes[0].paused_until = world.now + period - world.up_to(ms(12)),
                // It dies at some step of joining.
                5 => {
                    world.boot(0);
                    let life = world.up_to(ms(30));
                    world.run(life);
                    world.crash(0);
                }
                _ => {
                    world.nodes[0].loses_lists = true;
                    world.break_watch(0, true);
                }
            }
            world.run(period);
        }
        (world.nodes[0].lag, world.nodes[0].loses_lists) = (ms(0), false);
    }
}

fn fault(world: &mut World, kind: Kind) {
    let (node, span, now) = (world.rng.usize(..world.nodes.len()), world.up_to(secs(35)), world.now);
    let later =
        |world: &mut World, act| world.after(span, Happening::To(world.pid(node), Message::Program(act)));
    let name = match world.rng.u32(0..19) {
        0 => {
            world.crash(node);
            world.after(span, Happening::Boot(node));
            "crash"
        }
        1 => {
            world.nodes[node].paused_until = now + span;
            "freeze"
        }
        2 | 3 => {
            world.nodes[node].cut_until = now + span;
            "partition"
        }
        4 => {
            world.act(node, Act::Tell(Command::Shutdown));
            world.after(span, Happening::Boot(node));
            "shutdown"
        }
        5 => {
            let work =
                world.rng.choice(&world.nodes[node].work).map(|work| Act::Finish(work.shard, work.term));
            work.into_iter().for_each(|act| world.act(node, act));
            "the work drops a term"
        }
        6 => {
            let silently = world.rng.bool();
            world.break_watch(node, silently);
            "broken watch"
        }
        7 => {
            world.nodes[node].wall_offset = world.rng.i64(-3_600_000_000..3_600_000_000);
            "wall clock jump"
        }
        8 | 9 => {
            let latency = [ms(2), ms(200), secs(2), secs(4)][world.rng.usize(..4)];
            world.network =
                Network { latency, lost: world.rng.u32(0..3) * 15, late: world.rng.u32(0..3) * 15 };
            "new weather"
        }
        10 => {
            world.server.refusal = (world.rng.u32(0..3) == 0).then(|| Error::other("server down"));
            "server trouble begins or ends"
        }
        11 => {
            let lease = world.rng.choice(Vec::from_iter(world.server.leases.keys().copied()));
            lease.map(|name| world.edit(name, |_| {}));
            "harmless edit"
        }
        12 => {
            (world.network, world.server.refusal) = Default::default();
            "fair weather"
        }
        13 => {
            world.nodes[node].next_stall = Some(span);
            let delay = world.up_to(span);
            world.after(delay, Happening::To(world.pid(node), Message::Program(Act::Look)));
            "the driver stalls"
        }
        14 => {
            world.act(node, Act::Tell(Command::Pause));
            later(world, Act::Tell(Command::Resume));
            "pause"
        }
        _ => tamper(world, kind, node),
    };
    world.vacancies.note_sick(node, now + span);
    world.log(format_args!("FAULT  {name}: n{node}, {span:.1?}"));
}

/// At the worst time: the owner hears nothing, and a newcomer arrives.
fn tamper(world: &mut World, kind: Kind, node: usize) -> &'static str {
    if matches!(kind, Kind::Plain | Kind::Mixed) {
        return "none";
    }
    let id = world.nodes[node].id;
    if world.rng.bool() {
        world.nodes[node].cut_until = world.now + secs(12);
    }
    if kind != Kind::LeaseTampering {
        let edit = TABLE_EDITS[world.rng.usize(..TABLE_EDITS.len())];
        world.tamper(Name::Table, edit);
    }
    if kind != Kind::TableTampering {
        let edit = LEASE_EDITS[world.rng.usize(..LEASE_EDITS.len() + 1).saturating_sub(1)];
        world.tamper(Name::Member(id), edit);
        if let Some(creation) = world.server.creations.get(&id).cloned().filter(|_| world.rng.bool()) {
            world.serve(None, Request::Write(Name::Member(id), creation));
        }
    }
    if world.rng.bool() {
        world.boot((node + 1) % world.nodes.len());
    }
    "tampering"
}

/// Once the faults stop, the shares become even and stay, and the Leases of the dead go.
fn calm(world: &mut World, count: usize) {
    world.log(format_args!("CALM"));
    (world.network, world.server.refusal) = Default::default();
    for node in 0..world.nodes.len() {
        let spec = &mut world.nodes[node].spec;
        spec.drain = spec.drain.map(|drain| drain.min(secs(16)));
        if std::mem::replace(&mut spec.count, count) != count {
            world.boot(node);
        }
        world.nodes[node].next_stall = None;
    }
    let (mut changes, mut rounds) = (0, 0);
    for _ in 0..60 {
        world.run(secs(6));
        for node in 0..world.nodes.len() {
            if world.nodes[node].member.is_none() {
                world.boot(node);
            }
        }
        let (shares, caps) = (world.shares(), Vec::from_iter(world.nodes.iter().map(|node| node.spec.cap)));
        let most = shares.iter().copied().max().unwrap();
        let is_even = shares.iter().sum::<usize>() == count.min(caps.iter().sum())
            && shares.iter().zip(&caps).all(|(&share, &cap)| share == cap || share + 1 >= most);
        let has_label = |json: &Value| !json["metadata"]["labels"].is_null();
        let leases =
            world.server.leases.values().filter(|lease| lease.object.as_deref().is_some_and(has_label));
        let is_tidy = leases.count() == world.nodes.len() + 1;
        let is_still = std::mem::replace(&mut changes, world.gains.len() + world.losses.len()) == changes;
        rounds = if is_even && is_tidy && is_still { rounds + 1 } else { 0 };
        if rounds == 3 {
            return;
        }
    }
    let shares = world.shares();
    world.check(9, false, format_args!("the group did not settle after the faults stopped: {shares:?}"));
}

/// A run costs several times what one of a lock does, so it takes a quarter of the seeds.
#[test]
fn never_two_owners() {
    let seeds = seeds().start..seeds().start + (seeds().count() as u64).div_ceil(4);
    let (mut terms, mut time, mut required) = (0, 0.0, 0.0);
    for seed in seeds.clone() {
        let world = run(seed, false);
        if let Some(violation) = world.violation {
            panic!("{}\nseed {seed} breaks {violation}", run(seed, true).story());
        }
        terms += world.gains.len();
        time += world.now.as_secs_f64();
        required += world.vacancies.in_force.as_secs_f64();
    }
    let required = 100.0 * required / time;
    println!(
        "seeds {seeds:?}: {terms} terms of shards, no violation; a prompt successor was required {required:.0}% of the time"
    );
    assert!(terms > 0 && (required > 5.0 || seeds.count() < 50));
}
