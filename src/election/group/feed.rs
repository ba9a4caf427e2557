//! Keeps a list and watch of the group's Leases going. Our own renewals must show up on it, so one that has
//! gone silent is soon found out. Before we have joined there are none, and any long silence is suspect.

use crate::Error;
use crate::election::net::{Lane, Outbox};
use crate::election::{Id, Now, Output, Target};
use crate::error::end_of_watch;
use crate::time::{Backoff, Moment};

#[derive(Default)]
pub struct Feed {
    open: Option<Open>,
    pub lane: Lane,
    /// How many in a row were too slow. Each gets twice the time of the last.
    slow: u32,
}

struct Open {
    id: Id,
    since: Moment,
    heard: Moment,
    /// The list is the first.
    updates: u32,
    /// A version of our own Lease that it has yet to reach, and since when we have known of that.
    behind: Option<(u64, Moment)>,
}

impl Feed {
    /// `seen` is the snapshot's version, and `ours` the latest that we know of our own Lease.
    pub fn maintain(&mut self, now: &Now, seen: u64, ours: u64, out: &mut Outbox) {
        let timing = out.timing;
        let Some(open) = &mut self.open else {
            if self.lane.is_ready(now, 0, &timing) {
                let id = out.next_id();
                self.open = Some(Open { id, since: now.at, heard: now.at, updates: 0, behind: None });
                out.push(Output::Watch { id, target: Target::Group });
            }
            return;
        };
        let (since, problem) = if open.updates == 0 {
            (open.since, "the list of the group's Leases is not answered")
        } else {
            open.behind = open
                .behind
                .filter(|&(awaited, _)| awaited > seen)
                .or((ours > seen).then_some((ours, now.at)));
            (
                open.behind.map_or(Moment::NEVER, |(_, since)| since),
                "the group's watch does not deliver changes",
            )
        };
        let allowed =
            Backoff { first: timing.patience(), longest: timing.renew_deadline() }.after(self.slow + 1);
        if now.reached_or_wake(since + allowed) {
            let id = open.id;
            self.slow = (self.slow + 1).min(32);
            out.push(Output::Cancel(id));
            self.ended(now.at, id, Err(Error::other(problem)), out);
        } else if open.updates > 0 && now.reached_or_wake(open.heard + timing.renew_deadline()) {
            // It is no fault: the group may be empty.
            out.push(Output::Cancel(open.id));
            self.open = None;
            self.maintain(now, seen, ours, out);
        }
    }

    /// Whether a change is from the present list and watch.
    pub fn accepts(&mut self, now: Moment, id: Id) -> bool {
        let Some(open) = self.open.as_mut().filter(|open| open.id == id) else { return false };
        open.heard = now;
        open.updates = open.updates.saturating_add(1);
        if open.updates > 1 {
            self.lane.succeed(now);
            self.slow = 0;
        }
        true
    }

    pub fn ended(&mut self, now: Moment, id: Id, result: Result<(), Error>, out: &mut Outbox) {
        let Some(open) = self.open.take_if(|open| open.id == id) else { return };
        match end_of_watch(result, now - open.since >= out.timing.renew_deadline()) {
            Ok(()) => self.lane.succeed(now),
            Err(error) => self.lane.fail(now, now, error, out),
        }
    }
}
