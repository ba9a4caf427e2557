//! Runs each request, watch and ranking on a thread of its own, so that none can hold up another
//! or the driver.

use std::collections::VecDeque;
use std::sync::{Arc, Mutex, Weak};
use std::time::{Duration, Instant};

use super::inbox::Mailbox;
use crate::election::{Id, Input, Op, Reply, Target};
use crate::lock::{Call, Lock, Record, Stored};
use crate::sys::clock::deadline_after;
use crate::sys::logging;
use crate::sys::sync::lock;
use crate::sys::threads::{DEFAULT_STACK, PATIENCE, Pulse, Stack, Threads, attempt, catch};
use crate::time::Reuse;
use crate::{Error, Timing};

/// Only a custom lock that ignores its time limits gets near this.
const MOST_THREADS: usize = 32;
const SHORTEST_WATCH: Duration = Duration::from_secs(300);

pub type Rule = Arc<dyn Fn(&str) -> bool + Send + Sync>;

/// What the engine's outputs refer to.
#[derive(Default)]
pub struct Targets {
    pub objects: Vec<Arc<dyn Lock>>,
    #[cfg(feature = "coordinated")]
    pub candidate: Option<crate::lock::candidate::LeaseCandidate>,
    #[cfg(feature = "shards")]
    pub group: Option<Arc<dyn crate::lock::group::GroupStore>>,
    #[cfg(feature = "deputies")]
    pub port: Option<crate::deputies::Port>,
    pub rule: Option<Rule>,
    pub stack: Stack,
}

pub struct CallThreads {
    targets: Arc<Targets>,
    mailbox: Mailbox,
    timing: Timing,
    rng: fastrand::Rng,
    calls: Vec<(Id, Weak<Call>)>,
    threads: Threads,
    awaited: Arc<Awaited>,
}

struct Awaited {
    /// The requests sent since the latest that has ended, and their time limits.
    requests: Mutex<VecDeque<(Id, Instant)>>,
    pulse: Arc<Pulse>,
}

impl CallThreads {
    pub fn new(targets: Targets, mailbox: Mailbox, timing: Timing, seed: u64) -> Self {
        let pulse = Arc::new(Pulse::new("each call to the lock"));
        Self {
            targets: Arc::new(targets),
            mailbox,
            timing,
            rng: fastrand::Rng::with_seed(seed),
            calls: Vec::new(),
            threads: Threads::default(),
            awaited: Arc::new(Awaited { requests: Mutex::default(), pulse }),
        }
    }

    /// Late when a request outlives its time limit and no later one has ended, as under a logger or a custom lock
    /// that blocks or panics.
    pub fn pulse(&self) -> &Arc<Pulse> {
        &self.awaited.pulse
    }

    pub fn send(&mut self, id: Id, op: Op, reuse: Reuse) {
        let call = self.call(id, self.timing.renew_deadline(), reuse);
        let targets = self.targets.clone();
        let mailbox = self.mailbox.clone();
        let awaited = self.awaited.clone();
        awaited.edit(|requests| requests.push_back((id, deadline_after(self.timing.renew_deadline()))));
        let work = move || {
            let result = catch("the lock", || targets.perform(&call, op));
            // A call that panicked did not return, so the oldest such stays awaited.
            awaited.edit(|requests| match requests.iter().position(|(awaited, _)| *awaited == id) {
                Some(index) if result.is_ok() => _ = requests.drain(..=index),
                Some(index @ 1..) => _ = requests.remove(index),
                _ => {}
            });
            let result = result.and_then(|result| result);
            let server_time = *lock(&call.server_time);
            mailbox.send(Input::Reply(id, Reply { result, server_time }));
        };
        if let Err(error) = self.spawn("kube-elect-call", self.targets.stack, work) {
            self.awaited.edit(|requests| requests.retain(|(awaited, _)| *awaited != id));
            self.mailbox.send(Input::Reply(id, Reply::failed(error)));
        }
    }

    pub fn watch(&mut self, id: Id, target: Target) {
        // Watches of differing length do not all start again at once.
        let length = SHORTEST_WATCH.max(self.timing.renew_deadline() * 2) / 100 * self.rng.u32(100..200);
        let reuse = match target {
            // The connection that has just answered the group's list leads to a sound server.
            Target::Group => Reuse::Any,
            // A connection of its own leaves the pooled one for the write that takes the lock.
            Target::Lock(_) | Target::Candidate => Reuse::Never,
        };
        let call = self.call(id, length, reuse);
        let targets = self.targets.clone();
        let mailbox = self.mailbox.clone();
        let work = move || {
            let result = attempt("the lock", || targets.watch(&call, id, target, &mailbox));
            mailbox.send(Input::WatchEnded(id, result));
        };
        if let Err(error) = self.spawn("kube-elect-watch", self.targets.stack, work) {
            self.mailbox.send(Input::WatchEnded(id, Err(error)));
        }
    }

    pub fn cancel(&self, id: Id) {
        let found = self.calls.iter().find(|(known, _)| *known == id);
        if let Some(call) = found.and_then(|(_, call)| call.upgrade()) {
            call.cancel();
        }
    }

    /// A rule that panics or never answers outranks nobody.
    pub fn rank(&mut self, key: String) {
        let rule = self.targets.rule.clone();
        let mailbox = self.mailbox.clone();
        let theirs = key.clone();
        let work = move || {
            let ask = |rule: Rule| catch("the priority rule", || rule(&theirs)).map_err(logging::warn);
            let outranked = Some(rule.map(ask) == Some(Ok(true)));
            mailbox.send(Input::Ranked { key: theirs, outranked });
        };
        if self.spawn("kube-elect-rank", DEFAULT_STACK, work).is_err() {
            self.mailbox.send(Input::Ranked { key, outranked: None });
        }
    }

    pub fn close(mut self) {
        for (id, _) in &self.calls {
            self.cancel(*id);
        }
        self.threads.wait(PATIENCE);
    }

    fn call(&mut self, id: Id, timeout: Duration, reuse: Reuse) -> Arc<Call> {
        let call = Arc::new(Call::new(timeout).reusing(reuse));
        self.calls.retain(|(_, call)| call.strong_count() > 0);
        self.calls.push((id, Arc::downgrade(&call)));
        call
    }

    fn spawn(&mut self, name: &str, stack: Stack, work: impl FnOnce() + Send + 'static) -> Result<(), Error> {
        if self.threads.running() >= MOST_THREADS {
            return Err(Error::other(
                "too many calls to the lock hang: make it keep to each call's time limit",
            ));
        }
        self.threads.spawn(name, stack, work)
    }
}

impl Awaited {
    fn edit(&self, edit: impl FnOnce(&mut VecDeque<(Id, Instant)>)) {
        let mut requests = lock(&self.requests);
        edit(&mut requests);
        self.pulse.expect_at(requests.front().map(|(_, due)| *due));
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
            #[cfg(feature = "shards")]
            Op::WriteToGroup(name, permit) => {
                self.group()?.lease(name).write(call, permit.previous(), permit.record()).map(Some)
            }
            #[cfg(feature = "shards")]
            Op::Read(Target::Group) => Ok(None),
            #[cfg(feature = "shards")]
            Op::Remove(permit) => self.group()?.remove(call, permit).map(|()| None),
            #[cfg(not(all(feature = "coordinated", feature = "shards")))]
            _ => Err(not_built_in()),
        }
    }

    fn watch(&self, call: &Call, id: Id, target: Target, mailbox: &Mailbox) -> Result<(), Error> {
        let report = &mut |change| mailbox.send(Input::Changed(id, change));
        match target {
            Target::Lock(index) => self.objects[index].watch(call, report),
            #[cfg(feature = "coordinated")]
            Target::Candidate => self.candidate()?.watch(call, report),
            #[cfg(feature = "shards")]
            Target::Group => {
                self.group()?.follow(call, &mut |change| mailbox.send(Input::GroupChanged(id, change)))
            }
            #[cfg(not(all(feature = "coordinated", feature = "shards")))]
            _ => Err(not_built_in()),
        }
    }

    #[cfg(feature = "coordinated")]
    fn candidate(&self) -> Result<&crate::lock::candidate::LeaseCandidate, Error> {
        self.candidate.as_ref().ok_or_else(|| Error::invalid("this elector has no LeaseCandidate"))
    }

    #[cfg(feature = "shards")]
    fn group(&self) -> Result<&dyn crate::lock::group::GroupStore, Error> {
        self.group.as_deref().ok_or_else(|| Error::invalid("this elector is in no group"))
    }
}

/// No setting of this build leads an engine to ask for such a request.
#[cfg(not(all(feature = "coordinated", feature = "shards")))]
fn not_built_in() -> Error {
    Error::invalid("this request needs a feature that is turned off")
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
