//! Seeded runs of rollouts between a lock and two counts of shards, which overlap and are never finished.

use super::faults::{COMMON, run_all, seeds, some_drain, some_drain_limit, some_timing};
use crate::format::share::group_holder;
use crate::sim::node::{Act, Spec};
use crate::sim::secs;
use crate::sim::world::World;

#[derive(Clone, Copy, Debug, PartialEq)]
enum Kind {
    Ours,
    WithClientGo,
    /// There is no lock, and some members are not rolling, as those of a release.
    WithPlainMembers,
}

fn some_spec(rng: &mut fastrand::Rng, kind: Kind) -> Spec {
    let form = match [0, 2, 3][rng.usize(usize::from(kind == Kind::WithPlainMembers)..3)] {
        // With the holder's name of a group, and with priority, a lock's replica has every means to get past it.
        0 if rng.bool() => Spec { identity: group_holder(2), priority: Some(1), ..Spec::default() },
        0 => Spec { identity: format!("lock-{}", rng.u32(..)), ..Spec::default() },
        count => Spec { identity: "member".to_owned(), count, ..Spec::member() },
    };
    Spec {
        rolling: kind != Kind::WithPlainMembers || rng.bool(),
        timing: some_timing(rng),
        rate: 1.0 + 0.19 * f64::from(rng.i32(-1..=1)),
        drain: some_drain(rng),
        drain_limit: some_drain_limit(rng),
        ..form
    }
}

/// The members go on renewing their own Leases, but none can renew the group's claim. One of them is frozen shortly before
/// that claim stops covering its work, so only the deadline that its terms were given can end them.
fn blind_all_members(world: &mut World, frozen: usize) -> &'static str {
    let members = Vec::from_iter((0..world.nodes.len()).filter(|&node| world.nodes[node].spec.is_member()));
    for &node in &members {
        world.nodes[node].loses_lists = true;
        world.break_watches(node, true);
    }
    let deadline = world.nodes[frozen].spec.timing.renew_deadline();
    let until_frozen = deadline * 3 / 2 + world.up_to(deadline);
    world.run(until_frozen);
    world.nodes[frozen].paused_until = world.now + deadline * 2;
    world.run(deadline * 2);
    for node in members {
        world.nodes[node].loses_lists = false;
    }
    "no member can see the group"
}

fn run(seed: u64, trace: bool) -> World {
    let mut world = World::new(seed, trace);
    let kind = [Kind::Ours, Kind::Ours, Kind::WithClientGo, Kind::WithPlainMembers][seed as usize % 4];
    for index in 0..world.rng.usize(2..=4) {
        let spec = some_spec(&mut world.rng, kind);
        world.log(format_args!("seed {seed}, {kind:?}: n{index} is {spec:?}"));
        world.add(spec);
    }
    if kind == Kind::WithClientGo {
        world.run(secs(5));
        world.add_go(15);
    }
    world.inflict(COMMON + 8, |world, choice, node| {
        if choice == 0 && kind == Kind::WithClientGo {
            world.go.as_mut().unwrap().cut_until = world.now + secs(40);
            return "client-go is cut off";
        }
        if choice == 1 {
            return blind_all_members(world, node);
        }
        world.command(node, Act::Shutdown);
        let grace = [secs(0), secs(1), secs(20)][world.rng.usize(..3)];
        world.run(grace);
        world.crash(node);
        world.nodes[node].spec =
            Spec { rate: world.nodes[node].spec.rate, ..some_spec(&mut world.rng, kind) };
        world.log(format_args!("n{node} is now {:?}", world.nodes[node].spec.clone()));
        world.boot(node);
        "a rollout replaces it"
    });
    for node in 0..world.nodes.len() {
        if !std::mem::replace(&mut world.nodes[node].spec.rolling, true) {
            world.boot(node);
        }
    }
    // One form does all of its work.
    world.calm_down(60, |world| match world.leaders()[..] {
        [] => false,
        [usize::MAX] => true,
        [first, ..] => world.shares().iter().sum::<usize>() == world.nodes[first].spec.count,
    });
    world
}

/// A run costs several times what one of a lock does, so it takes an eighth of the seeds.
#[test]
fn never_two_forms() {
    run_all(seeds().start..seeds().start + (seeds().count() as u64).div_ceil(8), false, run);
}
