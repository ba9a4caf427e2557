//! The thread that keeps time. It feeds the machine and passes on what it decides. While the
//! election lasts it does no I/O, calls nothing that logs, and neither runs nor drops the user's code.

use std::sync::Arc;
use std::time::Duration;

use log::Level;

use super::Token;
use super::errands::Errands;
use super::inbox::{Inbox, Message, Wake};
use super::journal::Journal;
use super::shared::Shared;
use crate::election::{Command, Machine, News, Now, Output};
use crate::error::Kind;
use crate::threads::{Pulse, catch};
use crate::time::clock;
use crate::{Error, Outcome};

pub struct Driver {
    pub shared: Arc<Shared>,
    pub machine: Machine,
    pub inbox: Inbox,
    pub errands: Errands,
    pub journal: Journal,
    pub pulse: Arc<Pulse>,
    /// The number of the machine's latest term.
    pub term: u64,
}

impl Driver {
    pub fn run(mut self) {
        let died = |error| Err(Error::new(Kind::Failed, error));
        let result = catch("the elector's thread", || self.elect()).unwrap_or_else(died);
        if let Err(error) = &result {
            self.journal.log(Level::Warn, format_args!("the elector has stopped: {error}"));
        }
        self.shared.finish(result);
        self.journal.catch_up(&self.machine);
        self.errands.close();
        self.journal.close();
    }

    fn elect(&mut self) -> Result<Outcome, Error> {
        let mut wake = Wake::Time;
        loop {
            // Read after the message came and before any request goes: both err on the safe side.
            let now = Now::new(clock::now(), clock::wall());
            match wake {
                Wake::Message(message) => self.handle(&now, message),
                Wake::StopSignal => self.shared.shutdown(),
                Wake::Time => {}
            }
            let next = loop {
                // A term with no handles out has drained before the rules look at it again.
                if let Some(result) = self.pass_on(&now) {
                    return result;
                }
                let next = self.machine.advance(&now);
                if !self.machine.has_output() {
                    break next;
                }
            };
            let sleep = self.publish(&now, next - clock::now());
            self.journal.catch_up(&self.machine);
            wake = self.inbox.wait(sleep);
        }
    }

    fn handle(&mut self, now: &Now, message: Message) {
        let error = match &message {
            Message::Reply { reply, .. } => reply.result.as_ref().err(),
            Message::News(_, News::Ended(result)) => result.as_ref().err(),
            _ => None,
        };
        if let Some(error) = error.filter(|error| !matches!(error.kind(), Kind::Conflict | Kind::Unsupported))
        {
            self.shared.state().counts.failed_requests += 1;
            self.journal.log(Level::Debug, format_args!("{error}"));
        }
        match message {
            Message::Command { term: Some(term), .. } if term != self.term => {}
            Message::Command { command, .. } => self.machine.handle_command(now, command),
            Message::Reply { id, reply, panicked } => {
                self.errands.note_reply(id, panicked);
                self.machine.handle_reply(now, id, reply);
            }
            Message::News(id, news) => self.machine.handle_news(now, id, news),
            Message::Ranked { key, outranked } => self.machine.handle_ranking(now, &key, outranked),
            Message::StopOn(signal) => self.inbox.stop_signals.push(signal),
        }
    }

    /// Returns the result, once the election is over.
    fn pass_on(&mut self, now: &Now) -> Option<Result<Outcome, Error>> {
        let shared = &*self.shared;
        loop {
            match self.machine.poll()? {
                Output::Send { id, object, op, new_connection } => {
                    self.errands.send(id, object, op, new_connection)
                }
                Output::Watch { id, object } => self.errands.watch(id, object),
                Output::Cancel(id) => self.errands.cancel(id),
                Output::Rank(key) => self.errands.rank(key),
                Output::Begin { token, until } => {
                    self.term += 1;
                    shared.begin(self.term, Token(token), until);
                }
                Output::Extend { until, latency } => shared.extend(until, latency),
                Output::End(reason) => {
                    let mut state = shared.state();
                    shared.end(&mut state, reason);
                    if !state.is_held(self.term) {
                        self.machine.handle_command(now, Command::Drained);
                    }
                }
                Output::Expire => {
                    let mut state = shared.state();
                    shared.expire(&mut state);
                    if state.runners > 0 {
                        shared.pause(&mut state); // A term won now would find nobody to do its work.
                    }
                }
                Output::Degraded(error) => shared.state().picture.fault = Some(Arc::new(error)),
                Output::Recovered => shared.state().picture.fault = None,
                Output::Polling(error) => {
                    self.journal
                        .log(Level::Warn, format_args!("polling, which makes handover slower: {error}"));
                }
                Output::Warning(text) => self.journal.log(Level::Warn, format_args!("{text}")),
                Output::Finished(result) => {
                    self.publish(now, Duration::ZERO);
                    return Some(result);
                }
            }
        }
    }

    /// Brings the subscribers up to date, and returns how long to sleep.
    fn publish(&self, now: &Now, mut sleep: Duration) -> Duration {
        let (leader, has_term) = (self.machine.leader(now.at), self.shared.standing(None).is_some());
        let mut state = self.shared.state();
        if state.picture.leader.as_deref() != leader.map(|(identity, _)| identity) {
            state.picture.leader = leader.map(|(identity, _)| identity.into());
        }
        state.leader_until = leader.map(|(_, until)| until).unwrap_or_default();
        state.publish();
        // A sleep does not count suspend, and nothing tells us when a slow subscriber has read.
        if has_term || state.has_lagging_subscriber() {
            sleep = sleep.min(self.shared.about.timing.retry_period());
        }
        self.pulse.expect_within(sleep);
        sleep
    }
}
