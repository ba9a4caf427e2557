//! The caller's side of a transfer: it invites a candidate to ask for the lock, and sees what comes of it.

use std::sync::Arc;
use std::time::Duration;

use super::interface::{LeavingWork, Policy, PolicyRequest, Situation};
use super::yielding::request_for;
use crate::Error;
use crate::election::Now;
use crate::election::safety::{KnownObject, Owner, lasts};
use crate::format::record::{Claim, Invitation, Record, Remark, WITHDRAWN};
use crate::time::Moment;

/// The invitation changes at most this often, and only after a write of the holder's.
const CHANGE_EVERY: Duration = Duration::from_secs(1);
/// A 403 is reported only when it has lasted 3 s, and we want to give it as the cause.
const SHORTEST_WAIT: Duration = Duration::from_secs(5);

#[derive(Default)]
pub struct Transfer {
    to: Option<String>,
    timeout: Duration,
    began: Option<Moment>,
    /// The holder that we first saw, and its tenure.
    from: Option<(String, Option<String>)>,
    /// We have seen a claim written, so its holder is alive.
    saw_write: bool,
    /// Until then a candidate may yet answer.
    answer_by: Option<Moment>,
    /// For each object, our invitation there.
    standing: [Option<Arc<Invitation>>; 2],
    /// When to write each again. Two callers that overwrite each other keep to this pace too.
    next_change: [Moment; 2],
    withdrawing_until: Option<Moment>,
    has_invited: bool,
    verdict: Option<Result<(), Error>>,
}

impl Transfer {
    pub fn new(to: Option<String>, timeout: Duration) -> Self {
        Self { to, timeout, ..Self::default() }
    }

    /// Whether to invite now. An error ends the transfer, as does setting the verdict.
    fn judge(&mut self, situation: &Situation<'_>) -> Result<bool, String> {
        let now = situation.now;
        let objects = situation.objects();
        let is_late = now.reached_or_wake(*self.began.get_or_insert(now.at) + self.timeout);
        let timeout = self.timeout;
        let wait_for =
            |what: &str| if is_late { Err(format!("{what} within {timeout:?}")) } else { Ok(false) };
        if objects.iter().any(|object| object.owner() == Owner::Unknown) {
            return wait_for("the lock could not be read");
        } else if objects.iter().filter_map(KnownObject::record).any(|record| record.is_managed) {
            return Err("the API server chooses the holder of this lock, by coordinated election".to_owned());
        }
        let held = || objects.iter().filter(|object| object.is_held(now));
        let Some(claim) = held().find_map(KnownObject::claim) else {
            return if self.from.is_some() {
                wait_for("nobody took the lock")
            } else {
                Err("nobody holds the lock".to_owned())
            };
        };
        if claim.is_a_groups() {
            let remedy = "use `kube-elect cordon` to move a member's shards away";
            return Err(format!("the holder is a group of shards, which has no leader: {remedy}"));
        }
        let (from, tenure) = self.from.get_or_insert_with(|| (claim.holder.clone(), claim.tenure.clone()));
        let holder = &claim.holder;
        let is_new = (&claim.holder, &claim.tenure) != (&*from, &*tenure);
        let is_wanted = self.to.as_ref().map_or(holder != from, |to| to == holder);
        // A request to yield means that its term is over, or, in a released object, that the taker is not done.
        let is_changing_hands = objects.iter().any(|object| {
            request_for(objects, object).is_some()
                && (object.is_held(now) || std::ptr::eq(object, &objects[objects.len() - 1]))
        });
        let is_settled = |other: &Claim| other.holder == *holder && !other.waiting;
        let leads =
            self.saw_write && !is_changing_hands && held().filter_map(KnownObject::claim).all(is_settled);

        if is_wanted && leads {
            self.verdict = Some(Ok(()));
            Ok(false)
        } else if is_new && leads {
            Err(format!("the lock went to {holder:?}"))
        } else if is_wanted || is_new {
            wait_for(&format!("{holder:?} holds the lock, but gave no sign of leading"))
        } else if claim.tenure.is_none() {
            Err(format!("the holder {holder:?} cannot be asked to yield, as only kube-elect can"))
        } else if held().any(|object| request_for(objects, object).is_some()) {
            self.answer_by = None;
            wait_for(&format!("{holder:?} was asked to yield and may still do so, but its work did not stop"))
        } else {
            // A candidate that polls needs up to three periods to see it and answer.
            let patience = situation.config().timing.retry_period().saturating_mul(3).max(SHORTEST_WAIT);
            // Another caller's remark has to be followed by a renewal before we may invite, and that time is not ours.
            let is_queued =
                !self.has_invited && held().filter_map(KnownObject::record).any(Record::has_new_invitation);
            if !is_late
                && (is_queued || !now.reached_or_wake(*self.answer_by.get_or_insert(now.at + patience)))
            {
                return Ok(true);
            }
            // An answer can still come until the invitation is gone. A holder that does not watch
            // renews no sooner than usual.
            let renewal = lasts(claim, situation.config()).min(timeout).max(patience);
            let limit = *self.withdrawing_until.get_or_insert(now.at + renewal);
            match self.standing.iter().flatten().any(|invitation| invitation.tenure != WITHDRAWN) {
                true if now.reached_or_wake(limit) => Err(format!(
                    "nobody has answered, and the invitation still stands, so a candidate may yet take the lock: we can \
                     withdraw it only after {holder:?} has renewed"
                )),
                true => Ok(false),
                false => Err(self.silence(holder)),
            }
        }
    }

    fn silence(&self, holder: &str) -> String {
        let cause = match &self.to {
            _ if !self.has_invited => "the invitation could not be written".to_owned(),
            Some(to) => {
                format!("{to:?} did not answer: it is not running under that name, or is paused or outranked")
            }
            None => "no candidate answered: none is running, or they are paused or outranked".to_owned(),
        };
        format!("{cause}; {holder:?} still leads")
    }
}

impl Policy for Transfer {
    fn requests(&mut self, situation: &Situation<'_>) -> Vec<PolicyRequest> {
        let now = situation.now;
        let id = situation.id();
        for (index, object) in situation.objects().iter().enumerate() {
            let invitation = object.record().and_then(|record| record.invitation.as_ref());
            let ours = invitation.filter(|invitation| invitation.mark.starts_with(&id));
            if ours != self.standing[index].as_ref() {
                self.standing[index] = ours.cloned();
                self.next_change[index] = now.at + CHANGE_EVERY;
                self.has_invited = true;
            }
        }
        let invites = self.verdict.is_none()
            && self.judge(situation).unwrap_or_else(|cause| {
                self.verdict = Some(Err(Error::other(cause)));
                false
            });

        let remark = |(index, object): (usize, &KnownObject)| {
            let record = object.record()?;
            if record.has_new_invitation() || record.has_offer() {
                return None;
            }
            let claim = &record.claim;
            let invite = |tenure: &str| {
                let tenure = tenure.to_owned();
                let mark = format!("{id}-{}", claim.serial()?);
                Some(Invitation { tenure, identity: self.to.clone(), mark })
            };
            if self.verdict.is_some() || self.withdrawing_until.is_some() {
                // A withdrawal leaves a trace for the next caller, which the holder's next claim removes. An
                // invitation that the holder should have removed, and has not, is simply deleted.
                let is_live = Some(&self.standing[index].as_ref()?.tenure) == claim.tenure.as_ref();
                let trace = if is_live { invite(WITHDRAWN) } else { None };
                return Some(PolicyRequest::Remark(index, Remark::Invite(trace)));
            }
            let is_due = invites && now.reached_or_wake(self.next_change[index]) && object.is_held(now);
            if !is_due {
                return None;
            }
            let invitation = invite(claim.tenure.as_ref()?)?;
            Some(PolicyRequest::Remark(index, Remark::Invite(Some(invitation))))
        };
        situation.objects().iter().enumerate().filter_map(remark).collect()
    }

    fn on_claim(&mut self, _: &Now, _: usize, old: Option<&Claim>, _: &Claim) {
        self.saw_write |= old.is_some();
    }

    fn contests(&self, _: &Situation<'_>, _: usize) -> bool {
        true
    }

    fn verdict(&self) -> Option<Result<(), Error>> {
        self.verdict.clone()
    }

    fn clean_up(&self, _: &Situation<'_>) -> LeavingWork {
        if self.standing.iter().any(Option::is_some) {
            LeavingWork::BeforeFinishing
        } else {
            LeavingWork::None
        }
    }
}
