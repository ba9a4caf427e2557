//! The faults that an elector and a member both meet, and how a range of seeds is run.

use std::ops::Range;
use std::time::Duration;

use crate::sim::balancer::Sickness;
use crate::sim::network::Network;
use crate::sim::node::Act;
use crate::sim::world::{Happening, World};
use crate::sim::{ms, secs};
use crate::{Error, Timing};

/// So many of the choices of [`World::inflict`] are common ones.
pub const COMMON: u32 = 17;

pub fn some_timing(rng: &mut fastrand::Rng) -> Timing {
    let short = Timing::from_ttl(secs(8)).unwrap();
    let long = Timing::new(secs(30), secs(20), secs(4)).unwrap();
    [Timing::default(), Timing::default(), short, long][rng.usize(..4)]
}

pub fn some_drain(rng: &mut fastrand::Rng) -> Duration {
    [ms(0), ms(0), secs(3), secs(16), secs(30)][rng.usize(..5)]
}

pub fn some_drain_limit(rng: &mut fastrand::Rng) -> Option<Duration> {
    rng.bool().then_some(secs(20))
}

/// `SEEDS=1000000` runs more; `SEEDS=7..8` runs one.
pub fn seeds() -> Range<u64> {
    let wanted = std::env::var("SEEDS").unwrap_or_else(|_| "300".to_owned());
    let (from, to) = wanted.split_once("..").unwrap_or(("0", &wanted));
    from.parse().unwrap()..to.parse().unwrap()
}

/// `run` takes a seed, and whether to keep a trace.
pub fn run_all(seeds: Range<u64>, checks_vacancies: bool, run: fn(u64, bool) -> World) {
    let mut terms = 0;
    let mut time = 0.0;
    let mut excused = 0.0;
    let mut required = 0.0;
    let mut statements = 0;
    for seed in seeds.clone() {
        let world = run(seed, false);
        if let Some(violation) = world.violation {
            panic!("{}\nseed {seed} breaks {violation}", run(seed, true).story());
        }
        terms += world.terms.len();
        statements += world.silence.statements;
        time += world.now.as_secs_f64();
        excused += world.checks.excused.as_secs_f64();
        required += world.vacancies.in_force.as_secs_f64();
    }
    let excused = 100.0 * excused / time;
    let required = 100.0 * required / time;
    println!(
        "seeds {seeds:?}: {terms} terms, no violation; two leaders were excused for {excused:.2}% of the time, and a \
         prompt successor was required for {required:.0}%; {statements} waits were explained"
    );
    assert!(terms > 0 && ((excused < 1.0 && (required > 10.0 || !checks_vacancies)) || seeds.count() < 70));
}

impl World {
    /// Runs for a minute and a half, with one of `choices` faults every few seconds. `own` has those past the common ones.
    pub fn inflict(&mut self, choices: u32, own: impl Fn(&mut Self, u32, usize) -> &'static str) {
        while self.now < secs(90) {
            let gap = self.up_to(secs(9));
            self.run(gap);
            // Faults are aimed at a leader more often than chance would have it.
            let leader = self.leaders().into_iter().find(|&node| node < self.nodes.len() && self.rng.bool());
            let node = leader.unwrap_or_else(|| self.rng.usize(..self.nodes.len()));
            let span = self.up_to(secs(35));
            let choice = self.rng.u32(..choices);
            let name = if choice < COMMON {
                self.common_fault(choice, node, span)
            } else {
                own(self, choice - COMMON, node)
            };
            self.vacancies.note_sick(node, self.now + span);
            self.log(format_args!("FAULT  {name}: n{node}, {span:.1?}"));
        }
    }

    fn common_fault(&mut self, choice: u32, node: usize, span: Duration) -> &'static str {
        let until = self.now + span;
        let is_member = self.nodes[node].spec.is_member();
        let object = self.rng.choice(self.nodes[node].objects()).unwrap();
        match choice {
            0 => {
                self.crash(node);
                self.after(span, Happening::Boot(node));
                "crash"
            }
            1 => {
                self.nodes[node].paused_until = until;
                "freeze"
            }
            2 | 3 => {
                self.nodes[node].cut_until = until;
                "partition"
            }
            4 => {
                self.command(node, Act::Shutdown);
                self.after(span, Happening::Boot(node));
                "shutdown"
            }
            5 => {
                self.command(node, Act::StepDown);
                "step down"
            }
            6 => {
                let silently = self.rng.bool();
                self.break_watches(node, silently);
                "broken watches"
            }
            7 => {
                self.nodes[node].wall_offset = self.rng.i64(-3_600_000_000..3_600_000_000);
                self.nodes[node].wall_is_stuck = self.rng.bool();
                "wall clock jump"
            }
            8 | 9 => {
                let latency = [ms(2), ms(200), secs(2), secs(4)][self.rng.usize(..4)];
                self.network = Network {
                    latency,
                    lost: self.rng.u32(0..3) * 15,
                    late: self.rng.u32(0..3) * 15,
                    ..self.network
                };
                "new weather"
            }
            10 => {
                self.server.refusal = (self.rng.u32(0..4) == 0).then(|| Error::other("server down"));
                self.server.read_only = (self.rng.u32(0..3) == 0).then_some(object);
                self.server.error_date_offset = self.rng.i64(-90..90);
                "server trouble begins or ends"
            }
            11 => {
                let any = self.rng.choice(Vec::from_iter(self.server.objects.keys().copied()));
                any.map(|object| self.edit(object, |_| {}));
                "harmless edit"
            }
            12 => {
                self.clear_up();
                "fair weather"
            }
            13 => {
                let finish =
                    self.rng.choice(&self.nodes[node].work).map(|work| Act::Finish(work.slot, work.term));
                let act = finish.filter(|_| self.rng.bool()).unwrap_or(Act::Fail);
                self.command(node, act);
                "the work ends or fails"
            }
            14 => {
                self.nodes[node].next_stall = Some(span);
                let delay = self.up_to(span);
                let act = [Act::Look, Act::StepDown, Act::Fail][self.rng.usize(..3)];
                self.after(delay, Happening::Act(self.pid(node), act));
                "the driver stalls"
            }
            15 => {
                if self.servers.len() == 1 {
                    self.add_server();
                }
                let sicknesses = [Sickness::Frozen, Sickness::CutOff, Sickness::Lagging(span / 4)];
                let sickness = sicknesses[self.rng.usize(..sicknesses.len())];
                let server = self.server_of(node).unwrap_or_default();
                self.sicken_server(server, sickness, span);
                "one server is sick"
            }
            // A frozen program would do the two things late, and perhaps in the wrong order.
            _ if self.now < self.nodes[node].paused_until => "nothing",
            _ => {
                let (away, back) = if is_member || self.rng.bool() {
                    (Act::Pause, Act::Resume)
                } else {
                    (Act::GiveUpTrying, Act::Start)
                };
                self.command(node, away);
                self.after(span, Happening::Act(self.pid(node), back));
                "the program stays out"
            }
        }
    }

    /// It makes a backup, or restores the one that it made last time.
    pub fn back_up_or_restore(&mut self) -> &'static str {
        let Some(backup) = self.backup.take() else {
            self.backup = Some(self.back_up());
            return "backup";
        };
        self.restore(&backup);
        "restore"
    }

    /// For some minutes, all that goes wrong is with one node.
    pub fn sicken_one_node(&mut self) {
        for node in &mut self.nodes {
            node.spec.limit_drain(secs(3));
            node.spec.may_watch |= node.spec.is_member();
        }
        self.run(secs(60));
        let node = self.leaders().into_iter().find(|&node| node < self.nodes.len()).unwrap_or_default();
        while self.now < secs(250) {
            let until = self.now + self.up_to(secs(120));
            let period = ms(300) + self.up_to(secs(9));
            let sickness = self.rng.u32(0..7);
            self.log(format_args!(
                "FAULT  sickness {sickness}: n{node}, each {period:.1?} until {until:.1?}"
            ));
            while self.now < until {
                self.vacancies.note_sick(node, self.now);
                match sickness {
                    0 => self.boot(node),
                    1 if self.nodes[node].process.is_some() => self.command(node, Act::Shutdown),
                    1 => self.boot(node),
                    2 => self.nodes[node].lag = period,
                    // It comes back for a moment, just often enough to be heard of.
                    3 => self.nodes[node].cut_until = self.now + period - self.up_to(ms(12)),
                    4 => self.nodes[node].paused_until = self.now + period - self.up_to(ms(12)),
                    // It dies at some step of starting.
                    5 => {
                        self.boot(node);
                        let life = self.up_to(ms(30));
                        self.run(life);
                        self.crash(node);
                    }
                    _ => {
                        self.nodes[node].loses_lists = true;
                        self.break_watches(node, true);
                    }
                }
                self.run(period);
            }
            self.nodes[node].lag = ms(0);
            self.nodes[node].loses_lists = false;
        }
    }

    /// The faults stop. Within `rounds` of 6 s, all must be `as_it_should_be` and stay so.
    pub fn calm_down(&mut self, rounds: u32, as_it_should_be: impl Fn(&Self) -> bool) {
        self.log(format_args!("CALM"));
        self.clear_up();
        for node in &mut self.nodes {
            node.spec.limit_drain(secs(16)); // Work that overruns its grace is a fault too.
            node.next_stall = None;
        }
        let mut last = Default::default();
        let mut steady = 0;
        for _ in 0..rounds {
            self.run(secs(6));
            for node in 0..self.nodes.len() {
                if self.nodes[node].process.is_none() && self.nodes[node].spec.transfer.is_none() {
                    self.boot(node);
                }
            }
            let present = (self.terms.len() + self.stops.len(), self.leaders());
            steady = if as_it_should_be(self) && present == last { steady + 1 } else { 0 };
            if steady == 4 {
                return;
            }
            last = present;
        }
        let shares = self.shares();
        self.check(9, false, format_args!("nothing settled after the faults stopped: {shares:?}"));
    }

    fn clear_up(&mut self) {
        (self.network, self.server.refusal, self.server.read_only) = Default::default();
    }
}
