//! What a member does for the group: it takes memberships that have expired, keeps the table, and removes
//! Leases that are spent. One request goes at a time, in that order of urgency.

use super::io::{Chore, Directive, Directives};
use crate::Error;
use crate::election::io::Id;
use crate::election::net::Lane;
use crate::election::now::Now;
use crate::election::safety::{Owner, Snapshot};
use crate::record::Stored;
use crate::share::Name;
use crate::time::{Backoff, Moment, parse_time};

#[derive(Default)]
pub struct Chores {
    /// Taking, the table and removing. Each backs off by itself, so a missing verb blocks only one.
    kinds: [Kind; 3],
    flight: Option<Flight>,
    /// How many in a row got no answer in time. Each gets twice the time of the last.
    slow: u32,
}

#[derive(Default)]
struct Kind {
    lane: Lane,
    /// The latest that was answered, and when. The snapshot will show what came of it.
    done: Option<(Subject, Moment)>,
}

/// A Lease, and the version that is to be replaced.
type Subject = (Name, Option<u64>);

struct Flight {
    id: Id,
    kind: usize,
    subject: Subject,
    sent: Moment,
}

/// Which chores are ours at present.
pub struct Duties {
    pub take: bool,
    pub table: bool,
    pub remove: bool,
}

impl Chores {
    pub fn lanes(&self) -> impl Iterator<Item = &Lane> {
        self.kinds.iter().map(|kind| &kind.lane)
    }

    pub fn act(&mut self, now: &Now, snapshot: &Snapshot, duties: &Duties, out: &mut Directives) {
        let timing = out.net.timing;
        if let Some(&Flight { id, sent, .. }) = self.flight.as_ref() {
            let allowed =
                Backoff { first: timing.patience(), longest: timing.renew_deadline() }.after(self.slow + 1);
            if !now.reached_or_wake(sent + allowed) {
                return;
            }
            self.slow = (self.slow + 1).min(32);
            out.push(Directive::Cancel(id));
            self.handle_reply(now.at, id, Some(&Error::other("a write to the group is not answered")), out);
        }
        let take = |(id, _)| Some(Chore::Write(Name::Member(id), snapshot.take(now, id)?));
        let wanted = [
            duties.take.then(|| snapshot.others().find_map(take)),
            duties.table.then(|| snapshot.mend_table(now).map(|write| Chore::Write(Name::Table, write))),
            duties.remove.then(|| to_remove(now, snapshot, out)),
        ];
        for (index, (chore, kind)) in wanted.into_iter().zip(&mut self.kinds).enumerate() {
            let Some(chore) = chore.flatten() else {
                kind.lane.forgive();
                continue;
            };
            let subject = match &chore {
                Chore::Write(name, write) => (*name, write.previous().map(Stored::version)),
                Chore::Remove(id, stored) => (Name::Member(*id), Some(stored.version)),
            };
            let is_done = kind
                .done
                .is_some_and(|(done, at)| done == subject && !now.reached_or_wake(at + timing.patience()));
            if self.flight.is_none() && !is_done && kind.lane.is_ready(now, 0, &timing) {
                let id = out.next_id();
                self.flight = Some(Flight { id, kind: index, subject, sent: now.at });
                out.push(Directive::Chore { id, chore, new_connection: kind.lane.failure().is_some() });
            }
        }
    }

    pub fn handle_reply(&mut self, now: Moment, id: Id, error: Option<&Error>, out: &mut Directives) {
        let Some(flight) = self.flight.take_if(|flight| flight.id == id) else { return };
        let kind = &mut self.kinds[flight.kind];
        match error.filter(|error| !error.is_conflict()) {
            Some(error) => kind.lane.fail(now, now, error.clone(), &mut out.net),
            None => {
                kind.lane.succeed(now);
                kind.done = Some((flight.subject, now));
                self.slow = 0;
            }
        }
    }
}

/// A released Lease stays for a lease, since a member that missed the release would wait the deletion out.
/// Members that live for less than that go by the time in it, or they would leave a pile behind.
fn to_remove(now: &Now, snapshot: &Snapshot, out: &Directives) -> Option<Chore> {
    let lease = out.net.timing.lease_duration();
    snapshot.others().find_map(|(id, peer)| {
        let (stored, Owner::Nobody { since }) = (snapshot.spent(id)?, peer.object.owner()) else {
            return None;
        };
        let looks_old = |released: i64| now.wall.saturating_sub(released) > lease.as_micros() as i64;
        let was_found_old =
            peer.renewed.is_none() && parse_time(&stored.record.claim.renewed).is_some_and(looks_old);
        (was_found_old || now.reached_or_wake(since + lease)).then(|| Chore::Remove(id, stored.clone()))
    })
}
