//! Which request each half needs now: a claim, a renewal, a release or a read.

use std::time::Duration;

use super::Machine;
use super::half::{Half, lasts};
use super::io::Mode;
use super::now::{Now, project};
use super::phase::Phase;
use super::rule::{Rule, keep};
use crate::record::{Claim, Record};
use crate::time::{Moment, format_time, parse_time};

const SECOND: i64 = 1_000_000;
/// The server closes an idle connection after 90 s, and a takeover should not wait for a new one.
const KEEP_WARM: Duration = Duration::from_secs(60);

impl Machine {
    pub(super) fn send_requests(&mut self, now: &Now) {
        if matches!(self.phase, Phase::Finished) {
            return;
        }
        if let (Some(ends), timing) = (self.must_write_by(now), self.config.timing) {
            let lanes = self.views_mut().flat_map(|view| [&mut view.reads, &mut view.writes]);
            lanes.for_each(|lane| lane.hurry(ends, &timing));
        }
        self.tend_candidacy(now);
        self.challenge(now);
        for index in 0..self.halves.len() {
            self.renew(now, index);
            self.release(now, index);
            let (quiet, poll) = self.silence_allowed(now, &self.halves[index]);
            self.halves[index].view.refresh(now, quiet, poll, &mut self.out);
        }
    }

    /// By when a renewal or a release has to get through.
    fn must_write_by(&self, now: &Now) -> Option<Moment> {
        let lapses = |half: &Half| Some(half.own?.sent + self.config.timing.renew_deadline());
        let give_up_at = self.leaving.as_ref().and_then(|leaving| leaving.give_up_at);
        self.halves.iter().filter_map(lapses).chain(give_up_at).filter(|&moment| moment > now.at).min()
    }

    /// Writes the first claim of a tenure, primary first, and then one each interval.
    fn renew(&mut self, now: &Now, index: usize) {
        let wall = self.wall_clock(now);
        let Some(tenure) = self.phase.tenure_mut() else { return };
        let half = &self.halves[index];
        let due = match tenure.own(half) {
            Some(own) => now.reached(own.sent + self.config.timing.renew_interval()),
            None => self.halves[..index].iter().all(|earlier| tenure.own(earlier).is_some()),
        };
        if !due || !half.view.can_write(now, &self.out) {
            return;
        }
        // client-go sees a renewal only in its time, so that must move even if the clock does not.
        let floor = match self.config.mode {
            _ if !keep(Rule::TimeMovesOn) => i64::MIN,
            Mode::Coordinated => tenure.renewed.0.saturating_add(1),
            _ => project(tenure.renewed, now.at),
        };
        tenure.renewed = (wall.max(floor), now.at);
        // A new tenure in the same name must differ too, so if its second is no later, it counts one.
        let is_later = |claim: &Claim| parse_time(&claim.renewed).is_some_and(|t| t / SECOND < wall / SECOND);
        let transitions = match half.claim() {
            None => 0,
            Some(claim) if tenure.own(half).is_some() => claim.transitions,
            Some(claim) if claim.holder == self.config.identity && is_later(claim) => claim.transitions,
            Some(claim) => (claim.transitions + 1).min(i32::MAX as u32),
        };
        let serial = self.out.next_serial();
        let claim = Claim {
            holder: self.config.identity.clone(),
            seconds: Some(self.config.timing.lease_seconds()),
            acquired: format_time(tenure.acquired),
            renewed: format_time(tenure.renewed.0),
            transitions,
            key: if let Mode::Race(key) = &self.config.mode { key.clone() } else { None },
            mark: Some(format!("{}-{serial}", self.elector)),
            tenure: Some(tenure.id.clone()),
            ..Claim::default()
        };
        self.halves[index].write_claim(now, serial, claim, &self.config, &mut self.out);
    }

    pub(super) fn may_release_at_all(&self) -> bool {
        matches!(self.phase, Phase::Following) && (self.leaving.is_none() || self.config.release_on_shutdown)
    }

    /// Guarantee 5: only our own record, and only when no work depends on it.
    pub(super) fn may_release(&self, now: &Now, half: &Half) -> bool {
        let declined = half.granted && self.candidacy.is_some() && !self.is_campaigning(now);
        let strangers =
            !keep(Rule::ReleaseOwnOnly) && self.leaving.is_some() && half.is_held(now, &self.config);
        self.may_release_at_all()
            && (half.own.is_some() || declined || strangers)
            && now.reached(half.embargo)
    }

    fn release(&mut self, now: &Now, index: usize) {
        let half = &self.halves[index];
        if !self.may_release(now, half) || self.is_withdrawing(now) || !half.view.can_write(now, &self.out) {
            return;
        }
        let Some(held) = half.view.record() else { return };
        let time = format_time(self.wall_clock(now));
        // A request to yield goes into each released half, where it reserves the lock.
        let mut asks = self.halves.iter().filter_map(|half| half.view.record()?.live_ask());
        let ask = asks.find(|ask| held.claim.tenure.as_ref() == Some(&ask.tenure)).cloned();
        let claim = Claim {
            seconds: Some(1),
            acquired: time.clone(),
            renewed: time,
            transitions: held.claim.transitions,
            mark: Some(format!("{}-{}", self.elector, self.out.next_serial())),
            tenure: ask.as_ref().map(|ask| ask.tenure.clone()),
            ..Claim::default()
        };
        self.halves[index].view.write(now, Record { ask, ..claim.into() }, &mut self.out);
    }

    /// How long a half may go unread with a live watch, and without one.
    fn silence_allowed(&self, now: &Now, half: &Half) -> (Duration, Duration) {
        let (retry, idle) = (self.config.timing.retry_period(), self.lease().saturating_mul(2));
        if self.leaving.is_some() && half.is_unsettled() && !half.view.is_writing() {
            return (Duration::ZERO, Duration::ZERO); // Find out whether there is anything to release.
        }
        if half.own.is_some() && self.phase.term_ends().is_some() {
            return (Duration::MAX, Duration::MAX); // Renewals tell us all that a read would.
        }
        if self.is_campaigning(now) && now.reached(half.view.asked + KEEP_WARM) {
            return (Duration::ZERO, Duration::ZERO);
        }
        match half.claim().filter(|_| half.is_held(now, &self.config)) {
            // A live holder would have renewed by then, so the watch may be dead.
            Some(claim) => ((lasts(claim, &self.config) / 2).clamp(retry, idle), retry),
            None => (idle, retry),
        }
    }
}
