//! Others who write the Lease: a client-go elector, and the API server's coordinator.

use std::sync::Arc;
use std::time::Duration;

use super::server::{CANDIDATES, LEASE};
use super::world::{Happening, World};
use super::{ms, secs};
use crate::record::{Claim, Record};
use crate::time::{format_time, parse_time};

/// Follows client-go's rules: polls, sees times in whole seconds, and works on for a retry period
/// and a renew deadline after its last write.
#[derive(Default)]
pub struct GoElector {
    pub lease: u32,
    pub cut_until: Duration,
    pub leads_until: Duration,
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
            let claim = Claim {
                holder: "go".to_owned(),
                seconds: Some(go.lease),
                acquired: if claim.holder == "go" { claim.acquired.clone() } else { time.clone() },
                renewed: time,
                transitions: claim.transitions + u32::from(claim.holder != "go"),
                ..Claim::default()
            };
            self.store(LEASE, Some(Record { claim: Arc::new(claim), ..current }), false);
            self.check_one_leader();
        }
        self.after(if writes { secs(2) } else { secs(2) + jitter }, Happening::GoStep);
    }

    /// The server's election: the oldest version, then the first second of creation, then any.
    pub fn coordinate(&mut self) {
        const WINDOW: i64 = 5_000_000;
        self.after(ms(500), Happening::Coordinate);
        let now = self.server_time();
        let renewed = |record: &Record| parse_time(&record.claim.renewed).unwrap_or_default();
        let mut candidates: Vec<_> =
            self.server.objects.range(CANDIDATES..).map(|(&at, s)| (at, s.record.clone())).collect();
        self.rng.shuffle(&mut candidates);
        candidates.sort_by_key(|(at, _)| {
            let node = at - CANDIDATES;
            (self.nodes[node].spec.version.unwrap_or(node), self.server.created[at].as_secs())
        });
        let name = |world: &Self, at: usize| world.nodes[at - CANDIDATES].spec.identity.clone();
        let lease = self.server.objects.get(&LEASE).map(|stored| stored.record.clone()).unwrap_or_default();
        let expired = renewed(&lease) + i64::from(lease.claim.seconds.unwrap_or(0)) * 1_000_000 < now;
        // A rival that had missed the last renewals would then start too soon.
        let misjudged = self.nodes.iter().any(|node| {
            node.spec.identity == lease.claim.holder && node.has_time_left(self.now) && node.date_offset == 0
        });
        self.check(
            !(expired && misjudged) || self.now < self.tampered_until,
            format_args!("the server sees {} as expired during its term", lease.claim.holder),
        );
        let vacant = lease.claim.is_free() || expired;
        if candidates.first().is_none_or(|(best, _)| !vacant && name(self, *best) == lease.claim.holder) {
            return;
        }

        let mut waiting = false;
        for (at, record) in &candidates {
            let unanswered = record.pinged.filter(|&ping| ping > renewed(record));
            waiting |= unanswered.is_some_and(|ping| ping + WINDOW > now);
            if unanswered.is_none() && renewed(record) + WINDOW <= now {
                self.store(*at, Some(Record { pinged: Some(now), ..record.clone() }), false);
                waiting = true;
            }
        }
        let alive = candidates.iter().find(|(_, record)| renewed(record) + WINDOW > now);
        let Some(holder) = alive.filter(|_| !waiting).map(|(at, _)| name(self, *at)) else { return };
        let preferred = (holder != lease.claim.holder).then(|| Arc::from(holder.as_str()));
        if vacant && preferred.is_some() {
            let renewed = format_time(now);
            self.store(
                LEASE,
                Some(Claim { holder, seconds: Some(5), renewed, ..Claim::default() }.into()),
                false,
            );
        } else if preferred.is_some() && preferred != lease.preferred {
            // Only an appointment clears it.
            self.store(LEASE, Some(Record { preferred, ..lease }), false);
        }
    }
}
