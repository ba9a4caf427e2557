//! Whether a restart of the process would help, and whether the process is ready to take over.

use std::sync::{Arc, Weak};
use std::time::{Duration, Instant};

use super::instance::Runtime;
use crate::error::{Error, Kind};
use crate::sys::clock;
use crate::sys::threads::Pulse;
use crate::time::Moment;

const LONGEST_SLACK: Duration = Duration::from_secs(15);

impl Runtime {
    /// Makes us unhealthy when that thread is late by more than the time returned.
    pub fn depend_on(&self, pulse: &Arc<Pulse>) -> Duration {
        let pulses = &mut self.state().pulses;
        pulses.retain(|pulse| pulse.strong_count() > 0);
        pulses.push(Arc::downgrade(pulse));
        self.slack()
    }

    pub fn health(&self) -> Result<(), Error> {
        self.health_at(clock::now(), Instant::now())
    }

    pub fn health_at(&self, now: Moment, instant: Instant) -> Result<(), Error> {
        self.need_of_restart.check()?;
        let state = self.state();
        if state.result.clone().transpose()?.is_none() {
            state
                .pulses
                .iter()
                .filter_map(Weak::upgrade)
                .try_for_each(|pulse| pulse.check(instant, self.slack()))?;
        }
        drop(state);
        #[cfg(feature = "controller")]
        self.workloads().iter().try_for_each(|workload| workload.health(instant))?;
        self.check_overdue_work(now, self.slack())
    }

    /// Fails if some work has been overdue for `slack` or longer, and still holds its term.
    pub fn check_overdue_work(&self, now: Moment, slack: Duration) -> Result<(), Error> {
        if !self.state().has_had_overdue_work {
            return Ok(());
        }
        let is_late = |since: Moment| now - since >= slack;
        for (index, slot) in self.slots.iter().enumerate() {
            let late = slot.with_ledger(|ledger, _| {
                ledger.stragglers().find(|term| term.overdue_since.is_some_and(is_late))
            });
            let Some(term) = late else { continue };
            let age = (now - term.ended_at.unwrap_or(now)).as_secs();
            let place = (self.wording.slot)(index);
            let text = format!(
                "{place}work still holds the term with token {}, which ended {age} s ago",
                term.token
            );
            return Err(Error::new(Kind::Failed, text));
        }
        Ok(())
    }

    /// A follower is ready too, or a rollout would wait for ever on its first new Pod.
    #[cfg(feature = "http")]
    pub fn readiness(&self) -> Result<(), Error> {
        let state = self.state();
        if state.orders.is_shutting_down || state.result.is_some() {
            return Err(Error::other("shutting down"));
        }
        drop(state);
        #[cfg(feature = "controller")]
        self.workloads().iter().try_for_each(|workload| workload.readiness())?;
        // This covers the time before a reconciler runs, since that starts us only once its caches are filled.
        let was_started = self.slots[0].with_ledger(|ledger, _| ledger.was_started());
        if was_started { Ok(()) } else { Err(Error::other("not started yet")) }
    }

    #[cfg(feature = "controller")]
    pub fn workloads(&self) -> Vec<Arc<dyn super::workload::Workload>> {
        self.state().workloads.all()
    }

    /// How late a thread, or the end of the work, may be.
    fn slack(&self) -> Duration {
        self.config.timing.lease_duration().min(LONGEST_SLACK)
    }
}
