//! Runs each request, watch and ranking on a thread of its own, so that none can hold up another
//! or the driver.

use std::collections::VecDeque;
use std::sync::{Arc, Weak};
use std::time::{Duration, Instant};

use crossbeam_channel::Sender;

use super::inbox::Message;
use crate::election::{Id, News, Op, Reply, Target};
use crate::lock::{Call, Change, Lock, Record, Stored};
use crate::sys::clock::deadline_after;
use crate::sys::logging;
use crate::sys::sync::{self};
use crate::sys::threads::{DEFAULT_STACK, Pulse, Threads, catch};
use crate::{Error, Timing};

/// Only a custom lock that ignores its time limits gets near this.
const MOST_THREADS: usize = 32;
const SHORTEST_WATCH: Duration = Duration::from_secs(300);
/// A cancelled request ends at once, unless it is still connecting.
const PATIENCE: Duration = Duration::from_millis(500);

pub type Rule = Arc<dyn Fn(&str) -> bool + Send + Sync>;

type Request = Box<dyn FnOnce(&Call) -> Result<Option<Stored>, Error> + Send>;
type Watch = Box<dyn FnOnce(&Call) -> Result<(), Error> + Send>;

/// What the machine's outputs refer to.
#[derive(Default)]
pub struct Targets {
    pub objects: Vec<Arc<dyn Lock>>,
    #[cfg(feature = "coordinated")]
    pub candidate: Option<crate::lock::Candidate>,
    pub rule: Option<Rule>,
    pub stack: Option<usize>,
}

pub struct Calls {
    targets: Arc<Targets>,
    inbox: Sender<Message>,
    timing: Timing,
    rng: fastrand::Rng,
    calls: Vec<(Id, Weak<Call>)>,
    threads: Threads,
    /// Late when a request outlives its time limit and no later one has ended, as under a logger or a
    /// custom lock that blocks or panics.
    pub pulse: Arc<Pulse>,
    /// The requests sent since the latest that has ended, and their time limits.
    awaited: VecDeque<(Id, Instant)>,
}

impl Calls {
    pub fn new(targets: Targets, inbox: Sender<Message>, timing: Timing, seed: u64) -> Self {
        let rng = fastrand::Rng::with_seed(seed);
        let pulse = Arc::new(Pulse::new("each call to the lock"));
        Self {
            targets: Arc::new(targets),
            inbox,
            timing,
            rng,
            calls: Vec::new(),
            threads: Threads::new(),
            pulse,
            awaited: VecDeque::new(),
        }
    }

    pub fn send(&mut self, id: Id, op: Op, new_connection: bool) {
        let targets = self.targets.clone();
        self.request(id, new_connection, Box::new(move |call| targets.perform(call, op)));
    }

    pub fn request(&mut self, id: Id, new_connection: bool, request: Request) {
        let (call, inbox) = (self.call(id, self.timing.renew_deadline(), new_connection), self.inbox.clone());
        let work = move || {
            let result = catch("the lock", || request(&call));
            let panicked = result.is_err();
            let reply = Reply {
                result: result.and_then(|result| result),
                server_time: *sync::lock(&call.server_time),
            };
            let _ = inbox.send(Message::Reply { id, reply, panicked });
        };
        match self.spawn("kube-elect-call", self.targets.stack, Box::new(work)) {
            Ok(()) => self.awaited.push_back((id, deadline_after(self.timing.renew_deadline()))),
            Err(error) => {
                _ = self.inbox.send(Message::Reply {
                    id,
                    reply: Reply { result: Err(error), server_time: None },
                    panicked: false,
                })
            }
        }
        self.update_pulse();
    }

    /// A call that panicked did not return, so the oldest such stays awaited.
    pub fn note_reply(&mut self, id: Id, panicked: bool) {
        match self.awaited.iter().position(|(awaited, _)| *awaited == id) {
            Some(index) if !panicked => _ = self.awaited.drain(..=index),
            Some(index @ 1..) => _ = self.awaited.remove(index),
            _ => {}
        }
        self.update_pulse();
    }

    fn update_pulse(&self) {
        self.pulse.expect_at(self.awaited.front().map(|(_, due)| *due));
    }

    pub fn watch(&mut self, id: Id, target: Target) {
        let (targets, inbox) = (self.targets.clone(), self.inbox.clone());
        let watch = move |call: &Call| {
            targets.watch(call, target, &mut |change| {
                let news = match change {
                    Change::Stored(stored) => News::Changed(stored),
                    Change::Deleted(version) => News::Deleted { version },
                };
                let _ = inbox.send(Message::News(id, news));
            })
        };
        self.follow(id, Box::new(watch), |id, result| Message::News(id, News::Ended(result)));
    }

    /// `ended` makes the message that tells of its end.
    pub fn follow(&mut self, id: Id, watch: Watch, ended: fn(Id, Result<(), Error>) -> Message) {
        // Watches of differing length do not all start again at once.
        let length = SHORTEST_WATCH.max(self.timing.renew_deadline() * 2) / 100 * self.rng.u32(100..200);
        // A connection of its own leaves the pooled one for the write that takes the lock.
        let (call, inbox) = (self.call(id, length, true), self.inbox.clone());
        let work =
            move || _ = inbox.send(ended(id, catch("the lock", || watch(&call)).and_then(|result| result)));
        if let Err(error) = self.spawn("kube-elect-watch", self.targets.stack, Box::new(work)) {
            let _ = self.inbox.send(ended(id, Err(error)));
        }
    }

    pub fn cancel(&self, id: Id) {
        self.calls
            .iter()
            .filter(|(known, _)| *known == id)
            .filter_map(|(_, call)| call.upgrade())
            .for_each(|call| call.cancel());
    }

    /// A rule that panics or never answers outranks nobody.
    pub fn rank(&mut self, key: String) {
        let (rule, inbox, theirs) = (self.targets.rule.clone(), self.inbox.clone(), key.clone());
        let work = move || {
            let ask = |rule: Rule| catch("the priority rule", || rule(&theirs)).map_err(logging::warn);
            let outranked = Some(rule.map(ask) == Some(Ok(true)));
            let _ = inbox.send(Message::Ranked { key: theirs, outranked });
        };
        if self.spawn("kube-elect-rank", DEFAULT_STACK, Box::new(work)).is_err() {
            let _ = self.inbox.send(Message::Ranked { key, outranked: None });
        }
    }

    pub fn close(self) {
        self.calls.iter().for_each(|(id, _)| self.cancel(*id));
        self.threads.wait(PATIENCE);
    }

    fn call(&mut self, id: Id, timeout: Duration, new_connection: bool) -> Arc<Call> {
        let call = Arc::new(Call::new(timeout).on_new_connection(new_connection));
        self.calls.retain(|(_, call)| call.strong_count() > 0);
        self.calls.push((id, Arc::downgrade(&call)));
        call
    }

    fn spawn(
        &mut self,
        name: &str,
        stack: Option<usize>,
        work: Box<dyn FnOnce() + Send>,
    ) -> Result<(), Error> {
        if self.threads.running() >= MOST_THREADS {
            return Err(Error::other(
                "too many calls to the lock hang: make it keep to each call's time limit",
            ));
        }
        self.threads.spawn(name, stack, work)
    }
}

impl Targets {
    fn perform(&self, call: &Call, op: Op) -> Result<Option<Stored>, Error> {
        match op {
            Op::Read(Target::Lock(index)) => self.objects[index].read(call),
            Op::Write(permit) => {
                write(&*self.objects[permit.object()], call, permit.previous(), permit.record()).map(Some)
            }
            #[cfg(feature = "coordinated")]
            Op::Read(Target::Candidate) => self.candidate()?.read(call),
            #[cfg(feature = "coordinated")]
            Op::Stand { previous, renewed } => {
                self.candidate()?.stand(call, previous.as_ref(), &renewed).map(Some)
            }
            #[cfg(feature = "coordinated")]
            Op::Withdraw => self.candidate()?.withdraw(call).map(|()| None),
        }
    }

    fn watch(&self, call: &Call, target: Target, report: &mut dyn FnMut(Change)) -> Result<(), Error> {
        match target {
            Target::Lock(index) => self.objects[index].watch(call, report),
            #[cfg(feature = "coordinated")]
            Target::Candidate => self.candidate()?.watch(call, report),
        }
    }

    #[cfg(feature = "coordinated")]
    fn candidate(&self) -> Result<&crate::lock::Candidate, Error> {
        self.candidate.as_ref().ok_or_else(|| Error::invalid("this elector has no LeaseCandidate"))
    }
}

/// Versions are fencing tokens, so a lock whose versions do not rise must not elect anyone.
fn write(lock: &dyn Lock, call: &Call, previous: Option<&Stored>, record: &Record) -> Result<Stored, Error> {
    let stored = lock.write(call, previous, record)?;
    if previous.is_some_and(|previous| stored.version <= previous.version && stored.record != previous.record)
    {
        return Err(Error::invalid("the lock's version did not rise with a write: make each write raise it"));
    }
    Ok(stored)
}
