//! A follower's side: it offers to be a deputy, answers pings, resigns, and gives up on a leader that has lost the server.

use super::DeputyRequest;
use crate::election::policy::Situation;
use crate::election::safety::Owner;
use crate::election::{Deputies, Now};
use crate::format::datagram::Datagram;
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
    /// The last ping that we answered with a promise.
    promised: Option<Datagram>,
    /// The mark of the holder's claim, and how far we are with testing the server under that claim.
    mark: Option<String>,
    has_offered: bool,
    tests: u32,
    test_at: Moment,
}

impl Volunteer {
    pub fn hear(&mut self, situation: &Situation<'_>, ping: Datagram) -> Option<DeputyRequest> {
        let roster = situation.objects()[0].claim()?.roster.as_ref()?;
        // The leader knows of us, and will list us when it has room.
        self.offers = 0;
        self.offer_at = situation.now.at + roster.lease().saturating_mul(2);
        self.promised = situation.campaigning.then_some(ping);
        (self.tests < 2).then_some(DeputyRequest::Answer { ping, resigns: !situation.campaigning })
    }

    pub fn requests(&mut self, situation: &Situation<'_>, settings: &Deputies) -> Vec<DeputyRequest> {
        let now = situation.now;
        let lease = &situation.objects()[0];
        let theirs = lease.record().filter(|_| matches!(lease.owner(), Owner::Theirs { .. }));
        let Some((record, roster)) =
            theirs.and_then(|record| Some((record, record.claim.roster.as_deref()?)))
        else {
            *self = Self::default();
            return Vec::new();
        };
        self.follow(now, record, roster, settings);
        if !situation.campaigning {
            // We may be gone before the next ping, so this goes at once, and twice in case one is lost.
            let resignation = |ping| DeputyRequest::Answer { ping, resigns: true };
            return self.promised.take().into_iter().flat_map(|ping| [ping; 2]).map(resignation).collect();
        }
        let test = match roster.listing(settings.us.elector) {
            Some(_) => (self.tests < 2 && now.reached_or_wake(self.test_at)).then_some(self.tests + 1),
            // Each remark can make a renewal conflict, so there is at most one offer between two claims.
            None => (roster.listed.len() < MOST_DEPUTIES
                && !(record.is_waiting_for_claim() || record.live_ask().is_some() || record.claim.waiting)
                && !settings.us.shares_node_with(&roster.leader)
                && now.reached_or_wake(self.offer_at))
            .then_some(0),
        };
        let offer = |(test, tenure)| DeputyRequest::Offer(Offer { tenure, peer: settings.us.clone(), test });
        Vec::from_iter(test.filter(|_| lease.is_held(now)).zip(self.tenure.clone()).map(offer))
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
            self.has_offered = false;
            self.tests = 0;
            self.test_at = now.at + roster.lease();
        }
        match record
            .live_offer()
            .filter(|offer| offer.peer.elector == settings.us.elector)
            .map(|offer| offer.test)
        {
            Some(0) if !std::mem::replace(&mut self.has_offered, true) => {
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
