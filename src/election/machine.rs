//! One elector as a state machine. It shows the kernel what the server says, asks the policies what
//! they want, and sends what the kernel permits.
//!
//! Inputs are `handle_*`. [`Machine::advance`] then applies the rules and says when it wants to
//! run next; running it early is harmless. What it decided comes out of [`Machine::poll`].

use std::mem::discriminant;
use std::sync::Arc;
use std::time::Duration;

use super::config::{Config, Mode};
use super::drain::Drain;
use super::ending::{Outcome, StopReason};
use super::io::{Command, Id, News, Op, Order, Output, Reply, Target};
use super::leader::Leader;
use super::net::{Landed, Outbox, Reporter, View, schedule};
use super::now::Now;
use super::policy::{self, Chore, Notice, Policy, Scene, Turns, request_for};
use super::safety::{Kernel, Object, Owner, Review, Stage};
use crate::Error;
use crate::error::Kind;
use crate::format::record::Stored;
use crate::time::Moment;

/// The longest that a shutdown waits for the server to take the release.
const RELEASE_PATIENCE: Duration = Duration::from_secs(4);

pub struct Machine {
    config: Arc<Config>,
    kernel: Kernel,
    policies: Vec<Box<dyn Policy>>,
    turns: Turns,
    /// One for each object of the lock.
    views: Vec<View>,
    reporter: Reporter,
    out: Outbox,
    life: Life,
    /// How many terms have begun.
    terms: u64,
    /// When we stop waiting for the work of the term that has ended.
    drain: Drain,
    /// We released the lock, and nobody has held it since.
    released: bool,
    /// How often we have seen another holder write its claim.
    signs_of_life: u64,
    /// Our latest write was a remark. If that lands after a shutdown, it has to be taken back.
    remarked: bool,
}

enum Life {
    Running,
    /// With no error, it is an ordinary shutdown.
    Leaving {
        error: Option<Error>,
        give_up_at: Option<Moment>,
    },
    Finished,
}

impl Machine {
    /// The seed must be random: it is the elector's id.
    pub fn new(config: Arc<Config>, policy: Option<Box<dyn Policy>>, seed: u64) -> Self {
        Self {
            kernel: Kernel::new(config.clone(), seed),
            policies: policy::of(&config).into_iter().chain(policy).collect(),
            turns: Turns::new(&config),
            views: (0..config.objects).map(|index| View::new(Target::Lock(index))).collect(),
            reporter: Reporter::default(),
            out: Outbox::new(&config, seed),
            life: Life::Running,
            terms: 0,
            drain: Drain::default(),
            released: false,
            signs_of_life: 0,
            remarked: false,
            config,
        }
    }

    pub fn handle_order(&mut self, now: &Now, order: Order) {
        self.review_term(now);
        match order.command {
            _ if order.term.is_some_and(|term| term != self.terms) => {}
            Command::Start => self.turns.started = true,
            Command::Stop => self.turns.started = false,
            Command::Pause => {
                self.turns.paused = true;
                self.end_term(now, StopReason::SteppedDown);
            }
            Command::Resume => self.turns.paused = false,
            Command::StepDown(pause) => {
                let has_term = !matches!(self.kernel.stage(), Stage::Following | Stage::Claiming(_));
                self.turns.step_down(now, pause, has_term);
                self.end_term(now, StopReason::SteppedDown);
            }
            Command::Lapsed => self.lose_term(now, StopReason::Expired),
            Command::Drained => self.finish_drain(now, Kernel::work_stopped),
            Command::Shutdown => self.leave(now, None),
        }
    }

    pub fn handle_reply(&mut self, now: &Now, id: Id, reply: &Reply) {
        self.reporter.has_succeeded |= reply.result.is_ok();
        let mut views = self.views.iter_mut().enumerate();
        match views.find_map(|(index, view)| {
            Some((index, view.handle_reply(now.at, id, &reply.result, &mut self.out)?))
        }) {
            Some((index, Landed { sent, changed, .. })) => {
                self.tell_policies(now, &Notice::Answered(reply, sent));
                if changed {
                    self.observe(now, index);
                }
            }
            None => self.tell_policies(now, &Notice::Reply(id, reply)),
        }
        self.review_term(now);
    }

    pub fn handle_news(&mut self, now: &Now, id: Id, news: News) {
        let mut views = all_views(&mut self.views, &mut self.policies).enumerate();
        let watched = views.find(|(_, view)| view.watch.is(id));
        let changed =
            watched.and_then(|(index, view)| view.handle_news(now.at, news, &mut self.out).then_some(index));
        drop(views);
        if let Some(index) = changed.filter(|&index| index < self.config.objects) {
            self.observe(now, index);
        }
        self.review_term(now);
    }

    /// `outranked` is None if the rule could not be run.
    pub fn handle_ranking(&mut self, now: &Now, key: &str, outranked: Option<bool>) {
        self.tell_policies(now, &Notice::Ranked { key, outranked });
    }

    /// Applies the rules until nothing more follows from them. Returns when to call it again.
    pub fn advance(&mut self, now: &Now) -> Moment {
        while !matches!(self.life, Life::Finished) {
            now.take_next();
            let before = self.progress();
            self.fail_overdue_requests(now);
            self.review_term(now);
            self.move_on(now);
            if !matches!(self.life, Life::Finished) {
                self.send_requests(now);
            }
            if let Some(verdict) = self.policies.iter().find_map(|policy| policy.verdict()) {
                self.leave(now, verdict.err());
            }
            self.report(now);
            if before == self.progress() {
                return now.take_next();
            }
        }
        Moment::NEVER
    }

    pub fn has_output(&self) -> bool {
        !self.out.queue.is_empty()
    }

    pub fn poll(&mut self) -> Option<Output> {
        self.out.queue.pop_front()
    }

    /// The objects of the lock, as last seen.
    pub fn objects(&self) -> impl Iterator<Item = &Stored> {
        self.kernel.objects().iter().filter_map(Object::stored)
    }

    /// The holder, and when it expires unless it renews.
    pub fn leader(&self, now: Moment) -> Option<(Leader, Moment)> {
        Leader::of(&self.kernel, now)
    }

    #[cfg(feature = "lifeline")]
    pub fn id(&self) -> String {
        self.kernel.id()
    }

    /// Fields for each later claim, the first of which goes at once.
    #[cfg(feature = "shards")]
    pub fn attach(&mut self, fields: serde_json::Map<String, serde_json::Value>) {
        self.kernel.attached = fields;
    }

    pub fn signs_of_life(&self) -> u64 {
        self.signs_of_life
    }

    #[cfg(test)]
    pub fn is_watching(&self, id: Id) -> bool {
        self.views.iter().any(|view| view.watch.is(id))
    }

    fn progress(&self) -> impl PartialEq + use<> {
        (
            self.out.queue.len(),
            discriminant(&self.kernel.stage()),
            discriminant(&self.life),
            self.reporter.needs_proof,
        )
    }

    fn observe(&mut self, now: &Now, index: usize) {
        let stored = self.views[index].stored.clone();
        let object = &self.kernel.objects()[index];
        let (was_ours, was_claiming) = (object.own().is_some(), object.has_unconfirmed_claim());
        let [old, new] = [object.stored(), stored.as_ref()].map(|stored| Some(stored?.record.claim.clone()));
        let was_known = object.owner() != Owner::Unknown;
        self.kernel.observe(now.at, index, stored);
        if old == new {
            self.reporter.overtaken[index] =
                self.reporter.overtaken[index].saturating_add(was_claiming.into());
            return;
        }
        // A holder that has been asked to yield renews too, but the lock is about to come free.
        let object = &self.kernel.objects()[index];
        let holds_on =
            matches!(object.owner(), Owner::Theirs { .. }) && request_for(&self.kernel, object).is_none();
        self.signs_of_life += u64::from(was_known && holds_on);
        self.reporter.overtaken[index] = 0;
        self.released = was_ours && new.as_ref().is_some_and(|new| new.is_free());
        self.tell_policies(now, &Notice::Changed { object: index, old: old.as_deref(), new: new.as_deref() });
    }

    fn tell_policies(&mut self, now: &Now, notice: &Notice<'_>) {
        if let Err(error) =
            self.policies.iter_mut().try_for_each(|policy| policy.notice(now, notice, &mut self.out))
        {
            self.leave(now, Some(error));
        }
    }

    fn scene<'a>(&'a self, now: &'a Now) -> Scene<'a> {
        Scene {
            now,
            kernel: &self.kernel,
            campaigning: self.is_campaigning(now),
            beaten: self.turns.is_beaten(now),
        }
    }

    fn is_campaigning(&self, now: &Now) -> bool {
        matches!(self.life, Life::Running) && self.turns.is_campaigning(now)
    }

    fn wants_lock(&self, now: &Now) -> bool {
        let scene = self.scene(now);
        let is_wanted = |index| self.policies.iter().any(|policy| policy.wants(&scene, index));
        scene.campaigning && self.turns.is_our_turn(now) && (0..self.config.objects).all(is_wanted)
    }

    fn is_asked_to_yield(&self, now: &Now) -> bool {
        let scene = self.scene(now);
        self.policies
            .iter()
            .any(|policy| self.kernel.objects().iter().any(|object| policy.yields(&scene, object)))
    }

    fn chore(&self, now: &Now) -> Chore {
        self.policies.iter().map(|policy| policy.chore(&self.scene(now))).max().unwrap_or(Chore::None)
    }

    fn wall_clock(&self, now: &Now) -> i64 {
        self.policies.iter().find_map(|policy| policy.wall_clock(now)).unwrap_or(now.wall)
    }

    fn move_on(&mut self, now: &Now) {
        match self.kernel.stage() {
            Stage::Following if matches!(self.life, Life::Leaving { .. }) => self.try_to_finish(now),
            Stage::Following => self.try_to_campaign(now),
            Stage::Claiming(_) => self.try_to_begin(now),
            Stage::Leading(..) if self.is_asked_to_yield(now) => self.end_term(now, StopReason::Yielded),
            Stage::Draining(..) | Stage::Lost => self.enforce_drain_limit(now),
            _ => {}
        }
    }

    fn try_to_campaign(&mut self, now: &Now) {
        let is_anothers =
            |object: &Object| matches!(object.owner(), Owner::Theirs { .. }) && object.is_held(now);
        if self.kernel.objects().iter().any(is_anothers) {
            self.turns.another_holds();
            self.released = false;
        }
        self.turns.note_useless_hold(now, false);
        if self.wants_lock(now) {
            self.kernel.campaign(now.at, self.wall_clock(now));
        }
    }

    fn try_to_begin(&mut self, now: &Now) {
        // After an outage, our record from before it is still there. It says nothing about this tenure.
        let is_claimed = |object: &Object| match self.kernel.tenure() {
            Some(tenure) if self.config.objects == 1 => tenure.own(object).is_some(),
            _ => object.own().is_some(),
        };
        let is_useless = self.kernel.objects().iter().any(is_claimed) && !self.kernel.has_claimed_all(now);
        self.turns.note_useless_hold(now, is_useless);
        if !self.wants_lock(now) {
            self.kernel.give_up();
        } else if self.kernel.may_begin(now) && self.is_asked_to_yield(now) {
            self.kernel.give_up();
            self.turns.yielded_before_beginning(now);
        } else if let Some(begin) = self.kernel.begin(now) {
            self.terms += 1;
            self.out.push(Output::Begin(begin));
        }
    }

    fn review_term(&mut self, now: &Now) {
        let left = self.kernel.term_ends().map(|until| until - now.at);
        match self.kernel.review(now) {
            Review::Unchanged => {}
            Review::Lost(reason) => self.lose_term(now, reason),
            Review::Extended(extension) => {
                // With a wide margin, or a server that is just too slow would be reported at each renewal.
                if left > Some(self.config.timing.renew_deadline() / 2) {
                    self.reporter.at_risk_since = None;
                }
                self.out.push(Output::Extend(extension));
            }
        }
    }

    /// A voluntary end.
    fn end_term(&mut self, now: &Now, reason: StopReason) {
        if let Stage::Leading(..) = self.kernel.stage() {
            self.kernel.end();
            self.start_drain(now, reason);
        }
    }

    fn lose_term(&mut self, now: &Now, reason: StopReason) {
        let stage = self.kernel.stage();
        self.kernel.lose();
        match stage {
            Stage::Leading(..) => self.start_drain(now, reason),
            Stage::Draining(..) => {
                self.out
                    .push(Output::Warning(format!("the lock was lost while the work drained ({reason})")));
            }
            _ => return,
        }
        self.out.push(Output::Expire);
    }

    fn start_drain(&mut self, now: &Now, reason: StopReason) {
        self.drain = Drain::start(now);
        self.out.push(Output::End(reason));
        self.turns.term_ended(now, reason);
        if self.config.stop_on_loss && !matches!(reason, StopReason::Shutdown | StopReason::SteppedDown) {
            self.leave(now, Some(Error::new(Kind::Lost, format_args!("the lead was lost ({reason})"))));
        }
    }

    fn finish_drain(&mut self, now: &Now, tell_kernel: impl FnOnce(&mut Kernel)) {
        match self.kernel.stage() {
            Stage::Draining(..) => self.out.push(Output::Expire),
            Stage::Lost => {}
            _ => return,
        }
        tell_kernel(&mut self.kernel);
        self.turns.work_stopped(now, self.is_asked_to_yield(now));
    }

    fn enforce_drain_limit(&mut self, now: &Now) {
        if !self.drain.is_overdue(now, self.config.drain_limit) {
            return;
        }
        let (asked, limit) = (self.is_asked_to_yield(now), self.config.drain_limit);
        self.out.push(Output::Warning(format!(
            "work still holds an ended term after the drain limit of {limit:?}"
        )));
        // A private lock has a lease of decades, and nobody to keep out.
        let alone = self.config.alone;
        self.finish_drain(now, |kernel| if alone { kernel.work_stopped() } else { kernel.abandon(now.at) });
        if asked {
            self.turns.abandoned_to_rival(now);
        }
    }

    fn leave(&mut self, now: &Now, error: Option<Error>) {
        if let Life::Running = self.life {
            self.life = Life::Leaving { error, give_up_at: None };
        }
        self.end_term(now, StopReason::Shutdown);
    }

    fn try_to_finish(&mut self, now: &Now) {
        let indices = || 0..self.config.objects;
        let unsettled = indices().any(|index| self.has_unsettled_claim(index));
        let busy = indices().any(|index| self.wants_to_release(now, index))
            || (unsettled && self.config.release_on_shutdown)
            || (self.remarked && self.views.iter().any(View::is_writing))
            || self.chore(now) != Chore::None;
        let Life::Leaving { error, give_up_at } = &mut self.life else { return };
        let patience = self.config.timing.renew_deadline().min(RELEASE_PATIENCE);
        if busy && !now.reached_or_wake(*give_up_at.get_or_insert(now.at + patience)) {
            return;
        }
        let is_left = |object: &Object| matches!(object.owner(), Owner::Ours(_) | Owner::Abandoned { .. });
        let outcome = if unsettled || self.kernel.objects().iter().any(is_left) {
            Outcome::LeftToExpire
        } else if self.released {
            Outcome::Released
        } else {
            Outcome::NotHeld
        };
        self.out.push(Output::Finished(error.take().map_or(Ok(outcome), Err)));
        self.life = Life::Finished;
    }

    /// Whether a claim of ours may have landed, or may yet, without our knowing.
    fn has_unsettled_claim(&self, index: usize) -> bool {
        self.kernel.objects()[index].has_unconfirmed_claim() && self.views[index].is_unsettled()
    }

    fn send_requests(&mut self, now: &Now) {
        let give_up_at = if let Life::Leaving { give_up_at, .. } = self.life { give_up_at } else { None };
        if let Some(ends) = schedule::must_write_by(now, &self.kernel, give_up_at) {
            let lanes = all_views(&mut self.views, &mut self.policies)
                .flat_map(|view| [&mut view.reads, &mut view.writes]);
            lanes.for_each(|lane| lane.hurry(ends, &self.config.timing));
        }
        let (campaigning, beaten) = (self.is_campaigning(now), self.turns.is_beaten(now));
        let scene = Scene { now, kernel: &self.kernel, campaigning, beaten };
        for policy in &mut self.policies {
            for (index, remark) in policy.act(&scene, &mut self.out) {
                if let Some(write) =
                    self.kernel.remark(index, remark).filter(|_| self.views[index].can_write(now, &self.out))
                {
                    self.views[index].send(now, Op::Write(write), &mut self.out);
                    self.remarked = true;
                }
            }
        }
        for index in 0..self.config.objects {
            self.write(now, index);
            let view = &self.views[index];
            let leaving = !matches!(self.life, Life::Running);
            let may_have_to_release = leaving && self.has_unsettled_claim(index) && !view.is_writing();
            let (quiet, poll) = if may_have_to_release || self.reporter.needs_proof {
                (Duration::ZERO, Duration::ZERO)
            } else {
                schedule::silence_allowed(now, &self.kernel, index, view, campaigning)
            };
            self.views[index].refresh(now, quiet, poll, &mut self.out);
        }
    }

    fn write(&mut self, now: &Now, index: usize) {
        let (claims, wall) = (schedule::is_claim_due(now, &self.kernel, index), self.wall_clock(now));
        let releases = self.wants_to_release(now, index) && self.chore(now) != Chore::BeforeReleasing;
        if !(claims || releases) || !self.views[index].can_write(now, &self.out) {
            return;
        }
        let write = if claims {
            self.kernel.claim(now.at, wall, index)
        } else {
            let ask = request_for(&self.kernel, &self.kernel.objects()[index]).cloned();
            self.kernel.release(now, wall, index, ask)
        };
        self.remarked = false;
        write.into_iter().for_each(|write| self.views[index].send(now, Op::Write(write), &mut self.out));
    }

    fn wants_to_release(&self, now: &Now, index: usize) -> bool {
        let object = &self.kernel.objects()[index];
        let declines_appointment = self.config.mode == Mode::Coordinated && !self.is_campaigning(now);
        (matches!(self.life, Life::Running) || self.config.release_on_shutdown)
            && (object.owner() != Owner::Granted || declines_appointment)
            && self.kernel.may_release(now, object)
    }

    /// Those that have outlived their own time limit, as one to a custom lock might.
    fn fail_overdue_requests(&mut self, now: &Now) {
        while let Some(id) =
            { all_views(&mut self.views, &mut self.policies).find_map(|view| view.overdue(now, &self.out)) }
        {
            self.out.push(Output::Cancel(id));
            let silence = self.config.timing.renew_deadline();
            let result = Err(Error::other(format_args!("the lock gave no answer within {silence:?}")));
            self.handle_reply(now, id, &Reply { result, server_time: None });
        }
    }

    fn report(&mut self, now: &Now) {
        for index in 0..self.config.objects {
            let view = &self.views[index];
            if view.writes.failure().is_some_and(|(_, at)| view.heard > at)
                && self.is_anothers_by_right(now, index)
            {
                self.views[index].writes.forgive(); // We had no need of that write after all.
            }
        }
        let views: Vec<_> =
            self.views.iter().chain(self.policies.iter().filter_map(|policy| policy.view())).collect();
        self.reporter.report(now, &self.kernel, &views, self.is_campaigning(now), &mut self.out);
    }

    fn is_anothers_by_right(&self, now: &Now, index: usize) -> bool {
        let object = &self.kernel.objects()[index];
        object.is_held(now)
            && object
                .claim()
                .is_some_and(|claim| claim.holder != self.config.identity || claim.mark.is_some())
            && !self.policies.iter().any(|policy| policy.contests(&self.scene(now), index))
    }
}

/// Those of the lock's objects come first.
fn all_views<'a>(
    views: &'a mut [View],
    policies: &'a mut [Box<dyn Policy>],
) -> impl Iterator<Item = &'a mut View> {
    views.iter_mut().chain(policies.iter_mut().filter_map(|policy| policy.view_mut()))
}
