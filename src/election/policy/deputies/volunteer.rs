//! A follower's side: it offers to be a deputy, answers pings, and gives up on a leader that is silent or has lost the server.
//!
//! While the long lease stands, only the leader and its deputies can end it early. So a deputy never gives up that power
//! while it might be needed. If it does not want the lock, it goes on promising until the leader drops it. If the leader
//! dies meanwhile, it cuts the long lease short for the others.

use super::DeputyRequest;
use crate::election::policy::Situation;
use crate::election::safety::{KnownObject, Owner};
use crate::election::{Deputies, Now};
use crate::format::datagram::{Datagram, DatagramKind};
use crate::format::record::Record;
use crate::format::roster::{MOST_DEPUTIES, Offer, Roster};
use crate::time::{Backoff, Moment};

/// An offer that leads to no ping is made again after a lease, and then ever more seldom, up to so many leases.
const RAREST_OFFER: u32 = 16;

#[derive(Default)]
pub struct Volunteer {
    /// The holder's tenure, and what has happened in it.
    tenure: Option<String>,
    offers: u32,
    offer_at: Moment,
    /// The last ping that we answered, and how.
    answered: Option<(Datagram, DatagramKind)>,
    /// The mark of the holder's claim, when we first saw it, and how far we are with testing the server under it.
    mark: Option<String>,
    mark_seen: Moment,
    has_offered: bool,
    tests: u32,
    test_at: Moment,
    /// When our shutdown began.
    leaving_since: Option<Moment>,
}

impl Volunteer {
    pub fn hear(&mut self, situation: &Situation<'_>, ping: Datagram) -> Option<DeputyRequest> {
        let roster = situation.objects()[0].claim()?.roster.as_ref()?;
        // The leader knows of us, and will list us when it has room.
        self.offers = 0;
        self.offer_at = situation.now.at + roster.lease().saturating_mul(2);
        if self.tests >= 2 {
            self.answered = None;
            return None;
        }
        let kind = self.choose_answer(situation, roster);
        self.answered = Some((ping, kind));
        Some(DeputyRequest::Answer { ping, kind })
    }

    pub fn requests(&mut self, situation: &Situation<'_>, settings: &Deputies) -> Vec<DeputyRequest> {
        let lease = &situation.objects()[0];
        let Some((record, roster)) = anothers_record(lease) else {
            *self = Self::default();
            return Vec::new();
        };
        self.follow(situation.now, record, roster, settings);
        if situation.leaving && self.leaving_since.is_none() {
            self.leaving_since = Some(situation.now.at);
            // If the leader has not dropped us by then, we want to know whether the server works.
            self.test_at = self.test_at.min(situation.now.at + situation.config().timing.patience() / 2);
        }
        let mut requests = self.change_answer(situation, roster);
        let write = self.end_long_lease(situation, record, roster);
        requests.extend(write.or_else(|| self.offer(situation, record, roster, settings)));
        requests
    }

    /// Whether a shutdown has to wait until the Lease no longer lists us. In an outage it cannot, so we resign. But if our
    /// test has landed, the server works and the leader is in trouble, and only we can end its long lease.
    pub fn must_stay(&self, situation: &Situation<'_>) -> bool {
        let lease = &situation.objects()[0];
        let Some(since) = self.leaving_since.filter(|_| lease.can_end_early()) else { return false };
        let Some((_, roster)) = anothers_record(lease).filter(|(_, roster)| roster.long) else {
            return false;
        };
        let patience = situation.config().timing.release_patience();
        let longest = if self.tests > 0 { roster.lease().saturating_mul(2) } else { patience };
        !situation.now.reached_or_wake(since + longest)
    }

    /// Our last word, which lets the leader go on without us even in an outage.
    pub fn resign(&mut self) -> Vec<DeputyRequest> {
        self.answer_again(DatagramKind::Resignation)
    }

    fn choose_answer(&self, situation: &Situation<'_>, roster: &Roster) -> DatagramKind {
        let is_old_leader = roster.quick_millis.is_none();
        if !would_take_the_lock(situation) {
            return if is_old_leader { DatagramKind::Resignation } else { DatagramKind::Leaving };
        }
        let should_have_news_by = self.mark_seen + roster.lease() + situation.config().timing.patience() / 2;
        let is_blind = self.tests == 0 && situation.now.at >= should_have_news_by;
        if is_blind && !is_old_leader { DatagramKind::Blind } else { DatagramKind::Promise }
    }

    /// The leader should hear at once that we no longer want the lock, and not with the next ping. But a leader of
    /// version 0.1 understands only a resignation. If it is dead, we would give up our power for nothing.
    fn change_answer(&mut self, situation: &Situation<'_>, roster: &Roster) -> Vec<DeputyRequest> {
        if would_take_the_lock(situation) || roster.quick_millis.is_none() {
            return Vec::new();
        }
        self.answer_again(self.choose_answer(situation, roster))
    }

    /// It goes twice, in case one is lost.
    fn answer_again(&mut self, kind: DatagramKind) -> Vec<DeputyRequest> {
        let Some((ping, _)) = self.answered.filter(|&(_, earlier)| earlier < kind) else { return Vec::new() };
        self.answered = Some((ping, kind));
        vec![DeputyRequest::Answer { ping, kind }, DeputyRequest::Answer { ping, kind }]
    }

    /// What to write when the leader has gone silent. A deputy that wants the lock and may take it needs nothing from here.
    fn end_long_lease(
        &self,
        situation: &Situation<'_>,
        record: &Record,
        roster: &Roster,
    ) -> Option<DeputyRequest> {
        let now = situation.now;
        let lease = &situation.objects()[0];
        if !lease.is_held(now) {
            let passes_it_on = !would_take_the_lock(situation) && lease.can_end_early() && roster.long;
            return passes_it_on.then_some(DeputyRequest::CutShort);
        }
        let Some(service) = situation.service() else {
            // We are the holder's restart, and cannot stay.
            let passes_it_on = situation.leaving && lease.can_end_early() && roster.long;
            return passes_it_on.then_some(DeputyRequest::CutShort);
        };
        // We cannot stay until our own wait is over. The other deputy gets a moment to take the lock first.
        if situation.leaving
            && now.reached_or_wake(service.silent_at + situation.config().timing.patience() / 4)
        {
            return Some(DeputyRequest::CutShort);
        }
        let needs_a_vote = roster.listed.len() > 1 && record.voter().is_none();
        (needs_a_vote && now.reached_or_wake(service.may_vote_at?)).then_some(DeputyRequest::Vote)
    }

    /// An offer to be a deputy, or a listed deputy's test of the server.
    fn offer(
        &self,
        situation: &Situation<'_>,
        record: &Record,
        roster: &Roster,
        settings: &Deputies,
    ) -> Option<DeputyRequest> {
        let now = situation.now;
        let is_listed = roster.listing(settings.us.elector).is_some();
        let is_due = if is_listed {
            situation.service().is_some() && self.tests < 2 && now.reached_or_wake(self.test_at)
        } else {
            // Each remark can make a renewal conflict, so there is at most one offer between two claims.
            let is_busy =
                record.is_waiting_for_claim() || record.live_ask().is_some() || record.claim.waiting;
            let has_room = roster.listed.len() < MOST_DEPUTIES;
            let would_serve = would_take_the_lock(situation) && !settings.us.shares_node_with(&roster.leader);
            would_serve && has_room && !is_busy && now.reached_or_wake(self.offer_at)
        };
        if !is_due || !situation.objects()[0].is_held(now) {
            return None;
        }
        let test = if is_listed { self.tests + 1 } else { 0 };
        Some(DeputyRequest::Offer(Offer { tenure: self.tenure.clone()?, peer: settings.us.clone(), test }))
    }

    /// A claim that stands unchanged for a lease means an outage, or a leader that alone has lost the server. If two writes
    /// of ours land beside it, it is the leader, and we stop answering. One write would not do: at the end of each outage
    /// ours could land just before the leader's.
    fn follow(&mut self, now: &Now, record: &Record, roster: &Roster, settings: &Deputies) {
        if self.tenure != record.claim.tenure {
            *self = Self { tenure: record.claim.tenure.clone(), ..Self::default() };
        }
        if self.mark != record.claim.mark {
            self.mark = record.claim.mark.clone();
            self.mark_seen = now.at;
            self.has_offered = false;
            self.tests = 0;
            self.test_at = now.at + roster.lease();
        }
        let our_offer = record.live_offer().filter(|offer| offer.peer.elector == settings.us.elector);
        match our_offer.map(|offer| offer.test) {
            Some(0) if !self.has_offered => {
                self.has_offered = true;
                self.offers += 1;
                let backoff =
                    Backoff { first: roster.lease(), longest: roster.lease().saturating_mul(RAREST_OFFER) };
                self.offer_at = now.at + backoff.after(self.offers);
            }
            Some(test) if test.min(2) > self.tests => {
                self.tests = test.min(2);
                self.test_at = now.at + roster.lease() / 3 * 2;
            }
            _ => {}
        }
    }
}

/// While the work of our last term goes on, we claim nothing.
fn would_take_the_lock(situation: &Situation<'_>) -> bool {
    situation.campaigning && (situation.is_following() || situation.is_claiming())
}

/// The record, if it is that of another holder which takes deputies.
fn anothers_record(lease: &KnownObject) -> Option<(&Record, &Roster)> {
    let record = lease.record().filter(|_| matches!(lease.owner(), Owner::Theirs { .. }))?;
    Some((record, record.claim.roster.as_deref()?))
}
