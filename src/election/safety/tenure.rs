//! One unbroken run of our claims, and what each of them says.

use super::object::{KnownObject, Own};
use crate::election::{Config, Mode};
use crate::format::record::Claim;
use crate::format::time::{format_time, parse_time};
use crate::time::Moment;

const SECOND: i64 = 1_000_000;

#[derive(Clone, Copy, Debug)]
pub struct Tenure {
    /// Writes with a lower serial belong to earlier tenures.
    pub(super) first_serial: u64,
    acquired: i64,
    /// The time in the latest claim.
    renewed: i64,
    /// When that claim was made.
    renewed_at: Moment,
}

impl Tenure {
    pub(super) fn new(first_serial: u64, now: Moment, wall: i64) -> Self {
        Self { first_serial, acquired: wall, renewed: wall, renewed_at: now }
    }

    /// The time in office counts from the claim that begins the term, and not from the first that an outage has swallowed.
    pub(super) fn acquire_at(&mut self, wall: i64) {
        self.acquired = wall;
    }

    /// Our write in this object, if it is of this tenure. An earlier tenure's may have a release on its way,
    /// which would free the lock in the middle of a term that began on that write.
    pub fn own(&self, object: &KnownObject) -> Option<Own> {
        object.own().filter(|own| own.serial >= self.first_serial)
    }

    /// Guarantee 2: each object of the lock must bear a write of ours, and the term ends a renew deadline after the
    /// oldest of those was sent. If only the ConfigMap of a multi-lock counted, an elector that uses only the Lease
    /// could take that during our term.
    pub(super) fn lasts_until(&self, objects: &[KnownObject], config: &Config) -> Option<Moment> {
        let mut oldest = Moment::NEVER;
        for object in objects {
            oldest = oldest.min(self.own(object)?.sent);
        }
        Some(oldest + config.timing.renew_deadline())
    }

    /// Guarantee 4: the fields that client-go knows. It sees only the times, cut to whole seconds, and the
    /// count of transitions. If none of those moved, it would take us for dead.
    pub(super) fn next_claim(
        &mut self,
        now: Moment,
        wall: i64,
        object: &KnownObject,
        config: &Config,
    ) -> Claim {
        // The time in our claims normally advances even while the wall clock stands still. But a coordinating server
        // judges expiry by that time, so there it must not run ahead of the server's clock.
        let elapsed = (now - self.renewed_at).as_micros() as i64;
        let step = if config.mode == Mode::Coordinated { 1 } else { elapsed };
        self.renewed = wall.max(self.renewed.saturating_add(step));
        self.renewed_at = now;

        let is_earlier =
            |old: &Claim| parse_time(&old.renewed).is_some_and(|time| time / SECOND < wall / SECOND);
        let transitions = match object.claim() {
            None => 0,
            Some(old) if self.own(object).is_some() => old.transitions,
            // After a restart within one second, only the count shows that we took the lock again.
            Some(old) if old.holder == config.identity && is_earlier(old) => old.transitions,
            Some(old) => old.next_transition(),
        };
        Claim {
            holder: config.identity.clone(),
            seconds: Some(config.timing.lease_seconds()),
            acquired: format_time(self.acquired),
            renewed: format_time(self.renewed),
            transitions,
            key: config.priority_key.clone(),
            address: config.address.clone(),
            obeys_cordon: true,
            ..Claim::default()
        }
    }
}
