//! The leader's side: it pings those who have offered, lists the first two that answer, and dismisses the silent.

use std::time::Duration;

use super::DeputyRequest;
use crate::election::policy::Situation;
use crate::election::{Config, Deputies, Now};
use crate::format::datagram::{Datagram, DatagramKind};
use crate::format::record::Record;
use crate::format::roster::{MOST_DEPUTIES, Offer, Peer};
use crate::time::Moment;

/// Those beyond the deputies stand ready to replace one. Any further follower offers again when there is room.
const MOST_RECRUITS: usize = 8;
/// A recruit is forgotten after so many leases of silence.
const FORGET_AFTER: u32 = 4;

#[derive(Default)]
pub struct Recruits {
    /// In the order of their offers.
    all: Vec<Recruit>,
    /// The offer that stands in the record.
    taken: Option<Offer>,
    /// We have heard from some peer, or have warned that we hear from none.
    knows_the_network: bool,
}

struct Recruit {
    peer: Peer,
    is_wanted: bool,
    pinged: Option<Moment>,
    /// When the latest ping that it answered was sent. At first, when it offered.
    heard: Moment,
    has_promised: bool,
    /// When the first ping after that was sent.
    unanswered: Option<Moment>,
    /// After a dismissal it is left out until then, or a lossy link would cost a write every few seconds.
    barred_until: Moment,
}

impl Recruits {
    /// Whom the next claim should list.
    pub fn wanted(&self) -> Vec<Peer> {
        self.all.iter().filter(|recruit| recruit.is_wanted).map(|recruit| recruit.peer.clone()).collect()
    }

    /// Those whose answers we read.
    pub fn peers(&self) -> impl Iterator<Item = &Peer> {
        self.all.iter().map(|recruit| &recruit.peer)
    }

    pub fn hear(&mut self, now: &Now, answer: &Datagram) {
        self.knows_the_network = true;
        let is_news =
            |recruit: &&mut Recruit| recruit.peer.elector == answer.from && answer.serial >= recruit.heard;
        if answer.serial > now.at {
            return;
        }
        let Some(recruit) = self.all.iter_mut().find(is_news) else {
            return;
        };
        recruit.heard = answer.serial;
        recruit.has_promised = answer.kind == DatagramKind::Promise;
        recruit.unanswered = recruit.pinged.filter(|&pinged| pinged > answer.serial);
        if answer.kind == DatagramKind::Resignation {
            // That listing is of no more use, so it has to go before there can be another.
            recruit.is_wanted = false;
            recruit.barred_until = Moment::NEVER;
        }
    }

    pub fn requests(&mut self, situation: &Situation<'_>, settings: &Deputies) -> Vec<DeputyRequest> {
        let now = situation.now;
        let config = situation.config();
        if !situation.has_term() {
            self.all.clear();
            self.taken = Default::default();
            return Vec::new();
        }
        self.take_offer(situation, settings);
        let mut requests = Vec::from_iter(self.warn(now, config));
        let forget_after = config.timing.lease_duration() * FORGET_AFTER;
        self.all.retain(|recruit| {
            now.at < recruit.heard + forget_after || situation.counts_on(recruit.peer.elector)
        });

        let lasts = settings.promise_lasts(&config.timing);
        // Where the lease is many times the renew deadline, a promise lasts for only a small part of the failover.
        let often = (settings.failover / 10).min(lasts / 6);
        self.choose(situation, lasts, often);
        for recruit in &mut self.all {
            let is_needed = recruit.is_wanted || situation.counts_on(recruit.peer.elector);
            let every = if is_needed { often } else { settings.failover };
            if recruit.pinged.is_none_or(|pinged| now.reached_or_wake(pinged + every)) {
                recruit.pinged = Some(now.at);
                recruit.unanswered.get_or_insert(now.at);
                requests.push(DeputyRequest::Ping(recruit.peer.clone()));
            }
        }
        requests
    }

    fn take_offer(&mut self, situation: &Situation<'_>, settings: &Deputies) {
        let offer =
            situation.objects()[0].record().and_then(Record::live_offer).map(|offer| Offer::clone(offer));
        let is_new = std::mem::replace(&mut self.taken, offer.clone()) != offer;
        let Some(Offer { peer, .. }) =
            offer.filter(|offer| is_new && !offer.peer.shares_node_with(&settings.us))
        else {
            return;
        };
        if self.all.len() == MOST_RECRUITS {
            let spare = self
                .all
                .iter()
                .filter(|recruit| !recruit.is_wanted && !situation.counts_on(recruit.peer.elector));
            let stalest = spare.min_by_key(|recruit| recruit.heard).map(|recruit| recruit.peer.elector);
            self.all.retain(|recruit| Some(recruit.peer.elector) != stalest);
        }
        if !self.peers().any(|known| known.elector == peer.elector) {
            let heard = situation.now.at;
            let barred_until = Moment::default();
            let pinged = None;
            let unanswered = None;
            self.all.push(Recruit {
                peer,
                is_wanted: false,
                pinged,
                heard,
                has_promised: false,
                unanswered,
                barred_until,
            });
        }
    }

    /// A promise `lasts` so long. A deputy is dismissed when half of that has passed, which leaves the other half for the write.
    fn choose(&mut self, situation: &Situation<'_>, lasts: Duration, often: Duration) {
        let now = situation.now;
        let lease = &situation.objects()[0];
        let roster = lease.claim().and_then(|claim| claim.roster.as_ref());
        let is_listed =
            |recruit: &Recruit| roster.is_some_and(|roster| roster.listing(recruit.peer.elector).is_some());
        for recruit in &mut self.all {
            // If we were paused ourselves, it first gets a moment to answer.
            let is_silent =
                |since: Moment| now.reached_or_wake((recruit.heard + lasts / 2).max(since + often / 2));
            if recruit.is_wanted && recruit.unanswered.is_some_and(is_silent) {
                recruit.is_wanted = false;
                recruit.barred_until = now.at + situation.config().timing.lease_duration();
            } else if recruit.barred_until == Moment::NEVER && !situation.counts_on(recruit.peer.elector) {
                recruit.barred_until = now.at;
            }
        }
        for index in 0..self.all.len() {
            let recruit = &self.all[index];
            let answers = recruit.has_promised && now.at < recruit.heard + lasts / 4;
            // One that comes back before its dismissal has landed stays. Nobody is added while a write is in doubt, since the
            // term would then rest on the new deputy as well as on the old ones.
            let stays = is_listed(recruit) && recruit.barred_until != Moment::NEVER;
            let may_join = now.at >= recruit.barred_until && !lease.has_unconfirmed_claim();
            let has_room = self.all.iter().filter(|recruit| recruit.is_wanted).count() < MOST_DEPUTIES;
            self.all[index].is_wanted |= answers && has_room && (stays || may_join);
        }
    }

    fn warn(&mut self, now: &Now, config: &Config) -> Option<DeputyRequest> {
        if self.knows_the_network {
            return None;
        }
        let first = self.all.first()?;
        let lease = config.timing.lease_duration();
        if !now.reached_or_wake(first.heard + lease) {
            return None;
        }
        self.knows_the_network = true;
        let Peer { identity, address, .. } = &first.peer;
        Some(DeputyRequest::Warn(format!(
            "{identity:?} has offered to be a deputy, but no answer has come from {address} in {lease:?}, so we lead \
                 without deputies: allow UDP port {} between the replicas, in any NetworkPolicy too",
            address.port()
        )))
    }
}
