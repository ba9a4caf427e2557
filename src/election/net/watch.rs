//! Keeps a watch open on one object, and judges whether it can be relied on.

use super::outbox::Outbox;
use crate::Error;
use crate::election::{Id, Now, Output, Target};
use crate::error::{Failures, Kind, end_of_watch};
use crate::time::Moment;

#[derive(Default)]
pub struct Watch {
    open: Option<Open>,
    /// Watches in a row that ended badly or soon.
    failures: Failures,
    retry_at: Moment,
}

struct Open {
    id: Id,
    since: Moment,
    events: u32,
    version: u64,
    /// Since when a reply has shown a version that this watch has not.
    behind_since: Option<Moment>,
}

impl Watch {
    pub fn is(&self, id: Id) -> bool {
        self.open.as_ref().is_some_and(|open| open.id == id)
    }

    /// Whether silence can be taken to mean that nothing has changed, for a while.
    pub fn is_live(&self) -> bool {
        let live =
            |open: &Open| open.behind_since.is_none() && (open.events > 0 || self.failures.count() == 0);
        self.open.as_ref().is_some_and(live)
    }

    /// Why we have to poll, once that is more than a passing state.
    pub fn fault(&self) -> Option<&Error> {
        self.failures.latest().map(|(error, _)| error).filter(|error| match error.kind() {
            Kind::Unsupported => false,
            _ if error.is_refusal() => self.failures.is_persistent(),
            _ => self.failures.count() >= 4 && self.open.is_none(),
        })
    }

    /// `version` is that of the object as we know it.
    pub fn maintain(
        &mut self,
        now: &Now,
        target: Target,
        version: Option<u64>,
        reachable: bool,
        out: &mut Outbox,
    ) {
        let Some(open) = &mut self.open else {
            if reachable && now.reached_or_wake(self.retry_at) {
                let id = out.next_id();
                self.open = Some(Open { id, since: now.at, events: 0, version: 0, behind_since: None });
                out.push(Output::Watch { id, target });
            }
            return;
        };
        if version.is_none_or(|version| version <= open.version) {
            open.behind_since = None;
        } else if now
            .reached_or_wake(*open.behind_since.get_or_insert(now.at) + out.timing.renew_deadline() / 2)
        {
            out.push(Output::Cancel(open.id));
            self.ended(now.at, Err(Error::other("the watch does not deliver changes")), out);
        }
    }

    pub fn saw(&mut self, version: u64) {
        if let Some(open) = &mut self.open {
            open.events = open.events.saturating_add(1);
            open.version = version;
            open.behind_since = None;
        }
    }

    pub fn ended(&mut self, now: Moment, result: Result<(), Error>, out: &mut Outbox) {
        let Some(open) = self.open.take() else { return };
        let has_lasted = now - open.since >= out.timing.renew_deadline();
        // The first event is only the present state, which proves little.
        if has_lasted && (result.is_ok() || open.events > 1) {
            self.failures.clear();
        }
        let Err(error) = end_of_watch(result, has_lasted) else { return };
        let failures = &mut self.failures;
        let longest = out.timing.patience() * 15;
        failures.note(now, now, error.clone());
        // The wait that an outage has built up would let a single refusal stand for half a minute.
        let count = if error.is_refusal() { failures.count_alike() } else { failures.count() };
        self.retry_at = match error.kind() {
            Kind::Unsupported => Moment::NEVER,
            Kind::Forbidden if failures.is_persistent() => now + longest,
            _ => now + out.backoff(count, longest).max(failures.retry_after(longest)),
        };
    }
}
