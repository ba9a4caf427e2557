//! The request to yield: a holder that is asked releases, and the lock is kept for the one who asked.

use std::sync::Arc;

use super::interface::{LeavingWork, Policy, PolicyRequest, Situation};
use crate::election::safety::{KnownObject, Owner};
use crate::format::record::{Ask, Record, Remark, WITHDRAWN};

pub struct Yielding;

impl Policy for Yielding {
    fn yields(&self, _: &Situation<'_>, object: &KnownObject) -> bool {
        object.own().is_some() && object.record().and_then(Record::live_ask).is_some()
    }

    fn requests(&mut self, situation: &Situation<'_>) -> Vec<PolicyRequest> {
        let withdrawal = |index: usize| {
            // Beside a holder's claim it leaves a trace, so that the next request waits for a renewal.
            let held = situation.objects()[index].record().filter(|record| !record.claim.is_free());
            let trace = |ask: &Arc<Ask>| Ask { tenure: WITHDRAWN.to_owned(), ..Ask::clone(ask) };
            PolicyRequest::Remark(index, Remark::Ask(held.and_then(Record::live_ask).map(trace)))
        };
        to_withdraw(situation).map(withdrawal).collect()
    }

    fn clean_up(&self, situation: &Situation<'_>) -> LeavingWork {
        if to_withdraw(situation).next().is_some() { LeavingWork::BeforeFinishing } else { LeavingWork::None }
    }
}

/// The objects with a request or a reservation of ours that we no longer mean to use.
fn to_withdraw(situation: &Situation<'_>) -> impl Iterator<Item = usize> {
    let is_ours = |object: &KnownObject| {
        object.record().and_then(Record::live_ask).is_some_and(|ask| ask.elector == situation.id())
    };
    (0..situation.objects().len())
        .filter(move |&index| !situation.campaigning && is_ours(&situation.objects()[index]))
}

/// The request to this object's holder. On a multi-lock it may stand in the other object, even
/// when that one is already released.
pub fn request_for<'a>(objects: &'a [KnownObject], object: &KnownObject) -> Option<&'a Arc<Ask>> {
    let claim = object.claim()?;
    objects.iter().find_map(|any| any.record()?.ask_for(claim))
}

/// A reservation lasts one lease, in case the asker has died.
pub fn is_reserved_for_another(situation: &Situation<'_>, object: &KnownObject) -> bool {
    let Owner::Nobody { since } = object.owner() else { return false };
    let is_for_us = |object: &KnownObject| {
        let released = object.record().filter(|record| record.claim.is_free());
        released.and_then(Record::live_ask).map(|ask| ask.elector == situation.id())
    };
    // The two objects of a multi-lock can be reserved for two askers, one of which uses only one object.
    // Each would wait for the other, so a reservation for us overrides the rest.
    let is_ours = |object: &KnownObject| {
        is_for_us(object) == Some(true) || (object.own().is_some() && situation.is_claiming())
    };
    is_for_us(object) == Some(false)
        && !situation.objects().iter().any(is_ours)
        && !situation.now.reached_or_wake(since + situation.config().timing.lease_duration())
}

/// Our request to the holder of this object, if it would understand one and nobody has asked it yet.
pub fn ask(situation: &Situation<'_>, index: usize) -> Option<PolicyRequest> {
    let object = &situation.objects()[index];
    let is_asked = |object: &KnownObject| {
        object.is_held(situation.now) && request_for(situation.objects(), object).is_some()
    };
    let may_ask = situation.is_following()
        && situation.campaigning
        && !situation.objects().iter().any(is_asked)
        && !object.record().is_some_and(Record::has_withdrawn_ask);
    let tenure = object.claim()?.tenure.clone().filter(|_| may_ask)?;
    Some(PolicyRequest::Remark(
        index,
        Remark::Ask(Some(Ask {
            tenure,
            identity: situation.config().identity.clone(),
            elector: situation.id(),
        })),
    ))
}
