//! When a term may begin, how long it lasts, and when the lock may be released.

use std::sync::Arc;

use serde_json::{Map, Value};

use super::deputy::Deputy;
use super::object::{KnownObject, Owner};
use super::permit::{Begin, Extension, Write};
use super::promises::Promises;
use super::server_clock::ServerClock;
use super::tenure::Tenure;
use crate::election::{Config, Mode, Now, StopReason};
use crate::format::record::{Ask, Claim, LEFT, Record, Remark, Stored};
use crate::format::succession::Succession;
use crate::format::time::format_time;
use crate::time::Moment;

/// One elector's part in keeping to one leader. Its methods may be called in any order and at any
/// time, and the lock's versions may be observed in any order: each call does only what is safe.
/// It takes one thing on trust, [`Kernel::work_stopped`].
///
/// Only the model check may copy one. A copy could be told that the work has stopped, and would then permit a
/// release while the term of the original went on.
#[derive(Debug)]
#[cfg_attr(test, derive(Clone))]
pub struct Kernel {
    pub(super) config: Arc<Config>,
    /// Random, so it tells this elector from any other, even one with the same identity.
    pub(super) id: u64,
    /// Counts our claims and releases.
    pub(super) serial: u64,
    pub(super) objects: Vec<KnownObject>,
    pub(super) stage: Stage,
    /// The last term's work held no `Term`, so its last step may still be running.
    is_work_lingering: bool,
    server_clock: ServerClock,
    pub(super) promises: Promises,
    pub(super) deputy: Deputy,
    /// Further fields for each claim, which mean nothing here.
    pub attached: Map<String, Value>,
    /// For people: whom our claims follow, and what our release or parting claim says of our own end.
    pub follows: Option<Arc<Succession>>,
    pub ending: Option<Arc<Succession>>,
}

/// ```text
/// Following ──campaign──▶ Claiming ──begin──▶ Leading ──end──▶ Draining ──work_stopped──▶ Following
///                                                └───────lose───────┴──▶ Lost ──work_stopped──▶ Following
/// ```
///
/// `give_up` leads from `Claiming` back to `Following`, and `abandon` leads there from any stage.
#[derive(Clone, Copy, Debug)]
pub enum Stage {
    Following,
    /// Writing our claims, or keeping them renewed through an embargo.
    Claiming(Tenure),
    Leading(Tenure, Moment),
    /// The term was ended by choice. It keeps its time, and is renewed, while the work finishes.
    Draining(Tenure, Moment),
    /// The term has no time left, and the work may not have stopped yet.
    Lost,
}

/// How long a leader with deputies can ride out an outage of the API server. Its claim states a lease of minutes, which
/// keeps other replicas out, so its term goes on without a renewal for as long as the deputies answer its pings.
#[derive(Clone, Copy)]
pub struct Ride {
    pub renewed: Moment,
    /// At the latest.
    pub ends: Moment,
}

pub enum Review {
    Unchanged,
    Extended(Extension),
    /// The caller must now call [`Kernel::lose`].
    Lost(StopReason),
}

impl Kernel {
    pub fn new(config: Arc<Config>, id: u64) -> Self {
        Self {
            objects: vec![KnownObject::default(); config.objects],
            config,
            id,
            serial: 0,
            stage: Stage::Following,
            is_work_lingering: false,
            server_clock: ServerClock::default(),
            promises: Promises::default(),
            deputy: Deputy::default(),
            attached: Map::new(),
            follows: None,
            ending: None,
        }
    }

    pub fn config(&self) -> &Config {
        &self.config
    }

    /// Our random id as text, the way it is stored in a claim's mark or in a request to yield.
    pub fn id(&self) -> String {
        format!("{:016x}", self.id)
    }

    pub fn objects(&self) -> &[KnownObject] {
        &self.objects
    }

    pub fn stage(&self) -> Stage {
        self.stage
    }

    pub fn tenure(&self) -> Option<Tenure> {
        match self.stage {
            Stage::Claiming(tenure) | Stage::Leading(tenure, _) | Stage::Draining(tenure, _) => Some(tenure),
            Stage::Following | Stage::Lost => None,
        }
    }

    /// A term that drains counts too.
    pub fn has_term(&self) -> bool {
        self.term_ends().is_some()
    }

    pub fn term_ends(&self) -> Option<Moment> {
        if let Stage::Leading(_, until) | Stage::Draining(_, until) = self.stage { Some(until) } else { None }
    }

    /// The server has shown us this state of an object. `now` must have been read after that.
    pub fn observe(&mut self, now: Moment, index: usize, stored: Option<Stored>) {
        if stored.is_none() {
            // We may have missed a last claim that no longer listed us as a deputy.
            self.objects[index].can_end_early = false;
        }
        self.take_in(now, index, stored);
    }

    /// A watch has told of a deletion, so it has also shown us the last claim.
    pub fn observe_deletion(&mut self, now: Moment, index: usize) {
        self.take_in(now, index, None);
    }

    fn take_in(&mut self, now: Moment, index: usize, stored: Option<Stored>) {
        let old = self.objects[index].stored.clone();
        self.note_end_of_long_claim(index);
        let old_tenure = old.as_ref().and_then(|old| old.record.claim.tenure.as_ref());
        let new_tenure = stored.as_ref().and_then(|new| new.record.claim.tenure.as_ref());
        if old_tenure != new_tenure || self.objects[index].would_go_back(stored.as_ref()) {
            self.deputy.forsake_holder(&self.objects[index]);
        }
        self.objects[index].observe(now, stored, &self.config);
        if let Some(deputies) = &self.config.deputies {
            self.deputy.observe(now, old.as_ref(), &mut self.objects[0], deputies);
            self.promises.observe(&self.objects[0], &self.config);
        }
        self.recognise_parting_claim(index);
    }

    /// We wait out our parting claim like any record that we have abandoned.
    fn recognise_parting_claim(&mut self, index: usize) {
        let id = self.id();
        let object = &mut self.objects[index];
        let mark = object.claim().and_then(|claim| claim.mark.as_ref());
        let is_ours = mark.is_some_and(|mark| mark.starts_with(&id) && mark.ends_with(LEFT));
        if is_ours && let Owner::Theirs { until } = object.owner {
            object.owner = Owner::Abandoned { until };
        }
    }

    /// A request that was sent at `sent` was answered with this `Date`, in Unix seconds.
    pub fn hear_date(&mut self, sent: Moment, date: i64, is_success: bool) {
        if self.config.mode == Mode::Coordinated {
            self.server_clock.hear(sent, date, is_success);
        }
    }

    /// The time to write, in Unix microseconds.
    pub fn wall(&self, now: &Now) -> i64 {
        self.server_clock.read(now.at).unwrap_or(now.wall)
    }

    /// Whether [`wall`](Self::wall) is good enough to take the lock with.
    pub fn knows_the_time(&self, now: &Now) -> bool {
        self.config.mode != Mode::Coordinated
            || self.server_clock.is_newer_than(self.config.timing.lease_duration(), now.at)
    }

    /// Starts a tenure. It writes nothing: the caller then asks for a [`claim`](Self::claim).
    pub fn campaign(&mut self, now: &Now) {
        if let Stage::Following = self.stage {
            self.promises = Promises::default();
            self.stage = Stage::Claiming(Tenure::new(self.serial + 1, now.at, self.wall(now)));
        }
    }

    /// Ends a tenure in which no term has begun.
    pub fn give_up(&mut self) {
        if let Stage::Claiming(_) = self.stage {
            self.stage = Stage::Following;
        }
    }

    /// A claim or a renewal, which must not be sent before `now`. It may be written over a live
    /// holder's record: the rest of that lease then becomes our embargo.
    pub fn claim(&mut self, now: &Now, index: usize) -> Option<Write> {
        // In coordinated election the server judges a claim by the time written in it. If we wrote the time of a slow
        // wall clock, the server would take the claim for expired, and appoint another replica during our term.
        if !self.has_term() && !self.knows_the_time(now) {
            return None;
        }
        let id = self.id();
        let wall = self.wall(now);
        let has_time_left = self.term_ends() > Some(now.at);
        let has_term = self.has_term();
        let (Stage::Claiming(tenure) | Stage::Leading(tenure, _) | Stage::Draining(tenure, _)) =
            &mut self.stage
        else {
            return None;
        };
        let object = &mut self.objects[index];
        if object.owner == Owner::Unknown {
            return None; // We have not read it, so there is no version for the compare-and-swap to name.
        }
        if !has_term && index == 0 {
            tenure.acquire_at(wall);
        }
        self.serial += 1;
        let claim = Claim {
            mark: Some(format!("{id}-{}", self.serial)),
            tenure: Some(format!("{id}-{}", tenure.first_serial)),
            after: self.follows.clone(),
            replaces: Some(object.stored().map_or(0, Stored::version)),
            rest: self.attached.clone(),
            ..tenure.next_claim(now.at, wall, object, &self.config)
        };
        let is_leading = has_time_left && tenure.own(object).is_some();
        self.deputy.note_claim(object);
        // With or without deputies, this makes the object remember the claim, so that it is recognised when it lands.
        let claim = self.promises.stake(now.at, self.serial, is_leading, claim, object, &self.config);
        let ask = object.record().and_then(|old| old.ask_for(&claim)).cloned();
        let invitation = object.record().and_then(|old| old.invitation_for(&claim)).cloned();
        Some(Write {
            object: index,
            previous: object.stored.clone(),
            record: Record { claim, ask, invitation, ..Record::default() },
        })
    }

    /// Whether each object bears a claim of this tenure that is recent enough for a term.
    pub fn has_claimed_all(&self, now: &Now) -> bool {
        let until = self.tenure().and_then(|tenure| tenure.lasts_until(&self.objects, &self.config));
        until.is_some_and(|until| until > now.at)
    }

    /// Guarantee 1. If we did not wait for the embargo, we would begin at once over a client-go leader whose record
    /// we have displaced, and which works on until its next renewal fails.
    pub fn may_begin(&self, now: &Now) -> bool {
        matches!(self.stage, Stage::Claiming(_))
            && self.has_claimed_all(now)
            && self.objects.iter().all(|object| object.embargo_is_over(now))
    }

    /// Guarantee 7: the token is a version of the last object, the Lease of a multi-lock. An elector that
    /// uses only the Lease has tokens from there too, so ours compare with its.
    pub fn begin(&mut self, now: &Now) -> Option<Begin> {
        if !self.may_begin(now) {
            return None;
        }
        let tenure = self.tenure()?;
        let until = tenure.lasts_until(&self.objects, &self.config)?;
        let token = tenure.own(self.objects.last()?)?.version;
        self.stage = Stage::Leading(tenure, until);
        Some(Begin { token, until })
    }

    /// Guarantees 2 and 6: finds that the term has run out or been tampered with, or else extends it. A
    /// term that went on after its record was replaced would work beside whoever has replaced it.
    pub fn review(&mut self, now: &Now) -> Review {
        let (Stage::Leading(tenure, until) | Stage::Draining(tenure, until)) = &mut self.stage else {
            return Review::Unchanged;
        };
        let mut allowed = tenure.lasts_until(&self.objects, &self.config);
        if allowed.is_some() {
            // With deputies, their promises take the place of the renew deadline.
            allowed = self.promises.allow(now, &self.objects[0], &self.config, *until).or(allowed);
        }
        let reason = match allowed {
            _ if now.reached_or_wake(*until) => StopReason::Expired,
            None if self.objects.iter().any(|object| object.stored.is_none()) => StopReason::Deleted,
            None => StopReason::Replaced,
            Some(later) if later > *until => {
                *until = later;
                let version = self.objects[0].own().map_or(u64::MAX, |own| own.version);
                return Review::Extended(Extension { version, until: later });
            }
            Some(_) => return Review::Unchanged,
        };
        // A term that is lost stays lost. Say that a rival has overwritten our record, and we then overwrite the
        // rival's. That claim of ours must not extend the old term, because the rival may still begin to work.
        *until = Moment(0);
        Review::Lost(reason)
    }

    pub fn end(&mut self) {
        if let Stage::Leading(tenure, until) = self.stage {
            self.stage = Stage::Draining(tenure, until);
        }
    }

    pub fn lose(&mut self) {
        if self.has_term() {
            self.stage = Stage::Lost;
        }
    }

    /// Guarantee 5: the caller reports that the program has dropped every `Term` of the ended term. Had we released the
    /// lock before that, a successor would have begun beside the work that was still finishing.
    pub fn work_stopped(&mut self) {
        if let Stage::Draining(..) | Stage::Lost = self.stage {
            self.stage = Stage::Following;
        }
    }

    /// Guarantee 5: as [`work_stopped`](Self::work_stopped), for work that only asked whether it leads. From now on a
    /// release keeps the successor out for a moment, so that the last step of that work can end.
    pub fn work_lingers(&mut self) {
        self.work_stopped();
        self.is_work_lingering = true;
    }

    /// Guarantee 5: the user's drain limit has passed, and we stop waiting for the work. It may still be running, so our
    /// records are left to expire. If they stayed ours, we would release them next, and a successor would begin beside
    /// that work.
    pub fn abandon(&mut self, now: Moment) {
        // With `leaderElect: false` we are alone on a lock in memory, whose lease lasts for decades. There is nobody to
        // keep out, and we would never finish waiting for that lease.
        if !self.config.alone {
            for object in &mut self.objects {
                object.abandon(now, &self.config);
            }
        }
        self.stage = Stage::Following;
    }

    /// Guarantee 5: a release lets the next holder skip the wait, so nobody may be at work under the record.
    /// That would be our own work during a term, the holder's if the record is not ours, and during an embargo the
    /// work of the holder whom we displaced.
    pub fn may_release(&self, now: &Now, object: &KnownObject) -> bool {
        matches!(self.stage, Stage::Following)
            && matches!(object.owner, Owner::Ours(_) | Owner::Granted)
            && object.embargo_is_over(now)
    }

    /// `ask` is the request to yield that this answers. It stays, and reserves the lock.
    pub fn release(&mut self, now: &Now, index: usize, ask: Option<Arc<Ask>>) -> Option<Write> {
        if !self.may_release(now, &self.objects[index]) {
            return None;
        }
        let previous = self.objects[index].stored.clone()?;
        self.serial += 1;
        if let Owner::Ours(own) = &mut self.objects[index].owner {
            own.is_given_up = true;
        }
        let held = &previous.record.claim;
        let record = if self.is_work_lingering {
            let claim = self.parting_claim(now, held, self.config.timing.margin_seconds());
            Record { ask, ..claim.into() }
        } else {
            held.released(format!("{}-{}", self.id(), self.serial), ask, self.ending.clone(), self.wall(now))
        };
        Some(Write { object: index, previous: Some(previous), record })
    }

    /// Our claim `held`, rewritten so that it has no deputies and expires after `seconds`.
    pub(super) fn parting_claim(&self, now: &Now, held: &Claim, seconds: u32) -> Claim {
        Claim {
            seconds: Some(seconds),
            renewed: format_time(self.wall(now)),
            mark: Some(format!("{}-{}{LEFT}", self.id(), self.serial)),
            after: self.ending.clone(),
            roster: None,
            rest: self.attached.clone(),
            ..held.clone()
        }
    }

    /// Leaves the claim as it is.
    pub fn remark(&self, index: usize, remark: Remark) -> Option<Write> {
        let previous = self.objects[index].stored.clone()?;
        let mut record = previous.record.clone();
        match remark {
            Remark::Ask(ask) => record.ask = ask.map(Arc::new),
            Remark::Invite(invitation) => record.invitation = invitation.map(Arc::new),
            Remark::Offer(offer) => record.offer = Some(Arc::new(offer)),
        }
        Some(Write { object: index, previous: Some(previous), record })
    }
}
