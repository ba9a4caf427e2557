//! Keeps a watch open, and judges whether it can be relied on. An engine decides only here when to watch or list again.
//!
//! A lock's watch follows one object, and the engine can poll while that watch is down. A group's watch begins with a
//! list of all its Leases, and nothing can stand in for it. So a group's is given up sooner, and opened again sooner.

use std::time::Duration;

use super::attempts::{QUICK_TRIES, pause_after};
use super::outbox::Outbox;
use crate::election::{Id, Now, Output, Target};
use crate::error::{Failures, Kind, end_of_watch};
use crate::time::{Backoff, Moment};
use crate::{Error, Timing};

#[derive(Default)]
pub struct Watch {
    target: Target,
    open: Option<OpenWatch>,
    /// Watches in a row that ended badly or soon.
    failures: Failures,
    retry_at: Moment,
    /// How many in a row we have given up as too slow.
    stalls: u32,
}

struct OpenWatch {
    id: Id,
    since: Moment,
    heard: Moment,
    /// The first is only the present state: the object, or the list.
    updates: u32,
    version: u64,
    lag: Option<Lag>,
}

/// A reply has shown us a version that the watch has not.
#[derive(Clone, Copy)]
struct Lag {
    awaited: u64,
    since: Moment,
}

impl Watch {
    pub fn new(target: Target) -> Self {
        Self { target, ..Self::default() }
    }

    pub fn is(&self, id: Id) -> bool {
        self.open.as_ref().is_some_and(|open| open.id == id)
    }

    /// Whether silence can be taken to mean that nothing has changed, for a while.
    pub fn is_live(&self) -> bool {
        let Some(open) = &self.open else { return false };
        open.lag.is_none() && (open.updates > 0 || self.failures.count() == 0)
    }

    pub fn awaits_first_update(&self) -> bool {
        self.open.as_ref().is_some_and(|open| open.updates == 0)
    }

    /// Whether we have reason to think that we are missing changes.
    pub fn is_in_trouble(&self) -> bool {
        self.failures.count() > 0 || self.awaits_first_update()
    }

    pub fn failures(&self) -> &Failures {
        &self.failures
    }

    /// Why we have to poll, once that is more than a passing state.
    pub fn reason_to_poll(&self) -> Option<&Error> {
        let (error, _) = self.failures.latest()?;
        let has_lasted = match error.kind() {
            Kind::Unsupported => false,
            _ if error.is_refusal() => self.failures.is_persistent(),
            _ => self.failures.count() >= 4 && self.open.is_none(),
        };
        has_lasted.then_some(error)
    }

    /// `known` is the latest version that a reply has shown us of a watched object, or 0.
    pub fn maintain(&mut self, now: &Now, known: u64, is_reachable: bool, out: &mut Outbox) {
        let patience = self.patience(&out.timing);
        let Some(open) = &mut self.open else {
            if is_reachable && now.reached_or_wake(self.retry_at) {
                self.start(now, out);
            }
            return;
        };
        open.note_known(now.at, known);
        let lists = self.target == Target::Group;
        let is_listing = lists && open.updates == 0;
        let waiting_since = if is_listing { Some(open.since) } else { open.lag.map(|lag| lag.since) };
        if waiting_since.is_some_and(|since| now.reached_or_wake(since + patience)) {
            let problem = match (lists, is_listing) {
                (_, true) => "the list of the group's Leases is not answered",
                (true, false) => "the group's watch does not deliver changes",
                (false, false) => "the watch does not deliver changes",
            };
            out.push(Output::Cancel(open.id));
            self.stalls = (self.stalls + 1).min(32);
            self.ended(now.at, Err(Error::other(problem)), out);
        } else if lists && !is_listing && now.reached_or_wake(open.heard + out.timing.renew_deadline()) {
            // Before we have joined, no renewal of ours shows up a dead watch. Silence is no fault, though, since the
            // group may be empty.
            out.push(Output::Cancel(open.id));
            self.start(now, out);
        }
    }

    /// The open watch has brought us to this version.
    pub fn saw(&mut self, now: Moment, version: u64) {
        let Some(open) = &mut self.open else { return };
        open.heard = now;
        open.updates = open.updates.saturating_add(1);
        open.version = version;
        if self.target == Target::Group && open.updates > 1 {
            self.failures.clear();
            self.stalls = 0;
        }
    }

    /// A request that was sent at `sent` has shown that the store is at `version`. If the watch had told us of a later
    /// version before that, it is served from a cache that holds what a restore has undone. We then give the watch up, and
    /// return that later version.
    pub fn compare_with_reply(
        &mut self,
        now: Moment,
        sent: Moment,
        version: u64,
        out: &mut Outbox,
    ) -> Option<u64> {
        let open = self.open.as_ref().filter(|open| open.heard < sent && open.version > version)?;
        let undone = open.version;
        let error = Error::invalid(format_args!(
            "the watch is at version {}, but the store has gone back to {version}. If etcd was restored, restart the \
             API servers, because their caches are from before the restore",
            open.version
        ));
        out.push(Output::Cancel(open.id));
        self.ended(now, Err(error), out);
        Some(undone)
    }

    pub fn ended(&mut self, now: Moment, result: Result<(), Error>, out: &mut Outbox) {
        let Some(open) = self.open.take() else { return };
        let has_lasted = now - open.since >= out.timing.renew_deadline();
        if has_lasted && (result.is_ok() || open.updates > 1) {
            self.failures.clear();
        }
        if let Err(error) = end_of_watch(result, has_lasted) {
            self.failures.note(now, now, error.clone());
            self.retry_at = now + self.pause(&error, out);
        }
    }

    fn start(&mut self, now: &Now, out: &mut Outbox) {
        let id = out.next_id();
        self.open = Some(OpenWatch { id, since: now.at, heard: now.at, updates: 0, version: 0, lag: None });
        out.push(Output::Watch { id, target: self.target });
    }

    /// How long the watch may keep us waiting. For a group, that doubles with each list that was too slow, since a large
    /// list may need the time. A watch that lags gets a few quick tries first.
    fn patience(&self, timing: &Timing) -> Duration {
        if self.target != Target::Group {
            return timing.renew_deadline() / 2;
        }
        let doublings =
            if self.awaits_first_update() { self.stalls } else { self.stalls.saturating_sub(QUICK_TRIES) };
        Backoff { first: timing.patience(), longest: timing.renew_deadline() }.after(doublings + 1)
    }

    /// How long to wait before the next watch, when the last has failed with `error`.
    fn pause(&self, error: &Error, out: &mut Outbox) -> Duration {
        if self.target == Target::Group {
            return pause_after(&self.failures, out);
        }
        let longest = out.timing.patience() * 15;
        // The wait that an outage has built up would let a single refusal stand for half a minute.
        let count = if error.is_refusal() { self.failures.count_alike() } else { self.failures.count() };
        match error.kind() {
            Kind::Unsupported => Duration::MAX,
            Kind::Forbidden if self.failures.is_persistent() => longest,
            _ => out.backoff(count, longest).max(self.failures.retry_after(longest)),
        }
    }
}

impl OpenWatch {
    fn note_known(&mut self, now: Moment, known: u64) {
        if known <= self.version {
            self.lag = None;
        } else if self.lag.is_none_or(|lag| lag.awaited <= self.version) {
            self.lag = Some(Lag { awaited: known, since: now });
        }
    }
}
