//! Keeps a watch open on one object, and judges whether it can be relied on.

use super::outbox::Outbox;
use crate::Error;
use crate::election::io::{Id, Output, Target};
use crate::election::now::Now;
use crate::error::{Kind, REFUSAL_LASTS};
use crate::time::Moment;

#[derive(Default)]
pub struct Watch {
    open: Option<Open>,
    /// Watches in a row that ended badly or soon.
    failures: u32,
    error: Option<Error>,
    /// When the first and the latest of the refusals in a row came.
    refused: Option<(Moment, Moment)>,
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
        let live = |open: &Open| open.behind_since.is_none() && (open.events > 0 || self.failures == 0);
        self.open.as_ref().is_some_and(live)
    }

    /// Why we have to poll, once that is more than a passing state.
    pub fn fault(&self) -> Option<&Error> {
        self.error.as_ref().filter(|error| match error.kind() {
            Kind::Unsupported => false,
            _ if error.is_refusal() => self.is_refused_for_good(),
            _ => self.failures >= 4 && self.open.is_none(),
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
        let first_refusal = self.refused.map_or(now, |(first, _)| first);
        self.refused = result.as_ref().is_err_and(Error::is_refusal).then_some((first_refusal, now));
        // The first event is only the present state, which proves little.
        if now - open.since >= out.timing.renew_deadline() && (result.is_ok() || open.events > 1) {
            (self.failures, self.error) = (0, None);
            if result.is_ok() {
                return;
            }
        }
        let error = result.err().unwrap_or_else(|| Error::other("the watch ended at once"));
        // The wait that an outage has built up would let a single refusal stand for half a minute.
        let is_first_refusal = self.refused == Some((now, now));
        self.failures = if is_first_refusal { 1 } else { self.failures.saturating_add(1) };
        let longest = out.timing.patience() * 15;
        self.retry_at = match error.kind() {
            Kind::Unsupported => Moment::NEVER,
            Kind::Forbidden if self.is_refused_for_good() => now + longest,
            _ => {
                now + out
                    .backoff(self.failures, longest)
                    .max(error.retry_after().unwrap_or_default().min(longest))
            }
        };
        self.error = Some(error);
    }

    fn is_refused_for_good(&self) -> bool {
        self.refused.is_some_and(|(first, latest)| latest - first >= REFUSAL_LASTS)
    }
}
