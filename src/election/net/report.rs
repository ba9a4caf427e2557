//! What the machine tells people: who leads, and what is wrong. Each fault is told once.

use super::Machine;
use super::half::Half;
use super::io::Output;
use super::lane::Lane;
use super::now::Now;
use super::phase::Phase;
use super::view::View;
use crate::Error;
use crate::error::Kind;
use crate::time::Moment;

/// So many claims in a row do not lose to other edits by chance.
const OFTEN_OVERTAKEN: u32 = 10;

#[derive(Default)]
pub struct Reported {
    fault: Option<Kind>,
    polling: bool,
    /// Since when writes have been too slow to keep a term, though none need have failed.
    pub(super) at_risk_since: Option<Moment>,
}

impl Machine {
    /// The holder, and when it expires unless it renews.
    pub fn leader(&self, now: Moment) -> Option<(&str, Moment)> {
        if let Some(until) = self.phase.term_ends() {
            return Some((&self.config.identity, until));
        }
        self.halves.iter().find_map(|half| {
            let until = half.held_until(&self.config).filter(|&until| until > now)?;
            Some((half.claim().filter(|claim| !claim.unreadable)?.holder.as_str(), until))
        })
    }

    pub(super) fn report(&mut self, now: &Now) {
        for index in 0..self.halves.len() {
            if self.has_no_need_to_write(now, &self.halves[index]) {
                self.halves[index].view.writes.forgive();
            }
        }
        let risk = self.assess_risk(now);
        let lanes = || self.views().flat_map(|view| [&view.reads, &view.writes]);
        let failing = lanes().any(|lane| lane.failure().is_some());
        let fault =
            lanes().filter_map(|lane| lane.fault(&self.config.timing)).max_by_key(|error| error.is_lasting());
        let watch_fault = self.views().find_map(|view: &View| view.watch.fault()).cloned();

        match (fault.cloned().or(risk), self.reported.fault) {
            // A new cause is news only if it comes with a new remedy.
            (Some(error), told) if told.is_none_or(|told| error.is_lasting() && told != error.kind()) => {
                self.reported.fault = Some(error.kind());
                self.out.push(Output::Degraded(error));
            }
            (None, Some(_)) if !failing && self.reported.at_risk_since.is_none() => {
                self.reported.fault = None;
                self.out.push(Output::Recovered);
            }
            _ => {}
        }
        if let Some(error) = watch_fault.filter(|_| !failing && !self.reported.polling) {
            self.reported.polling = true;
            self.out.push(Output::Polling(error));
        }
    }

    /// Why the term is about to run out, or why none begins.
    fn assess_risk(&mut self, now: &Now) -> Option<Error> {
        let timing = self.config.timing;
        let (deadline, interval) = (timing.renew_deadline(), timing.renew_interval());
        // One lost request is no risk: its second attempt goes two intervals after the last renewal.
        let too_long = (deadline / 3 * 2).max(interval * 2 + interval / 4);
        let overtaken = self.halves.iter().map(|half| half.overtaken).max().unwrap_or_default();
        let problem = match (self.phase.term_ends(), &self.phase) {
            (Some(ends), _) if now.reached(ends - (deadline - too_long)) => {
                format!("the term is at risk, with no renewal for {too_long:.1?} of its {deadline:?}")
            }
            (None, Phase::Claiming { .. }) if overtaken >= OFTEN_OVERTAKEN => {
                "the lock cannot be taken".to_owned()
            }
            _ => {
                let since = self.reported.at_risk_since?;
                let anothers = |half: &Half| half.view.heard > since && half.is_held(now, &self.config);
                let is_out = self.phase.term_ends().is_none() && !self.is_campaigning(now);
                if is_out || self.halves.iter().any(anothers) {
                    self.reported.at_risk_since = None;
                }
                return None;
            }
        };
        let mut lanes = self.halves.iter().flat_map(|half| [&half.view.writes, &half.view.reads]);
        if let Some((error, _)) = lanes.find_map(Lane::failure) {
            return Some(Error::other(format_args!("{problem}: {error}")));
        }
        self.reported.at_risk_since = Some(now.at);
        let cause = if overtaken > 1 {
            "others edit the lock's object faster than we can write it; give the lock an object of its own"
        } else {
            "the API server answers slowly or not at all; check that it is up and reachable, or raise the \
             renew deadline above twice the time that a write takes"
        };
        Some(Error::other(format_args!("{problem}: {cause}")))
    }

    /// A failed write is moot once we hear that someone else holds the lock by right.
    fn has_no_need_to_write(&self, now: &Now, half: &Half) -> bool {
        let anothers = |half: &Half| {
            half.is_held(now, &self.config)
                && half
                    .claim()
                    .is_some_and(|claim| claim.holder != self.config.identity || claim.mark.is_some())
                && !self.outranks(now, half)
        };
        half.view.writes.failure().is_some_and(|(_, at)| half.view.heard > at) && anothers(half)
    }
}
