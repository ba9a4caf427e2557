//! Two states of the group's model count as one if they differ only in the clocks' readings, or in the times written in
//! claims.

use std::hash::{Hash, Hasher};

use super::{Member, State};
use crate::election::safety::model::{DEADLINE, fingerprint};
use crate::election::safety::object::{KnownObject, Owner, Unconfirmed};
use crate::election::safety::{Hold, Kernel};
use crate::format::record::{Record, Stored};
use crate::format::share;
use crate::time::Moment;

impl Hash for State {
    fn hash<H: Hasher>(&self, hasher: &mut H) {
        fn name(record: &Record) -> impl Hash {
            (&record.claim.mark, record.claim.waiting, record.claim.unreadable, share::text(&record.claim))
        }
        for (version, group) in (self.first..).zip(self.history.iter()).skip(1) {
            let written = group.iter().find(|(_, stored)| stored.version == version);
            written.map(|(lease, stored)| (lease, name(&stored.record))).hash(hasher);
        }
        let mut in_flight: Vec<_> =
            self.in_flight.iter().map(|(to, write)| fingerprint((to, name(&write.record)))).collect();
        in_flight.sort_unstable();
        self.restored_at.hash(hasher);
        (in_flight, self.history.len(), self.writes_left, self.tampering, self.last_token, self.breach)
            .hash(hasher);

        for Member { kernel, holdings, snapshot, shown, clock, tick, works_until, .. } in
            self.members.iter().map(|m| &**m)
        {
            let left = |moment: Moment| (moment - *clock).as_millis() as u16;
            (shown, tick, left(*works_until)).hash(hasher);
            hash_kernel(kernel, *clock, hasher);
            let membership = holdings.membership;
            (membership.token, left(membership.until), membership.has_ended, holdings.edition).hash(hasher);
            holdings.hold(0).map(|hold| std::mem::discriminant(&hold)).hash(hasher);
            if let Some(Hold::Abandoned { until }) = holdings.hold(0) {
                left(until).hash(hasher);
            }
            for peer in snapshot.members.values() {
                peer.object.stored().map(Stored::version).hash(hasher);
            }
            let other = snapshot.others().next().and_then(|(_, peer)| peer.object.held_until());
            let missing: Vec<_> = snapshot.missing.values().copied().map(left).collect();
            (other.map(left), missing, left(snapshot.embargo)).hash(hasher);
            if let Some(cover) = &holdings.cover {
                let writes =
                    cover.writes.iter().map(|write| (write.version, left(write.sent + DEADLINE * 2)));
                (Vec::from_iter(writes), left(cover.until), snapshot.record_is_after).hash(hasher);
                (snapshot.record.held_until().map(left), left(snapshot.record.embargo.until)).hash(hasher);
            }
        }
    }
}

fn hash_kernel(kernel: &Kernel, clock: Moment, hasher: &mut impl Hasher) {
    let left = |moment: Moment| (moment - clock).as_millis() as u16;
    (kernel.serial, std::mem::discriminant(&kernel.stage)).hash(hasher);
    (kernel.tenure().map(|tenure| tenure.first_serial), kernel.term_ends().map(left)).hash(hasher);
    let KnownObject { stored, owner, unconfirmed, embargo, can_end_early: _ } = &kernel.objects[0];
    (stored.as_ref().map(Stored::version), std::mem::discriminant(owner), unconfirmed.len()).hash(hasher);
    (left(embargo.until), embargo.seconds.filter(|_| embargo.until > clock)).hash(hasher);
    match *owner {
        Owner::Theirs { until } | Owner::Abandoned { until } => left(until).hash(hasher),
        Owner::Ours(own) => (own.serial, own.version, left(own.sent + DEADLINE)).hash(hasher),
        Owner::Unknown | Owner::Nobody { .. } | Owner::Granted => {}
    }
    for Unconfirmed { claim, serial, sent, over, displaced_until } in unconfirmed {
        (claim.seconds, serial, left(*sent + DEADLINE), over, left(*displaced_until)).hash(hasher);
    }
}

impl PartialEq for State {
    fn eq(&self, other: &Self) -> bool {
        fingerprint(self) == fingerprint(other)
    }
}
