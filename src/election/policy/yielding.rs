//! The request to yield: a holder that is asked releases, and the lock is kept for the one who asked.

use std::sync::Arc;

use super::interface::{Chore, Policy, Scene};
use crate::election::net::Outbox;
use crate::election::safety::{Kernel, Object, Owner, Stage};
use crate::format::record::{Ask, Record, Remark, WITHDRAWN};

pub struct Yielding;

impl Policy for Yielding {
    fn yields(&self, _: &Scene<'_>, object: &Object) -> bool {
        object.own().is_some() && object.record().and_then(Record::live_ask).is_some()
    }

    fn act(&mut self, scene: &Scene<'_>, _: &mut Outbox) -> Vec<(usize, Remark)> {
        let withdrawal = |index: usize| {
            // Beside a holder's claim it leaves a trace, so that the next request waits for a renewal.
            let held = scene.kernel.objects()[index].record().filter(|record| !record.claim.is_free());
            let trace = |ask: &Arc<Ask>| Ask { tenure: WITHDRAWN.to_owned(), ..Ask::clone(ask) };
            (index, Remark::Ask(held.and_then(Record::live_ask).map(trace)))
        };
        to_withdraw(scene).map(withdrawal).collect()
    }

    fn chore(&self, scene: &Scene<'_>) -> Chore {
        if to_withdraw(scene).next().is_some() { Chore::BeforeFinishing } else { Chore::None }
    }
}

/// The objects with a request or a reservation of ours that we no longer mean to use.
fn to_withdraw(scene: &Scene<'_>) -> impl Iterator<Item = usize> {
    let is_ours = |object: &Object| {
        object.record().and_then(Record::live_ask).is_some_and(|ask| ask.elector == scene.kernel.id())
    };
    (0..scene.kernel.objects().len())
        .filter(move |&index| !scene.campaigning && is_ours(&scene.kernel.objects()[index]))
}

/// The request to this object's holder. On a multi-lock it may stand in the other object, even
/// when that one is already released.
pub fn request_for<'a>(kernel: &'a Kernel, object: &Object) -> Option<&'a Arc<Ask>> {
    let claim = object.claim()?;
    kernel.objects().iter().find_map(|any| any.record()?.ask_for(claim))
}

/// A reservation lasts one lease, in case the asker has died.
pub fn is_reserved_for_another(scene: &Scene<'_>, object: &Object) -> bool {
    let (kernel, Owner::Nobody { since }) = (scene.kernel, object.owner()) else { return false };
    let is_for_us = |object: &Object| {
        let released = object.record().filter(|record| record.claim.is_free());
        released.and_then(Record::live_ask).map(|ask| ask.elector == kernel.id())
    };
    // The two objects of a multi-lock can be reserved for two askers, one of which uses only one object.
    // Each would wait for the other, so a reservation for us overrides the rest.
    let is_ours = |object: &Object| {
        is_for_us(object) == Some(true)
            || (object.own().is_some() && matches!(kernel.stage(), Stage::Claiming(_)))
    };
    is_for_us(object) == Some(false)
        && !kernel.objects().iter().any(is_ours)
        && !scene.now.reached_or_wake(since + kernel.config().timing.lease_duration())
}

/// Our request to the holder of this object, if it would understand one and nobody has asked it yet.
pub fn ask(scene: &Scene<'_>, index: usize) -> Option<(usize, Remark)> {
    let (kernel, object) = (scene.kernel, &scene.kernel.objects()[index]);
    let is_asked = |object: &Object| object.is_held(scene.now) && request_for(kernel, object).is_some();
    let may_ask = matches!(kernel.stage(), Stage::Following)
        && scene.campaigning
        && !kernel.objects().iter().any(is_asked)
        && !object.record().is_some_and(Record::has_withdrawn_ask);
    let tenure = object.claim()?.tenure.clone().filter(|_| may_ask)?;
    Some((
        index,
        Remark::Ask(Some(Ask { tenure, identity: kernel.config().identity.clone(), elector: kernel.id() })),
    ))
}
