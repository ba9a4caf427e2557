//! Who should have which shards. Each member works this out alone from the same shares, so they agree, and
//! the answer stays the same while it is carried out. Like any policy, it can only ask.

use std::collections::BTreeSet;

use crate::format::share::Wish;

pub struct Seat<'a> {
    pub id: u64,
    pub shards: &'a BTreeSet<usize>,
    pub wish: Wish,
}

#[derive(Debug, PartialEq)]
pub struct Plan {
    /// How many of our shards to keep.
    pub keep: usize,
    pub gain: Vec<usize>,
    /// How many of those are above our quota.
    pub extra: usize,
}

/// `is_urgent` says of a free shard that it must not wait for a newcomer.
pub fn plan(count: usize, mut seats: Vec<Seat<'_>>, us: u64, is_urgent: impl Fn(usize) -> bool) -> Plan {
    seats.sort_by_key(|seat| (seat.wish.turn, seat.id));
    let quotas = quotas(count, &seats);
    let mut is_free = vec![true; count];
    for &shard in seats.iter().flat_map(|seat| seat.shards.range(..count)) {
        is_free[shard] = false;
    }
    let (urgent, others): (Vec<_>, Vec<_>) =
        (0..count).filter(|&shard| is_free[shard]).partition(|&shard| is_urgent(shard));

    // Each seat wants what it lacks of its quota. The settled also want every urgent shard, as far as their caps
    // allow, and each of those goes to whoever has the fewest.
    let lacks = |(seat, quota): (&Seat<'_>, &usize)| quota.saturating_sub(seat.shards.len());
    let mut wants: Vec<_> = seats.iter().zip(&quotas).map(lacks).collect();
    let settled = || (0..seats.len()).filter(|&index| seats[index].wish.settled);
    let settled_lack: usize = settled().map(|index| wants[index]).sum();
    let mut extra = 0;
    for _ in settled_lack..urgent.len() {
        let size = |index: &usize| seats[*index].shards.len() + wants[*index];
        let with_room = settled().filter(|index| size(index) < seats[*index].wish.cap);
        let Some(index) = with_room.min_by_key(size) else { break };
        wants[index] += 1;
        extra += usize::from(seats[index].id == us);
    }

    // The settled are served first.
    let mut lacking = settled_lack.saturating_sub(urgent.len() + others.len());
    let mut free = urgent.into_iter().chain(others);
    let mut gain = Vec::new();
    for index in settled().chain((0..seats.len()).filter(|&index| !seats[index].wish.settled)) {
        let gets: Vec<_> = free.by_ref().take(wants[index]).collect();
        if seats[index].id == us {
            gain = gets;
        }
    }

    // Only what the settled still lack is given up, beyond what is over a cap and goes anyway.
    let kept = |seat: &Seat<'_>| seat.shards.len().min(seat.wish.cap);
    lacking = lacking.saturating_sub(seats.iter().map(|seat| seat.shards.len() - kept(seat)).sum());
    for (seat, &quota) in seats.iter().zip(&quotas) {
        let gives = kept(seat).saturating_sub(quota).min(lacking);
        lacking -= gives;
        if seat.id == us {
            return Plan { keep: kept(seat) - gives, gain, extra };
        }
    }
    Plan { keep: 0, gain, extra }
}

/// Even shares within the caps. What is left over stays with those who have it, or goes by turn.
fn quotas(count: usize, seats: &[Seat<'_>]) -> Vec<usize> {
    let total = |level: usize| seats.iter().map(|seat| seat.wish.cap.min(level)).sum::<usize>();
    let level = Vec::from_iter(1..=count).partition_point(|&level| total(level) <= count);
    let mut quotas: Vec<_> = seats.iter().map(|seat| seat.wish.cap.min(level)).collect();
    let mut takers: Vec<_> = (0..seats.len()).filter(|&index| seats[index].wish.cap > level).collect();
    takers.sort_by_key(|&index| seats[index].shards.len() <= level);
    for index in takers.into_iter().take(count - total(level)) {
        quotas[index] += 1;
    }
    quotas
}

#[cfg(test)]
mod tests {
    use super::*;

    type Members = Vec<(BTreeSet<usize>, Wish)>;

    /// Members act one at a time in a random order, and give up one shard at a time. Counts the gains. The
    /// shards below `urgent` are urgent.
    fn settle(count: usize, urgent: usize, members: &mut Members, rng: &mut fastrand::Rng) -> usize {
        let plan_of = |members: &Members, us: usize| {
            let seats = members.iter().zip(0..).map(|((shards, wish), id)| Seat { id, shards, wish: *wish });
            plan(count, seats.collect(), us as u64, |shard| shard < urgent)
        };
        let mut gains = 0;
        loop {
            let plans = (0..members.len()).map(|us| (us, plan_of(members, us)));
            let wanted = plans.filter(|(us, plan)| plan.keep < members[*us].0.len() || !plan.gain.is_empty());
            let wanted: Vec<_> = wanted.collect();
            let asked_for: Vec<_> = wanted.iter().flat_map(|(_, plan)| &plan.gain).collect();
            assert_eq!(BTreeSet::from_iter(&asked_for).len(), asked_for.len(), "two want one shard");
            let Some((us, plan)) = rng.choice(&wanted) else { return gains };
            if plan.keep < members[*us].0.len() {
                members[*us].0.pop_last();
            }
            members[*us].0.extend(&plan.gain);
            gains += plan.gain.len();
            assert!(gains <= 2 * count, "it does not settle");
        }
    }

    #[test]
    fn shares_even_out_and_only_what_must_moves() {
        for seed in 0..300 {
            let mut rng = fastrand::Rng::with_seed(seed);
            let count = rng.usize(1..40);
            let mut members = Members::new();
            for turn in 0..12 {
                let cap = [count, count, count, 0, 1, 5][rng.usize(..6)].min(count);
                match rng.u8(..4) {
                    0 if !members.is_empty() => _ = members.remove(rng.usize(..members.len())),
                    1 if !members.is_empty() => members[0].1.cap = cap,
                    _ => members.push((BTreeSet::new(), Wish { cap, settled: true, turn })),
                }
                let before: Vec<_> = members.iter().map(|(shards, _)| shards.len()).collect();
                let gains = settle(count, rng.usize(..count), &mut members, &mut rng);

                let sizes = || members.iter().map(|(shards, wish)| (shards.len(), wish.cap));
                let most = sizes().map(|(size, _)| size).max().unwrap();
                let caps = sizes().map(|(_, cap)| cap);
                assert_eq!(
                    sizes().map(|(size, _)| size).sum::<usize>(),
                    count.min(caps.sum()),
                    "seed {seed}"
                );
                assert!(
                    sizes().all(|(size, cap)| size == cap || (size < cap && size + 1 >= most)),
                    "seed {seed}"
                );
                let grown: Vec<_> =
                    sizes().zip(&before).map(|((size, _), &old)| size as isize - old as isize).collect();
                assert_eq!(gains as isize, grown.iter().filter(|&&by| by > 0).sum::<isize>(), "seed {seed}");
                // Nobody gave up a shard only for another to have one more than it does now.
                let below_cap = |index: &usize| members[*index].0.len() < members[*index].1.cap;
                for giver in (0..members.len()).filter(below_cap).filter(|&index| grown[index] < 0) {
                    let mut takers = (0..members.len()).filter(|&index| grown[index] > 0);
                    assert!(
                        takers.all(|taker| members[taker].0.len() <= members[giver].0.len()),
                        "seed {seed}"
                    );
                }
                if members.len() == 1 {
                    members.push((BTreeSet::new(), Wish { cap: 0, settled: true, turn }));
                }
            }
        }
    }

    #[test]
    fn a_newcomer_gets_free_shards_and_nobody_gives_up_any_for_it() {
        let wish = |settled, turn| Wish { cap: 12, settled, turn };
        let mut members = vec![((0..9).collect(), wish(true, 0)), (BTreeSet::new(), wish(false, 1))];
        assert_eq!(settle(12, 0, &mut members, &mut fastrand::Rng::with_seed(0)), 3);
        assert_eq!((members[0].0.len(), members[1].0.len()), (9, 3));
    }

    #[test]
    fn urgent_shards_go_to_the_settled_as_far_as_they_have_room() {
        for (seed, (cap, sizes)) in (0..40).zip([(12, [6, 6, 0]), (5, [5, 5, 2])].into_iter().cycle()) {
            let wish = |settled, turn| Wish { cap, settled, turn };
            let mut members: Members = vec![
                ((0..4).collect(), wish(true, 1)),
                ((4..8).collect(), wish(true, 2)),
                ([].into(), wish(false, 0)),
            ];
            assert_eq!(settle(12, 12, &mut members, &mut fastrand::Rng::with_seed(seed)), 4);
            assert!(members.iter().map(|(shards, _)| shards.len()).eq(sizes));
        }
    }
}
