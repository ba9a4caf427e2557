//! Others who write the Lease: a client-go elector, a guard, and the API server's coordinator.

use std::time::Duration;

use super::checks::Reign;
use super::server::{CANDIDATES, LEASE, format};
use super::world::{Happening, World};
use super::{ms, secs};
use crate::election::{Death, Write};
use crate::format::record::{Claim, Stored};
use crate::format::time::{format_time, parse_time};

/// Follows client-go's rules: polls, sees times in whole seconds, and works on for a retry period
/// and a renew deadline after its last write.
#[derive(Default)]
pub struct GoElector {
    pub lease: u32,
    pub cut_until: Duration,
    pub leads_until: Duration,
    pub reign: Reign,
    observed: (String, u32, Option<u32>, Option<i64>, Option<i64>),
    observed_at: Duration,
}

impl World {
    pub fn add_go(&mut self, lease: u32) {
        self.go = Some(GoElector { lease, ..GoElector::default() });
        self.after(Duration::ZERO, Happening::GoStep);
    }

    pub fn go_step(&mut self) {
        let (now, time, jitter) = (self.now, format_time(self.server_time()), self.up_to(ms(2400)));
        let Some(go) = &mut self.go else { return };
        let current = self.server.objects.get(&LEASE).map(|stored| stored.record.clone()).unwrap_or_default();
        let claim = &current.claim;
        let second = |time: &str| parse_time(time).map(|micros| micros / 1_000_000);
        let seen = (
            claim.holder.clone(),
            claim.transitions,
            claim.seconds,
            second(&claim.acquired),
            second(&claim.renewed),
        );
        if now >= go.cut_until && seen != go.observed {
            (go.observed, go.observed_at) = (seen, now);
        }
        let expired = now >= go.observed_at + secs(claim.seconds.unwrap_or(0).into());
        let writes = now >= go.cut_until && (claim.is_free() || claim.holder == "go" || expired);
        if writes {
            go.leads_until = now + secs(2) + secs(go.lease.into()) * 2 / 3;
            if claim.holder != "go" {
                go.reign = Reign { first_write: self.server.revision + 1, token: self.server.revision + 1 };
            }
            let claim = Claim {
                holder: "go".to_owned(),
                seconds: Some(go.lease),
                acquired: if claim.holder == "go" { claim.acquired.clone() } else { time.clone() },
                renewed: time,
                transitions: claim.transitions + u32::from(claim.holder != "go"),
                ..Claim::default()
            };
            self.store(LEASE, Some(&claim), false);
            self.check_one_leader();
        }
        self.after(if writes { secs(2) } else { secs(2) + jitter }, Happening::GoStep);
    }

    pub fn guard(&mut self, node: usize, death: Death, rounds: u32) {
        let objects = self.nodes[node].spec.objects.clone();
        let read: Vec<_> = objects.iter().map(|object| self.server.objects.get(object).cloned()).collect();
        for write in death.release(&read, self.server_time()) {
            let delay = self.delay();
            self.after(delay, Happening::GuardWrite { object: objects[write.object()], write });
        }
        if rounds > 1 {
            self.after(secs(2), Happening::Guard { node, death, rounds: rounds - 1 });
        }
    }

    pub fn guard_writes(&mut self, object: usize, write: &Write) {
        if write.previous().map(Stored::version) != self.server.objects.get(&object).map(Stored::version) {
            return;
        }
        let old = write.previous().map(Stored::record);
        let is_dead =
            self.checks.changed[&object].1.is_some_and(|writer| writer.life < self.nodes[writer.node].life);
        self.check(11, is_dead, format_args!("a guard released a record whose writer is alive"));
        self.check(
            11,
            old.is_some_and(|old| !old.claim.waiting),
            format_args!("a guard released during an embargo"),
        );
        self.checks.changed.insert(object, (self.now, None));
        self.edit(object, |json| format(object).unwrap().encode(json, old, write.record()));
    }

    /// The server's election: the oldest version, then the first second of creation, then any.
    pub fn coordinate(&mut self) {
        const WINDOW: i64 = 5_000_000;
        self.after(ms(500), Happening::Coordinate);
        let now = self.server_time();
        let time =
            |stored: &Stored, field: &str| parse_time(stored.object.as_ref()?["spec"][field].as_str()?);
        let renewed = |stored: &Stored| time(stored, "renewTime").unwrap_or_default();
        let mut candidates: Vec<_> =
            self.server.objects.range(CANDIDATES..).map(|(&at, s)| (at, s.clone())).collect();
        self.rng.shuffle(&mut candidates);
        candidates.sort_by_key(|(at, _)| {
            let node = at - CANDIDATES;
            (self.nodes[node].spec.version.unwrap_or(node), self.server.created[at].as_secs())
        });
        let name = |world: &Self, at: usize| world.nodes[at - CANDIDATES].spec.identity.clone();
        let lease = self.server.objects.get(&LEASE).map(|stored| stored.record.clone()).unwrap_or_default();
        let expired = parse_time(&lease.claim.renewed).unwrap_or_default()
            + i64::from(lease.claim.seconds.unwrap_or(0)) * 1_000_000
            < now;
        // A rival that had missed the last renewals would then start too soon.
        let misjudged = self.nodes.iter().enumerate().any(|(index, node)| {
            node.spec.identity == lease.claim.holder
                && node.has_time_left(self.now)
                && !self.was_tampered_with(index)
        });
        self.check(
            1,
            !(expired && misjudged),
            format_args!("the server sees {} as expired during its term", lease.claim.holder),
        );
        let vacant = lease.claim.is_free() || expired;
        if candidates.first().is_none_or(|(best, _)| !vacant && name(self, *best) == lease.claim.holder) {
            return;
        }

        let mut waiting = false;
        for (at, record) in &candidates {
            let unanswered = time(record, "pingTime").filter(|&ping| ping > renewed(record));
            waiting |= unanswered.is_some_and(|ping| ping + WINDOW > now);
            if unanswered.is_none() && renewed(record) + WINDOW <= now {
                self.edit(*at, |json| json["spec"]["pingTime"] = format_time(now).into());
                waiting = true;
            }
        }
        let alive = candidates.iter().find(|(_, record)| renewed(record) + WINDOW > now);
        let Some(holder) = alive.filter(|_| !waiting).map(|(at, _)| name(self, *at)) else { return };
        if holder == lease.claim.holder {
            return;
        }
        if vacant {
            // Only an appointment clears the preference.
            if lease.preferred.is_some() {
                self.edit(LEASE, |json| json["spec"]["preferredHolder"] = "".into());
            }
            self.store(
                LEASE,
                Some(&Claim { holder, seconds: Some(5), renewed: format_time(now), ..Claim::default() }),
                false,
            );
        } else if lease.preferred.as_deref() != Some(&holder) {
            self.edit(LEASE, |json| json["spec"]["preferredHolder"] = holder.into());
        }
    }
}
