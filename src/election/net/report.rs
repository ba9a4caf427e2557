//! What the machine tells people is wrong. Each fault is told once.

use super::attempts::Attempts;
use super::outbox::Outbox;
use super::view::View;
use crate::Error;
use crate::election::safety::{Kernel, Stage};
use crate::election::{Now, Output};
use crate::error::Alarm;
use crate::time::Moment;

/// So many claims in a row do not lose to other edits by chance.
const OFTEN_OVERTAKEN: u32 = 10;

#[derive(Default)]
pub struct Reporter {
    pub alarm: Alarm,
    polling: bool,
    /// Nothing is wrong any more, but no request has shown that. So one has to be sent.
    pub needs_proof: bool,
    /// Since when writes have been too slow to keep a term, though none need have failed.
    pub at_risk_since: Option<Moment>,
    /// For each object, our claims in a row that lost to an edit of the rest of it.
    pub overtaken: [u32; 2],
}

impl Reporter {
    /// `views` starts with those of the lock's objects.
    pub fn report(
        &mut self,
        now: &Now,
        kernel: &Kernel,
        views: &[View],
        campaigning: bool,
        out: &mut Outbox,
    ) {
        let risk = self.assess_risk(now, kernel, &views[..kernel.objects().len()], campaigning);
        let all_attempts = || views.iter().flat_map(|view| [&view.reads, &view.writes]);
        let failing = all_attempts().any(|attempts| attempts.failure().is_some());
        let fault = all_attempts()
            .filter_map(|attempts| attempts.failures().fault(out.timing.patience()))
            .max_by_key(|error| error.is_lasting());

        let problem = fault.cloned().or(risk).map(|error| match kernel.ride() {
            Some(ride) => error.context(format_args!(
                "the term goes on for up to {} s more, on the promises of its deputies",
                (ride.ends - now.at).as_secs()
            )),
            None => error,
        });
        let seems_over = problem.is_none() && !failing && self.at_risk_since.is_none();
        if problem.is_some_and(|error| self.alarm.raise(&error)) || (seems_over && self.alarm.lower()) {
            out.push(Output::Fault(self.alarm.fault().cloned()));
        }
        self.needs_proof = seems_over && self.alarm.fault().is_some();
        if let Some(error) =
            views.iter().find_map(|view| view.watch.reason_to_poll()).filter(|_| !failing && !self.polling)
        {
            self.polling = true;
            out.push(Output::Polling(error.clone()));
        }
    }

    /// Why the term is about to run out, or why none begins.
    fn assess_risk(
        &mut self,
        now: &Now,
        kernel: &Kernel,
        views: &[View],
        campaigning: bool,
    ) -> Option<Error> {
        let timing = kernel.config().timing;
        let deadline = timing.renew_deadline();
        let interval = timing.renew_interval();
        // One lost request is no risk: its second attempt goes two intervals after the last renewal.
        let too_long = (deadline / 3 * 2).max(interval * 2 + interval / 4);
        let overtaken = self.overtaken[0].max(self.overtaken[1]);
        let is_overdue =
            |renewed: Moment| now.reached_or_wake(renewed + deadline + timing.patience() * 3 / 2);
        let problem = match (kernel.term_ends(), kernel.stage()) {
            _ if kernel.ride().is_some_and(|ride| is_overdue(ride.renewed)) => {
                "a renewal is overdue".to_owned()
            }
            (Some(ends), _)
                if kernel.ride().is_none() && now.reached_or_wake(ends - (deadline - too_long)) =>
            {
                format!("the term is at risk, with no renewal for {too_long:.1?} of its {deadline:?}")
            }
            (_, Stage::Claiming(_)) if overtaken >= OFTEN_OVERTAKEN => "the lock cannot be taken".to_owned(),
            (ends, _) => {
                let since = self.at_risk_since?;
                let mut objects = kernel.objects().iter().zip(views);
                let is_anothers = objects.any(|(object, view)| view.heard > since && object.is_held(now));
                if is_anothers || (ends.is_none() && !campaigning) {
                    self.at_risk_since = None;
                }
                return None;
            }
        };
        if let Some((error, _)) =
            views.iter().flat_map(|view| [&view.writes, &view.reads]).find_map(Attempts::failure)
        {
            return Some(Error::other(format_args!("{problem}: {error}")).caused_by(error.clone().into()));
        }
        self.at_risk_since = Some(now.at);
        let cause = if overtaken > 1 {
            "others edit the lock's object faster than we can write it; give the lock an object of its own"
        } else if kernel.ride().is_some() {
            "the API server answers slowly or not at all; check that it is up and reachable"
        } else {
            "the API server answers slowly or not at all; check that it is up and reachable, or raise the \
             renew deadline above twice the time that a write takes"
        };
        Some(Error::other(format_args!("{problem}: {cause}")))
    }
}
