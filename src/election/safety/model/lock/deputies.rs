//! The further actions of the lock's model, for the bounds in which the candidates take deputies.
//!
//! A deputy is a follower that the leader names in its claim, and that may take the lock early. Here any leader may
//! name any of the others at any time, and ping whom it likes. A follower may answer with a promise not to take the
//! lock for a while, resign from being a deputy, or stay silent.

use std::cell::RefCell;
use std::hash::{Hash, Hasher};
use std::sync::Arc;
use std::time::Duration;

use super::{Action, Candidate, State, Trouble};
use crate::Timing;
use crate::election::safety::Stage;
use crate::election::safety::deputy::ListingId;
use crate::election::safety::model::{DEADLINE, LEASE};
use crate::election::safety::promises::{Limits, ListedDeputy};
use crate::election::{Config, Deputies, Now};
use crate::format::datagram::{Datagram, DatagramKind};
use crate::format::record::{Claim, Stored};
use crate::format::roster::Peer;
use crate::format::succession::Why;
use crate::time::Moment;

/// How long a deputy waits for a silent leader. That is two ticks of a fast clock, and its promise extends a slow
/// leader's term by two ticks.
///
/// The bounds with deputies double `LEASE` and `DEADLINE`. So a fast rival waits three ticks for an ordinary claim, and
/// five for a claim that names deputies.
const FAILOVER: Duration = LEASE;

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Call {
    /// Sends a claim. The number has a bit set for each candidate that the claim names as a deputy.
    List(usize),
    Ping(usize),
    Promise,
    Resign,
    HearAnswer,
    TakeLeave,
    /// It lands at once, and counts as no write. One that lands later is as if the deputy had been silent until then.
    Vote,
    CutShort,
}

pub fn config(plain: Config, id: u64) -> Config {
    let us = Peer {
        elector: id,
        identity: String::new(),
        key: String::new(),
        // A candidate that restarts gets the same one again.
        address: ([10, 0, 0, 1], (id % super::SENDERS as u64) as u16).into(),
        node: None,
    };
    let timing = Timing::new(LEASE * 2, DEADLINE * 2, DEADLINE).unwrap();
    Config {
        timing,
        deputies: Some(Deputies {
            us,
            network: Some(String::new()),
            failover: FAILOVER,
            ride_out: Duration::ZERO,
        }),
        ..plain
    }
}

pub fn calls(index: usize, count: usize) -> impl Iterator<Item = (Trouble, Call)> {
    let lists = (1..1 << count).filter(move |bits| bits >> index & 1 == 0).map(Call::List);
    let pings = (0..count).filter(move |&other| other != index).map(Call::Ping);
    let usual =
        lists.chain(pings).chain([Call::Promise, Call::HearAnswer]).map(|call| (Trouble::Deputies, call));
    usual.chain([
        (Trouble::Resignations, Call::Resign),
        (Trouble::Tenures, Call::TakeLeave),
        (Trouble::Votes, Call::Vote),
        (Trouble::ShortCuts, Call::CutShort),
    ])
}

impl State {
    pub fn call_for_deputies(&mut self, index: usize, call: Call) -> Option<()> {
        let peer = |other: usize| self.candidates[other].kernel.config.deputies.as_ref().unwrap().us.clone();
        let peers = Vec::from_iter((0..self.candidates.len()).map(peer));
        let now = self.candidates[index].clock;
        let kernel = Arc::make_mut(&mut self.candidates[index].kernel);
        (call != Call::Promise || !self.bound.has(Trouble::NoPromises)).then_some(())?;
        let [ping, answer] = self.datagrams;
        if !self.bound.has(Trouble::Repeats)
            && !matches!(call, Call::List(_) | Call::TakeLeave | Call::Vote | Call::CutShort)
        {
            self.datagrams = [None; 2];
        }
        match call {
            Call::List(bits) => {
                kernel.term_ends()?;
                kernel.want_deputies(
                    (0..peers.len())
                        .filter(|other| bits >> other & 1 == 1)
                        .map(|other| peers[other].clone())
                        .collect(),
                );
                self.act(Action::By(index, super::Call::Claim(1)))?;
                Arc::make_mut(&mut self.candidates[index].kernel).want_deputies(Vec::new());
            }
            Call::Ping(other) => self.datagrams[0] = Some(kernel.ping(now, &peers[other])?.datagram),
            Call::Promise | Call::Resign => {
                let kind =
                    if call == Call::Resign { DatagramKind::Resignation } else { DatagramKind::Promise };
                self.datagrams[1] = Some(kernel.answer(now, &ping?, kind)?.datagram);
            }
            Call::HearAnswer => {
                kernel.hear_answer(now, &answer?);
                self.review(index);
            }
            Call::Vote => {
                let write = kernel.vote(&Now::new(now, 0))?;
                if !self.is_present(1, write.previous()) || write.previous()?.record.voter().is_some() {
                    return None;
                }
                self.objects[1] = Some(Stored::new(write.record, self.next_number()));
            }
            Call::CutShort => {
                kernel.objects[0].claim().filter(|claim| claim.is_long())?;
                let write = kernel.cut_short(&Now::new(now, 0), Why::Silence)?;
                self.send(index, 1, write)?;
            }
            Call::TakeLeave => {
                let write = kernel.take_leave(&Now::new(now, 0))?;
                self.send(index, 1, write)?;
            }
        }
        Some(())
    }

    /// As if a lease had passed since the listing, with each ping answered.
    pub fn list_long_ago(&mut self, count: usize) {
        let list = super::Call::Deputies(Call::List((2 << count) - 2));
        let looks = (0..self.candidates.len()).map(|index| Action::By(index, super::Call::Look(1)));
        for action in [Action::By(0, list), Action::Land(0)].into_iter().chain(looks) {
            self.act(action).unwrap();
        }
        for Candidate { kernel, clock, works_until, .. } in &mut self.candidates {
            *clock = *clock + Duration::from_micros(1); // A listing's number is the clock, and the next must differ.
            let kernel = Arc::make_mut(kernel);
            if kernel.deputy.listing.is_some() {
                kernel.deputy.listed_since = Moment(0);
            }
            if let Stage::Leading(_, until) = &mut kernel.stage {
                *until = *clock + DEADLINE;
                *works_until = *clock + DEADLINE;
            }
        }
        for index in 1..=count {
            self.act(Action::By(index, super::Call::Look(1))).unwrap();
        }
    }
}

/// Gives equivalent states the same hash, as `canonical` explains. It replaces a tenure or an id by the order in which
/// it first appears. It replaces a listing's number or a ping's serial by its rank among those of the same tenure.
#[derive(Default)]
pub struct Renaming {
    names: RefCell<Vec<String>>,
    numbers: RefCell<Vec<(usize, Moment)>>,
}

impl Renaming {
    fn name(&self, name: impl ToString) -> usize {
        let name = name.to_string();
        let mut names = self.names.borrow_mut();
        names.iter().position(|known| *known == name).unwrap_or_else(|| (names.push(name), names.len() - 1).1)
    }

    /// Collects the number of a deputy's listing. Only the order of these numbers matters, so they are hashed at the
    /// end, when all of them have been collected.
    fn number(&self, tenure: &str, number: Moment) -> usize {
        self.numbers.borrow_mut().push((self.name(tenure), number));
        self.name(tenure)
    }

    pub fn claim(&self, claim: &Claim) -> impl Hash + use<> {
        let tenure = claim.tenure.as_deref().unwrap_or_default();
        claim.roster.as_ref().map(|roster| {
            let listed = roster
                .listed
                .iter()
                .map(|listing| (self.name(listing.deputy.elector), self.number(tenure, listing.number)));
            (self.name(roster.leader.elector), self.name(tenure), roster.long, Vec::from_iter(listed))
        })
    }

    pub fn hash_rest(&self, state: &State, hasher: &mut impl Hasher) {
        let tenure_of = |leader: u64, tenure: u64| format!("{leader:016x}-{tenure}");
        let [ping, answer] = state.datagrams;
        // The kernel compares a ping's serial with the numbers of listings only when the answer is a resignation.
        let resigns = state.bound.has(Trouble::Resignations);
        // With two deputies, a promise also counts for as long as the usual lease, which is twice the failover here.
        let reach = if state.candidates.len() > 2 { 2 } else { 1 };
        let voter =
            |stored: Option<&Stored>| stored.and_then(|stored| stored.record.voter()).map(|id| self.name(id));
        voter(state.objects[1].as_ref()).hash(hasher);
        let ends = |datagram: Datagram, leader: u64| {
            let clock = state
                .candidates
                .iter()
                .find(|candidate| candidate.kernel.id == leader)
                .map(|leader| leader.clock);
            let tenure = self.number(
                &tenure_of(leader, datagram.tenure),
                if resigns { datagram.serial } else { Moment(0) },
            );
            (
                datagram.kind,
                self.name(datagram.from),
                self.name(datagram.to),
                tenure,
                clock.map(|clock| datagram.serial + DEADLINE * reach - clock),
            )
        };
        (ping.map(|ping| ends(ping, ping.from)), answer.map(|answer| ends(answer, answer.to))).hash(hasher);

        for Candidate { kernel, clock, reply, .. } in &state.candidates {
            let left = |moment: Moment| moment - *clock;
            let deputy = &kernel.deputy;
            let object = &kernel.objects[0];
            let shown = [
                object.stored(),
                state.objects[1].as_ref(),
                reply.as_ref().and_then(|(_, stored)| stored.as_ref()),
            ];
            let above = |floor: u64| shown.map(|stored| stored.map(Stored::version).cmp(&Some(floor)));
            self.name(kernel.id).hash(hasher);
            // A tenure that no claim names any more can never be shown again.
            let writes = state.in_flight.iter().map(|flight| &flight.write.record);
            let records = Vec::from_iter(shown.into_iter().flatten().map(Stored::record).chain(writes));
            let is_named =
                |tenure: &String| records.iter().any(|record| record.claim.tenure.as_ref() == Some(tenure));
            let refusal =
                deputy.refusal.as_ref().filter(|refusal| is_named(&refusal.tenure) || state.backup.is_some());
            let refused = refusal.map(|refusal| (self.name(&refusal.tenure), refusal.up_to == u64::MAX));
            (refused, refusal.map(|refusal| above(refusal.up_to).map(|order| order.is_gt()))).hash(hasher);
            let has_voted =
                shown.map(|stored| stored.is_some_and(|stored| stored.record.claim.mark == deputy.voted));
            (voter(object.stored()), has_voted).hash(hasher);
            (left(deputy.quiet_since() + FAILOVER * reach), left(deputy.stated_until)).hash(hasher);
            let number = |listing: &ListingId| self.number(&listing.tenure, listing.number);
            let first_lease = left(deputy.listed_since + LEASE * 2);
            deputy.listing.as_ref().map(|listing| (number(listing), first_lease)).hash(hasher);
            deputy.resigned.as_ref().map(number).hash(hasher);
            object.claim().map(|claim| self.claim(claim)).hash(hasher);

            let Some(tenure) = kernel.tenure().map(|tenure| tenure_of(kernel.id, tenure.first_serial)) else {
                continue;
            };
            self.number(&tenure, *clock).hash(hasher);
            let mut answers = kernel.promises.answers.clone();
            answers.sort_by_key(|answer| self.name(answer.deputy));
            for answer in answers {
                (
                    self.name(answer.deputy),
                    left(answer.promised + DEADLINE * reach),
                    self.number(&tenure, answer.resigned),
                )
                    .hash(hasher);
            }
            for Limits { until, first_sent, listed } in &kernel.promises.unconfirmed {
                let over = above(kernel.promises.unconfirmed_over).map(|order| order.is_gt());
                let promised =
                    if listed.is_empty() { Duration::ZERO } else { left(*first_sent + DEADLINE * reach) };
                (left(*until), promised, over, listed.len()).hash(hasher);
                for &ListedDeputy { deputy, number } in listed {
                    (self.name(deputy), self.number(&tenure, number)).hash(hasher);
                }
            }
        }
        let numbers = self.numbers.borrow();
        for (index, (tenure, number)) in numbers.iter().enumerate() {
            for (_, other) in numbers[..index].iter().filter(|(other, _)| other == tenure) {
                number.cmp(other).hash(hasher);
            }
        }
    }
}
