//! The rules of the election, as a state machine with no I/O, clock or thread.
//!
//! Inputs are `handle_*`. [`Machine::advance`] then applies the rules and says when it wants to
//! run next; running it early is harmless. What it decided comes out of [`Machine::poll`].
//!
//! ```text
//! Following ──open──▶ Claiming ──written──▶ Leading ──ends──▶ Draining ──drained──▶ Following
//! ```

mod coordinated;
mod half;
mod io;
mod lane;
mod now;
mod phase;
mod priority;
mod report;
mod requests;
mod rule;
#[cfg(test)]
mod sim;
mod view;
mod watch;

use std::time::Duration;

use self::coordinated::Candidacy;
use self::half::Half;
use self::io::Outbox;
pub(crate) use self::io::{Command, Config, Id, Mode, News, Op, Output, Reply};
pub use self::io::{Outcome, StopReason};
pub(crate) use self::now::Now;
use self::phase::{Leaving, Phase, Rest};
use self::priority::Ranking;
use self::report::Reported;
use self::view::View;
use crate::Error;
use crate::record::Stored;
use crate::time::Moment;

pub(crate) struct Machine {
    config: Config,
    /// Tells this elector from any other, even one with the same identity.
    elector: String,
    halves: Vec<Half>,
    candidacy: Option<Candidacy>,
    phase: Phase,
    started: bool,
    rest: Rest,
    leaving: Option<Leaving>,
    ranking: Ranking,
    reported: Reported,
    out: Outbox,
}

impl Machine {
    /// The seed must be random: it makes the elector's mark.
    pub fn new(config: Config, seed: u64) -> Self {
        Self {
            elector: format!("{seed:016x}"),
            halves: (0..config.halves).map(Half::new).collect(),
            candidacy: matches!(config.mode, Mode::Coordinated).then(|| Candidacy::new(config.halves)),
            phase: Phase::Following,
            started: false,
            rest: Rest::default(),
            leaving: None,
            ranking: Ranking::default(),
            reported: Reported::default(),
            out: Outbox::new(&config, seed),
            config,
        }
    }

    pub fn handle_command(&mut self, now: &Now, command: Command) {
        self.check_term(now);
        match command {
            Command::Start => self.started = true,
            Command::Pause => self.started = false,
            Command::StepDown(pause) => self.step_down(now, pause),
            Command::Lapsed => self.lose(now, StopReason::Expired),
            Command::Drained => self.drained(now),
            Command::Shutdown => self.leave(now, None),
        }
    }

    pub fn handle_reply(&mut self, now: &Now, id: Id, reply: Reply) {
        self.check_term(now); // First, so that no reply revives a term that has run out.
        for half in &mut self.halves {
            let Some(landed) = half.view.handle_reply(now.at, id, &reply.result, &mut self.out) else {
                continue;
            };
            if let Some(candidacy) = &mut self.candidacy {
                candidacy.note_server_time(&reply, landed.sent);
            }
            if let Some(before) = landed.change {
                half.notice(now.at, before, &self.config);
            }
        }
        let fatal = self
            .candidacy
            .as_mut()
            .and_then(|candidacy| candidacy.handle_reply(now, id, reply, &mut self.out));
        if fatal.is_some() {
            self.leave(now, fatal);
        }
        self.check_term(now);
    }

    pub fn handle_news(&mut self, now: &Now, id: Id, news: News) {
        self.check_term(now);
        if let Some(half) = self.halves.iter_mut().find(|half| half.view.watch.is(id)) {
            if let Some(before) = half.view.handle_news(now.at, news, &mut self.out) {
                half.notice(now.at, before, &self.config);
            }
        } else if let Some(candidacy) =
            self.candidacy.as_mut().filter(|candidacy| candidacy.view.watch.is(id))
        {
            candidacy.view.handle_news(now.at, news, &mut self.out);
        }
        self.check_term(now);
    }

    /// Applies the rules until nothing more follows from them. Returns when to call it again.
    pub fn advance(&mut self, now: &Now) -> Moment {
        while !matches!(self.phase, Phase::Finished) {
            now.take_next();
            let before = (self.out.queue.len(), std::mem::discriminant(&self.phase));
            while let Some(id) = self.overdue(now) {
                self.out.push(Output::Cancel(id));
                let silence = self.config.timing.renew_deadline();
                let result = Err(Error::other(format_args!("the lock gave no answer within {silence:?}")));
                self.handle_reply(now, id, Reply { result, server_time: None });
            }
            self.check_term(now);
            self.move_on(now);
            self.send_requests(now);
            self.report(now);
            if before == (self.out.queue.len(), std::mem::discriminant(&self.phase)) {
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
        self.halves.iter().filter_map(|half| half.view.stored.as_ref())
    }

    fn views(&self) -> impl Iterator<Item = &View> {
        self.halves
            .iter()
            .map(|half| &half.view)
            .chain(self.candidacy.as_ref().map(|candidacy| &candidacy.view))
    }

    fn views_mut(&mut self) -> impl Iterator<Item = &mut View> {
        let halves = self.halves.iter_mut().map(|half| &mut half.view);
        halves.chain(self.candidacy.as_mut().map(|candidacy| &mut candidacy.view))
    }

    fn overdue(&self, now: &Now) -> Option<Id> {
        self.views().find_map(|view| view.overdue(now, &self.out))
    }

    fn lease(&self) -> Duration {
        self.config.timing.lease_duration()
    }
}
