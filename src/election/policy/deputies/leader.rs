//! The leader's side: it pings those who have offered, lists the first two that answer, and dismisses those that are of
//! no more use.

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
    /// When our latest claim to land was sent.
    latest_claim: Moment,
    /// When we saw our two latest claims land, the earlier first. After an outage that is long after they were sent, and
    /// a deputy can have seen them no sooner.
    landed: [Moment; 2],
}

/// Why the record lists a deputy that we no longer want.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Dismissal {
    /// It still answers, or has resigned.
    Unhurried,
    /// It is silent, so the term runs out unless the dismissal lands.
    Urgent,
}

struct Recruit {
    peer: Peer,
    is_wanted: bool,
    pinged: Option<Moment>,
    /// When the latest ping that it answered was sent. At first, when it offered.
    heard: Moment,
    answer: Option<DatagramKind>,
    /// When and why we last stopped wanting it.
    dropped: Option<(Moment, Dismissal)>,
    /// When the first ping after that was sent.
    unanswered: Option<Moment>,
    /// After a dismissal it is left out until then, or a lossy link would cost a write every few seconds.
    barred_until: Moment,
}

impl Recruits {
    /// Whom the next claim should list.
    ///
    /// The claim that drops the last deputy states the usual lease, or a crash just after it would leave the long lease
    /// with nobody to end it. But in an outage, that claim would end the term after a renew deadline. So we keep the
    /// deputy listed until we think that writes land. Unless it is urgent, we prove that with a renewal first.
    pub fn next_list(&self, situation: &Situation<'_>) -> Vec<Peer> {
        let wanted = self.wanted();
        let lease = &situation.objects()[0];
        let Some((dropped, dismissal)) = self.dismissal(situation).filter(|_| wanted.is_empty()) else {
            return wanted;
        };
        let has_renewed = lease.own().is_some_and(|own| own.sent >= dropped);
        if !lease.has_unconfirmed_claim() && (has_renewed || dismissal == Dismissal::Urgent) {
            return wanted;
        }
        let roster = lease.claim().and_then(|claim| claim.roster.as_ref());
        roster.iter().flat_map(|roster| &roster.listed).map(|listing| listing.deputy.clone()).collect()
    }

    /// The most urgent that has not landed yet.
    pub fn dismissal(&self, situation: &Situation<'_>) -> Option<(Moment, Dismissal)> {
        let roster = situation.objects()[0].claim()?.roster.as_ref()?;
        let unwanted = self.all.iter().filter(|recruit| !recruit.is_wanted);
        let listed = unwanted.filter(|recruit| roster.listing(recruit.peer.elector).is_some());
        listed.filter_map(|recruit| recruit.dropped).max_by_key(|&(_, dismissal)| dismissal)
    }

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
        recruit.answer = Some(answer.kind);
        recruit.unanswered = recruit.pinged.filter(|&pinged| pinged > answer.serial);
        if recruit.is_wanted && matches!(answer.kind, DatagramKind::Leaving | DatagramKind::Resignation) {
            recruit.drop_at(now.at, Dismissal::Unhurried);
        }
        if answer.kind == DatagramKind::Resignation {
            // That listing is of no more use, so it has to go before there can be another.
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
        if let Some(own) = situation.objects()[0].own().filter(|own| own.sent > self.latest_claim) {
            self.latest_claim = own.sent;
            self.landed = [self.landed[1], now.at];
        }
        self.take_offer(situation, settings);
        let mut requests = Vec::from_iter(self.warn(now, config, settings));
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
            self.all.push(Recruit {
                peer,
                is_wanted: false,
                pinged: None,
                heard: situation.now.at,
                answer: None,
                dropped: None,
                unanswered: None,
                barred_until: Moment::default(),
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
        let timing = situation.config().timing;
        // After an outage, a deputy gets until our second renewal to find the server again.
        let [earlier, latest] = self.landed;
        let longest_gap = (latest - earlier).max(now.at - latest);
        let do_renewals_land = longest_gap < timing.lease_duration() && !lease.has_unconfirmed_claim();
        for recruit in &mut self.all {
            // If we were paused ourselves, it first gets a moment to answer.
            let is_silent =
                |since: Moment| now.reached_or_wake((recruit.heard + lasts / 2).max(since + often / 2));
            let has_resigned = recruit.barred_until == Moment::NEVER;
            let is_needed = recruit.is_wanted || (is_listed(recruit) && !has_resigned);
            let is_silent = is_needed && recruit.unanswered.is_some_and(is_silent);
            // It could not take the lock if we died.
            let is_cut_off = recruit.answer == Some(DatagramKind::Blind)
                && do_renewals_land
                && recruit.heard > latest + timing.patience() * 2;
            if is_silent || (recruit.is_wanted && is_cut_off) {
                recruit.drop_at(now.at, if is_silent { Dismissal::Urgent } else { Dismissal::Unhurried });
                recruit.barred_until = now.at + timing.lease_duration();
            } else if recruit.barred_until == Moment::NEVER && !situation.counts_on(recruit.peer.elector) {
                recruit.barred_until = now.at;
            }
        }
        for index in 0..self.all.len() {
            let recruit = &self.all[index];
            let is_urgent = recruit.dropped.is_some_and(|(_, dismissal)| dismissal == Dismissal::Urgent);
            // In an outage every deputy is blind.
            let is_back = is_urgent && is_listed(recruit) && recruit.answer == Some(DatagramKind::Blind);
            let has_promised = recruit.answer == Some(DatagramKind::Promise) || is_back;
            let answers = has_promised && now.at < recruit.heard + lasts / 4;
            // One that comes back before its dismissal has landed stays. Nobody is added while a write is in doubt, since the
            // term would then rest on the new deputy as well as on the old ones.
            let stays = is_listed(recruit) && recruit.barred_until != Moment::NEVER;
            let may_join = now.at >= recruit.barred_until && !lease.has_unconfirmed_claim();
            let has_room = self.all.iter().filter(|recruit| recruit.is_wanted).count() < MOST_DEPUTIES;
            self.all[index].is_wanted |= answers && has_room && (stays || may_join);
        }
    }

    fn warn(&mut self, now: &Now, config: &Config, settings: &Deputies) -> Option<DeputyRequest> {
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
        let ours = settings.us.address;
        let remedy = if ours.is_ipv4() == address.is_ipv4() {
            format!("allow UDP port {} between the replicas, in any NetworkPolicy too", address.port())
        } else {
            format!("we listen at {ours}, so give all replicas addresses of one IP family")
        };
        Some(DeputyRequest::Warn(format!(
            "{identity:?} has offered to be a deputy, but no answer has come from {address} in {lease:?}, so we lead \
             without deputies: {remedy}"
        )))
    }
}

impl Recruit {
    fn drop_at(&mut self, now: Moment, dismissal: Dismissal) {
        self.is_wanted = false;
        self.dropped = Some((now, dismissal));
    }
}
