//! When a term begins and ends, and when the elector is done.

use std::time::Duration;

use super::Machine;
use super::half::{Half, Own};
use super::io::{Mode, Outcome, Output, StopReason};
use super::now::Now;
use super::rule::{Rule, keep};
use crate::Error;
use crate::error::Kind;
use crate::time::Moment;

/// The longest that a shutdown waits for the server to take the release.
const RELEASE_PATIENCE: Duration = Duration::from_secs(4);

pub enum Phase {
    Following,
    /// Writing our claim, or holding it while a displaced holder's lease runs out.
    Claiming {
        tenure: Tenure,
        half_held_since: Option<Moment>,
    },
    Leading(Hold),
    /// The term has ended and its handles are still out. Renewal goes on while there is a hold.
    Draining {
        hold: Option<Hold>,
        limit: Moment,
        rest: Option<Duration>,
    },
    Finished,
}

/// One unbroken run of our claims.
pub struct Tenure {
    pub id: String,
    /// Writes with a lower serial belong to earlier tenures.
    first_serial: u64,
    pub acquired: i64,
    /// The time in the latest claim, and when it was sent.
    pub renewed: (i64, Moment),
}

pub struct Hold {
    tenure: Tenure,
    until: Moment,
}

/// A pause in campaigning.
#[derive(Default)]
pub struct Rest {
    until: Moment,
    /// Until then too, unless someone else has had a turn.
    courtesy: Moment,
}

pub struct Leaving {
    /// None for an ordinary shutdown.
    error: Option<Error>,
    pub give_up_at: Option<Moment>,
}

impl Phase {
    pub fn term_ends(&self) -> Option<Moment> {
        match self {
            Self::Leading(hold) | Self::Draining { hold: Some(hold), .. } => Some(hold.until),
            _ => None,
        }
    }

    pub fn tenure_mut(&mut self) -> Option<&mut Tenure> {
        match self {
            Self::Claiming { tenure, .. } => Some(tenure),
            Self::Leading(hold) | Self::Draining { hold: Some(hold), .. } => Some(&mut hold.tenure),
            _ => None,
        }
    }
}

impl Tenure {
    /// Our write in this half, if it was made in this tenure.
    pub fn own(&self, half: &Half) -> Option<Own> {
        half.own.filter(|own| own.serial >= self.first_serial || !keep(Rule::NewTermNewWrite))
    }

    /// When the least recent of our writes was sent, if every half bears one.
    fn renewed_at(&self, halves: &[Half]) -> Option<Moment> {
        let counted = if keep(Rule::EveryHalfCounts) { halves } else { &halves[..1] };
        counted.iter().try_fold(Moment::NEVER, |oldest, half| Some(oldest.min(self.own(half)?.sent)))
    }
}

impl Machine {
    /// Guarantees 2 and 6: ends a term that has run out or been tampered with, else extends it.
    pub(super) fn check_term(&mut self, now: &Now) {
        let (Phase::Leading(hold) | Phase::Draining { hold: Some(hold), .. }) = &mut self.phase else {
            return;
        };
        if now.reached(hold.until) {
            return self.lose(now, StopReason::Expired);
        }
        let Some(sent) = hold.tenure.renewed_at(&self.halves) else {
            if keep(Rule::TamperingEndsTerm) {
                let deleted = self.halves.iter().any(|half| half.view.stored.is_none());
                self.lose(now, if deleted { StopReason::Deleted } else { StopReason::Replaced });
            }
            return;
        };
        let until = sent + self.config.timing.renew_deadline();
        if until > hold.until {
            // With a wide margin, or a server that is just too slow would be reported at each renewal.
            if hold.until - now.at > self.config.timing.renew_deadline() / 2 {
                self.reported.at_risk_since = None;
            }
            hold.until = until;
            self.out.push(Output::Extend { until, latency: now.at - sent });
        }
    }

    pub(super) fn move_on(&mut self, now: &Now) {
        match self.phase {
            Phase::Following if self.leaving.is_some() => self.try_to_finish(now),
            Phase::Following => self.try_to_claim(now),
            Phase::Claiming { .. } => self.try_to_begin(now),
            Phase::Leading(_) if self.is_asked_to_yield() => {
                self.end(now, StopReason::Yielded, self.rest_after_yielding())
            }
            Phase::Draining { limit, .. } if now.reached(limit) => self.abandon(now),
            Phase::Draining { .. } if !keep(Rule::DrainFirst) => self.drained(now),
            _ => {}
        }
    }

    /// Whether we would take the lock if it were open.
    pub(super) fn is_campaigning(&self, now: &Now) -> bool {
        self.started
            && self.leaving.is_none()
            && !matches!(self.config.mode, Mode::Observe)
            && !matches!(self.phase, Phase::Draining { rest: Some(rest), .. } if !rest.is_zero())
            && now.reached(self.rest.until)
    }

    fn may_claim(&self, now: &Now) -> bool {
        let counted = if keep(Rule::EveryHalfMustBeOpen) { &self.halves[..] } else { &self.halves[..1] };
        let may_take = |half| match self.config.mode {
            Mode::Coordinated => self.is_appointed(now, half),
            _ => {
                (half.is_open(now, &self.config) && !self.is_reserved(now, half))
                    || self.may_displace(now, half)
            }
        };
        self.is_campaigning(now) && now.reached(self.rest.courtesy) && counted.iter().all(may_take)
    }

    fn try_to_claim(&mut self, now: &Now) {
        let anothers = |half: &Half| !half.abandoned && half.is_held(now, &self.config);
        if self.halves.iter().any(anothers) {
            self.rest.courtesy = Moment::default();
            self.halves.iter_mut().for_each(|half| half.released = false);
        }
        if self.may_claim(now) {
            let (first_serial, wall) = (self.out.next_serial(), self.wall_clock(now));
            let id = format!("{}-{first_serial}", self.elector);
            let tenure = Tenure { id, first_serial, acquired: wall, renewed: (wall, now.at) };
            self.phase = Phase::Claiming { tenure, half_held_since: None };
        }
    }

    fn try_to_begin(&mut self, now: &Now) {
        let (may_claim, asked) = (self.may_claim(now), self.is_asked_to_yield());
        let Phase::Claiming { tenure, mut half_held_since } =
            std::mem::replace(&mut self.phase, Phase::Following)
        else {
            return;
        };
        if !may_claim {
            return;
        }
        let deadline = self.config.timing.renew_deadline();
        let until =
            tenure.renewed_at(&self.halves).map(|sent| sent + deadline).filter(|&until| until > now.at);
        // The last half is written last, so its write is the one that begins the term.
        let last = self.halves.last().and_then(|half| tenure.own(half));
        if let (Some(until), Some(last)) = (until, last) {
            half_held_since = None;
            if self.halves.iter().all(|half| now.reached(half.embargo)) {
                if asked {
                    self.rest.until = now.at + self.rest_after_yielding();
                    return self.give_way(now);
                }
                self.out
                    .push(Output::Begin { token: if self.config.alone { 0 } else { last.version }, until });
                self.phase = Phase::Leading(Hold { tenure, until });
                return;
            }
        } else if self.halves.len() > 1
            && self.halves.iter().any(|half| half.own.is_some())
            && now.reached(*half_held_since.get_or_insert(now.at) + deadline)
        {
            // Half a lock is of no use to us, and keeps out those who could take both.
            self.rest.until = now.at + self.lease();
            return;
        }
        self.phase = Phase::Claiming { tenure, half_held_since };
    }

    pub(super) fn step_down(&mut self, now: &Now, pause: Duration) {
        // The server would name its favourite again at once, so a candidate has to withdraw.
        let out = if self.candidacy.is_some() { pause.max(self.lease()) } else { pause };
        match &mut self.phase {
            Phase::Leading(_) => self.end(now, StopReason::SteppedDown, out),
            Phase::Draining { rest, .. } => *rest = (*rest).max(Some(out)),
            // The driver may have found the term drained before this reached it.
            _ => self.rest.until = self.rest.until.max(now.at + pause),
        }
    }

    /// Guarantee 5: a voluntary end. The hold stays until the work has stopped.
    fn end(&mut self, now: &Now, reason: StopReason, rest: Duration) {
        if let Phase::Leading(hold) = std::mem::replace(&mut self.phase, Phase::Following) {
            let limit = self.drain_limit(now);
            self.phase = Phase::Draining { hold: Some(hold), limit, rest: Some(rest) };
            self.announce_end(now, reason);
        }
    }

    /// An involuntary end: the term has no time left, and nothing to drain in.
    pub(super) fn lose(&mut self, now: &Now, reason: StopReason) {
        match &mut self.phase {
            Phase::Leading(_) => {
                self.phase = Phase::Draining { hold: None, limit: self.drain_limit(now), rest: None };
                self.announce_end(now, reason);
            }
            Phase::Draining { hold: hold @ Some(_), .. } => {
                *hold = None;
                self.out
                    .push(Output::Warning(format!("the lock was lost while the work drained ({reason})")));
            }
            _ => return,
        }
        self.out.push(Output::Expire);
    }

    /// Never the present moment, so that a term with no handles out is released at any limit.
    fn drain_limit(&self, now: &Now) -> Moment {
        now.at + self.config.drain_limit.max(Duration::from_nanos(1))
    }

    fn announce_end(&mut self, now: &Now, reason: StopReason) {
        self.out.push(Output::End(reason));
        if matches!(reason, StopReason::Yielded | StopReason::Replaced) {
            self.ranking.keep_calm(now.at + self.lease());
        }
        if self.config.stop_on_loss && !matches!(reason, StopReason::Shutdown | StopReason::SteppedDown) {
            self.leave(now, Some(Error::new(Kind::Lost, format_args!("the lead was lost ({reason})"))));
        }
    }

    pub(super) fn drained(&mut self, now: &Now) {
        let Phase::Draining { ref hold, rest, .. } = self.phase else { return };
        if hold.is_some() {
            self.out.push(Output::Expire);
        }
        if self.is_asked_to_yield() {
            self.ranking.keep_calm(now.at + self.lease()); // The rival's turn begins only now.
        }
        self.phase = Phase::Following;
        if let Some(rest) = rest {
            self.rest.until = now.at + rest;
            self.give_way(now);
        }
    }

    /// Guarantee 5: the work may still be running, so the lock is left to expire.
    fn abandon(&mut self, now: &Now) {
        let asked = self.is_asked_to_yield();
        let limit = self.config.drain_limit;
        self.out.push(Output::Warning(format!(
            "work still holds an ended term after the drain limit of {limit:?}"
        )));
        if !self.config.alone {
            self.halves.iter_mut().for_each(|half| half.abandon(now.at));
        }
        self.drained(now);
        if asked {
            // On a fast clock we would see our record expire before the one who asked does.
            self.rest.courtesy = now.at + self.lease() + self.lease();
            self.ranking.keep_calm(self.rest.courtesy);
        }
    }

    /// Stays out long enough for a follower that polls: client-go takes up to 2.2 retry periods.
    /// Where the server chooses, there is no race to stay out of.
    fn give_way(&mut self, now: &Now) {
        if self.candidacy.is_none() {
            self.rest.courtesy =
                now.at + self.config.timing.retry_period().saturating_mul(3).min(self.lease());
        }
    }

    pub(super) fn leave(&mut self, now: &Now, error: Option<Error>) {
        self.leaving.get_or_insert(Leaving { error, give_up_at: None });
        if matches!(self.phase, Phase::Leading(_)) {
            self.end(now, StopReason::Shutdown, Duration::ZERO);
        }
    }

    fn try_to_finish(&mut self, now: &Now) {
        let releasing =
            |half: &Half| self.may_release(now, half) || (self.may_release_at_all() && half.is_unsettled());
        let busy =
            self.halves.iter().any(releasing) || self.candidacy.as_ref().is_some_and(|c| c.is_standing());
        let Some(leaving) = &mut self.leaving else { return };
        let patience = self.config.timing.renew_deadline().min(RELEASE_PATIENCE);
        if busy && !now.reached(*leaving.give_up_at.get_or_insert(now.at + patience)) {
            return;
        }
        let outcome =
            if self.halves.iter().any(|half| half.own.is_some() || half.abandoned || half.is_unsettled()) {
                Outcome::LeftToExpire
            } else if self.halves.iter().any(|half| half.released) {
                Outcome::Released
            } else {
                Outcome::NotHeld
            };
        self.out.push(Output::Finished(leaving.error.take().map_or(Ok(outcome), Err)));
        self.phase = Phase::Finished;
    }
}
