//! When two states of the lock's model count as one: if they differ only in what cannot bear on the future.
//!
//! Clocks, versions, serials and ids grow without end, but the kernel only compares them. So before we hash a state, we
//! replace each by what a comparison can tell:
//!
//! - a moment by the time that is left until it;
//! - a version by its rank among the versions that can still become a term's fencing token;
//! - a claim by its place among the claims that a candidate can still be shown;
//! - a claim's serial number by whether the claim belongs to its writer's present tenure, which is one unbroken hold on
//!   the lock.

use std::hash::{Hash, Hasher};
use std::mem::discriminant;

use super::deputies::Renaming;
use super::{Candidate, Flight, State, Trouble};
use crate::election::safety::model::{SLOW, fingerprint};
use crate::election::safety::object::{KnownObject, Owner, Unconfirmed};
use crate::format::record::{Claim, Stored};
use crate::time::Moment;

struct Numbering<'a> {
    state: &'a State,
    /// Those that are stored, in a reply or in a write.
    claims: Vec<&'a Claim>,
    /// The last token, and the versions that can still become one.
    versions: Vec<u64>,
    deputies: Renaming,
}

impl<'a> Numbering<'a> {
    fn of(state: &'a State) -> Self {
        let replies = || state.candidates.iter().filter_map(|candidate| candidate.reply.as_ref());
        let stored = state.objects.iter().chain(replies().map(|(_, stored)| stored)).flatten();
        let records =
            stored.map(Stored::record).chain(state.in_flight.iter().map(|flight| &flight.write.record));
        let last =
            replies().filter(|(object, _)| *object == 1).map(|(_, stored)| stored).chain(&state.objects[1..]);
        let owned = state.candidates.iter().filter_map(|c| c.kernel.tenure()?.own(c.kernel.objects.last()?));
        let mut versions: Vec<_> = last
            .flatten()
            .map(Stored::version)
            .chain(owned.map(|own| own.version))
            .chain([state.last_token])
            .collect();
        versions.sort_unstable();
        versions.dedup();
        Self {
            state,
            claims: records.map(|record| &*record.claim).collect(),
            versions,
            deputies: Renaming::default(),
        }
    }

    fn rank(&self, version: u64) -> Option<usize> {
        self.versions.binary_search(&version).ok()
    }

    fn place(&self, claim: &Claim) -> Option<usize> {
        self.claims.iter().position(|other| other.mark == claim.mark && other.acquired == claim.acquired)
    }

    fn claim(&self, claim: &'a Claim) -> impl Hash + use<'a> {
        let writer = if self.state.bound.has(Trouble::Guard) { self.state.writer(claim) } else { None };
        let writer = writer.map(|(_, index, is_alive)| (index, is_alive));
        (
            self.place(claim),
            &claim.holder,
            claim.seconds,
            claim.waiting,
            claim.mark.is_some(),
            self.could_pass_for_a_release(claim),
            self.replaces(claim),
            writer,
            self.deputies.claim(claim),
        )
    }

    /// The kernel goes by it only to notice a restore. Those bounds limit the writes, and so the versions.
    fn replaces(&self, claim: &Claim) -> Option<u64> {
        claim.replaces.filter(|_| self.state.bound.has(Trouble::Restores))
    }

    /// A release has equal times. So has the first claim of a tenure, which matters only if someone edits it.
    fn could_pass_for_a_release(&self, claim: &Claim) -> bool {
        self.state.bound.has(Trouble::Edits) && claim.acquired == claim.renewed
    }

    /// The server's state of an object, or a reply's.
    fn stored(&self, object: usize, stored: &'a Option<Stored>) -> impl Hash + use<'a> {
        let rank = stored.as_ref().filter(|_| object == 1).and_then(|stored| self.rank(stored.version));
        let claim = stored.as_ref().map(|stored| self.claim(&stored.record.claim));
        (object, self.state.is_present(object, stored.as_ref()), rank, claim)
    }

    fn hash_candidate(&self, candidate: &'a Candidate, hasher: &mut impl Hasher) {
        let Candidate { kernel, clock, tick, reply, works_until, straggles_until, witness: _ } = candidate;
        let left = |moment: Moment| (moment - *clock).as_millis() as u16;
        let timing = kernel.config.timing;
        let deputies = kernel.config.deputies.as_ref();
        let long = |claim: &Claim| {
            deputies.filter(|_| claim.is_long()).map(|deputies| deputies.longest_term(&timing))
        };
        let lasts = |claim: &Claim, sent: Moment| left(sent + long(claim).unwrap_or(timing.renew_deadline()));
        let is_of_tenure = |serial| kernel.tenure().is_some_and(|tenure| serial >= tenure.first_serial);
        (*tick == SLOW, left(*works_until), left(*straggles_until)).hash(hasher);
        (discriminant(&kernel.stage), kernel.term_ends().map(left)).hash(hasher);
        reply.as_ref().map(|(object, stored)| self.stored(*object, stored)).hash(hasher);
        if self.state.bound.has(Trouble::Edits)
            && let Some(mut tenure) = kernel.tenure()
        {
            let next = tenure.next_claim(*clock, 0, &kernel.objects[0], &kernel.config);
            self.could_pass_for_a_release(&next).hash(hasher);
        }

        for (index, object) in (2 - kernel.objects.len()..).zip(&kernel.objects) {
            // Whether it can end early follows from what `deputies` hashes.
            let KnownObject { stored, owner, unconfirmed, embargo, can_end_early: _ } = object;
            let late_reply =
                reply.as_ref().filter(|(about, _)| *about == index).and_then(|(_, stored)| stored.as_ref());
            let version = stored.as_ref().map(Stored::version);
            for shown in [late_reply, self.state.objects[index].as_ref()] {
                shown.is_some_and(|shown| Some(shown.version) < version).hash(hasher);
            }
            self.state.backup.as_ref().map(|backup| Some(backup.version) < version).hash(hasher);
            object.claim().and_then(|claim| self.replaces(claim)).hash(hasher);
            let claim = object
                .claim()
                .map(|claim| (self.place(claim), claim.is_free(), claim.is_an_electors(), claim.seconds));
            (self.state.is_present(index, stored.as_ref()), claim, discriminant(owner)).hash(hasher);
            embargo
                .of_long_claim
                .filter(|_| embargo.until > *clock)
                .map(|vanished| left(vanished.others_until))
                .hash(hasher);
            (left(embargo.until), embargo.seconds.filter(|_| embargo.until > *clock)).hash(hasher);
            match *owner {
                Owner::Theirs { until } | Owner::Abandoned { until } => left(until).hash(hasher),
                Owner::Ours(own) => {
                    let rank =
                        is_of_tenure(own.serial).then(|| self.rank(own.version).filter(|_| index == 1));
                    let is_given_up = own.is_given_up
                        && [Trouble::Deletions, Trouble::Edits, Trouble::Restores]
                            .iter()
                            .any(|&trouble| self.state.bound.has(trouble));
                    (rank, lasts(object.claim().unwrap(), own.sent), is_given_up).hash(hasher);
                }
                Owner::Unknown | Owner::Nobody { .. } | Owner::Granted => {}
            }
            // An unconfirmed claim that has no place can never be seen again, so it is left out of the hash.
            for Unconfirmed { claim, serial, sent, displaced_until, .. } in unconfirmed {
                if let Some(place) = self.place(claim) {
                    (true, place, is_of_tenure(*serial), lasts(claim, *sent), left(*displaced_until))
                        .hash(hasher);
                }
            }
            false.hash(hasher);
        }
    }
}

impl Hash for State {
    fn hash<H: Hasher>(&self, hasher: &mut H) {
        let numbering = Numbering::of(self);
        (self.age, self.foreign_works_for, self.writes_left, self.breach, self.in_flight.len()).hash(hasher);
        numbering.rank(self.last_token).hash(hasher);
        [0, 1].map(|object| numbering.stored(object, &self.objects[object])).hash(hasher);
        for Flight { sender, object, write } in &self.in_flight {
            (sender, object, write.previous().is_some(), numbering.claim(&write.record.claim)).hash(hasher);
        }
        for candidate in &self.candidates {
            numbering.hash_candidate(candidate, hasher);
        }
        if self.bound.has(Trouble::Deputies) {
            numbering.deputies.hash_rest(self, hasher);
        }
    }
}

impl PartialEq for State {
    fn eq(&self, other: &Self) -> bool {
        fingerprint(self) == fingerprint(other)
    }
}
