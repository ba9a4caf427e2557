//! The thread that keeps time. It feeds the machine and passes on what it decides. While the
//! election lasts it does no I/O, calls nothing that logs, and neither runs nor drops the user's code.

use std::sync::Arc;
use std::time::Duration;

use log::Level;

use super::calls::Calls;
use super::inbox::{Inbox, Message, Wake};
use super::journal::Journal;
use super::shared::Shared;
use crate::election::{Ledger, Machine, Now, Output};
use crate::error::Kind;
use crate::sys::clock;
use crate::sys::threads::{Pulse, catch};
use crate::{Error, Outcome};

pub struct Driver {
    pub shared: Arc<Shared>,
    pub machine: Machine,
    pub inbox: Inbox,
    pub calls: Calls,
    pub journal: Journal,
    pub pulse: Arc<Pulse>,
}

impl Driver {
    pub fn run(mut self) {
        let died = |error| Err(Error::new(Kind::Failed, error));
        let result = catch("the elector's thread", || self.elect()).unwrap_or_else(died);
        if let Err(error) = &result {
            // Only a transfer ends with an error of this kind, and its caller is given that.
            let level = if error.kind() == Kind::Transient { Level::Debug } else { Level::Warn };
            self.journal.log(level, format_args!("the elector has stopped: {error}"));
        }
        self.shared.finish(result);
        self.journal.catch_up(&self.machine);
        self.calls.close();
        self.journal.close();
    }

    fn elect(&mut self) -> Result<Outcome, Error> {
        let mut wake = Wake::Time;
        loop {
            // Read after the message came and before any request goes: both err on the safe side.
            let now = Now::new(clock::now(), clock::wall());
            match wake {
                Wake::Message(message) => self.handle(&now, message),
                Wake::StopSignal => self.shared.with_ledger(Ledger::shut_down),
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
        if let Some(error) = message.failure() {
            self.shared.state().counts.failed_requests += 1;
            self.journal.log(Level::Debug, format_args!("{error}"));
        }
        match message {
            Message::Order(order) => self.machine.handle_order(now, order),
            Message::Reply { id, reply, panicked } => {
                self.calls.note_reply(id, panicked);
                self.machine.handle_reply(now, id, &reply);
            }
            Message::News(id, news) => self.machine.handle_news(now, id, news),
            Message::Ranked { key, outranked } => self.machine.handle_ranking(now, &key, outranked),
            Message::StopOn(signal) => self.inbox.stop_signals.push(signal),
            #[cfg(feature = "shards")]
            Message::Group(_) => {}
        }
    }

    /// Returns the result, once the election is over.
    fn pass_on(&mut self, now: &Now) -> Option<Result<Outcome, Error>> {
        let shared = &*self.shared;
        loop {
            let output = self.machine.poll()?;
            if let Some(order) = shared.with_ledger(|ledger, now| ledger.follow(now, &output)) {
                self.machine.handle_order(now, order);
            }
            match output {
                Output::Send { id, op, new_connection } => self.calls.send(id, op, new_connection),
                Output::Watch { id, target } => self.calls.watch(id, target),
                Output::Cancel(id) => self.calls.cancel(id),
                Output::Rank(key) => self.calls.rank(key),
                Output::Extend(extension) => {
                    let sent = extension.until() - shared.config.timing.renew_deadline();
                    let counts = &mut shared.state().counts;
                    counts.renewed = Some(now.at);
                    counts.latency = Some(now.at - sent);
                }
                Output::Begin(_) | Output::End(_) | Output::Expire => {}
                Output::Degraded(error) => shared.state().status.fault = Some(Arc::new(error)),
                Output::Recovered => shared.state().status.fault = None,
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
        let (leader, has_term) = (self.machine.leader(now.at), self.shared.present_standing().is_some());
        let mut state = self.shared.state();
        let (leader, until) = leader.unzip();
        if state.status.leader.as_deref() != leader.as_ref() {
            state.status.leader = leader.map(Arc::new);
        }
        state.leader_until = until.unwrap_or_default();
        state.signs_of_life = self.machine.signs_of_life();
        state.publish();
        // A sleep does not count suspend, and nothing tells us when a slow subscriber has read.
        if has_term || state.has_lagging_subscriber() {
            sleep = sleep.min(self.shared.config.timing.retry_period());
        }
        self.pulse.expect_within(sleep);
        sleep
    }
}
