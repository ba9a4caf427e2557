//! When a write or a read of the lock is due.

use std::time::Duration;

use crate::election::now::Now;
use crate::election::safety::{Kernel, Object, lasts};
use crate::time::Moment;

/// The server closes an idle connection after 90 s, and a takeover should not wait for a new one.
const KEEP_WARM: Duration = Duration::from_secs(60);

/// The first claim of a tenure goes to the primary object first. A renewal follows each interval, and
/// at once if there is something new to attach.
pub fn is_claim_due(now: &Now, kernel: &Kernel, index: usize) -> bool {
    let (Some(tenure), objects) = (kernel.tenure(), kernel.objects()) else { return false };
    match tenure.own(&objects[index]) {
        Some(_) if objects[index].claim().is_some_and(|claim| claim.rest != kernel.attached) => true,
        Some(own) => now.reached_or_wake(own.sent + kernel.config().timing.renew_interval()),
        None => objects[..index].iter().all(|earlier| tenure.own(earlier).is_some()),
    }
}

/// By when a renewal has to get through, or the release of an elector that is leaving.
pub fn must_write_by(now: &Now, kernel: &Kernel, leaves_at: Option<Moment>) -> Option<Moment> {
    let lapses = |object: &Object| Some(object.own()?.sent + kernel.config().timing.renew_deadline());
    kernel.objects().iter().filter_map(lapses).chain(leaves_at).filter(|&moment| moment > now.at).min()
}

/// How long an object may go unread with a live watch, and without one. `last_request` is given if
/// we may want to take it over.
pub fn silence_allowed(
    now: &Now,
    kernel: &Kernel,
    index: usize,
    last_request: Option<Moment>,
) -> (Duration, Duration) {
    let (object, timing) = (&kernel.objects()[index], kernel.config().timing);
    if object.own().is_some() && kernel.term_ends().is_some() {
        return (Duration::MAX, Duration::MAX); // Renewals tell us all that a read would.
    }
    if last_request.is_some_and(|sent| now.reached_or_wake(sent + KEEP_WARM)) {
        return (Duration::ZERO, Duration::ZERO);
    }
    let (retry, idle) = (timing.retry_period(), timing.lease_duration().saturating_mul(2));
    match object.claim().filter(|_| object.is_held(now)) {
        // A live holder would have renewed by then, so the watch may be dead.
        Some(claim) => ((lasts(claim, kernel.config()) / 2).clamp(retry, idle), retry),
        None => (idle, retry),
    }
}
