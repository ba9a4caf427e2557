//! Others who write the Lease: a client-go elector, a guard, and the API server's coordinator.

use std::time::Duration;

use super::node::Reign;
use super::server::{Key, LEASE};
use super::world::{Happening, World};
use super::{ms, secs};
use crate::election::Write;
use crate::election::safety::death::release_for_dead;
use crate::format::record::{Claim, Stored};
use crate::format::time::{format_time, parse_time};
use crate::lock::lease::Lease;
use crate::lock::object::Format;
use crate::sys::death::Death;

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
        let now = self.now;
        let time = format_time(self.server_time());
        let jitter = self.up_to(ms(2400));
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
            go.observed = seen;
            go.observed_at = now;
        }
        let expired = now >= go.observed_at + secs(claim.seconds.unwrap_or(0).into());
        let writes = now >= go.cut_until && (claim.is_free() || claim.holder == "go" || expired);
        if writes {
            // A restore can bring its record back, long after its term has ended.
            let is_new_term = claim.holder != "go" || now > go.leads_until;
            go.leads_until = now + secs(2) + secs(go.lease.into()) * 2 / 3;
            if is_new_term {
                go.reign =
                    Reign { id: 0, first_write: self.server.revision + 1, token: self.server.revision + 1 };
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
            self.check_one_owner(0, 0);
        }
        self.after(if writes { secs(2) } else { secs(2) + jitter }, Happening::GoStep);
    }

    pub fn guard(&mut self, objects: Vec<Key>, death: Death, rounds: u32) {
        let read = |&object: &Key| {
            let stored = self.server.objects.get(&object)?;
            Some(Stored { record: as_lock(object).decode(stored.object.as_ref()?), ..stored.clone() })
        };
        for write in release_for_dead(&death, &Vec::from_iter(objects.iter().map(read)), self.server_time()) {
            let delay = self.delay(None);
            self.after(delay, Happening::GuardWrite(objects[write.object()], write));
        }
        if rounds > 1 {
            self.after(secs(2), Happening::Guard { objects, death, rounds: rounds - 1 });
        }
    }

    pub fn guard_writes(&mut self, object: Key, write: &Write) {
        if write.previous().map(Stored::version) != self.server.version(object) {
            return;
        }
        let old = write.previous().map(Stored::record);
        // A member's Lease names its writer, which also covers one that tampering has put back.
        let is_dead = match object {
            Key::Member(id) => self.nodes.iter().all(|node| node.id != id || node.process.is_none()),
            _ => self.checks.changed[&object]
                .1
                .is_some_and(|writer| writer.life < self.nodes[writer.node].life),
        };
        self.check(11, is_dead, format_args!("a guard released a record whose writer is alive"));
        self.check(
            11,
            old.is_some_and(|old| !old.claim.waiting),
            format_args!("a guard released during an embargo"),
        );
        self.checks.changed.insert(object, (self.now, None));
        self.edit(object, |json| as_lock(object).encode(json, old, write.record()));
    }

    /// The server's election: the oldest version, then the first second of creation, then any.
    pub fn coordinate(&mut self) {
        const WINDOW: i64 = 5_000_000;
        self.after(ms(500), Happening::Coordinate);
        let now = self.server_time();
        let time =
            |stored: &Stored, field: &str| parse_time(stored.object.as_ref()?["spec"][field].as_str()?);
        let renewed = |stored: &Stored| time(stored, "renewTime").unwrap_or_default();
        let mut candidates: Vec<_> = (0..self.nodes.len())
            .filter_map(|node| Some((node, self.server.objects.get(&Key::Candidate(node))?.clone())))
            .collect();
        self.rng.shuffle(&mut candidates);
        candidates.sort_by_key(|&(node, _)| {
            (
                self.nodes[node].spec.version.unwrap_or(node),
                self.server.created[&Key::Candidate(node)].as_secs(),
            )
        });
        let name = |world: &Self, at: usize| world.nodes[at].spec.identity.clone();
        let lease = self.server.objects.get(&LEASE).map(|stored| stored.record.clone()).unwrap_or_default();
        let expired = parse_time(&lease.claim.renewed).unwrap_or_default()
            + i64::from(lease.claim.seconds.unwrap_or(0)) * 1_000_000
            < now;
        // A rival that had missed the last renewals would then start too soon.
        let misjudged = self.nodes.iter().enumerate().any(|(index, node)| {
            node.spec.identity == lease.claim.holder
                && node.at_work(self.now).count() > 0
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
                self.edit(Key::Candidate(*at), |json| json["spec"]["pingTime"] = format_time(now).into());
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

/// A guard knows a member's Lease only as an ordinary lock.
fn as_lock(object: Key) -> Box<dyn Format> {
    if let Key::Member(_) = object { Box::new(Lease) } else { object.format() }
}
