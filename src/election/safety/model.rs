//! An exhaustive check of the kernel's own code, under a policy that may call anything at any time.
//!
//! A write that has been made may land at any later time, or never. A candidate may be shown any version
//! that an object has ever had, at any time: that covers replies and watch events that are lost, late,
//! repeated and out of order. Time is unbounded. What is bounded is the number of writes and of crashes.

use std::fmt::Debug;
use std::hash::{BuildHasher, Hash, Hasher};
use std::sync::Arc;
use std::time::Duration;

use stateright::{Checker, HasDiscoveries, Model, Property};

use super::death::release_for_dead;
use super::kernel::{Kernel, Review, Stage};
use super::object::{Object, Owner, Unconfirmed};
use super::permit::Write;
use crate::Timing;
use crate::election::config::{Config, Mode};
use crate::election::now::Now;
use crate::format::record::{Claim, Remark, Stored};
use crate::sys::death::Death;
use crate::time::Moment;

const NO_OVERLAP: &str = "guarantee 1: no overlap";
pub const LEASE: Duration = Duration::from_secs(3);
pub const DEADLINE: Duration = Duration::from_millis(1001);
/// What a clock gains in one tick. Their ratio is just inside lease ÷ deadline: a slow leader's term
/// lasts two ticks, and a fast rival waits two.
pub const SLOW: Duration = Duration::from_millis(1000);
pub const FAST: Duration = Duration::from_millis(2990);
/// A foreign holder states a longer lease than ours, and works for nearly all of it.
const FOREIGN_SECONDS: u32 = 6;
const FOREIGN_TICKS: u8 = 3;

#[derive(Clone, Copy, Debug, PartialEq)]
enum Company {
    /// They have names of their own, and reclaim after a crash.
    Alone,
    /// The same, and a late "not found" may come after a version, which looks like a deletion.
    LateAbsence,
    /// An elector that keeps client-go's rules uses the last object.
    Foreign,
    /// They have one name, and a guard releases for whoever has crashed.
    Guard,
    /// The server appoints a holder when the lock is free or expired.
    Coordinator,
}

#[derive(Clone, Copy, Debug)]
struct Bound {
    /// How many objects each candidate uses. All use the last.
    candidates: &'static [usize],
    company: Company,
    writes: u8,
    crashes: u8,
    fast: Duration,
}

#[derive(Clone, Debug)]
struct State {
    /// Every version that each object has had. It starts absent.
    history: [Arc<Vec<Stored>>; 2],
    /// Ticks since the last object's claim changed, as far as anyone counts them.
    age: u8,
    /// Each with its object's place in `history`.
    in_flight: Vec<(usize, Arc<Write>)>,
    candidates: Vec<Candidate>,
    foreign_works_for: u8,
    writes_left: u8,
    crashes_left: u8,
    last_token: u64,
    /// Who has led, as bits.
    leaders: u8,
    tokens_rise: bool,
}

#[derive(Clone, Debug)]
struct Candidate {
    kernel: Arc<Kernel>,
    clock: Moment,
    tick: Duration,
    /// Until when the latest term's work goes on: all that was promised, whatever it is told later.
    works_until: Moment,
    /// The same for an earlier term's, which was abandoned.
    straggles_until: Moment,
}

#[derive(Clone, Copy, Debug, PartialEq)]
enum Action {
    Tick,
    Land(usize),
    ForeignWrite,
    Appoint(usize),
    /// For a candidate in one of its past lives.
    ReleaseDead {
        candidate: usize,
        life: u8,
    },
    By(usize, Call),
}

#[derive(Clone, Copy, Debug, PartialEq)]
enum Call {
    Observe { object: usize, version: usize },
    Claim(usize),
    Release(usize),
    Remark(usize),
    GiveUp,
    Begin,
    Review,
    End,
    Lose,
    WorkStopped,
    Abandon,
    Crash,
}

impl Bound {
    fn kernel(&self, index: usize, crashes: u8) -> Arc<Kernel> {
        let are_twins = self.company == Company::Guard;
        let name = if are_twins { 0 } else { index };
        let config = Config {
            objects: self.candidates[index],
            reclaim: !are_twins,
            mode: if self.company == Company::Coordinator { Mode::Coordinated } else { Mode::Race },
            ..Config::plain(&name.to_string(), Timing::new(LEASE, DEADLINE, DEADLINE / 2).unwrap())
        };
        Arc::new(Kernel::new(Arc::new(config), 16 * index as u64 + u64::from(crashes)))
    }

    fn call(&self, state: &mut State, index: usize, call: Call) -> Option<()> {
        let candidate = &mut state.candidates[index];
        let (now, kernel) = (Now::new(candidate.clock, 0), Arc::make_mut(&mut candidate.kernel));
        let first = 2 - kernel.objects.len();
        let mut write = None;
        match call {
            Call::Observe { object, version } => {
                let stored = version.checked_sub(1).map(|at| state.history[first + object][at].clone());
                kernel.observe(now.at, object, stored);
            }
            Call::Claim(object) => {
                kernel.hear_date(now.at, 0, true);
                kernel.campaign(&now);
                write = Some(kernel.claim(&now, object)?);
            }
            Call::Release(object) => write = Some(kernel.release(&now, object, None)?),
            Call::Remark(object) => write = Some(kernel.remark(object, Remark::Ask(None))?),
            Call::GiveUp => kernel.give_up(),
            Call::Begin => {
                let begin = kernel.begin(&now)?;
                candidate.works_until = begin.until;
                state.tokens_rise &= begin.token > std::mem::replace(&mut state.last_token, begin.token);
                state.leaders |= 1 << index;
            }
            Call::Review => match kernel.review(&now) {
                Review::Extended(extension) => candidate.works_until = extension.until,
                _ => return None,
            },
            Call::End => kernel.end(),
            Call::Lose => kernel.lose(),
            Call::WorkStopped => {
                matches!(kernel.stage, Stage::Draining(..) | Stage::Lost).then_some(())?;
                kernel.work_stopped();
                candidate.works_until = Moment(0);
            }
            Call::Abandon => {
                kernel.abandon(now.at);
                candidate.straggles_until =
                    candidate.straggles_until.max(std::mem::take(&mut candidate.works_until));
            }
            Call::Crash => {
                state.crashes_left = state.crashes_left.checked_sub(1).filter(|_| state.writes_left > 0)?;
                candidate.kernel = self.kernel(index, self.crashes - state.crashes_left);
                (candidate.works_until, candidate.straggles_until) = Default::default();
            }
        }
        if let Some(write) = write {
            state.writes_left -= 1;
            state.in_flight.push((first + write.object, Arc::new(write)));
        }
        Some(())
    }
}

impl State {
    fn store(&mut self, object: usize, claim: Arc<Claim>) {
        let history = Arc::make_mut(&mut self.history[object]);
        if object == 1 && history.last().is_none_or(|last| last.record.claim != claim) {
            self.age = 0;
        }
        let record = crate::format::record::Record { claim, ..Default::default() };
        history.push(Stored::new(record, history.len() as u64 + 1));
    }

    /// A write by someone who goes by the true state and a fast clock, and leaves no mark.
    fn take_if_open(&mut self, holder: &str, seconds: u32) -> Option<()> {
        let is_open = |old: &Claim| {
            old.is_free()
                || old.holder == "foreign"
                || (FAST * self.age.into()).as_secs() >= old.seconds.unwrap().into()
        };
        self.history[1].last().is_none_or(|last| is_open(&last.record.claim)).then_some(())?;
        self.writes_left = self.writes_left.checked_sub(1)?;
        let acquired = self.history[1].len().to_string();
        self.store(
            1,
            Arc::new(Claim { holder: holder.into(), seconds: Some(seconds), acquired, ..Claim::default() }),
        );
        Some(())
    }

    /// With no write left to make or to recognise, it can neither begin nor extend a term.
    fn is_spent(&self, kernel: &Kernel) -> bool {
        let is_lost = |object: &Object| object.own().is_none() && object.unconfirmed.is_empty();
        self.writes_left == 0 && (kernel.tenure().is_none() || kernel.objects.iter().any(is_lost))
    }

    fn at_work(&self) -> usize {
        let ours =
            self.candidates.iter().flat_map(|c| [c.works_until > c.clock, c.straggles_until > c.clock]);
        ours.chain([self.foreign_works_for > 0]).filter(|&works| works).count()
    }
}

impl Model for Bound {
    type State = State;
    type Action = Action;

    /// One for each way to give the candidates slow and fast clocks.
    fn init_states(&self) -> Vec<State> {
        let candidate = |index: usize, clocks: usize| Candidate {
            kernel: self.kernel(index, 0),
            clock: Moment(1),
            tick: if clocks >> index & 1 == 1 { self.fast } else { SLOW },
            works_until: Moment(0),
            straggles_until: Moment(0),
        };
        // Candidates that use the same objects are alike, so only the number of fast ones matters.
        let alike = self.candidates.iter().all(|objects| *objects == self.candidates[0]);
        let clocks =
            (0usize..1 << self.candidates.len()).filter(|clocks| !alike || (clocks + 1).is_power_of_two());
        let state = |clocks| State {
            history: Default::default(),
            age: 0,
            in_flight: Vec::new(),
            candidates: (0..self.candidates.len()).map(|index| candidate(index, clocks)).collect(),
            foreign_works_for: 0,
            writes_left: self.writes,
            crashes_left: self.crashes,
            last_token: 0,
            leaders: 0,
            tokens_rise: true,
        };
        clocks.map(state).collect()
    }

    fn actions(&self, state: &State, actions: &mut Vec<Action>) {
        use Call::*;
        actions.push(Action::Tick);
        actions.extend((0..state.in_flight.len()).map(Action::Land));
        actions.extend((self.company == Company::Foreign).then_some(Action::ForeignWrite));
        for (index, &objects) in self.candidates.iter().enumerate() {
            actions.extend((self.company == Company::Coordinator).then_some(Action::Appoint(index)));
            if self.company == Company::Guard && state.writes_left > 0 {
                let lives = 0..(state.candidates[index].kernel.id % 16) as u8;
                actions.extend(lives.map(|life| Action::ReleaseDead { candidate: index, life }));
            }
            if state.is_spent(&state.candidates[index].kernel) {
                continue;
            }
            let mut add = |call| actions.push(Action::By(index, call));
            [GiveUp, Begin, Review, End, Lose, WorkStopped, Abandon, Crash].into_iter().for_each(&mut add);
            for object in 0..objects {
                let has_seen_one = state.candidates[index].kernel.objects[object].stored.is_some();
                let oldest = usize::from(has_seen_one && self.company != Company::LateAbsence);
                (oldest..=state.history[2 - objects + object].len())
                    .for_each(|version| add(Observe { object, version }));
                if state.writes_left > 0 {
                    [Claim(object), Release(object), Remark(object)].into_iter().for_each(&mut add);
                }
            }
        }
    }

    fn next_state(&self, state: &State, action: Action) -> Option<State> {
        let mut state = state.clone();
        match action {
            Action::Tick => {
                state
                    .candidates
                    .iter_mut()
                    .for_each(|candidate| candidate.clock = candidate.clock + candidate.tick);
                state.foreign_works_for = state.foreign_works_for.saturating_sub(1);
                if matches!(self.company, Company::Foreign | Company::Coordinator) {
                    state.age = (state.age + 1).min(FOREIGN_TICKS);
                }
            }
            Action::Land(index) => {
                let (object, write) = state.in_flight.remove(index);
                state.store(object, write.record.claim.clone());
            }
            Action::ForeignWrite => {
                state.take_if_open("foreign", FOREIGN_SECONDS)?;
                state.foreign_works_for = FOREIGN_TICKS;
            }
            Action::Appoint(index) => state.take_if_open(&index.to_string(), 1)?,
            Action::ReleaseDead { candidate, life } => {
                let (death, first) =
                    (Death::assumed(self.kernel(candidate, life).id), 2 - self.candidates[candidate]);
                let objects: Vec<_> =
                    state.history[first..].iter().map(|history| history.last().cloned()).collect();
                let write = release_for_dead(&death, &objects, 0).into_iter().next()?;
                state.writes_left -= 1;
                state.in_flight.push((first + write.object, Arc::new(write)));
            }
            Action::By(index, call) => self.call(&mut state, index, call)?,
        }
        // Compare-and-swap: the others can never land.
        let versions = state.history.each_ref().map(|history| history.last().map(Stored::version));
        state.in_flight.retain(|(object, write)| write.previous().map(Stored::version) == versions[*object]);
        Some(state)
    }

    fn properties(&self) -> Vec<Property<Self>> {
        vec![
            Property::always(NO_OVERLAP, |_, state: &State| state.at_work() <= 1),
            Property::always("guarantee 7: tokens rise", |_, state: &State| state.tokens_rise),
            Property::sometimes("the lock changes hands", |_, state: &State| state.leaders.count_ones() > 1),
        ]
    }
}

/// Two states count as one if they differ only in what cannot bear on the future: the clocks' readings,
/// how long ago a past moment was, and the times written in claims, which their marks stand for.
impl Hash for State {
    fn hash<H: Hasher>(&self, hasher: &mut H) {
        fn name(claim: &Claim) -> impl Hash {
            (
                &claim.mark,
                &claim.holder,
                claim.seconds,
                claim.waiting,
                claim.mark.is_none().then_some(&claim.acquired),
            )
        }
        for history in &self.history {
            history.len().hash(hasher);
            history.iter().for_each(|stored| name(&stored.record.claim).hash(hasher));
        }
        self.in_flight.len().hash(hasher);
        self.in_flight.iter().for_each(|(object, write)| (object, name(&write.record.claim)).hash(hasher));
        (
            self.foreign_works_for,
            self.writes_left,
            (self.writes_left > 0).then_some((self.age, self.crashes_left)),
        )
            .hash(hasher);
        (self.last_token, self.leaders.count_ones() > 1, self.tokens_rise).hash(hasher);

        for Candidate { kernel, clock, tick, works_until, straggles_until } in &self.candidates {
            let left = |moment: Moment| (moment - *clock).as_millis() as u16;
            (tick, left(*works_until), left(*straggles_until), self.is_spent(kernel)).hash(hasher);
            if self.is_spent(kernel) {
                continue;
            }
            hash_kernel(kernel, *clock, hasher);
        }
    }
}

pub fn hash_kernel(kernel: &Kernel, clock: Moment, hasher: &mut impl Hasher) {
    let left = |moment: Moment| (moment - clock).as_millis() as u16;
    (kernel.id, kernel.serial).hash(hasher);
    std::mem::discriminant(&kernel.stage).hash(hasher);
    (kernel.tenure().map(|tenure| tenure.first_serial), kernel.term_ends().map(left)).hash(hasher);
    for Object { stored, owner, unconfirmed, embargo } in &kernel.objects {
        (stored.as_ref().map(Stored::version), std::mem::discriminant(owner), unconfirmed.len()).hash(hasher);
        (left(embargo.until), embargo.seconds.filter(|_| embargo.until > clock)).hash(hasher);
        match *owner {
            Owner::Theirs { until } | Owner::Abandoned { until } => left(until).hash(hasher),
            Owner::Ours(own) => (own.serial, own.version, left(own.sent + DEADLINE)).hash(hasher),
            Owner::Unknown | Owner::Nobody { .. } | Owner::Granted => {}
        }
        for Unconfirmed { claim, serial, sent, over, displaced_until } in unconfirmed {
            (claim.seconds, serial, left(*sent + DEADLINE), over, left(*displaced_until)).hash(hasher);
        }
    }
}

impl PartialEq for State {
    fn eq(&self, other: &Self) -> bool {
        fingerprint(self) == fingerprint(other)
    }
}

pub fn fingerprint(value: impl Hash) -> u64 {
    std::hash::BuildHasherDefault::<std::hash::DefaultHasher>::default().hash_one(value)
}

fn check(bound: Bound) -> Result<usize, String> {
    let checker =
        bound.checker().threads(2).finish_when(HasDiscoveries::AnyOf([NO_OVERLAP].into())).spawn_bfs().join();
    verdict(&checker, "the lock changes hands")
}

/// Gives the count of states, or the breach and the steps that lead to it. `must_happen` names a property.
pub fn verdict<M>(checker: &impl Checker<M>, must_happen: &str) -> Result<usize, String>
where
    M: Model<State: Clone + PartialEq, Action: Clone + PartialEq + Debug> + Debug,
{
    let (mut found, bound) = (checker.discoveries(), checker.model());
    let has_happened = found.remove(must_happen).is_some();
    match found.into_iter().min_by_key(|(property, _)| *property) {
        Some((property, path)) => {
            Err(format!("{property} fails in {bound:?} after {:?}", path.into_actions()))
        }
        None if has_happened => Ok(checker.unique_state_count()),
        None => Err(format!("{bound:?} is too small to show that {must_happen}")),
    }
}

fn check_all(bounds: &[(&'static [usize], Company, u8, u8)]) {
    for &(candidates, company, writes, crashes) in bounds {
        let bound = Bound { candidates, company, writes, crashes, fast: FAST };
        let started = std::time::Instant::now();
        println!("{bound:?}: {} states in {:.0?}", check(bound).unwrap(), started.elapsed());
    }
}

#[test]
fn a_clock_outside_the_bound_gives_two_leaders() {
    let bound = Bound { candidates: &[1, 1], company: Company::Alone, writes: 2, crashes: 0, fast: LEASE };
    let breach = check(bound).unwrap_err();
    assert!(breach.starts_with("guarantee 1"), "{breach}");
}

#[test]
#[cfg_attr(debug_assertions, ignore = "slow without optimisation: tests/run runs it")]
fn small_bounds() {
    use Company::*;
    check_all(&[
        (&[1, 1], LateAbsence, 2, 1),
        (&[1, 1], Guard, 3, 1),
        (&[1, 1], Foreign, 3, 0),
        (&[1, 1], Coordinator, 3, 0),
        (&[1, 1, 1], Alone, 2, 0),
        (&[2, 1], Alone, 3, 0),
    ]);
}

#[test]
#[ignore = "takes minutes: docs/code.md has the command"]
fn large_bounds() {
    use Company::*;
    check_all(&[
        (&[1, 1], LateAbsence, 3, 0),
        (&[1, 1], Foreign, 3, 1),
        (&[2, 1], Guard, 3, 1),
        (&[1, 1, 1], Alone, 3, 0),
        (&[1, 1], Alone, 4, 0),
    ]);
}
