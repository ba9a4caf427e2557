//! The terms of one slot as the program sees them, and who holds each.
//!
//! The engine begins and extends a term. Either side may end it, and does so here, so the reason, the
//! deadline and the events agree whoever noticed first. Each use must start with [`Ledger::lapse`].

use std::collections::VecDeque;
use std::time::Duration;

use super::ending::StopReason;
use super::io::{Command, Decision, Input};
use crate::Timing;
use crate::time::{Backoff, Moment};

#[derive(Default)]
pub struct Ledger {
    slot: usize,
    /// How long to stay out of the election when our work fails.
    penalty: Backoff,
    /// The latest term is last. Earlier ones stay while they have handles out.
    terms: Vec<Entry>,
    /// How many terms the engine has begun.
    begun: u64,
    /// Calls of `run` that are at work. Each can take no new term before it is done.
    runners: usize,
    /// How often in a row their work has failed.
    failures: u32,
    /// Campaigning waits until someone is ready for a term again.
    waits_for_taker: bool,
    started: bool,
    paused: bool,
    shutting_down: bool,
    transitions: VecDeque<Transition>,
    /// For the engine.
    inputs: VecDeque<Input>,
}

#[derive(Clone, Copy, Debug)]
pub struct Entry {
    /// Counts this elector's terms, from 1.
    pub number: u64,
    pub token: u64,
    /// None once it has expired.
    pub until: Option<Moment>,
    pub ended_at: Option<Moment>,
    /// Since when its work has been past its time to stop.
    pub overdue_since: Option<Moment>,
    handles: usize,
    /// How many of the handles that it has had have stood for work.
    takers: usize,
    /// The program asked whether it leads, and was told yes.
    was_asked: bool,
}

impl Entry {
    /// What to tell the engine when the term has no handle left.
    fn last_word(&self) -> Command {
        if self.was_asked && self.takers == 0 { Command::Linger } else { Command::Drained }
    }
}

/// What the program has to be told. Each is about the latest term.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Transition {
    Began { number: u64, token: u64 },
    Ended(StopReason),
    Overdue,
    Expired,
}

impl Ledger {
    pub fn new(slot: usize, timing: Timing) -> Self {
        let penalty = Backoff { first: timing.retry_period() * 4, longest: timing.retry_period() * 128 };
        Self { slot, penalty, ..Self::default() }
    }

    /// Guarantee 2: whoever looks first finds that a term has run out, and ends it for good.
    pub fn lapse(&mut self, now: Moment) {
        if let Some(term) = self.latest().filter(|term| term.until.is_some_and(|until| now >= until)) {
            self.end(now, StopReason::Expired);
            self.expire();
            self.tell_engine(Some(term.number), Command::Lapsed);
        }
    }

    /// Takes in what the engine has decided. It must be given any input that comes back before it
    /// advances again: a term with no handles out has drained at once.
    pub fn follow(&mut self, now: Moment, decision: &Decision) -> Option<Input> {
        match decision {
            Decision::Begin(begin) => self.begin(begin.token(), begin.until()),
            Decision::Extend(extension) => {
                if let Some(term) = self.terms.last_mut().filter(|term| term.until.is_some()) {
                    term.until = Some(extension.until());
                }
            }
            Decision::End(reason) => {
                self.end(now, *reason);
                let command = self.state_of_work()?;
                return Some(Input::Command { slot: self.slot, term: Some(self.begun), command });
            }
            Decision::Overdue => {
                if let Some(term) = self.terms.last_mut() {
                    term.overdue_since = Some(now);
                    self.transitions.push_back(Transition::Overdue);
                }
                self.expire();
            }
            Decision::Expire => {
                self.expire();
                if self.runners > 0 {
                    self.wait_for_taker(); // A term won now would find nobody to do its work.
                }
            }
        }
        None
    }

    /// The engine will decide no more. Only one whose thread died leaves a term active.
    pub fn close(&mut self, now: Moment) {
        self.end(now, StopReason::Failed);
        self.expire();
    }

    pub fn poll_transition(&mut self) -> Option<Transition> {
        self.transitions.pop_front()
    }

    pub fn poll_input(&mut self) -> Option<Input> {
        self.inputs.pop_front()
    }

    pub fn latest(&self) -> Option<Entry> {
        self.terms.last().copied()
    }

    /// The terms that have ended and are still held, oldest first.
    pub fn stragglers(&self) -> impl Iterator<Item = Entry> {
        self.terms.iter().copied().filter(|term| term.handles > 0 && term.ended_at.is_some())
    }

    pub fn was_started(&self) -> bool {
        self.started
    }

    #[cfg(test)]
    pub fn is_paused(&self) -> bool {
        self.paused
    }

    pub fn penalty(&self, earlier_failures: u32) -> Duration {
        self.penalty.after(earlier_failures.saturating_add(1))
    }

    /// Counts a handle to the active term, and gives its number. With no such term, we campaign again if
    /// we only waited for someone to ask.
    pub fn take(&mut self) -> Option<u64> {
        let Some(term) = self.terms.last_mut().filter(|term| term.ended_at.is_none()) else {
            if self.waits_for_taker {
                self.start();
            }
            return None;
        };
        term.handles += 1;
        term.takers += 1;
        Some(term.number)
    }

    /// The program asks whether it leads, and may work on the answer. Gives the active term's number.
    pub fn ask(&mut self) -> Option<u64> {
        let term = self.terms.last_mut().filter(|term| term.ended_at.is_none())?;
        term.was_asked = true;
        Some(term.number)
    }

    /// A handle of this term only keeps the lead, for a closure that has returned. Any work is elsewhere.
    pub fn note_idle_handle(&mut self, number: u64) {
        if let Some(term) = self.terms.iter_mut().find(|term| term.number == number) {
            term.takers -= 1;
        }
    }

    pub fn extend_grace(&mut self, number: u64, grace: Duration) {
        self.tell_engine(Some(number), Command::ExtendGrace(grace));
    }

    /// Guarantee 5: a handle was dropped. A thread that `panicked` would fail again in the next term.
    pub fn let_go(&mut self, now: Moment, number: u64, panicked: bool) {
        let Some(term) = self.terms.iter_mut().find(|term| term.number == number) else { return };
        term.handles -= 1;
        if term.handles == 0 {
            let last_word = term.last_word();
            if term.ended_at.is_none() {
                self.step_down(now, Some(number), if panicked { self.penalty(0) } else { Duration::ZERO });
            }
            self.tell_engine(Some(number), last_word);
        }
    }

    pub fn start(&mut self) {
        self.started = true;
        self.waits_for_taker = false;
        self.tell_engine(None, Command::Start);
    }

    /// Takes in a pause, a resumption or a shutdown. The engine is told of those apart, once for all slots.
    pub fn obey(&mut self, now: Moment, command: Command) {
        match command {
            Command::Pause => self.paused = true,
            Command::Resume => self.paused = false,
            Command::Shutdown => self.shutting_down = true,
            _ => {}
        }
        if self.paused || self.shutting_down {
            self.end(now, if self.shutting_down { StopReason::Shutdown } else { StopReason::SteppedDown });
        }
    }

    /// Whoever asked for a term no longer wants it, not even one that the engine is about to announce.
    pub fn stop_trying(&mut self) {
        self.wait_for_taker();
        self.tell_engine(None, Command::StepDown(Duration::ZERO));
    }

    /// Ends term `number`, or whichever is the latest.
    pub fn step_down(&mut self, now: Moment, number: Option<u64>, pause: Duration) {
        let latest = self.latest().map(|term| term.number);
        if (number.is_none() || number == latest)
            && (self.end(now, StopReason::SteppedDown) || !pause.is_zero())
        {
            self.tell_engine(latest, Command::StepDown(pause));
        }
    }

    pub fn run_began(&mut self) {
        self.runners += 1;
    }

    /// Work that failed gives up term `number`.
    pub fn run_ended(&mut self, now: Moment, number: u64, took: Duration, failed: bool) {
        self.runners -= 1;
        // Work that ran for longer than the longest penalty did not fail "in a row".
        if !failed || took > self.penalty.longest {
            self.failures = 0;
        }
        if failed {
            self.wait_for_taker();
            self.step_down(now, Some(number), self.penalty(self.failures));
            self.failures = self.failures.saturating_add(1);
        }
    }

    fn begin(&mut self, token: u64, until: Moment) {
        self.begun += 1;
        if self.shutting_down || self.paused {
            return; // The engine is about to hear of it.
        }
        self.terms.retain(|term| term.handles > 0);
        self.terms.push(Entry {
            number: self.begun,
            token,
            until: Some(until),
            ended_at: None,
            overdue_since: None,
            handles: 0,
            takers: 0,
            was_asked: false,
        });
        self.transitions.push_back(Transition::Began { number: self.begun, token });
    }

    /// What to tell the engine of the term that it has just ended. None while work holds that term.
    fn state_of_work(&self) -> Option<Command> {
        let Some(term) = self.latest().filter(|term| term.number == self.begun) else {
            return Some(Command::Drained); // The program never heard of it.
        };
        (term.handles == 0).then(|| term.last_word())
    }

    /// False if it had ended before.
    fn end(&mut self, now: Moment, reason: StopReason) -> bool {
        let Some(term) = self.terms.last_mut().filter(|term| term.ended_at.is_none()) else { return false };
        term.ended_at = Some(now);
        self.transitions.push_back(Transition::Ended(reason));
        if !reason.is_voluntary() {
            self.expire();
        }
        true
    }

    fn expire(&mut self) {
        if self.terms.last_mut().and_then(|term| term.until.take()).is_some() {
            self.transitions.push_back(Transition::Expired);
        }
    }

    fn wait_for_taker(&mut self) {
        self.waits_for_taker = true;
        self.tell_engine(None, Command::Stop);
    }

    fn tell_engine(&mut self, term: Option<u64>, command: Command) {
        self.inputs.push_back(Input::Command { slot: self.slot, term, command });
    }
}
