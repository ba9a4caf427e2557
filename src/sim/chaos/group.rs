//! Seeded runs of a group.

use serde_json::{Value, json};

use super::faults::{COMMON, run_all, seeds, some_drain, some_drain_limit, some_timing};
use crate::Timing;
use crate::sim::node::Spec;
use crate::sim::server::TABLE;
use crate::sim::world::{Happening, World};
use crate::sim::{ms, secs};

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
    let kind = kinds[seed as usize % kinds.len()];
    let count = world.rng.usize(1..=6);
    for index in 0..world.rng.usize(2..=4) {
        let rng = &mut world.rng;
        let spec = Spec {
            count: count + usize::from(kind == Mixed && rng.bool()),
            cap: [1, 2, 9, 9, 9][rng.usize(..5)],
            // What cannot be read is waited out for our own lease, so that must be no shorter than others'.
            timing: if matches!(kind, LeaseTampering | BothTamperings) {
                Timing::default()
            } else {
                some_timing(rng)
            },
            rate: 1.0 + 0.19 * f64::from(rng.i32(-1..=1)),
            drain: some_drain(rng),
            drain_limit: some_drain_limit(rng),
            odd_drain: Some(some_drain(rng)),
            guarded: rng.bool(),
            may_watch: rng.u32(0..6) > 0,
            ..Spec::member()
        };
        world.log(format_args!("seed {seed}, {kind:?}: n{index} is {spec:?}"));
        world.add(spec);
    }
    world.after(ms(0), Happening::CheckVacancy);
    if kind == OneSick {
        world.sicken_one_node();
    }
    let choices = COMMON + if matches!(kind, Plain | Mixed) { 0 } else { 4 };
    world.inflict(choices, |world, _, node| tamper(world, kind, node));
    for node in 0..world.nodes.len() {
        if std::mem::replace(&mut world.nodes[node].spec.count, count) != count {
            world.boot(node);
        }
    }
    // The shares become even, and the Leases of the dead go.
    world.calm_down(60, |world| {
        let shares = world.shares();
        let caps = Vec::from_iter(world.nodes.iter().map(|node| node.spec.cap));
        let most = shares.iter().copied().max().unwrap();
        shares.iter().sum::<usize>() == count.min(caps.iter().sum())
            && shares.iter().zip(&caps).all(|(&share, &cap)| share == cap || share + 1 >= most)
            && world.server.group().len() == world.nodes.len() + 1
    });
    world
}

/// At the worst time: the owner hears nothing, and a newcomer arrives.
fn tamper(world: &mut World, kind: Kind, node: usize) -> &'static str {
    if kind == Kind::BothTamperings && world.rng.bool() {
        return world.back_up_or_restore();
    }
    let lease = world.nodes[node].objects()[0];
    if world.rng.bool() {
        world.nodes[node].cut_until = world.now + secs(12);
    }
    if kind != Kind::LeaseTampering {
        let edit = TABLE_EDITS[world.rng.usize(..TABLE_EDITS.len())];
        world.tamper_with(TABLE, edit);
    }
    if kind != Kind::TableTampering {
        let edit = LEASE_EDITS[world.rng.usize(..LEASE_EDITS.len() + 1).saturating_sub(1)];
        world.tamper_with(lease, edit);
        if world.rng.bool() {
            world.repeat_creation(lease);
        }
    }
    if world.rng.bool() {
        world.boot((node + 1) % world.nodes.len());
    }
    "tampering"
}

/// A run costs several times what one of a lock does, so it takes a quarter of the seeds.
#[test]
fn never_two_owners() {
    run_all(seeds().start..seeds().start + (seeds().count() as u64).div_ceil(4), true, run);
}
