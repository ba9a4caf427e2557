//! When a write or a read of the lock is due.

use std::time::Duration;

use super::view::View;
use crate::election::Now;
use crate::election::safety::{Kernel, KnownObject, lasts};
use crate::election::waits::usual_lease;
use crate::format::record::Record;
use crate::time::Moment;

/// The server closes an idle connection after 90 s, and a takeover should not wait for a new one.
const KEEP_WARM: Duration = Duration::from_secs(60);

/// The first claim of a tenure goes to the primary object first. A renewal follows each interval, at
/// once if there is something new to attach, and soon if someone waits for it to write the next remark.
pub fn is_claim_due(now: &Now, kernel: &Kernel, index: usize) -> bool {
    let Some(tenure) = kernel.tenure() else { return false };
    let objects = kernel.objects();
    match tenure.own(&objects[index]) {
        Some(_) if objects[index].claim().is_some_and(|claim| claim.rest != kernel.attached) => true,
        Some(_) if kernel.has_new_roster() => true,
        // That claim may list no deputy, and then ends the term after a renew deadline unless a later one lands.
        Some(_) if kernel.ride().is_some() && objects[index].has_unconfirmed_claim() => true,
        Some(own) if objects[index].record().is_some_and(Record::is_waiting_for_claim) => {
            now.reached_or_wake(own.sent + kernel.config().timing.patience())
        }
        Some(own) => now.reached_or_wake(own.sent + renew_interval(kernel)),
        None if index == 0 => true,
        None => objects[..index].iter().all(|earlier| tenure.own(earlier).is_some()),
    }
}

/// With deputies the term does not rest on renewals, so one in each renew deadline is enough.
pub fn renew_interval(kernel: &Kernel) -> Duration {
    let timing = kernel.config().timing;
    if kernel.ride().is_some() { timing.renew_deadline() } else { timing.renew_interval() }
}

/// By when a renewal has to get through, or the release of an elector that is leaving.
pub fn must_write_by(now: &Now, kernel: &Kernel, leaves_at: Option<Moment>) -> Option<Moment> {
    if kernel.ride().is_some() {
        // When an outage ends, the deputies give us one renew deadline to show that it has ended for us too.
        return Some(now.at + kernel.config().timing.renew_deadline() / 2);
    }
    let lapses = |object: &KnownObject| Some(object.own()?.sent + kernel.config().timing.renew_deadline());
    kernel.objects().iter().filter_map(lapses).chain(leaves_at).filter(|&moment| moment > now.at).min()
}

/// How long an object may go unread with a live watch, and without one.
pub fn silence_allowed(
    now: &Now,
    kernel: &Kernel,
    index: usize,
    view: &View,
    campaigning: bool,
) -> (Duration, Duration) {
    let object = &kernel.objects()[index];
    let timing = kernel.config().timing;
    if let Some(own) = object.own()
        && kernel.has_term()
    {
        // Renewals tell us all that a read would. But a slow one may come back as a conflict, with too little
        // time left for a read and then a write. So at half the deadline we read without waiting for it.
        let half_time =
            own.sent + timing.renew_deadline() / 2 + (renew_interval(kernel) - timing.renew_interval());
        let is_slow = view.is_writing() && view.heard < half_time && view.writes.failure().is_none();
        let silence = if is_slow && now.reached_or_wake(half_time) { Duration::ZERO } else { Duration::MAX };
        // If the last write was slow too, the server is loaded. We then leave it to a live watch to show a conflict.
        let with_watch = if view.writes.was_prompt() { silence } else { Duration::MAX };
        return (with_watch, silence);
    }
    if campaigning && now.reached_or_wake(view.asked + KEEP_WARM) {
        return (Duration::ZERO, Duration::ZERO);
    }
    let retry = timing.retry_period();
    let idle = timing.lease_duration().saturating_mul(2);
    match object.claim().filter(|_| object.is_held(now)) {
        // A live holder would have renewed by then, so the watch may be dead.
        Some(claim) => {
            let renews_within = usual_lease(claim, kernel.config()).min(lasts(claim, kernel.config()) / 2);
            (renews_within.clamp(retry, idle), retry)
        }
        None => (idle, retry),
    }
}
