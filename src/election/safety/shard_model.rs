//! An exhaustive check of the shards' part of the kernel: two members and one shard, under a policy that may
//! call anything at any time.
//!
//! Both have joined at the start. A write may land at any later time, or never. A member may learn of its own
//! Lease and of the group as late as it likes, each apart from the other, and may miss any versions.

use std::collections::BTreeMap;
use std::hash::{Hash, Hasher};
use std::sync::Arc;
use std::time::Duration;

use stateright::{Checker, HasDiscoveries, Model, Property};

use super::holdings::{Hold, Holdings};
use super::kernel::{Kernel, Review};
use super::model::{DEADLINE, FAST, LEASE, SLOW, fingerprint};
use super::permit::Write;
use super::snapshot::{GroupChange, Snapshot};
use crate::Timing;
use crate::election::config::Config;
use crate::election::now::Now;
use crate::format::record::Stored;
use crate::format::share::{Name, Wish};
use crate::time::Moment;

const NO_OVERLAP: &str = "guarantee 12: no overlap";
const CHANGES_HANDS: &str = "member 1 gets the shard";

#[derive(Clone, Copy, Debug)]
struct Bound {
    start: Start,
    writes: u8,
    /// It may be deleted once. Member 1 has then seen nothing before, as a newcomer has not.
    deletable: Option<Name>,
    fast: Duration,
}

#[derive(Clone, Copy, Debug, PartialEq)]
enum Start {
    Free,
    /// By member 0.
    Owned,
    /// The same, and member 1 has listed the shard too.
    Contested,
    /// As `Contested`, but the table names nobody, so member 0 was not let begin.
    Unlisted,
    /// Two ticks after `Contested`. Both have renewed, and member 1's snapshot shows none of it.
    Unheard,
    /// The same, but member 0's only renewal is still on its way.
    Late,
}

#[derive(Clone, Debug)]
struct State {
    /// The group as it stood at each version since the start. `first` is that of the first.
    history: Arc<Vec<BTreeMap<Name, Stored>>>,
    first: u64,
    in_flight: Vec<(Name, Arc<Write>)>,
    members: [Arc<Member>; 2],
    writes_left: u8,
    deletable: Option<Name>,
    last_token: u64,
    tokens_rise: bool,
    member_1_has_owned: bool,
}

#[derive(Clone, Debug)]
struct Member {
    kernel: Kernel,
    holdings: Holdings,
    snapshot: Snapshot,
    /// How far into the history the kernel and the snapshot have been shown.
    shown: [usize; 2],
    clock: Moment,
    tick: Duration,
    /// All that its work was promised, whatever it is told later.
    works_until: Moment,
}

#[derive(Clone, Copy, Debug, PartialEq)]
enum Action {
    Tick,
    Land(usize),
    Delete,
    By(usize, Call),
}

#[derive(Clone, Copy, Debug, PartialEq)]
enum Call {
    HearOwn(usize),
    SeeGroup(usize),
    /// Writes our Lease as it is, or with the shard claimed first.
    Renew,
    Claim,
    Take,
    MendTable,
    Begin,
    /// Withdraws the claim, or stops the work.
    GiveUp,
    Abandon,
}

impl State {
    fn present(&self) -> &BTreeMap<Name, Stored> {
        self.history.last().unwrap()
    }

    fn store(&mut self, name: Name, write: Option<&Write>) {
        let (mut group, version) = (self.present().clone(), self.first + self.history.len() as u64);
        match write {
            Some(write) => group.insert(name, Stored::new(write.record.clone(), version)),
            None => group.remove(&name),
        };
        Arc::make_mut(&mut self.history).push(group);
    }

    fn call(&mut self, index: usize, call: Call) -> Option<()> {
        let (member, ours) = (Arc::make_mut(&mut self.members[index]), Name::Member(index as u64));
        let Member { kernel, holdings, snapshot, .. } = member;
        let (now, mut write) = (Now::new(member.clock, 0), None);
        match call {
            Call::HearOwn(at) => {
                member.shown[0] = at;
                kernel.observe(now.at, 0, self.history[at].get(&ours).cloned());
                match kernel.review(&now) {
                    Review::Extended(extension) => {
                        holdings
                            .extend(&extension)
                            .iter()
                            .for_each(|(_, shards)| member.works_until = shards.until);
                    }
                    Review::Lost(_) => {
                        kernel.lose();
                        holdings.leave();
                        holdings.lose(0);
                    }
                    Review::Unchanged => kernel.begin(&now).iter().for_each(|begin| holdings.join(begin)),
                }
            }
            Call::SeeGroup(at) => {
                member.shown[1] = at + 1;
                let (version, objects) = (self.first + at as u64, self.history[at].clone());
                snapshot.observe(now.at, 0, GroupChange::Listed { version, objects });
            }
            Call::Renew | Call::Claim => {
                if call == Call::Claim {
                    holdings.claim(now.at, 0);
                }
                if holdings.is_empty() {
                    kernel.work_stopped();
                }
                kernel.attached = holdings.share(Wish::default()).to_fields();
                kernel.campaign(&now);
                write = Some((ours, kernel.claim(&now, 0)?));
            }
            Call::Take => {
                write = Some((Name::Member(1 - index as u64), snapshot.take(&now, 1 - index as u64)?))
            }
            Call::MendTable => write = Some((Name::Table, snapshot.mend_table(&now)?)),
            Call::Begin => {
                let begin = holdings.begin(&now, snapshot, 0)?;
                member.works_until = begin.until;
                self.tokens_rise &= begin.token > std::mem::replace(&mut self.last_token, begin.token);
                self.member_1_has_owned |= index == 1;
            }
            Call::GiveUp => {
                holdings.withdraw(0);
                holdings.end(0);
                if holdings.work_stopped(0) {
                    member.works_until = Moment(0);
                }
            }
            Call::Abandon => {
                holdings.end(0);
                holdings.abandon(now.at, 0).then_some(())?;
            }
        }
        if let Some((name, write)) = write {
            self.writes_left -= 1;
            self.in_flight.push((name, Arc::new(write)));
        }
        Some(())
    }

    fn tick(&mut self) {
        for member in self.members.iter_mut().map(Arc::make_mut) {
            member.clock = member.clock + member.tick;
            member.holdings.free_expired(&Now::new(member.clock, 0));
        }
    }

    /// Makes the call, and lets its write land.
    fn land(&mut self, index: usize, call: Call) {
        self.call(index, call);
        std::mem::take(&mut self.in_flight).iter().for_each(|(name, write)| self.store(*name, Some(write)));
        self.call(index, Call::HearOwn(self.history.len() - 1));
    }

    /// The same, and shows everyone the result.
    fn play(&mut self, index: usize, call: Call) {
        self.land(index, call);
        let at = self.history.len() - 1;
        for (index, call) in
            [0, 1].into_iter().flat_map(|i| [(i, Call::HearOwn(at)), (i, Call::SeeGroup(at))])
        {
            self.call(index, call);
        }
    }
}

impl Bound {
    fn start(&self, ticks: [Duration; 2]) -> State {
        let config = Arc::new(Config::plain("member", Timing::new(LEASE, DEADLINE, DEADLINE / 2).unwrap()));
        let member = |id: usize| Member {
            kernel: Kernel::new(config.clone(), id as u64),
            holdings: Holdings::new(1, LEASE),
            snapshot: Snapshot::new(config.clone(), id as u64),
            shown: [0; 2],
            clock: Moment(1),
            tick: ticks[id],
            works_until: Moment(0),
        };
        let mut state = State {
            history: Arc::new(vec![BTreeMap::new()]),
            first: 0,
            in_flight: Vec::new(),
            members: [0, 1].map(|id| Arc::new(member(id))),
            writes_left: u8::MAX,
            deletable: self.deletable,
            last_token: 0,
            tokens_rise: true,
            member_1_has_owned: false,
        };
        use Call::*;
        let mut script = vec![(0, HearOwn(0)), (0, Renew), (0, Renew), (1, Renew), (1, Renew)];
        script.extend((self.start != Start::Unlisted).then_some((0, MendTable)));
        script.extend(match self.start {
            Start::Free => &[][..],
            Start::Owned => &[(0, Claim), (0, Begin)],
            _ => &[(0, Claim), (0, Begin), (1, Claim)],
        });
        script.into_iter().for_each(|(index, call)| state.play(index, call));
        let renewing: &[usize] = match self.start {
            Start::Unheard => &[0, 1],
            Start::Late => &[1],
            _ => &[],
        };
        for _ in (0..2).filter(|_| !renewing.is_empty()) {
            state.tick();
            renewing.iter().for_each(|&index| state.land(index, Renew));
        }
        if self.start == Start::Late {
            state.call(0, Renew);
        }

        let shown = [0, usize::from(renewing.is_empty())];
        let mut members = state.members.each_ref().map(|member| Member { shown, ..Member::clone(member) });
        if self.deletable.is_some() {
            (members[1].snapshot, members[1].shown) = (Snapshot::new(config, 1), [0, 0]);
        }
        let (first, history) = (state.history.len() as u64 - 1, Arc::new(vec![state.present().clone()]));
        State { history, first, members: members.map(Arc::new), writes_left: self.writes, ..state }
    }
}

impl Model for Bound {
    type State = State;
    type Action = Action;

    fn init_states(&self) -> Vec<State> {
        [[SLOW, self.fast], [SLOW, SLOW], [self.fast, SLOW]].map(|ticks| self.start(ticks)).into()
    }

    fn actions(&self, state: &State, actions: &mut Vec<Action>) {
        use Call::*;
        actions.push(Action::Tick);
        actions.extend((0..state.in_flight.len()).map(Action::Land));
        actions.extend(state.deletable.map(|_| Action::Delete));
        for (index, member) in state.members.iter().enumerate() {
            let own = |at: usize| state.history[at].get(&Name::Member(index as u64)).map(Stored::version);
            let news = (member.shown[0] + 1..state.history.len()).filter(|&at| own(at) != own(at - 1));
            let calls = news.map(HearOwn).chain((member.shown[1]..state.history.len()).map(SeeGroup));
            let writes = [Renew, Claim, Take, MendTable].into_iter().filter(|_| state.writes_left > 0);
            actions.extend(
                calls.chain(writes).chain([Begin, GiveUp, Abandon]).map(|call| Action::By(index, call)),
            );
        }
    }

    fn next_state(&self, state: &State, action: Action) -> Option<State> {
        let mut state = state.clone();
        match action {
            Action::Tick => state.tick(),
            Action::Land(index) => {
                let (name, write) = state.in_flight.remove(index);
                state.store(name, Some(&write));
            }
            Action::Delete => {
                let name = state.deletable.take()?;
                state.store(name, None);
            }
            Action::By(index, call) => state.call(index, call)?,
        }
        // Compare-and-swap: the others can never land, but for a creation, which a deletion lets in again.
        let present = state.present().clone();
        state.in_flight.retain(|(name, write)| {
            write.previous().map(Stored::version) == present.get(name).map(Stored::version)
        });
        Some(state)
    }

    fn properties(&self) -> Vec<Property<Self>> {
        vec![
            Property::always(NO_OVERLAP, |_, state: &State| {
                state.members.iter().any(|m| m.works_until <= m.clock)
            }),
            Property::always("guarantee 7: tokens rise", |_, state: &State| state.tokens_rise),
            Property::sometimes(CHANGES_HANDS, |_, state: &State| state.member_1_has_owned),
        ]
    }
}

/// As in `model`, only what can bear on the future counts.
impl Hash for State {
    fn hash<H: Hasher>(&self, hasher: &mut H) {
        fn name(record: &crate::format::record::Record) -> impl Hash {
            (&record.claim.mark, record.claim.waiting, crate::format::share::text(&record.claim))
        }
        for (version, group) in (self.first..).zip(self.history.iter()).skip(1) {
            let written = group.iter().find(|(_, stored)| stored.version == version);
            written.map(|(lease, stored)| (lease, name(&stored.record))).hash(hasher);
        }
        let mut in_flight: Vec<_> =
            self.in_flight.iter().map(|(to, write)| fingerprint((to, name(&write.record)))).collect();
        in_flight.sort_unstable();
        (
            in_flight,
            self.writes_left,
            self.deletable,
            self.last_token,
            self.tokens_rise,
            self.member_1_has_owned,
        )
            .hash(hasher);

        for Member { kernel, holdings, snapshot, shown, clock, tick, works_until } in
            self.members.iter().map(|m| &**m)
        {
            let left = |moment: Moment| (moment - *clock).as_millis() as u16;
            (shown, tick, left(*works_until)).hash(hasher);
            super::model::hash_kernel(kernel, *clock, hasher);
            let membership = holdings.membership;
            (membership.token, left(membership.until), membership.has_ended, holdings.edition).hash(hasher);
            holdings.hold(0).map(|hold| std::mem::discriminant(&hold)).hash(hasher);
            if let Some(Hold::Abandoned { until }) = holdings.hold(0) {
                left(until).hash(hasher);
            }
            let other = snapshot.others().next().and_then(|(_, peer)| peer.object.held_until());
            let missing: Vec<_> = snapshot.missing.values().copied().map(left).collect();
            (other.map(left), missing, left(snapshot.embargo)).hash(hasher);
        }
    }
}

impl PartialEq for State {
    fn eq(&self, other: &Self) -> bool {
        fingerprint(self) == fingerprint(other)
    }
}

fn check(bound: Bound) -> Result<usize, String> {
    let checker =
        bound.checker().threads(2).finish_when(HasDiscoveries::AnyOf([NO_OVERLAP].into())).spawn_bfs().join();
    super::model::verdict(&checker, CHANGES_HANDS)
}

fn check_all(bounds: &[(Start, u8, Option<Name>)]) {
    for &(start, writes, deletable) in bounds {
        let (bound, started) = (Bound { start, writes, deletable, fast: FAST }, std::time::Instant::now());
        println!("{bound:?}: {} states in {:.0?}", check(bound).unwrap(), started.elapsed());
    }
}

/// From `Late`, one write is enough for a late renewal against the taking of its membership.
#[test]
#[cfg_attr(debug_assertions, ignore = "slow without optimisation: tests/run runs it")]
fn small_groups() {
    check_all(&[
        (Start::Free, 2, None),
        (Start::Unheard, 1, None),
        (Start::Late, 1, None),
        (Start::Contested, 2, None),
        (Start::Contested, 1, Some(Name::Member(0))),
        (Start::Contested, 1, Some(Name::Table)),
        (Start::Unlisted, 1, Some(Name::Member(0))),
    ]);
}

#[test]
#[ignore = "takes minutes: docs/code.md has the command"]
fn large_bounds_of_groups() {
    check_all(&[
        (Start::Free, 3, None),
        (Start::Owned, 3, None),
        (Start::Unheard, 2, None),
        (Start::Late, 2, None),
    ]);
}
