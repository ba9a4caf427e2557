//! What the driver and the program's threads share.
//!
//! Either side may end a term, and does so here, at once and under one lock. So the reason, the
//! deadline, the signals and the events always agree, whoever noticed first.

use std::sync::{Arc, Condvar, Mutex, MutexGuard, OnceLock, PoisonError, Weak};
use std::time::{Duration, Instant};

use crossbeam_channel::{Receiver, Sender};

use super::deadline::Deadline;
use super::events::{Event, Picture, Subscriber};
use super::inbox::Message;
use super::metrics::Counts;
use super::term::Holder;
use super::{Term, Token};
use crate::election::Command;
use crate::error::Kind;
use crate::sweep::Sweeper;
use crate::sync::{Signal, lock};
use crate::threads::{Pulse, Threads};
use crate::time::{Backoff, Moment, clock};
use crate::{Error, Outcome, StopReason, Timing};

pub struct Shared {
    pub about: About,
    pub inbox: Sender<Message>,
    deadline: Deadline,
    state: Mutex<State>,
    changed: Condvar,
}

/// What never changes.
pub struct About {
    pub name: String,
    pub namespace: String,
    pub identity: String,
    pub timing: Timing,
    pub drain_limit: Duration,
    pub observer: bool,
}

pub struct TermInfo {
    /// Counts this elector's terms.
    pub number: u64,
    pub token: Token,
    pub reason: OnceLock<StopReason>,
    pub ended: Signal,
    pub expired: Signal,
}

pub struct Standing {
    pub active: bool,
    pub left: Duration,
}

#[derive(Default)]
pub struct State {
    /// The latest term is last. Earlier ones stay while they have handles out.
    terms: Vec<Slot>,
    pub picture: Picture,
    pub leader_until: Moment,
    subscribers: Vec<Subscriber>,
    sweeper: Sweeper,
    pub counts: Counts,
    /// The threads without which this elector is of no use.
    pub pulses: Vec<Weak<Pulse>>,
    /// Calls of `run` that are at work. Each can take no new term before it is done.
    pub runners: usize,
    /// How often in a row their work has failed.
    pub failures: u32,
    /// Campaigning waits until someone is ready for a term again.
    paused: bool,
    shutting_down: bool,
    pub result: Option<Result<Outcome, Error>>,
    program_handles: usize,
    /// A dropped elector's wait for the release, passed on to the last of those handles.
    bequest: Option<Threads>,
}

struct Slot {
    info: Arc<TermInfo>,
    handles: usize,
    ended_at: Option<Moment>,
}

impl About {
    /// How long to stay out of the election when our work fails, after so many failures in a row.
    pub fn penalty(&self, failures: u32) -> Duration {
        let period = self.timing.retry_period();
        Backoff { first: period * 4, longest: period * 128 }.after(failures.saturating_add(1))
    }
}

impl Shared {
    pub fn new(about: About, inbox: Sender<Message>) -> Self {
        Self { about, inbox, deadline: Deadline::default(), state: Mutex::default(), changed: Condvar::new() }
    }

    /// How term `number`, or the latest, stands now. None once it has expired.
    #[inline]
    pub fn standing(&self, number: Option<u64>) -> Option<Standing> {
        loop {
            let (until, active) = self.deadline.get(number)?;
            let now = clock::now();
            if now < until {
                return Some(Standing { active, left: until - now });
            }
            drop(self.state()); // Latches the expiry, unless an extension came first.
        }
    }

    pub fn valid_for(&self, number: u64) -> Duration {
        self.standing(Some(number)).map_or(Duration::ZERO, |standing| standing.left)
    }

    /// Guarantee 2: whoever looks first finds a term that has run out, and ends it for good.
    pub fn state(&self) -> MutexGuard<'_, State> {
        let mut state = lock(&self.state);
        if self.deadline.get(None).is_some_and(|(until, _)| clock::now() >= until) {
            self.end(&mut state, StopReason::Expired);
            self.expire(&mut state);
            self.tell(state.terms.last().map(|slot| slot.info.number), Command::Lapsed);
        }
        state
    }

    pub fn subscribe(&self) -> Receiver<Event> {
        let state = &mut *self.state();
        let (mut subscriber, receiver) = Subscriber::new(state.sweeper.arrive());
        if state.sweeper.is_due() {
            state.subscribers.retain(|old| !state.sweeper.should_probe(old.arrival) || old.probe());
        }
        subscriber.catch_up(&state.picture, false);
        if state.result.is_none() {
            state.subscribers.push(subscriber);
        }
        receiver
    }

    pub fn take_term(self: &Arc<Self>, state: &mut State, holder: Holder) -> Option<Term> {
        let slot = state.terms.last_mut().filter(|slot| slot.ended_at.is_none())?;
        slot.handles += 1;
        state.program_handles += usize::from(holder == Holder::Program);
        Some(Term::new(self.clone(), slot.info.clone(), holder))
    }

    /// Waits until `found` gives something, or no term can come. None if the time ran out.
    pub fn wait_for<T>(
        &self,
        timeout: Duration,
        found: impl Fn(&mut State) -> Option<T>,
    ) -> Result<Option<T>, Error> {
        let deadline = crate::time::deadline_after(timeout);
        if self.about.observer {
            return Err(Error::invalid("an observer never leads: subscribe to it, or ask for its leader"));
        }
        loop {
            let mut state = self.state();
            if let Some(Err(error)) = &state.result {
                return Err(error.clone());
            } else if state.shutting_down {
                return Err(Error::new(Kind::ShutDown, "the elector was shut down"));
            } else if let Some(found) = found(&mut state) {
                return Ok(Some(found));
            } else if std::mem::take(&mut state.paused) {
                self.tell(None, Command::Start);
            }
            match deadline.checked_duration_since(Instant::now()) {
                Some(left) => {
                    drop(self.changed.wait_timeout(state, left).unwrap_or_else(PoisonError::into_inner))
                }
                None => return Ok(None),
            }
        }
    }

    /// Makes `health` fail when that thread stalls.
    pub fn depend_on(&self, pulse: &Arc<Pulse>) {
        let mut state = self.state();
        state.pulses.retain(|pulse| pulse.strong_count() > 0);
        state.pulses.push(Arc::downgrade(pulse));
    }

    pub fn start(&self) {
        let mut state = self.state();
        state.paused = false;
        self.tell(None, Command::Start);
    }

    pub fn pause(&self, state: &mut State) {
        state.paused = true;
        self.tell(None, Command::Pause);
        self.changed.notify_all(); // Anyone who is waiting for a term undoes it.
    }

    pub fn step_down(&self, number: Option<u64>, pause: Duration) {
        let mut state = self.state();
        let latest = state.terms.last().map(|slot| slot.info.number);
        if (number.is_none() || number == latest)
            && (self.end(&mut state, StopReason::SteppedDown) || !pause.is_zero())
        {
            self.tell(latest, Command::StepDown(pause));
        }
    }

    pub fn shutdown(&self) {
        let mut state = self.state();
        if !std::mem::replace(&mut state.shutting_down, true) {
            self.end(&mut state, StopReason::Shutdown);
            self.tell(None, Command::Shutdown);
            self.changed.notify_all();
        }
    }

    /// Guarantee 5: a handle was dropped.
    pub fn let_go(&self, number: u64, holder: Holder) {
        let mut state = self.state();
        let Some(slot) = state.terms.iter_mut().find(|slot| slot.info.number == number) else { return };
        slot.handles -= 1;
        if slot.handles == 0 {
            if slot.ended_at.is_none() {
                self.end(&mut state, StopReason::SteppedDown);
                let pause = if std::thread::panicking() { self.about.penalty(0) } else { Duration::ZERO };
                self.tell(Some(number), Command::StepDown(pause));
            }
            self.tell(Some(number), Command::Drained);
        }
        state.program_handles -= usize::from(holder == Holder::Program);
        let bequest = if state.program_handles == 0 { state.bequest.take() } else { None };
        drop(state);
        bequest.map(Threads::wait_briefly);
    }

    /// Leaves the wait for `threads` to the program's last handle. Gives them back if none is out.
    pub fn bequeath(&self, threads: Threads) -> Option<Threads> {
        let mut state = self.state();
        if state.program_handles > 0 { state.bequest.replace(threads) } else { Some(threads) }
    }

    pub fn begin(&self, number: u64, token: Token, until: Moment) {
        let mut state = self.state();
        if state.shutting_down {
            return; // The machine is about to hear of it.
        }
        let (ended, expired) = (Signal::new(), Signal::new());
        let info = Arc::new(TermInfo { number, token, reason: OnceLock::new(), ended, expired });
        state.terms.retain(|slot| slot.handles > 0);
        state.terms.push(Slot { info: info.clone(), handles: 0, ended_at: None });
        self.deadline.begin(number, until);
        state.counts.terms += 1;
        state.counts.renewed = Some(clock::now());
        (state.picture.term, state.leader_until) = (Some(info), until);
        state.picture.leader = Some(self.about.identity.as_str().into());
        state.publish();
        self.changed.notify_all();
    }

    pub fn extend(&self, until: Moment, latency: Duration) {
        let mut state = self.state();
        self.deadline.extend(until);
        (state.counts.renewed, state.counts.latency) = (Some(clock::now()), Some(latency));
    }

    /// Ends the latest term. False if it had ended before.
    pub fn end(&self, state: &mut State, reason: StopReason) -> bool {
        let Some(slot) = state.terms.last_mut().filter(|slot| slot.ended_at.is_none()) else { return false };
        slot.ended_at = Some(clock::now());
        // The deadline changes first, so that whoever is woken finds the term over.
        if reason.is_voluntary() {
            self.deadline.end()
        } else {
            self.deadline.expire()
        }
        let _ = slot.info.reason.set(reason);
        slot.info.ended.fire();
        state.counts.count_stop(reason);
        state.picture.term = None;
        state.publish();
        true
    }

    pub fn expire(&self, state: &mut State) {
        self.deadline.expire();
        state.terms.last().inspect(|slot| slot.info.expired.fire());
    }

    pub fn finish(&self, result: Result<Outcome, Error>) {
        let mut state = self.state();
        self.end(&mut state, StopReason::Failed); // Only a driver that died leaves a term active.
        self.expire(&mut state);
        state.result = Some(result);
        state.publish();
        state.subscribers.clear();
        self.changed.notify_all();
    }

    /// Called under the lock, so that commands arrive in the order of the changes. One that names
    /// a term is dropped if another has begun since.
    fn tell(&self, term: Option<u64>, command: Command) {
        let _ = self.inbox.send(Message::Command { term, command });
    }
}

impl State {
    pub fn publish(&mut self) {
        self.subscribers.retain_mut(|subscriber| subscriber.catch_up(&self.picture, self.result.is_some()));
    }

    #[cfg(test)]
    pub fn subscribers(&self) -> usize {
        self.subscribers.len()
    }

    pub fn has_lagging_subscriber(&self) -> bool {
        self.subscribers.iter().any(|subscriber| subscriber.lags)
    }

    pub fn is_held(&self, number: u64) -> bool {
        self.terms.iter().any(|slot| slot.info.number == number && slot.handles > 0)
    }

    /// The oldest term that has ended and is still held, and when it ended.
    pub fn straggler(&self) -> Option<(Token, Moment)> {
        self.terms
            .iter()
            .filter(|slot| slot.handles > 0)
            .find_map(|slot| Some((slot.info.token, slot.ended_at?)))
    }
}
