//! What the driver and the program's threads share: the ledger, and all who wait on it.

use std::sync::{Arc, Once, Weak};
use std::time::{Duration, Instant};

use crossbeam_channel::{Receiver, Sender};

use super::events::{Event, Status, Subscriber, TermInfo};
use super::inbox::Message;
use super::latch::{Books, Latch, Locked, Standing};
use super::metrics::Counts;
use super::term::{Holder, Issuer, Term};
use super::token::Token;
use crate::election::{Config, Effect, Ledger, Mode};
use crate::error::Kind;
use crate::sys::clock::deadline_after;
use crate::sys::logging;
use crate::sys::sweep::Sweeper;
use crate::sys::sync::Signal;
use crate::sys::threads::{Pulse, Threads};
use crate::time::Moment;
use crate::{Error, Leader, Outcome};

pub struct Shared {
    pub name: String,
    pub namespace: String,
    pub config: Arc<Config>,
    latch: Latch<State>,
    never_started: Once,
}

pub struct State {
    config: Arc<Config>,
    pub inbox: Sender<Message>,
    pub ledger: Ledger,
    latest_term: Option<Arc<TermInfo>>,
    pub status: Status,
    pub leader_until: Moment,
    /// As the machine counts them.
    pub signs_of_life: u64,
    subscribers: Vec<Subscriber>,
    sweeper: Sweeper,
    /// Fires at the next change, if anyone waits for that.
    next_change: Option<Arc<Signal>>,
    pub counts: Counts,
    /// The threads without which this elector is of no use.
    pub pulses: Vec<Weak<Pulse>>,
    pub result: Option<Result<Outcome, Error>>,
    #[cfg(feature = "lifeline")]
    pub lifeline: Weak<std::fs::File>,
    program_handles: usize,
    /// The threads of a dropped elector. Whoever drops the last of those handles waits for them.
    orphans: Option<Threads>,
}

impl Shared {
    pub fn new(namespace: String, name: String, config: Arc<Config>, inbox: Sender<Message>) -> Self {
        let state = State {
            config: config.clone(),
            inbox,
            ledger: Ledger::new(config.timing),
            latest_term: None,
            status: Status::default(),
            leader_until: Moment::default(),
            signs_of_life: 0,
            subscribers: Vec::new(),
            sweeper: Sweeper::default(),
            next_change: None,
            counts: Counts::default(),
            pulses: Vec::new(),
            result: None,
            #[cfg(feature = "lifeline")]
            lifeline: Weak::new(),
            program_handles: 0,
            orphans: None,
        };
        Self { name, namespace, config, latch: Latch::new(state), never_started: Once::new() }
    }

    /// Of the latest term.
    #[inline]
    pub fn present_standing(&self) -> Option<Standing> {
        self.latch.standing(None)
    }

    /// A handle to the active term, if there is one. `state` is our own.
    pub fn take_term(self: &Arc<Self>, state: &mut State, holder: Holder) -> Option<Term> {
        state.ledger.take()?;
        state.program_handles += usize::from(holder == Holder::Program);
        Some(Term::new(self.clone(), state.latest_term.clone()?, holder))
    }

    pub fn state(&self) -> Locked<'_, State> {
        self.latch.lock()
    }

    pub fn with_ledger<T>(&self, change: impl FnOnce(&mut Ledger, Moment) -> T) -> T {
        let mut state = self.state();
        let now = state.now;
        change(&mut state.ledger, now)
    }

    pub fn subscribe(&self) -> Receiver<Event> {
        let state = &mut *self.state();
        let (mut subscriber, receiver) = Subscriber::new(state.sweeper.arrive());
        if state.sweeper.is_due() {
            state.subscribers.retain(|old| !state.sweeper.should_probe(old.arrival) || old.probe());
        }
        subscriber.catch_up(&state.status, false);
        if state.result.is_none() {
            state.subscribers.push(subscriber);
        }
        receiver
    }

    /// Waits until `found` gives something, or no term can come. None if the time ran out.
    pub fn wait_for<T>(
        &self,
        timeout: Duration,
        found: impl Fn(&mut State) -> Option<T>,
    ) -> Result<Option<T>, Error> {
        let deadline = deadline_after(timeout);
        if self.config.mode == Mode::Observe {
            return Err(Error::invalid("an observer never leads: subscribe to it, or ask for its leader"));
        }
        loop {
            let mut state = self.state();
            if let Some(Err(error)) = &state.result {
                return Err(error.clone());
            } else if state.ledger.is_shutting_down() {
                return Err(Error::new(Kind::ShutDown, "the elector was shut down"));
            } else if let Some(found) = found(&mut state) {
                return Ok(Some(found));
            }
            let change = state.next_change.get_or_insert_with(|| Arc::new(Signal::new())).clone();
            drop(state);
            let Some(left) = deadline.checked_duration_since(Instant::now()) else { return Ok(None) };
            change.wait(left);
        }
    }

    pub fn warn_if_never_started(&self) {
        if !self.state().ledger.was_started() {
            self.never_started.call_once(|| {
                logging::warn(format_args!(
                    "{}/{}: waiting for a term, but the elector was never started: call start(), or use spawn() in place of build()",
                    self.namespace, self.name
                ));
            });
        }
    }

    /// Makes `health` fail when that thread stalls.
    pub fn depend_on(&self, pulse: &Arc<Pulse>) {
        let mut state = self.state();
        state.pulses.retain(|pulse| pulse.strong_count() > 0);
        state.pulses.push(Arc::downgrade(pulse));
    }

    /// Leaves the wait for `threads` to the program's last handle. Gives them back if none is out.
    pub fn leave_to_last_handle(&self, threads: Threads) -> Option<Threads> {
        let mut state = self.state();
        if state.program_handles > 0 { state.orphans.replace(threads) } else { Some(threads) }
    }

    pub fn finish(&self, result: Result<Outcome, Error>) {
        self.with_ledger(Ledger::close);
        let mut state = self.state();
        state.result = Some(result);
        state.publish();
        state.subscribers.clear();
    }
}

impl Issuer for Shared {
    fn standing(&self, number: u64) -> Option<Standing> {
        self.latch.standing(Some(number))
    }

    fn step_down(&self, number: u64, pause: Duration) {
        self.with_ledger(|ledger, now| ledger.step_down(now, Some(number), pause));
    }

    fn let_go(&self, number: u64, holder: Holder) {
        let mut state = self.state();
        let now = state.now;
        state.ledger.let_go(now, number, std::thread::panicking());
        state.program_handles -= usize::from(holder == Holder::Program);
        let orphans = if state.program_handles == 0 { state.orphans.take() } else { None };
        drop(state);
        orphans.map(Threads::wait_briefly);
    }
}

impl State {
    /// Brings the subscribers up to date, and wakes whoever waits.
    pub fn publish(&mut self) {
        self.subscribers.retain_mut(|subscriber| subscriber.catch_up(&self.status, self.result.is_some()));
        self.next_change.take().inspect(|change| change.fire());
    }

    #[cfg(test)]
    pub fn subscribers(&self) -> usize {
        self.subscribers.len()
    }

    pub fn has_lagging_subscriber(&self) -> bool {
        self.subscribers.iter().any(|subscriber| subscriber.lags)
    }
}

impl Books for State {
    fn ledger(&mut self) -> &mut Ledger {
        &mut self.ledger
    }

    fn announce(&mut self, effect: Effect, now: Moment) {
        match effect {
            Effect::Began { number, token } => {
                let token = Token(if self.config.alone { 0 } else { token });
                self.latest_term = Some(TermInfo::new(number, token));
                self.status.term = self.latest_term.clone();
                self.status.leader = Some(Arc::new(Leader::us(&self.config)));
                self.leader_until = self.ledger.latest().and_then(|term| term.until).unwrap_or_default();
                self.counts.terms += 1;
                self.counts.renewed = Some(now);
            }
            Effect::Ended(reason) => {
                self.status.term.take().inspect(|term| term.end(reason));
                self.counts.count_stop(reason);
            }
            Effect::Expired => _ = self.latest_term.as_ref().inspect(|term| term.expired.fire()),
            // Sent under the lock, so that orders arrive in the order of the changes.
            Effect::Order(order) => _ = self.inbox.send(Message::Order(order)),
        }
        self.publish();
    }
}
