//! Whose one object of the lock is, and until when. An ordinary lock has one half; a multi-lock
//! has two, each judged by its own record.

use std::sync::Arc;
use std::time::Duration;

use super::io::{Config, Mode, Outbox};
use super::now::Now;
use super::rule::{Rule, keep};
use super::view::{Before, View};
use crate::record::{Claim, Record};
use crate::time::Moment;

/// Writes remembered while none is confirmed. One that is forgotten and then turns up is taken
/// for a stranger's and waited out.
const REMEMBERED_WRITES: usize = 32;

#[derive(Default)]
pub struct Half {
    pub view: View,
    /// When we first saw the present claim.
    pub since: Moment,
    /// The present claim is this write of ours.
    pub own: Option<Own>,
    /// Our claims that may yet turn up as the object's next version.
    attempts: Vec<Attempt>,
    /// Until then a holder who is no longer in the record may still be at work.
    pub embargo: Moment,
    /// The duration that our record must state while the embargo lasts.
    cover: u32,
    /// The claim bears our name, and we may take it up without waiting.
    pub granted: bool,
    /// The holder's key may have been left by an earlier holder.
    key_is_inherited: bool,
    /// We gave the lock up without releasing it, and the record is still there.
    pub abandoned: bool,
    /// We released it, and nobody has held the lock since.
    pub released: bool,
    /// Our claims in a row that an edit to the rest of the object got in before.
    pub overtaken: u32,
}

#[derive(Clone, Copy)]
pub struct Own {
    pub serial: u64,
    pub sent: Moment,
    /// The first version seen bearing the write.
    pub version: u64,
}

struct Attempt {
    claim: Arc<Claim>,
    serial: u64,
    sent: Moment,
    embargo: Moment,
    /// The version that it was to replace.
    over: Option<u64>,
}

impl Half {
    pub fn new(object: usize) -> Self {
        Self { view: View::new(object), ..Self::default() }
    }

    pub fn claim(&self) -> Option<&Claim> {
        self.view.record().map(|record| &*record.claim)
    }

    /// Works out what a change of the view means.
    pub fn notice(&mut self, now: Moment, before: Before, config: &Config) {
        // A write can only become the very next version, so these have all landed or never will.
        let attempts = std::mem::take(&mut self.attempts);
        let stored = self.view.stored.clone();
        let old = match &before {
            Before::Present(record) => Some(&*record.claim),
            Before::Unknown | Before::Absent => None,
        };
        let new = stored.as_ref().map(|stored| &*stored.record.claim);
        if new == old {
            self.overtaken = self.overtaken.saturating_add((!attempts.is_empty()).into());
            return; // Labels, data or a request to yield: no change of the record.
        }
        let same_holder = old.zip(new).is_some_and(|(old, new)| old.holder == new.holder);
        let was_held = old.filter(|old| !old.is_free() && self.own.is_none() && !self.granted);
        let was_held = was_held.map(|old| (self.since + lasts(old, config), old.seconds));
        if keep(Rule::ChangeRestartsWait) || !same_holder {
            self.since = now;
        }
        self.overtaken = 0;
        let was_own = self.own.take();
        (self.granted, self.abandoned, self.released) = (false, false, false);

        let (Some(stored), Some(new)) = (&stored, new) else {
            let ours = was_own.is_some_and(|own| now < own.sent + config.timing.renew_deadline());
            if !ours && keep(Rule::VanishedIsHeld) {
                let lease = old.map_or(Duration::ZERO, |old| lasts(old, config));
                self.impose(now + lease.max(config.timing.lease_duration()), old.and_then(|old| old.seconds));
            }
            return;
        };
        self.released = was_own.is_some() && new.is_free();
        self.key_is_inherited = new.key_is_loose
            && old.is_some_and(|old| old.key == new.key && (!same_holder || self.key_is_inherited));

        // The server's appointment is unmarked, and starts a new tenure before our eyes.
        let appointed = matches!(config.mode, Mode::Coordinated)
            && new.mark.is_none()
            && !new.is_free()
            && !(same_holder && old.is_some_and(|old| old.acquired == new.acquired));
        // The server went by wall clocks, which may be wrong.
        if let Some((until, seconds)) = was_held.filter(|_| appointed && keep(Rule::AppointeeWaits)) {
            self.impose(until, seconds);
        }

        // Guarantee 7: on a custom lock whose version did not rise, there would be no token to give.
        let landed = |attempt: &&Attempt| *attempt.claim == *new && attempt.over < Some(stored.version);
        if let Some(attempt) = attempts.iter().find(landed) {
            let sent = if keep(Rule::CountFromSending) { attempt.sent } else { now };
            self.own = Some(Own { serial: attempt.serial, sent, version: stored.version });
            self.view.writes.succeed(attempt.sent);
            if attempt.embargo > now && keep(Rule::DisplacerWaits) {
                self.impose(attempt.embargo, new.seconds);
            }
        } else if new.holder == config.identity {
            let at_start = matches!(before, Before::Unknown);
            // The earlier process's embargo died with it, so its record is waited out instead.
            let reclaimed = config.reclaim && !(new.waiting && keep(Rule::ReclaimKeepsEmbargo));
            self.granted = if at_start { reclaimed } else { appointed } || !keep(Rule::MarkNotName);
        }
    }

    /// When the holder's lease runs out, if someone else holds this half.
    pub fn held_until(&self, config: &Config) -> Option<Moment> {
        let claim = self.claim().filter(|claim| !claim.is_free() && self.own.is_none() && !self.granted)?;
        Some(self.since + lasts(claim, config))
    }

    pub fn is_held(&self, now: &Now, config: &Config) -> bool {
        self.held_until(config).is_some_and(|until| !now.reached(until))
    }

    /// Whether it is ours, free or expired.
    pub fn is_open(&self, now: &Now, config: &Config) -> bool {
        match self.view.stored {
            Some(_) => !self.is_held(now, config),
            None => self.view.is_known() && now.reached(self.embargo),
        }
    }

    /// The holder's own key.
    pub fn key(&self) -> Option<&str> {
        self.claim()?.key.as_deref().filter(|_| !self.key_is_inherited)
    }

    /// Whether a claim of ours may have landed, or may yet, without our knowing.
    pub fn is_unsettled(&self) -> bool {
        let unheard =
            self.view.writes.failure().is_some_and(|(e, at)| !e.is_lasting() && self.view.heard <= at);
        !self.attempts.is_empty() && (self.view.is_writing() || unheard || self.view.is_outdated())
    }

    /// Writes our claim, and remembers it so that we know it again if the reply is lost.
    pub fn write_claim(
        &mut self,
        now: &Now,
        serial: u64,
        mut claim: Claim,
        config: &Config,
        out: &mut Outbox,
    ) {
        let displaced = self.held_until(config).filter(|&until| until > now.at);
        if keep(Rule::DisplacerCovers) {
            let theirs = displaced.and_then(|_| self.claim()?.seconds);
            claim.seconds = claim.seconds.max(theirs).max((now.at < self.embargo).then_some(self.cover));
        }
        claim.waiting = displaced.is_some() || now.at < self.embargo;
        let mut record = Record::from(claim);
        let ask = self.view.record().and_then(Record::live_ask);
        record.ask = ask.filter(|ask| record.claim.tenure.as_ref() == Some(&ask.tenure)).cloned();

        if self.attempts.len() == REMEMBERED_WRITES {
            self.attempts.remove(REMEMBERED_WRITES / 2);
        }
        let (embargo, over) =
            (displaced.unwrap_or_default(), self.view.stored.as_ref().map(|stored| stored.version));
        self.attempts.push(Attempt { claim: record.claim.clone(), serial, sent: now.at, embargo, over });
        self.view.write(now, record, out);
    }

    /// Treats our record as a stranger's from now on, so that it is left to expire.
    pub fn abandon(&mut self, now: Moment) {
        self.attempts.clear();
        if self.own.take().is_some() {
            (self.since, self.abandoned) = (now, true);
        }
    }

    fn impose(&mut self, embargo: Moment, seconds: Option<u32>) {
        if embargo > self.embargo {
            (self.embargo, self.cover) = (embargo, seconds.unwrap_or_default());
        }
    }
}

/// How long a claim must stand unchanged before its holder has expired.
pub fn lasts(claim: &Claim, config: &Config) -> Duration {
    match claim.seconds {
        Some(seconds) if !claim.unreadable && keep(Rule::HoldersDuration) => {
            Duration::from_secs(seconds.into())
        }
        _ => config.timing.lease_duration(),
    }
}
