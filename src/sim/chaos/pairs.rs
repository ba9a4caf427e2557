//! Deputies are never worse than none. Each schedule of two events runs twice, with deputies and without. With them,
//! nobody may lead for at most two leases longer, and no further term may be lost.
//!
//! The three exceptions of `docs/failover.md` are recognised by the state of the world at the time, and are counted.

use std::time::Duration;

use super::faults::seeds;
use crate::election::StopReason;
use crate::sim::node::{Act, Node, Spec};
use crate::sim::server::LEASE;
use crate::sim::world::World;
use crate::sim::{ms, secs};

const TWO_LEASES: Duration = secs(30);
/// How often the world is looked at.
const STEP: Duration = ms(100);
/// A term outlives its last promise by this much, so the cause of its end may be so long past.
const PROMISE: Duration = ms(2100);

/// A plain elector is sure to sit the first out. The second is within the ride-out, and the third is past it.
const SPANS: [Duration; 3] = [secs(3), secs(60), secs(220)];

/// Node 0 leads at the start, and the others are its deputies.
#[derive(Clone, Copy, Debug, PartialEq)]
enum Event {
    /// Another Pod replaces it 5 s later.
    Crash(usize),
    /// It starts again in its own Pod 2 s later.
    Restart(usize),
    /// Another Pod replaces it as soon as it has ended.
    Exit(usize),
    DeadConnections(usize),
    Pause(usize, Duration),
    Cordon(usize, Duration),
    Freeze(usize, Duration),
    LoseServer(usize, Duration),
    LosePeers(usize, Duration),
    LoseBoth(usize, Duration),
    Outage(Duration),
    OneInTen(Duration),
    Deletion,
}

fn all_events(replicas: usize) -> Vec<Event> {
    use Event::*;
    let mut events = vec![Deletion];
    for span in SPANS {
        events.extend([Outage(span), OneInTen(span)]);
    }
    for node in 0..replicas {
        events.extend([Crash, Restart, Exit, DeadConnections].map(|event| event(node)));
        for span in &SPANS[..2] {
            events.extend(
                [Pause, Cordon, Freeze, LoseServer, LosePeers, LoseBoth].map(|event| event(node, *span)),
            );
        }
        events.push(LoseServer(node, SPANS[2]));
    }
    events
}

#[derive(Clone, Copy, Debug)]
struct Schedule {
    replicas: usize,
    events: [Event; 2],
}

fn all_schedules() -> Vec<Schedule> {
    let mut schedules = Vec::new();
    for replicas in [2, 3] {
        let events = all_events(replicas);
        // Two deputies are alike, so the first event need not strike the second of them.
        for first in all_events(2) {
            schedules.extend(events.iter().map(|&second| Schedule { replicas, events: [first, second] }));
        }
    }
    // So that a short run gets some of every kind.
    fastrand::Rng::with_seed(1).shuffle(&mut schedules);
    schedules
}

/// What is yet to be done in a run.
#[derive(Clone, Copy)]
enum Step {
    Begin(Event),
    End(Event),
}

struct Run {
    world: World,
    steps: Vec<(Duration, Step)>,
    leaderless: Duration,
    lost_terms: usize,
    /// Until when each node is under an event that no plain elector sits out, so that its term may be lost.
    doomed_until: [Duration; 3],
    /// When each of the first two exceptions last held for each node.
    excused_at: [[Option<Duration>; 2]; 3],
    /// How many terms each of the first two has cost, and how many seconds the third.
    exceptions: [f64; 3],
    /// For how long a leader that can write has listed only useless deputies.
    useless_for: Duration,
    /// The deputies that have begun a clean exit, and that nothing has kept from the server since.
    exiting: Vec<(usize, u64)>,
}

impl Run {
    fn of(seed: u64, schedule: Schedule, has_deputies: bool, trace: bool) -> Self {
        let mut rng = fastrand::Rng::with_seed(seed);
        let first = ms(rng.u64(1_000..35_000));
        let longest_gap = [1_000, 5_000, 40_000][rng.usize(..3)];
        let second = first + ms(rng.u64(..longest_gap));
        let mut world = World::new(seed, trace);
        for _ in 0..schedule.replicas {
            world.add(Spec { deputies: has_deputies.then_some((secs(3), secs(180))), ..Spec::default() });
            world.run(STEP);
        }
        let steps = vec![(first, Step::Begin(schedule.events[0])), (second, Step::Begin(schedule.events[1]))];
        let mut run = Self {
            world,
            steps,
            leaderless: ms(0),
            lost_terms: 0,
            doomed_until: Default::default(),
            excused_at: Default::default(),
            exceptions: [0.0; 3],
            useless_for: ms(0),
            exiting: Vec::new(),
        };
        let mut calm_for = ms(0);
        while calm_for < TWO_LEASES && run.world.now < secs(900) && run.world.violation.is_none() {
            run.step();
            let is_calm = run.steps.is_empty() && !run.world.leaders().is_empty();
            calm_for = if is_calm { calm_for + STEP } else { ms(0) };
        }
        run
    }

    fn step(&mut self) {
        let now = self.world.now;
        for (_, step) in Vec::from_iter(self.steps.extract_if(.., |(at, _)| *at <= now)) {
            match step {
                Step::Begin(event) => self.begin(event),
                Step::End(event) => self.end(event),
            }
        }
        self.note_exceptions();
        self.check_that_the_third_is_rare();
        let known = self.world.stops.len();
        self.world.run(STEP);
        for &(at, node, reason, _) in &self.world.stops[known..] {
            let is_recent =
                |excused: &Option<Duration>| excused.is_some_and(|excused| at <= excused + PROMISE);
            match self.excused_at[node].iter().position(is_recent) {
                _ if reason.is_voluntary() || reason == StopReason::Deleted => {}
                _ if at <= self.doomed_until[node] + PROMISE => {}
                Some(exception) => self.exceptions[exception] += 1.0,
                None => self.lost_terms += 1,
            }
        }
        if !self.world.leaders().is_empty() {
            return;
        }
        if self.is_stranded() {
            self.exceptions[2] += STEP.as_secs_f64();
        } else {
            self.leaderless += STEP;
        }
    }

    fn begin(&mut self, event: Event) {
        let world = &mut self.world;
        world.log(format_args!("FAULT  {event:?}"));
        let now = world.now;
        let extend = |until: &mut Duration, span| *until = (*until).max(now + span);
        let mut lasts = ms(0);
        match event {
            Event::Crash(node) | Event::Restart(node) => {
                world.crash(node);
                lasts = if event == Event::Crash(node) { secs(5) } else { secs(2) };
            }
            Event::Exit(node) => {
                self.exiting.push((node, world.nodes[node].id));
                world.command(node, Act::Shutdown);
            }
            Event::DeadConnections(node) => world.kill_connections(node),
            Event::Pause(node, _) => world.command(node, Act::Pause),
            Event::Cordon(node, _) => world.set_cordon(node, true),
            Event::Freeze(node, span) => extend(&mut world.nodes[node].paused_until, span),
            Event::LoseServer(node, span) => extend(&mut world.nodes[node].cut_until, span),
            Event::LosePeers(node, span) => extend(&mut world.nodes[node].isolated_until, span),
            Event::LoseBoth(node, span) => {
                extend(&mut world.nodes[node].cut_until, span);
                extend(&mut world.nodes[node].isolated_until, span);
            }
            Event::Outage(span) => extend(&mut world.server.frozen_until, span),
            // Of the requests, and again of the replies.
            Event::OneInTen(_) => world.network.lost = 68,
            Event::Deletion => world.store(LEASE, None, true),
        }
        for (node, until) in self.doomed_until.iter_mut().enumerate() {
            if event.ends_a_plain_term_of(node) {
                extend(until, event.span());
            }
        }
        if let Event::Crash(node) | Event::Restart(node) = event {
            self.exiting.retain(|&(exiting, _)| exiting != node);
        }
        self.steps.push((now + lasts.max(event.span()), Step::End(event)));
    }

    fn end(&mut self, event: Event) {
        let world = &mut self.world;
        match event {
            Event::Exit(node)
                if world.nodes[node].process.as_ref().is_some_and(|it| it.orders.is_shutting_down) =>
            {
                self.steps.push((world.now + STEP, Step::End(event)));
            }
            Event::Exit(node) if world.nodes[node].paused_until > world.now => {
                self.steps.push((world.nodes[node].paused_until + STEP, Step::End(event)));
            }
            Event::Crash(node) | Event::Exit(node) | Event::Restart(node)
                if world.nodes[node].process.is_none() =>
            {
                world.nodes[node].spec.pod += u32::from(event != Event::Restart(node));
                world.boot(node);
            }
            Event::Pause(node, _) => world.command(node, Act::Resume),
            Event::Cordon(node, _) => world.set_cordon(node, false),
            Event::OneInTen(_) => world.network.lost = 0,
            _ => {}
        }
    }

    /// 1. The leader is frozen, or cut off from both its deputies and the server.
    /// 2. All of its deputies and the server fail at the same moment.
    fn note_exceptions(&mut self) {
        let world = &self.world;
        let now = world.now;
        let is_server_out = now < world.server.frozen_until || world.network.lost > 0;
        for (index, node) in world.nodes.iter().enumerate().filter(|(_, node)| node.spec.deputies.is_some()) {
            let is_cut_off = now < node.cut_until;
            let is_isolated = now < node.isolated_until;
            if now < node.paused_until || (is_cut_off && is_isolated) {
                self.excused_at[index][0] = Some(now);
            }
            let answers =
                |deputy: &Node| now >= deputy.isolated_until.max(deputy.paused_until) && !is_isolated;
            let deputies = self.live_deputies();
            let has_lost_all = self.is_long() && !deputies.into_iter().any(answers);
            if has_lost_all && (is_server_out || is_cut_off) {
                self.excused_at[index][1] = Some(now);
            }
        }
    }

    /// The third exception must not excuse a deputy that could have been dropped, or that could have cut the lease short.
    fn check_that_the_third_is_rare(&mut self) {
        let world = &self.world;
        let is_server_sound = world.now >= world.server.frozen_until && world.network.lost == 0;
        let has_server = |node: &Node| is_server_sound && world.now >= node.cut_until.max(node.paused_until);
        let is_leader_sound = world.leaders().iter().any(|&leader| has_server(&world.nodes[leader]));
        let is_useless =
            is_leader_sound && self.is_long() && !self.live_deputies().into_iter().any(has_server);
        self.useless_for = if is_useless { self.useless_for + STEP } else { ms(0) };

        self.exiting.retain(|&(node, _)| has_server(&world.nodes[node]));
        let roster = world.server.objects.get(&LEASE).and_then(|lease| lease.record.claim.roster.as_ref());
        let has_left_listed = self.exiting.iter().any(|&(node, id)| {
            let has_left = world.nodes[node].process.is_none() || world.nodes[node].id != id;
            has_left && roster.is_some_and(|roster| roster.listing(id).is_some())
        });
        let is_stranded = has_left_listed && self.is_stranded();
        self.world.check(
            13,
            self.useless_for <= TWO_LEASES,
            format_args!("a useless deputy has stayed listed"),
        );
        self.world.check(13, !is_stranded, format_args!("a deputy's clean exit has left the long lease"));
    }

    /// 3. The leader is gone and has not restarted in its own Pod, and each deputy that the Lease lists is dead, restarted,
    ///    frozen or cut off from the server. A leader that is frozen or cut off from the server is as good as gone.
    fn is_stranded(&self) -> bool {
        let world = &self.world;
        let Some(roster) =
            world.server.objects.get(&LEASE).and_then(|lease| lease.record.claim.roster.as_ref())
        else {
            return false;
        };
        let can_write =
            |node: &Node| node.process.is_some() && world.now >= node.cut_until.max(node.paused_until);
        let leader = &world.nodes[usize::from(roster.leader.address.port())];
        let is_in_its_pod = roster.network == Some(format!("pod {}", leader.spec.pod));
        let can_anyone_write =
            (is_in_its_pod && can_write(leader)) || self.live_deputies().into_iter().any(can_write);
        roster.long && !can_anyone_write
    }

    fn is_long(&self) -> bool {
        self.world.server.objects.get(&LEASE).is_some_and(|lease| lease.record.claim.is_long())
    }

    /// The listed ones whose process still runs.
    fn live_deputies(&self) -> Vec<&Node> {
        let roster =
            self.world.server.objects.get(&LEASE).and_then(|lease| lease.record.claim.roster.as_ref());
        let is_listed = |node: &&Node| roster.is_some_and(|roster| roster.listing(node.id).is_some());
        self.world.nodes.iter().filter(|node| node.process.is_some()).filter(is_listed).collect()
    }
}

impl Event {
    fn ends_a_plain_term_of(self, leader: usize) -> bool {
        use Event::*;
        let has_no_server = match self {
            Freeze(node, _) | LoseServer(node, _) | LoseBoth(node, _) => node == leader,
            Outage(_) | OneInTen(_) => true,
            _ => false,
        };
        self == Deletion || (has_no_server && self.span() > SPANS[0])
    }
    fn span(self) -> Duration {
        use Event::*;
        match self {
            Pause(_, span) | Cordon(_, span) | Freeze(_, span) | Outage(span) | OneInTen(span) => span,
            LoseServer(_, span) | LosePeers(_, span) | LoseBoth(_, span) => span,
            Crash(_) | Restart(_) | Exit(_) | DeadConnections(_) | Deletion => ms(0),
        }
    }
}

impl World {
    fn set_cordon(&mut self, node: usize, is_cordoned: bool) {
        self.checks.asked = true;
        let Some(lease) = self.server.objects.get(&LEASE) else { return };
        let mut names = lease.record.cordoned.as_deref().cloned().unwrap_or_default();
        names.retain(|name| *name != format!("n{node}"));
        names.extend(is_cordoned.then(|| format!("n{node}")));
        self.edit(LEASE, |json| {
            json["metadata"]["annotations"]["kube-elect/cordon"] = serde_json::json!(names).to_string().into()
        });
    }
}

/// What is wrong with the run that has deputies, if anything.
fn compare(schedule: Schedule, plain: &Run, with_deputies: &Run) -> Option<String> {
    if let Some(violation) = plain.world.violation.as_ref().or(with_deputies.world.violation.as_ref()) {
        return Some(violation.clone());
    }
    // With that server it is a matter of luck when a write lands, so a plain elector is sure of nothing while it lasts.
    let by_luck = schedule.events.iter().filter(|event| matches!(event, Event::OneInTen(_)));
    let by_luck: Duration = by_luck.map(|event| event.span()).sum();
    if with_deputies.leaderless > plain.leaderless.max(by_luck) + TWO_LEASES {
        return Some(format!(
            "nobody led for {:?}, against {:?}",
            with_deputies.leaderless, plain.leaderless
        ));
    }
    if with_deputies.lost_terms > plain.lost_terms {
        return Some(format!("{} terms were lost, against {}", with_deputies.lost_terms, plain.lost_terms));
    }
    None
}

/// Each seed takes the next pair of events, and chooses their times. The 5,000 seeds of `tests/run` cover every pair.
#[test]
fn under_any_two_events_deputies_are_no_worse_than_none() {
    let schedules = all_schedules();
    assert!(schedules.len() <= 5000, "{}", schedules.len());
    // A pair costs many times what another run does, so a build with no optimisation takes only a few.
    let seeds = seeds().take(if cfg!(debug_assertions) { 30 } else { usize::MAX });
    let mut exceptions = [0.0; 3];
    let mut failures = Vec::new();
    for seed in seeds {
        let schedule = schedules[seed as usize % schedules.len()];
        let [plain, with_deputies] =
            [false, true].map(|has_deputies| Run::of(seed, schedule, has_deputies, false));
        if let Some(problem) = compare(schedule, &plain, &with_deputies) {
            if failures.is_empty() {
                println!("{}", Run::of(seed, schedule, true, true).world.story());
            }
            failures.push(format!("seed {seed} breaks guarantee 13: {schedule:?}: {problem}"));
        }
        for (sum, cost) in exceptions.iter_mut().zip(with_deputies.exceptions) {
            *sum += cost;
        }
    }
    let [first, second, third] = exceptions;
    println!(
        "seeds of {} pairs: the exceptions cost {first} terms, {second} terms and {third:.0} s",
        schedules.len()
    );
    assert!(failures.is_empty(), "\n{}", failures.join("\n"));
}
