//! What a member does for the group: it takes memberships that have expired, keeps the table, and removes
//! Leases that are spent. One request goes at a time, in that order of urgency.

use std::collections::BTreeMap;

use crate::Error;
use crate::election::net::{Attempts, Outbox, QUICK_TRIES};
use crate::election::safety::{KnownMember, Owner, Snapshot, Write};
use crate::election::{Id, Now, Op, Output};
use crate::error::Failures;
use crate::format::record::Stored;
use crate::format::share::Name;
use crate::format::time::parse_time;
use crate::time::{Backoff, Moment};

#[derive(Default)]
pub struct Chores {
    /// Taking, the table and removing. Each backs off by itself, so a missing verb blocks only one.
    kinds: [ChoreQueue; 3],
    flight: Option<SentChore>,
    /// How many in a row got no answer in time.
    slow: u32,
}

#[derive(Default)]
struct ChoreQueue {
    attempts: Attempts,
    /// Those that were answered lately, and when. The snapshot will show what came of them.
    done: BTreeMap<ChoreSubject, Moment>,
    /// When each Lease that still needs this chore was last tried. They take turns, so one that cannot be
    /// changed holds up no other.
    tried: BTreeMap<Name, Moment>,
}

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
struct ChoreSubject {
    lease: Name,
    /// The version that is to be replaced.
    version: Option<u64>,
}

struct Chore {
    subject: ChoreSubject,
    op: Op,
}

struct SentChore {
    id: Id,
    kind: usize,
    subject: ChoreSubject,
    sent: Moment,
}

/// Which chores are ours at present.
pub struct Duties {
    pub take: bool,
    /// The write to the table's Lease, if one is due.
    pub table: Option<Write>,
    pub remove: bool,
    /// Some server answers quickly, so a chore that meets silence has probably gone to a sick one.
    pub are_renewals_prompt: bool,
}

impl Chores {
    pub fn failures(&self) -> impl Iterator<Item = &Failures> {
        self.kinds.iter().map(|kind| kind.attempts.failures())
    }

    /// Whether a write of ours may have replaced this version of the table.
    pub fn may_have_replaced(&self, table: Option<u64>) -> bool {
        let subject = ChoreSubject { lease: Name::Table, version: table };
        self.flight.as_ref().is_some_and(|flight| flight.subject == subject)
            || self.kinds.iter().any(|kind| kind.done.contains_key(&subject))
    }

    pub fn act(&mut self, now: &Now, snapshot: &Snapshot, duties: Duties, out: &mut Outbox) {
        let timing = out.timing;
        if let Some(&SentChore { id, sent, .. }) = self.flight.as_ref() {
            let backoff = Backoff { first: timing.patience(), longest: timing.renew_deadline() };
            let quick_tries = if duties.are_renewals_prompt { QUICK_TRIES } else { 0 };
            let allowed = backoff.after(self.slow.saturating_sub(quick_tries) + 1);
            if !now.reached_or_wake(sent + allowed) {
                return;
            }
            self.slow = (self.slow + 1).min(32);
            out.push(Output::Cancel(id));
            self.handle_reply(now.at, id, Some(&Error::other("a write to the group is not answered")), out);
        }
        let mut takes = Vec::new();
        if duties.take {
            let take = |(id, _)| Some(Chore::write(Name::Member(id), snapshot.take(now, id)?));
            takes = snapshot.others().filter_map(take).collect();
        }
        let table = Vec::from_iter(duties.table.map(|write| Chore::write(Name::Table, write)));
        let removals = if duties.remove { to_remove(now, snapshot, out) } else { Vec::new() };
        for (index, chores) in [takes, table, removals].into_iter().enumerate() {
            let kind = &mut self.kinds[index];
            kind.tried.retain(|name, _| chores.iter().any(|chore| chore.subject.lease == *name));
            kind.done.retain(|_, at| !now.reached_or_wake(*at + timing.patience()));
            if chores.is_empty() {
                kind.attempts.forgive();
            }
            let open = chores.into_iter().filter(|chore| !kind.done.contains_key(&chore.subject));
            let Some(Chore { subject, op }) = open.min_by_key(|chore| kind.tried.get(&chore.subject.lease))
            else {
                continue;
            };
            let is_first_try = !kind.tried.contains_key(&subject.lease);
            if self.flight.is_none() && (is_first_try || kind.attempts.is_ready(now, 0, &timing)) {
                kind.tried.insert(subject.lease, now.at);
                let id = out.next_id();
                self.flight = Some(SentChore { id, kind: index, subject, sent: now.at });
                out.push(Output::Send { id, op, reuse: kind.attempts.reuse(0) });
            }
        }
    }

    pub fn handle_reply(&mut self, now: Moment, id: Id, error: Option<&Error>, out: &mut Outbox) {
        let Some(flight) = self.flight.take_if(|flight| flight.id == id) else { return };
        let kind = &mut self.kinds[flight.kind];
        match error.filter(|error| !error.is_conflict()) {
            Some(error) => kind.attempts.fail(now, now, error.clone(), out),
            None => {
                kind.attempts.succeed(now);
                kind.done.insert(flight.subject, now);
                self.slow = 0;
            }
        }
    }
}

impl Chore {
    fn write(name: Name, write: Write) -> Self {
        Self {
            subject: ChoreSubject { lease: name, version: write.previous().map(Stored::version) },
            op: Op::WriteToGroup(name, write),
        }
    }
}

/// A released Lease stays for a lease, since a member that missed the release would wait the deletion out.
/// Members that live for less than that go by the time in it, or they would leave a pile behind.
fn to_remove(now: &Now, snapshot: &Snapshot, out: &Outbox) -> Vec<Chore> {
    let lease = out.timing.lease_duration();
    let removal = |(id, peer): (u64, &KnownMember)| {
        let (removal, stored, Owner::Nobody { since }) =
            (snapshot.remove(id)?, peer.object.stored()?, peer.object.owner())
        else {
            return None;
        };
        if stored.object.as_ref().is_some_and(|lease| lease["metadata"]["deletionTimestamp"].is_string()) {
            return None; // It has been deleted, and waits for someone's finalizer.
        }
        let looks_old = |released: i64| now.wall.saturating_sub(released) > lease.as_micros() as i64;
        let was_found_old =
            peer.renewed.is_none() && parse_time(&stored.record.claim.renewed).is_some_and(looks_old);
        (was_found_old || now.reached_or_wake(since + lease)).then_some(Chore {
            subject: ChoreSubject { lease: Name::Member(id), version: Some(stored.version) },
            op: Op::Remove(removal),
        })
    };
    snapshot.others().filter_map(removal).collect()
}
