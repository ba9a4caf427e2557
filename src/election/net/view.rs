//! What we know of one stored object, put together from replies and watch events that arrive in
//! any order. A view may be out of date; every write names its version, so that is safe.

use std::time::Duration;

use super::io::{Id, News, Op, Outbox, Output};
use super::lane::{Flight, Lane};
use super::now::Now;
use super::rule::{Rule, keep};
use super::watch::Watch;
use crate::Error;
use crate::record::{Record, Stored};
use crate::time::Moment;

#[derive(Default)]
pub struct View {
    object: usize,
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
    outdated: bool,
    jitter: u32,
    pub reads: Lane,
    pub writes: Lane,
    pub watch: Watch,
}

/// The view moved on from this.
pub enum Before {
    Unknown,
    Absent,
    Present(Record),
}

/// What a reply came to.
pub struct Landed {
    pub sent: Moment,
    /// It was a write, and it was applied.
    pub wrote: bool,
    pub change: Option<Before>,
}

impl View {
    pub fn new(object: usize) -> Self {
        Self { object, ..Self::default() }
    }

    pub fn record(&self) -> Option<&Record> {
        self.stored.as_ref().map(Stored::record)
    }

    pub fn is_known(&self) -> bool {
        self.epoch > 0
    }

    pub fn is_outdated(&self) -> bool {
        self.outdated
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

    pub fn write(&mut self, now: &Now, record: Record, out: &mut Outbox) {
        self.send(now, Op::Write { previous: self.stored.clone(), record }, out);
    }

    pub fn send(&mut self, now: &Now, op: Op, out: &mut Outbox) {
        let (lane, wrote) = match &op {
            Op::Read => (&mut self.reads, None),
            Op::Write { record, .. } => (&mut self.writes, Some(record.clone())),
            Op::Delete => (&mut self.writes, None),
        };
        let id = Id(out.next_serial());
        let new_connection = lane.is_waiting(self.epoch) || lane.failure().is_some();
        lane.launch(Flight { id, sent: now.at, epoch: self.epoch, wrote, cancelled: false });
        self.asked = now.at;
        out.push(Output::Send { id, object: self.object, op, new_connection });
    }

    /// Keeps the view fresh: reads after `quiet` of silence from a live watch, or after `poll`
    /// without one. A dead connection is silent too, so even a live watch is checked.
    pub fn refresh(&mut self, now: &Now, quiet: Duration, poll: Duration, out: &mut Outbox) {
        let failing = |lane: &Lane| lane.failure().is_some_and(|(error, _)| !error.is_lasting());
        let reachable = self.is_known() && self.reads.failure().is_none() && !failing(&self.writes);
        self.watch.maintain(now, self.object, self.stored.as_ref().map(Stored::version), reachable, out);

        let wait = if self.watch.is_live() { quiet } else { (poll / 100).saturating_mul(self.jitter) };
        let due = !self.is_known()
            || self.outdated
            || self.reads.failure().is_some()
            || now.reached(self.heard + wait);
        if due && self.has_room(out) && self.reads.is_ready(now, self.epoch, &out.timing) {
            self.send(now, Op::Read, out);
        }
        self.make_room(now, out);
    }

    fn flights(&self) -> impl Iterator<Item = &Flight> {
        self.reads.flights().iter().chain(self.writes.flights())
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
        if let Some(flight) = spare.filter(|flight| now.reached(flight.sent + out.timing.patience())) {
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
        let lane = if is_read { &mut self.reads } else { &mut self.writes };
        // Sent after all that we know was learned, so the answer cannot be older.
        let is_latest = flight.epoch == self.epoch;
        let mut landed = Landed { sent: flight.sent, wrote: false, change: None };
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
                lane.fail(now, flight.sent, error.clone(), out);
                return Some(landed);
            }
        };
        let kept = |wrote: &Record| {
            found
                .as_ref()
                .is_some_and(|found| found.record.claim == wrote.claim && found.record.ask == wrote.ask)
        };
        if flight.wrote.as_ref().is_none_or(kept) {
            lane.succeed(flight.sent);
            landed.wrote = !is_read;
        } else {
            let message = "the record that was stored is not the one we wrote: look for an admission \
                           webhook or a custom lock that drops fields or annotations";
            lane.fail(now, flight.sent, Error::invalid(message), out);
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
            landed.change = Some(self.adopt(found.clone()));
        }
        if same || landed.change.is_some() {
            self.hear(now, out);
        }
        Some(landed)
    }

    pub fn handle_news(&mut self, now: Moment, news: News, out: &mut Outbox) -> Option<Before> {
        let (version, found) = match news {
            News::Changed(stored) => (stored.version, Some(stored)),
            News::Deleted { version } => (version, None),
            News::Ended(result) => {
                self.watch.ended(now, result, out);
                return None;
            }
        };
        self.watch.saw(version);
        // A deletion may be told at the last version that the object had.
        let is_news = version > self.newest || (found.is_none() && version == self.newest);
        if !is_news && keep(Rule::OldNewsIgnored) {
            return None;
        }
        self.newest = version;
        self.hear(now, out);
        (found.is_some() || self.stored.is_some()).then(|| self.adopt(found))
    }

    fn hear(&mut self, now: Moment, out: &mut Outbox) {
        (self.heard, self.jitter) = (now, out.jitter());
    }

    fn adopt(&mut self, found: Option<Stored>) -> Before {
        self.newest = found.as_ref().map_or(self.newest, Stored::version);
        self.outdated = false;
        self.epoch += 1;
        match std::mem::replace(&mut self.stored, found) {
            Some(before) => Before::Present(before.record),
            None if self.epoch > 1 => Before::Absent,
            None => Before::Unknown,
        }
    }
}
