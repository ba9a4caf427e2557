//! The thread that keeps a member's time. Like an elector's, it does no I/O, calls nothing that logs, and
//! neither runs nor drops the user's code.

use std::sync::Arc;
use std::time::Duration;

use log::Level;

use super::handle::Handle;
use super::store::Store;
use crate::election::group::{Chore, Directive, Input, Member};
use crate::election::{Id, Ledger, Now};
use crate::elector::parts::{Calls, Inbox, Message, Wake};
use crate::error::Kind;
use crate::lock::Call;
use crate::sys::clock;
use crate::sys::logging::{self, Standby};
use crate::sys::threads::{Pulse, catch};
use crate::{Error, Outcome};

/// The rules cost time in proportion to the shards, so a burst of messages is taken in before they run.
const BATCH: usize = 1024;

pub struct Driver {
    pub handle: Handle,
    pub member: Member,
    pub store: Arc<dyn Store>,
    pub inbox: Inbox,
    pub calls: Calls,
    pub pulse: Arc<Pulse>,
}

impl Driver {
    pub fn run(mut self) {
        let _standby = Standby::new();
        let died = |error| Err(Error::new(Kind::Failed, error));
        let result = catch("the group's thread", || self.take_part()).unwrap_or_else(died);
        if let Err(error) = &result {
            self.handle.board().log(Level::Warn, format_args!("we have left the group: {error}"));
        }
        self.handle.slots().iter().for_each(|slot| slot.with_ledger(Ledger::close));
        self.handle.board().finish(result);
        self.calls.close();
        logging::flush();
    }

    fn take_part(&mut self) -> Result<Outcome, Error> {
        // Read after a message came and before any request goes: both err on the safe side.
        let now = || Now::new(clock::now(), clock::wall());
        loop {
            let sleep = loop {
                // A term with no handles out has drained before the rules look at it again.
                if let Some(result) = self.pass_on(&now()) {
                    return result;
                }
                let next = self.member.advance(&now());
                if !self.member.has_output() {
                    break self.publish(next - clock::now());
                }
            };
            for sleep in std::iter::once(sleep).chain([Duration::ZERO; BATCH]) {
                match self.inbox.wait(sleep) {
                    Wake::Message(message) => self.handle(&now(), message),
                    Wake::StopSignal => self.handle.shutdown(),
                    Wake::Time => break,
                }
            }
        }
    }

    fn handle(&mut self, now: &Now, message: Message) {
        if let Some(error) = message.failure() {
            self.handle.board().state().counts.failed_requests += 1;
            self.handle.board().log(Level::Debug, format_args!("{error}"));
        }
        match message {
            Message::Order(order) => self.member.handle_command(now, order.command),
            Message::Reply { id, reply, panicked } => {
                self.calls.note_reply(id, panicked);
                self.member.handle_reply(now, id, &reply);
            }
            Message::Group(input) => self.member.handle_input(now, input),
            Message::StopOn(signal) => self.inbox.stop_signals.push(signal),
            Message::News(..) | Message::Ranked { .. } => {}
        }
    }

    /// Returns the result, once we have left.
    fn pass_on(&mut self, now: &Now) -> Option<Result<Outcome, Error>> {
        loop {
            let board = self.handle.board();
            match self.member.poll()? {
                Directive::Shard(shard, output) => {
                    let order =
                        self.handle.slots()[shard].with_ledger(|ledger, now| ledger.follow(now, &output));
                    order
                        .into_iter()
                        .for_each(|order| self.member.handle_input(now, Input::Order(shard, order)));
                }
                Directive::Send { id, op, new_connection } => self.calls.send(id, op, new_connection),
                Directive::Chore { id, chore, new_connection } => self.do_chore(id, chore, new_connection),
                Directive::Follow(id) => self.follow(id),
                Directive::Cancel(id) => self.calls.cancel(id),
                Directive::Renewed { until } => {
                    let counts = &mut board.state().counts;
                    counts.renewed = Some(now.at);
                    counts.latency = Some(now.at - (until - board.config.timing.renew_deadline()));
                }
                Directive::Fault(fault) => {
                    match &fault {
                        Some(error) => board.log(Level::Warn, format_args!("{error}")),
                        None => board.log(Level::Info, format_args!("requests succeed again")),
                    }
                    board.state().status.fault = fault.map(Arc::new);
                }
                Directive::Warning(text) => board.log(Level::Warn, format_args!("{text}")),
                Directive::Finished(result) => return Some(result),
            }
        }
    }

    fn do_chore(&mut self, id: Id, chore: Chore, new_connection: bool) {
        let store = self.store.clone();
        let request = move |call: &Call| match chore {
            Chore::Write(name, permit) => {
                store.lease(name).write(call, permit.previous(), permit.record()).map(Some)
            }
            Chore::Remove(member, stored) => store.remove(call, member, &stored).map(|()| None),
        };
        self.calls.request(id, new_connection, Box::new(request));
    }

    fn follow(&mut self, id: Id) {
        let (store, inbox) = (self.store.clone(), self.handle.board().inbox.clone());
        let watch = move |call: &Call| {
            store.follow(call, &mut |update| _ = inbox.send(Message::Group(Input::Update(id, update))))
        };
        self.calls.follow(id, Box::new(watch), |id, result| Message::Group(Input::FeedEnded(id, result)));
    }

    /// Brings the subscribers up to date, and returns how long to sleep.
    fn publish(&self, sleep: Duration) -> Duration {
        let (board, others) = (self.handle.board(), self.member.others());
        let mut state = board.state();
        state.others = others;
        state.publish();
        board.log_changes(&mut state);
        // A sleep does not count suspend, and nothing tells us when a slow subscriber has read.
        let sleep = sleep.min(board.config.timing.retry_period());
        self.pulse.expect_within(sleep);
        sleep
    }
}
