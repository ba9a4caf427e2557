//! When we stay out of the election: pauses, and letting others have a turn.

use std::time::Duration;

use crate::Timing;
use crate::election::waits::{Cause, Wait};
use crate::election::{Config, Mode, Now, StopReason};
use crate::time::Moment;

/// The server ranks equal versions by the second in which their candidates were created, and those of
/// one second at random. So a candidate that is created this long after another ranks below it.
pub const RANK_APART: Duration = Duration::from_secs(1);

#[derive(Default)]
pub struct Turns {
    timing: Timing,
    mode: Mode,
    pub started: bool,
    /// We do not campaign before then.
    out_until: Moment,
    /// Since when the lock has been there for the taking, while we stayed out.
    vacant_since: Option<Moment>,
    /// We do not claim the lock before then, unless someone else has had it.
    others_first_until: Moment,
    /// Nor challenge a holder before then: both priority rules may claim to be higher.
    beaten_until: Moment,
    /// How long to stay out once the work has stopped, if we ended the term by choice.
    after_drain: Option<Duration>,
    /// Since when our claims have kept others out, but allowed us no term.
    useless_since: Option<Moment>,
}

impl Turns {
    pub fn new(config: &Config) -> Self {
        Self { timing: config.timing, mode: config.mode, ..Self::default() }
    }

    pub fn is_campaigning(&self, now: &Now) -> bool {
        self.started
            && self.mode != Mode::Observe
            && self.after_drain.is_none_or(|pause| pause.is_zero())
            && now.reached_or_wake(self.back_at())
    }

    /// We stay out so that another replica can do better. If none has taken the lock for a lease, none will.
    fn back_at(&self) -> Moment {
        let vacant_too_long =
            self.vacant_since.map_or(Moment::NEVER, |since| since + self.timing.lease_duration());
        self.out_until.min(vacant_too_long)
    }

    pub fn note_vacancy(&mut self, now: &Now, is_vacant: bool) {
        if now.at >= self.back_at() {
            self.out_until = self.out_until.min(now.at);
        }
        let stays_out = now.at < self.out_until;
        self.vacant_since = if is_vacant && stays_out { self.vacant_since.or(Some(now.at)) } else { None };
    }

    pub fn wait(&self, now: &Now) -> Option<Wait> {
        if now.at < self.back_at() {
            return Some(Wait::until(self.back_at(), Cause::BackOff));
        }
        (now.at < self.others_first_until).then(|| Wait::until(self.others_first_until, Cause::OthersTurn))
    }

    pub fn is_our_turn(&self, now: &Now) -> bool {
        now.reached_or_wake(self.others_first_until)
    }

    pub fn is_beaten(&self, now: &Now) -> bool {
        !now.reached_or_wake(self.beaten_until)
    }

    pub fn another_holds(&mut self) {
        self.others_first_until = Moment::default();
    }

    /// `has_term` says whether there is work to stop first.
    pub fn step_down(&mut self, now: &Now, pause: Duration, has_term: bool) {
        if !has_term {
            // The driver may have found the term drained before this reached it.
            self.out_until = self.out_until.max(now.at + pause);
        } else if self.mode == Mode::Coordinated {
            // The server would name its favourite again at once, so a candidate has to withdraw.
            self.after_drain = self.after_drain.max(Some(pause.max(self.timing.lease_duration())));
        } else {
            self.after_drain = self.after_drain.max(Some(pause));
        }
    }

    pub fn term_ended(&mut self, now: &Now, reason: StopReason) {
        self.after_drain = self.after_drain.max(self.pause_after(reason));
        if matches!(reason, StopReason::Yielded | StopReason::Replaced) {
            self.accept_defeat(now.at + self.timing.lease_duration());
        }
    }

    pub fn yielded_before_beginning(&mut self, now: &Now) {
        self.after_drain = self.pause_after(StopReason::Yielded);
        self.work_stopped(now, false);
    }

    /// `asked` says whether a rival has asked for the lock. Its turn begins only now.
    pub fn work_stopped(&mut self, now: &Now, asked: bool) {
        if asked {
            self.accept_defeat(now.at + self.timing.lease_duration());
        }
        let Some(pause) = self.after_drain.take() else { return };
        self.out_until = now.at + pause;
        if self.mode != Mode::Coordinated {
            // Long enough for a follower that polls: client-go takes up to 2.2 retry periods.
            let polls = self.timing.retry_period().saturating_mul(3);
            self.others_first_until = now.at + polls.min(self.timing.lease_duration());
        }
    }

    /// Our record was left to expire under a rival's request. On a fast clock we would see it expire
    /// before the rival does.
    pub fn abandoned_to_rival(&mut self, now: &Now) {
        self.others_first_until = now.at + self.timing.lease_duration().saturating_mul(2);
        self.accept_defeat(self.others_first_until);
    }

    /// Claims that allow no term still keep others out. That is so when we can write only one object of a
    /// multi-lock, or hear of each claim only after its deadline. After a renew deadline of that, we stay out
    /// for a lease.
    pub fn note_useless_hold(&mut self, now: &Now, is_useless: bool) {
        if !is_useless {
            self.useless_since = None;
        } else if now
            .reached_or_wake(*self.useless_since.get_or_insert(now.at) + self.timing.renew_deadline())
        {
            self.out_until = now.at + self.timing.lease_duration();
        }
    }

    fn pause_after(&self, reason: StopReason) -> Option<Duration> {
        match reason {
            // We withdraw for that long, and come back ranking last.
            StopReason::Yielded if self.mode == Mode::Coordinated => Some(RANK_APART),
            _ => reason.is_voluntary().then_some(Duration::ZERO),
        }
    }

    fn accept_defeat(&mut self, until: Moment) {
        self.beaten_until = self.beaten_until.max(until);
    }
}
