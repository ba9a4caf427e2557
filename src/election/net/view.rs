//! What we know of one stored object, put together from replies and watch events that arrive in
//! any order. A view may be out of date; every write names its version, so that is safe.

use std::time::Duration;

use super::attempts::{Attempts, Flight};
use super::outbox::Outbox;
use super::watch::Watch;
use crate::Error;
use crate::Timing;
use crate::election::{Id, Now, Op, Output, Target};
use crate::format::record::{Change, Record, Stored};
use crate::time::Moment;

#[derive(Default)]
pub struct View {
    target: Target,
    /// None if the object is absent, or not known yet.
    pub stored: Option<Stored>,
    /// Counts changes of the view; 0 until the first.
    epoch: u64,
    /// The highest version seen, kept across a deletion.
    newest: u64,
    /// When the server last told us the state.
    pub heard: Moment,
    /// When our latest request was sent.
    pub asked: Moment,
    /// A write was refused as outdated, so read before the next.
    pub outdated: bool,
    /// The highest version that we have seen undone by a restore of etcd.
    undone: u64,
    /// A new watch has shown us a state that may be from before that restore, which only a read can tell.
    needs_read: bool,
    jitter: u32,
    pub reads: Attempts,
    pub writes: Attempts,
    pub watch: Watch,
}

/// What a reply came to.
pub struct Landed {
    pub sent: Moment,
    /// It was a write, and it was applied.
    pub wrote: bool,
    pub changed: bool,
}

impl View {
    pub fn new(target: Target) -> Self {
        Self { target, jitter: 100, watch: Watch::new(target), ..Self::default() }
    }

    pub fn is_known(&self) -> bool {
        self.epoch > 0
    }

    pub fn is_writing(&self) -> bool {
        self.writes.is_waiting(self.epoch)
    }

    pub fn can_write(&self, now: &Now, out: &Outbox) -> bool {
        self.is_known()
            && !self.outdated
            && self.has_room(out)
            && self.writes.is_ready(now, self.epoch, &out.timing)
    }

    pub fn is_in_trouble(&self, now: &Now, timing: &Timing) -> bool {
        let attempts = [&self.reads, &self.writes];
        !self.is_known() || attempts.iter().any(|attempts| attempts.is_in_trouble(now, self.epoch, timing))
    }

    /// Whether a write may have landed, or may yet, without our knowing.
    pub fn is_unsettled(&self) -> bool {
        let unheard =
            self.writes.failure().is_some_and(|(error, at)| !error.is_lasting() && self.heard <= at);
        self.is_writing() || unheard || self.outdated
    }

    pub fn send(&mut self, now: &Now, op: Op, out: &mut Outbox) {
        let attempts = if let Op::Read(_) = op { &mut self.reads } else { &mut self.writes };
        let wrote = if let Op::Write(write) = &op { Some(write.record().clone()) } else { None };
        let id = out.next_id();
        let reuse = attempts.reuse(self.epoch);
        attempts.flights.push(Flight { id, sent: now.at, epoch: self.epoch, wrote, cancelled: false });
        self.asked = now.at;
        out.push(Output::Send { id, op, reuse });
    }

    /// Keeps the view fresh: reads after `quiet` of silence from a live watch, or after `poll`
    /// without one. A dead connection is silent too, so even a live watch is checked.
    pub fn refresh(&mut self, now: &Now, quiet: Duration, poll: Duration, out: &mut Outbox) {
        let failing = |attempts: &Attempts| attempts.failure().is_some_and(|(error, _)| !error.is_lasting());
        let reachable = self.is_known() && self.reads.failure().is_none() && !failing(&self.writes);
        self.watch.maintain(now, self.stored.as_ref().map_or(0, Stored::version), reachable, out);

        let wait = if self.watch.is_live() { quiet } else { (poll / 100).saturating_mul(self.jitter) };
        let due = !self.is_known()
            || self.outdated
            || self.needs_read
            || self.reads.failure().is_some()
            || now.reached_or_wake(self.heard + wait);
        if due && self.has_room(out) && self.reads.is_ready(now, self.epoch, &out.timing) {
            self.needs_read = false;
            self.send(now, Op::Read(self.target), out);
        }
        self.make_room(now, out);
    }

    fn flights(&self) -> impl Iterator<Item = &Flight> {
        self.reads.flights.iter().chain(&self.writes.flights)
    }

    fn has_room(&self, out: &Outbox) -> bool {
        self.flights().count() < out.most_flights
    }

    /// Keeps a place free for the next attempt.
    fn make_room(&mut self, now: &Now, out: &mut Outbox) {
        if self.has_room(out) || self.flights().any(|flight| flight.cancelled) {
            return;
        }
        let epoch = self.epoch;
        let spares = [self.reads.spare(epoch), self.writes.spare(epoch)].into_iter().flatten();
        let spare = spares.min_by_key(|flight| (flight.epoch == epoch, flight.sent));
        if let Some(flight) = spare.filter(|flight| now.reached_or_wake(flight.sent + out.timing.patience()))
        {
            flight.cancelled = true;
            out.push(Output::Cancel(flight.id));
        }
    }

    pub fn overdue(&self, now: &Now, out: &Outbox) -> Option<Id> {
        self.reads.overdue(now, &out.timing).or_else(|| self.writes.overdue(now, &out.timing))
    }

    /// None if the request is not one of this view's.
    pub fn handle_reply(
        &mut self,
        now: Moment,
        id: Id,
        result: &Result<Option<Stored>, Error>,
        out: &mut Outbox,
    ) -> Option<Landed> {
        let (is_read, flight) = match self.reads.land(id) {
            Some(flight) => (true, flight),
            None => (false, self.writes.land(id)?),
        };
        let attempts = if is_read { &mut self.reads } else { &mut self.writes };
        if !is_read && !flight.cancelled {
            attempts.note_latency(now, flight.sent, &out.timing);
        }
        // Sent after all that we know was learned, so the answer cannot be older.
        let is_latest = flight.epoch == self.epoch;
        let mut landed = Landed { sent: flight.sent, wrote: false, changed: false };
        let found = match result {
            Ok(found) => found,
            Err(error) if error.is_conflict() && !is_read => {
                self.outdated |= is_latest;
                return Some(landed);
            }
            Err(_) if flight.cancelled => return Some(landed),
            // We have heard from the server since, so an old silence says nothing about the present.
            Err(error) if !is_latest && !error.is_lasting() && error.retry_after().is_none() => {
                return Some(landed);
            }
            Err(error) => {
                attempts.fail(now, flight.sent, error.clone(), out);
                return Some(landed);
            }
        };
        let kept = |wrote: &Record| {
            found.as_ref().is_some_and(|found| {
                found.record.claim == wrote.claim
                    && (&found.record.ask, &found.record.invitation) == (&wrote.ask, &wrote.invitation)
            })
        };
        if flight.wrote.as_ref().is_none_or(kept) {
            attempts.succeed(flight.sent);
            landed.wrote = !is_read;
        } else {
            let message = "the record that was stored is not the one we wrote: look for an admission \
                           webhook or a custom lock that drops fields or annotations";
            attempts.fail(now, flight.sent, Error::invalid(message), out);
        }

        if let Some(found) = found {
            let ahead = self.watch.compare_with_reply(now, flight.sent, found.version, out);
            self.undone = self.undone.max(ahead.unwrap_or_default());
        }
        let same = match (found, &self.stored) {
            (Some(found), Some(known)) => found.version == known.version && found.record == known.record,
            (found, known) => found.is_none() && known.is_none() && self.is_known(),
        };
        if same && is_latest && std::mem::take(&mut self.outdated) {
            // Counted as a failure, or conflict and read would chase each other without pause.
            let error = Error::other("a write was refused as outdated, though the lock has not changed");
            self.writes.fail(now, now, error, out);
        }
        // Only the latest answer may take the view back, as after a restore of etcd.
        if !same && (is_latest || found.as_ref().is_some_and(|found| found.version > self.newest)) {
            self.adopt(found.clone());
            landed.changed = true;
        }
        if same || landed.changed {
            self.hear(now, out);
        }
        Some(landed)
    }

    /// Whether it changed the view.
    pub fn handle_change(&mut self, now: Moment, change: Change, out: &mut Outbox) -> bool {
        let (version, found) = match change {
            Change::Stored(stored) => (stored.version, Some(stored)),
            Change::Deleted(version) => (version, None),
        };
        let may_be_undone = self.watch.awaits_first_update() && version <= self.undone;
        self.watch.saw(now, version);
        // A deletion may be told at the last version that the object had.
        let is_news = version > self.newest || (found.is_none() && version == self.newest);
        if !is_news {
            return false; // Guarantee 6: it would look like tampering.
        }
        if may_be_undone {
            // A server that was not restarted after the restore begins each watch with it. It would end each of our terms.
            self.needs_read = true;
            return false;
        }
        self.newest = version;
        self.hear(now, out);
        let changed = found.is_some() || self.stored.is_some();
        if changed {
            self.adopt(found);
        }
        changed
    }

    fn hear(&mut self, now: Moment, out: &mut Outbox) {
        self.heard = now;
        self.jitter = out.jitter();
    }

    fn adopt(&mut self, found: Option<Stored>) {
        let version = found.as_ref().map_or(self.newest, Stored::version);
        if version < self.newest {
            self.undone = self.undone.max(self.newest);
        }
        self.newest = version;
        self.outdated = false;
        self.epoch += 1;
        self.stored = found;
    }
}
