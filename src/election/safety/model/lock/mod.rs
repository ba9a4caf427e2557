//! Candidates for one lock. They may write any number of times, and time has no end.
//!
//! A write that has been made may land at any later time, or never. A candidate may look at the lock whenever it likes,
//! so it can miss any versions and act on a view of any age. What is bounded is the number of requests in flight.
//! `canonical` says why that leaves only so many states.

mod canonical;
mod deputies;
mod search;
mod witness;

use std::sync::Arc;
use std::time::Duration;

use self::witness::Witness;
use super::{DEADLINE, FAST, Judged, is_wanted, timing};
use crate::election::safety::death::release_for_dead;
use crate::election::safety::invariant::{self, Replica};
use crate::election::safety::{Kernel, Review, Stage, Write};
use crate::election::{Config, Mode, Now};
use crate::format::datagram::Datagram;
use crate::format::record::{Claim, Record, Remark, Stored};
use crate::format::time::parse_time;
use crate::sys::death::Death;
use crate::time::Moment;

/// A foreign holder states a longer lease than ours, and works for nearly all of it.
const FOREIGN_SECONDS: u32 = 6;
const FOREIGN_TICKS: u8 = 3;
/// A candidate's id, modulo this, is its index. The last index is for the guard: the sidecar that learns from the
/// operating system that a candidate has died, and releases its record.
const SENDERS: usize = 4;

/// What else may happen. In every bound, clocks drift, writes are lost or late, and a candidate may overwrite a live
/// holder.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Trouble {
    /// Anyone writes a remark at any time, which changes the version and not the claim.
    Remarks,
    /// One reply at a time may reach a candidate late, also after newer ones.
    LateReplies,
    /// Terms drain, are lost, and are abandoned while their work goes on.
    SlowWork,
    /// A candidate restarts, any number of times. Without a guard, it reclaims the lock.
    Crashes,
    /// The candidates have one name, and a guard releases for whoever has crashed.
    Guard,
    /// An elector that keeps client-go's rules takes part. Of a multi-lock's two objects, it uses only the Lease.
    Foreign,
    /// The server appoints a holder when the lock is free or expired.
    Coordinator,
    /// It also does so over a live holder whose latest renewal everyone has seen.
    EarlyAppointments,
    /// The lock is deleted. That happens only when everyone has seen a record, and any leader that was overwritten
    /// knows it.
    Deletions,
    /// Someone clears the holder of a claim, or shortens its duration, under the same conditions. A duration is shortened
    /// only when everyone has seen that very claim.
    Edits,
    /// The lock goes back to an earlier state, once. That happens only when everyone has seen a later state, and any
    /// leader that was overwritten knows it. A deputy has seen the very claim that is undone.
    Restores,
    /// The candidates take deputies, and have the timing in `deputies`.
    Deputies,
    /// Each ping and answer may arrive any number of times, and an old one after a new one. Without this trouble, one
    /// datagram at a time is under way, which may be lost or late.
    Repeats,
    Resignations,
    /// One of two deputies votes against the leader's claim.
    Votes,
    /// A follower replaces the long lease by the time that it has left to wait.
    ShortCuts,
    /// Followers never promise, which leaves far fewer states.
    NoPromises,
    /// A leader with deputies ends its tenure, and may begin another. A leader with no deputies may do that in every
    /// bound.
    Tenures,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Start {
    Empty,
    /// The first candidate has a term. The writes that began it do not count towards [`Bound::writes`].
    Led,
    /// It also has this many deputies, who have been listed for a lease.
    Listed(usize),
    /// It has led once before, and the [backup](State::backup) is of its release. Otherwise that is of its first claim.
    LedAgain,
    /// It has just dismissed its one deputy, who has not seen that.
    Dismissed,
}

#[derive(Clone, Copy, Debug)]
pub struct Bound {
    /// How many objects each candidate uses: 1 for the Lease alone, or 2 for a multi-lock. The Lease is the last
    /// object.
    pub candidates: &'static [usize],
    pub troubles: &'static [Trouble],
    /// How many writes each may have in flight. With one more, its oldest is lost.
    pub in_flight: usize,
    /// The most writes that all candidates may send together. It is set where unlimited writes would give too many
    /// states.
    pub writes: Option<u8>,
    pub start: Start,
    pub fast: Duration,
}

#[derive(Clone, Debug)]
pub struct State {
    pub bound: Bound,
    pub objects: [Option<Stored>; 2],
    /// The state of the Lease that a restore brings back. None once that has happened.
    pub backup: Option<Stored>,
    /// Ticks since the Lease's claim changed. Only the foreign elector and the coordinating server go by it.
    pub age: u8,
    pub in_flight: Vec<Flight>,
    pub candidates: Vec<Candidate>,
    pub foreign_works_for: u8,
    /// A ping and an answer that are under way.
    pub datagrams: [Option<Datagram>; 2],
    pub last_token: u64,
    pub writes_left: Option<u8>,
    pub breach: Option<&'static str>,
    /// The breach that it is if two are at work. That depends on what has happened to the record.
    pub overlap: &'static str,
    /// The last number that was given out as a version or an id.
    counter: u64,
    /// The server's wall clock, in seconds.
    date: i64,
}

#[derive(Clone, Debug)]
pub struct Flight {
    pub sender: usize,
    /// Its place in [`State::objects`].
    pub object: usize,
    pub write: Arc<Write>,
}

#[derive(Clone, Debug)]
pub struct Candidate {
    pub kernel: Arc<Kernel>,
    pub clock: Moment,
    pub tick: Duration,
    /// A reply about this object that is on its way.
    pub reply: Option<(usize, Option<Stored>)>,
    /// Until when the latest term's work goes on. The work uses all the time that the kernel ever gave it, even if the
    /// term ends sooner.
    pub works_until: Moment,
    /// The same for an earlier term's, which was abandoned.
    pub straggles_until: Moment,
    pub witness: Witness,
}

/// An object is named by its place in [`State::objects`].
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Action {
    Tick,
    Land(usize),
    Remark(usize),
    Delete(usize),
    ClearHolder(usize),
    Shorten(usize),
    /// Of etcd, which brings the old version back too.
    Restore,
    /// The old claim comes back under a new version: from a backup tool, or by a restore and then a remark.
    PutBack,
    ForeignWrite,
    Appoint(usize),
    ReleaseDead(usize),
    By(usize, Call),
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Call {
    Look(usize),
    Ask(usize),
    HearReply,
    Claim(usize),
    Release(usize),
    Begin,
    /// Leaves the tenure, in whatever stage, and the work stops.
    Finish,
    End,
    Lose,
    Abandon,
    Crash,
    Deputies(deputies::Call),
}

impl Bound {
    pub fn has(&self, trouble: Trouble) -> bool {
        self.troubles.contains(&trouble)
    }

    fn kernel(&self, index: usize, life: u64) -> Arc<Kernel> {
        let name = if self.has(Trouble::Guard) { 0 } else { index };
        let config = Config {
            objects: self.candidates[index],
            reclaim: self.has(Trouble::Crashes) && !self.has(Trouble::Guard),
            mode: if self.has(Trouble::Coordinator) { Mode::Coordinated } else { Mode::Race },
            ..Config::plain(&name.to_string(), timing())
        };
        let id = life * SENDERS as u64 + index as u64;
        let config = if self.has(Trouble::Deputies) { deputies::config(config, id) } else { config };
        Arc::new(Kernel::new(Arc::new(config), id))
    }
}

impl State {
    /// The id in a claim's mark, that candidate's index, and whether it still runs under that id.
    pub fn writer(&self, claim: &Claim) -> Option<(u64, usize, bool)> {
        let id = u64::from_str_radix(claim.mark.as_ref()?.split('-').next()?, 16).ok()?;
        let index = id as usize % SENDERS;
        Some((id, index, self.candidates[index].kernel.id == id))
    }

    pub fn is_present(&self, object: usize, stored: Option<&Stored>) -> bool {
        stored.map(Stored::version) == self.objects[object].as_ref().map(Stored::version)
    }

    fn require(&mut self, holds: bool, breach: &'static str) {
        if !holds && self.breach.is_none() && is_wanted(breach) {
            self.breach = Some(breach);
        }
    }

    fn next_number(&mut self) -> u64 {
        self.counter += 1;
        self.counter
    }

    fn spend_write(&mut self) -> Option<()> {
        if let Some(left) = &mut self.writes_left {
            *left = left.checked_sub(1)?;
        }
        Some(())
    }

    pub fn send(&mut self, sender: usize, object: usize, write: Write) -> Option<()> {
        let ours = || self.in_flight.iter().enumerate().filter(|(_, flight)| flight.sender == sender);
        // A write over an outdated version can never land, so we drop it, and it does not count as in flight.
        if write.previous().is_none() || self.is_present(object, write.previous()) {
            if let Some((oldest, _)) = ours().next().filter(|_| ours().count() == self.bound.in_flight) {
                self.in_flight.remove(oldest);
            }
            let place = self.in_flight.partition_point(|flight| flight.sender <= sender);
            self.in_flight.insert(place, Flight { sender, object, write: Arc::new(write) });
        }
        // We skip the runs in which the first leader makes every write. Nobody else could lead in those, so they cannot
        // show two leaders.
        let is_wasted = self.bound.has(Trouble::Deputies) && sender == 0 && self.writes_left == Some(1);
        self.spend_write()
            .filter(|()| !is_wasted || self.candidates[1..].iter().any(|other| other.kernel.serial > 0))
    }

    fn store(&mut self, object: usize, claim: Arc<Claim>) {
        if object == 1 && self.objects[1].as_ref().is_none_or(|old| old.record.claim != claim) {
            self.age = 0;
        }
        self.objects[object] = Some(Stored::new(Record { claim, ..Record::default() }, self.next_number()));
    }

    /// Whether the foreign elector or the coordinating server may take the Lease. Both see its true state, and have a
    /// fast clock.
    fn is_open(&self) -> bool {
        self.objects[1].as_ref().map(|stored| &stored.record.claim).is_none_or(|old| {
            let has_expired = || (FAST * self.age.into()).as_secs() >= old.seconds.unwrap().into();
            old.is_free() || has_expired()
        })
    }

    fn store_unmarked(&mut self, holder: String, seconds: u32) -> Option<()> {
        let acquired = self.next_number().to_string();
        self.store(1, Arc::new(Claim { holder, seconds: Some(seconds), acquired, ..Claim::default() }));
        self.spend_write()
    }

    /// What each candidate last saw of the object.
    fn views(&self, object: usize) -> impl Iterator<Item = Option<&Stored>> {
        let kernels = self.candidates.iter().map(|candidate| &candidate.kernel.objects);
        kernels.filter_map(move |objects| Some(objects[(object + objects.len()).checked_sub(2)?].stored()))
    }

    /// None unless everyone has seen a record there, and any leader that was overwritten knows it.
    fn claim_to_tamper_with(&mut self, object: usize) -> Option<Claim> {
        self.overlap = "guarantee 6: two are at work after the record was deleted or edited";
        let claim = &self.objects[object].as_ref()?.record.claim;
        let is_misled = |(index, candidate): (usize, &Candidate)| {
            let own = candidate.kernel.objects[0].own().filter(|own| !own.is_given_up);
            own.is_some_and(|own| candidate.clock < own.sent + DEADLINE) && claim.holder != index.to_string()
        };
        let is_known = self.views(object).all(|view| view.is_some());
        (is_known && !self.candidates.iter().enumerate().any(is_misled)).then(|| Claim::clone(claim))
    }

    fn restore(&mut self, keeps_version: bool) -> Option<()> {
        let backup = self.backup.take()?;
        self.claim_to_tamper_with(1)?;
        let has_seen_enough = |view: Option<&Stored>| match self.bound.has(Trouble::Deputies) {
            true => self.is_present(1, view),
            false => view.is_some_and(|view| view.version > backup.version),
        };
        let replaces = |stored: &Stored| stored.record.claim.replaces;
        let shows_its_age =
            keeps_version || self.views(1).all(|view| view.and_then(replaces) > replaces(&backup));
        if !self.views(1).all(has_seen_enough) || !shows_its_age {
            return None;
        }
        if keeps_version {
            self.objects[1] = Some(backup);
        } else {
            self.store(1, backup.record.claim);
        }
        Some(())
    }

    pub fn act(&mut self, action: Action) -> Option<()> {
        match action {
            Action::Tick => {
                for candidate in &mut self.candidates {
                    candidate.clock = candidate.clock + candidate.tick;
                }
                self.foreign_works_for = self.foreign_works_for.saturating_sub(1);
                if self.bound.has(Trouble::Foreign) || self.bound.has(Trouble::Coordinator) {
                    self.age = (self.age + 1).min(FOREIGN_TICKS);
                    self.date += 3;
                }
            }
            Action::Land(index) => {
                let Flight { object, write, .. } = self.in_flight.remove(index);
                if !self.is_present(object, write.previous()) {
                    return None;
                }
                self.store(object, write.record.claim.clone());
            }
            // A remark that is on its way is the same as one that is made when it lands.
            Action::Remark(object) => {
                let mut stranger = Kernel::clone(&self.candidates[0].kernel);
                stranger.observe(Moment(1), 0, self.objects[object].clone());
                self.store(object, stranger.remark(0, Remark::Ask(None))?.record.claim);
                self.spend_write()?;
            }
            Action::Delete(object) => {
                let claim = self.claim_to_tamper_with(object)?;
                self.objects[object] = None;
                if claim.is_long() {
                    self.tell_of_deletion(object, &claim);
                }
            }
            Action::ClearHolder(object) => {
                let claim = self.claim_to_tamper_with(object).filter(|claim| !claim.is_free())?;
                self.store(object, Arc::new(Claim { holder: String::new(), ..claim }));
            }
            Action::Shorten(object) => {
                let claim = self.claim_to_tamper_with(object).filter(|claim| claim.seconds > Some(1))?;
                if !self.views(object).all(|view| self.is_present(object, view)) {
                    return None;
                }
                self.store(object, Arc::new(Claim { seconds: Some(1), ..claim }));
            }
            Action::Restore | Action::PutBack => self.restore(action == Action::Restore)?,
            Action::ForeignWrite => {
                // client-go would take an early appointment for expired, while the holder before it still works.
                let claim = self.objects[1].as_ref().map(|stored| &stored.record.claim);
                let is_appointment =
                    claim.is_some_and(|claim| claim.mark.is_none() && claim.holder != "foreign");
                let is_renewal = claim.is_some_and(|claim| claim.holder == "foreign");
                if !is_renewal && (!self.is_open() || is_appointment) {
                    return None;
                }
                self.store_unmarked("foreign".to_owned(), FOREIGN_SECONDS)?;
                self.foreign_works_for = FOREIGN_TICKS;
            }
            Action::Appoint(index) => {
                let is_early = self.bound.has(Trouble::EarlyAppointments)
                    && self.views(1).all(|view| self.is_present(1, view));
                if !self.is_open() && !is_early {
                    return None;
                }
                self.store_unmarked(index.to_string(), 1)?;
            }
            // If the record's writer is alive, we give the guard the death of some other elector, which must free
            // nothing.
            Action::ReleaseDead(object) => {
                let (id, index, is_alive) = self.writer(&self.objects[object].as_ref()?.record.claim)?;
                let death = Death::assumed(if is_alive { !id } else { id });
                let first = 2 - self.bound.candidates[index];
                let writes = release_for_dead(&death, &self.objects[first..], 0);
                let write = writes.into_iter().find(|write| first + write.object == object)?;
                self.overlap = "guarantee 11: two are at work after a guard's release";
                self.send(SENDERS - 1, object, write)?;
            }
            Action::By(index, call) => self.call(index, call)?,
        }
        Some(())
    }

    fn call(&mut self, index: usize, call: Call) -> Option<()> {
        let candidate = &mut self.candidates[index];
        let now = Now::new(candidate.clock, 0);
        let kernel = Arc::make_mut(&mut candidate.kernel);
        let first = 2 - kernel.objects.len();
        match call {
            Call::Look(object) => self.show(index, object, self.objects[object].clone()),
            Call::Ask(object) => candidate.reply = Some((object, self.objects[object].clone())),
            Call::HearReply => {
                let (object, stored) = candidate.reply.take()?;
                self.show(index, object, stored);
            }
            Call::Claim(object) => self.claim(index, object)?,
            Call::Release(object) => {
                let write = kernel.release(&now, object - first, None)?;
                self.judge_release(index, &write);
                self.send(index, object, write)?;
            }
            Call::Begin => {
                let begin = kernel.begin(&now)?;
                candidate.works_until = begin.until;
                candidate.witness.has_lost = false;
                self.judge_term(index);
                let last_token = std::mem::replace(&mut self.last_token, begin.token);
                self.require(begin.token > last_token, "guarantee 7: a token did not rise");
            }
            Call::Finish => {
                if let Stage::Following = kernel.stage {
                    return None;
                }
                kernel.give_up();
                kernel.end();
                kernel.work_stopped();
                candidate.works_until = Moment(0);
            }
            Call::Deputies(call) => self.call_for_deputies(index, call)?,
            Call::End => kernel.end(),
            Call::Lose => kernel.lose(),
            Call::Abandon => {
                kernel.abandon(now.at);
                candidate.straggles_until =
                    candidate.straggles_until.max(std::mem::take(&mut candidate.works_until));
            }
            Call::Crash => {
                let bound = self.bound;
                let life = self.next_number();
                let candidate = &mut self.candidates[index];
                candidate.kernel = bound.kernel(index, life);
                candidate.reply = None;
                candidate.works_until = Moment(0);
                candidate.straggles_until = Moment(0);
            }
        }
        Some(())
    }

    /// Those followers that have seen the last claim hear it from a watch, which may let them wait less. The others will find
    /// the object absent when they look.
    fn tell_of_deletion(&mut self, object: usize, last: &Claim) {
        for (index, candidate) in self.candidates.iter_mut().enumerate() {
            if candidate.kernel.objects[0].claim() == Some(last) && last.holder != index.to_string() {
                candidate.witness.saw_change[object] = candidate.clock;
                Arc::make_mut(&mut candidate.kernel).observe_deletion(candidate.clock, 0);
            }
        }
    }

    /// The term is reviewed at once. A later review would give the same extension, or none.
    fn show(&mut self, index: usize, object: usize, stored: Option<Stored>) {
        let candidate = &mut self.candidates[index];
        let kernel = Arc::make_mut(&mut candidate.kernel);
        let place = object + kernel.objects.len() - 2;
        if kernel.objects[place].claim() != stored.as_ref().map(|stored| &*stored.record.claim) {
            candidate.witness.saw_change[object] = candidate.clock;
            // The version that a claim replaces is no part of a state's hash, unless there are restores. So the kernel has
            // to do without it, which only makes it wait less.
            if let Some(old) =
                kernel.objects[place].stored.as_mut().filter(|_| !self.bound.has(Trouble::Restores))
            {
                Arc::make_mut(&mut old.record.claim).replaces = None;
            }
        }
        kernel.observe(candidate.clock, place, stored);
        self.review(index);
    }

    pub fn review(&mut self, index: usize) {
        let candidate = &mut self.candidates[index];
        let kernel = Arc::make_mut(&mut candidate.kernel);
        let is_replaced =
            kernel.term_ends().is_some() && kernel.objects.iter().any(|object| object.own().is_none());
        match kernel.review(&Now::new(candidate.clock, 0)) {
            Review::Lost(_) => {
                candidate.witness.has_lost = true;
                return;
            }
            Review::Extended(extension) => {
                candidate.works_until = extension.until;
                self.judge_term(index);
            }
            Review::Unchanged => {}
        }
        self.require(!is_replaced, "guarantee 6: a term goes on though its record is gone");
    }

    /// Sends a claim, in the worst case for its `renewTime`: the candidate's wall clock stands still, and a proxy has
    /// just sent an error with a date long past.
    fn claim(&mut self, index: usize, object: usize) -> Option<()> {
        let candidate = &mut self.candidates[index];
        let now = Now::new(candidate.clock, 0);
        let kernel = Arc::make_mut(&mut candidate.kernel);
        kernel.hear_date(now.at, self.date, true);
        kernel.hear_date(now.at, 0, false);
        kernel.campaign(&now);
        let write = kernel.claim(&now, object + kernel.objects.len() - 2)?;

        candidate.witness.claimed[object] = now.at;

        let ours = &kernel.objects[write.object];
        let renewed = &write.record.claim.renewed;
        let is_later = kernel.tenure()?.own(ours).is_some_and(|own| own.sent < now.at);
        let moves_on = !is_later || ours.claim()?.renewed != *renewed;
        self.require(moves_on, "guarantee 4: a renewal looks like the claim before it");
        let is_fresh =
            !self.bound.has(Trouble::Coordinator) || parse_time(renewed) >= Some(self.date * 1_000_000);
        self.require(is_fresh, "guarantee 1: a claim looks older to the server than it is");
        self.judge_claim(index, object, &write);
        self.send(index, object, write)
    }
}

impl State {
    fn check_invariant(&self) -> Result<(), &'static str> {
        let is_tampered_with = self.overlap.starts_with("guarantee 6");
        let Some(record) =
            self.objects[1].as_ref().filter(|_| self.bound.has(Trouble::Deputies) && !is_tampered_with)
        else {
            return Ok(());
        };
        let replicas = self
            .candidates
            .iter()
            .map(|candidate| Replica { kernel: &candidate.kernel, now: candidate.clock });
        invariant::check(record, &Vec::from_iter(replicas))
    }
}

impl Judged for State {
    fn breach(&self) -> Option<&'static str> {
        let ours =
            self.candidates.iter().flat_map(|c| [c.works_until > c.clock, c.straggles_until > c.clock]);
        let at_work = ours.chain([self.foreign_works_for > 0]).filter(|&works| works).count();
        if at_work > 1 && is_wanted(self.overlap) {
            return Some(self.overlap);
        }
        // The hunt for a broken rule wants to see two at work, and not only a step towards that.
        self.breach.or_else(|| self.check_invariant().err().filter(|_| crate::sim::HUNTED.is_none()))
    }

    /// The second works, and the first has yet to find that its own term is over.
    fn has_changed_hands(&self) -> bool {
        let [first, second, ..] = &self.candidates[..] else { return false };
        first.kernel.term_ends().is_some() && second.works_until > second.clock
    }
}
