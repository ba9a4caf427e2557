//! Who holds one object of the lock, and until when. Each object is judged by its own record alone.

use std::sync::Arc;
use std::time::Duration;

use crate::election::{Config, Mode, Now};
use crate::format::record::{Claim, Record, Stored};
use crate::time::Moment;

/// A claim that is forgotten and then turns up is taken for a stranger's, and waited out.
const REMEMBERED_CLAIMS: usize = 32;

#[derive(Clone, Debug, Default)]
pub struct KnownObject {
    /// As last observed, which may be out of date.
    pub(super) stored: Option<Stored>,
    pub(super) owner: Owner,
    /// Our claims that may yet turn up as its next version.
    pub(super) unconfirmed: Vec<Unconfirmed>,
    pub(super) embargo: Embargo,
    /// The holder needs our promises, or has ended. So it cannot work for long once we stop promising.
    pub(super) can_end_early: bool,
}

#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub enum Owner {
    #[default]
    Unknown,
    /// It has been free, or absent, since then.
    Nobody { since: Moment },
    /// Its holder may be at work until then, unless the record changes first.
    Theirs { until: Moment },
    /// We left our record to expire, and wait it out like anyone else.
    Abandoned { until: Moment },
    /// The record bears our identity, and we may claim it at once. Either an earlier process with our identity left it
    /// and the option `reclaim` is on, or the server has appointed us in coordinated election.
    Granted,
    /// We wrote it.
    Ours(Own),
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Own {
    pub(super) serial: u64,
    pub sent: Moment,
    /// Until then nobody can have taken the lock from us.
    pub(super) until: Moment,
    /// The first version seen bearing the write.
    pub(super) version: u64,
    /// We have permitted its release, which may have landed without our knowing.
    pub(super) is_given_up: bool,
}

/// The time for which a holder who is no longer in the record may still be at work. Meanwhile we
/// begin no term, release nothing, and state that holder's duration if it is longer than ours.
#[derive(Clone, Copy, Debug, Default)]
pub(super) struct Embargo {
    pub until: Moment,
    pub seconds: Option<u32>,
    pub of_long_claim: Option<VanishedLeader>,
}

/// A leader whose claim with the long lease has vanished.
#[derive(Clone, Copy, Debug)]
pub(super) struct VanishedLeader {
    pub elector: u64,
    /// The serial number of that claim.
    pub serial: u64,
    /// Until when the embargo would last without that claim.
    pub others_until: Moment,
}

#[derive(Clone, Debug)]
pub(super) struct Unconfirmed {
    pub claim: Arc<Claim>,
    pub serial: u64,
    pub sent: Moment,
    /// The version that it was to replace.
    pub over: Option<u64>,
    /// Until when the holder of that version may be at work.
    pub displaced_until: Moment,
}

impl KnownObject {
    pub fn owner(&self) -> Owner {
        self.owner
    }

    pub fn stored(&self) -> Option<&Stored> {
        self.stored.as_ref()
    }

    pub fn record(&self) -> Option<&Record> {
        self.stored().map(Stored::record)
    }

    pub fn claim(&self) -> Option<&Claim> {
        self.record().map(|record| &*record.claim)
    }

    pub fn own(&self) -> Option<Own> {
        if let Owner::Ours(own) = self.owner { Some(own) } else { None }
    }

    /// When the holder's lease runs out, if we would have to wait for that.
    pub fn held_until(&self) -> Option<Moment> {
        if let Owner::Theirs { until } | Owner::Abandoned { until } = self.owner { Some(until) } else { None }
    }

    pub fn is_held(&self, now: &Now) -> bool {
        self.held_until().is_some_and(|until| !now.reached_or_wake(until))
    }

    /// Whether a claim would disturb nobody: it is ours or expired, or has been free or absent for long enough.
    pub fn is_open(&self, now: &Now) -> bool {
        match self.owner {
            Owner::Unknown => false,
            Owner::Nobody { .. } => self.embargo_is_over(now),
            // A claim of ours would only sit out the embargo, and keep out a replica that need not wait as long.
            Owner::Theirs { .. } => !self.is_held(now) && self.embargo_is_over(now),
            _ => !self.is_held(now),
        }
    }

    pub fn embargo_is_over(&self, now: &Now) -> bool {
        now.reached_or_wake(self.embargo.until)
    }

    /// Whether we may take it before its stated duration is over: as a deputy, or as the holder's own restart.
    pub fn can_end_early(&self) -> bool {
        self.can_end_early && matches!(self.owner, Owner::Theirs { .. })
    }

    pub fn embargo_ends(&self) -> Moment {
        self.embargo.until
    }

    pub fn has_unconfirmed_claim(&self) -> bool {
        !self.unconfirmed.is_empty()
    }

    /// Whether `new` is an earlier state than the one that we know, as after a restore of etcd. An edit or a backup tool may
    /// have given it a new version since. The version that its claim was written over still shows its age.
    pub fn would_go_back(&self, new: Option<&Stored>) -> bool {
        let (Some(old), Some(new)) = (&self.stored, new) else { return false };
        // A claim that has come from another cluster names a version which does not compare with ours.
        let old_replaces = old.record.claim.replaces.filter(|&replaces| replaces < old.version);
        let is_earlier_claim =
            new.record.claim.replaces.is_some_and(|replaces| Some(replaces) < old_replaces);
        new.version < old.version || is_earlier_claim
    }

    pub(super) fn observe(&mut self, now: Moment, stored: Option<Stored>, config: &Config) {
        let has_gone_back = self.would_go_back(stored.as_ref());
        // A write can only become the very next version, so these have all landed or never will.
        let unconfirmed = std::mem::take(&mut self.unconfirmed);
        let before = std::mem::replace(&mut self.stored, stored.clone());
        let old = before.as_ref().map(|before| &*before.record.claim);
        if has_gone_back && let Some(old) = old {
            // Guarantee 6: that is no release. The holder does not know of it yet, just as after a deletion.
            self.wait_out_vanished(now, old, config);
        }
        if let Some(stored) = &stored {
            self.shorten_embargo(now, &stored.record.claim, config);
        }
        self.owner = match (&stored, old) {
            // Our claim may still be there, but what we remember of its versions is no longer true.
            (Some(stored), _) if has_gone_back => self.judge(now, old, &stored.record.claim, config),
            // Guarantee 3: an edit to labels or data is no sign of life, and does not restart the wait. Any change
            // to the claim does, or we would take the lock from a holder that has just renewed.
            (Some(stored), Some(old)) if *stored.record.claim == *old => self.owner,
            (Some(stored), _) => match self.recognise(now, stored, &unconfirmed, config) {
                Some(own) => Owner::Ours(own),
                None => self.judge(now, old, &stored.record.claim, config),
            },
            (None, Some(old)) => self.wait_out_vanished(now, old, config),
            (None, None) => Owner::Nobody { since: now },
        };
    }

    /// Guarantee 4: a record is ours if it is, mark and all, one that we sent. Going by the name, two Pods with one
    /// identity would both lead. The term counts from when the write was sent. If the reply took 6 s and we counted
    /// from the reply, our 10 s term would end 16 s after the write landed. A rival waits only 15 s.
    fn recognise(
        &mut self,
        now: Moment,
        stored: &Stored,
        unconfirmed: &[Unconfirmed],
        config: &Config,
    ) -> Option<Own> {
        // On a custom lock whose version did not rise, there would be no token to give.
        let landed =
            |ours: &&Unconfirmed| ours.claim == stored.record.claim && ours.over < Some(stored.version);
        let ours = unconfirmed.iter().find(landed)?;
        if ours.displaced_until > now {
            self.impose(ours.displaced_until, ours.claim.seconds);
        }
        let until = ours.sent + config.timing.renew_deadline();
        Some(Own { serial: ours.serial, sent: ours.sent, version: stored.version, until, is_given_up: false })
    }

    /// Whose a record is that we did not write. `self.owner` is still that of `old`.
    fn judge(&mut self, now: Moment, old: Option<&Claim>, new: &Claim, config: &Config) -> Owner {
        // Each write of an elector has a mark of its own. So this is an elector's claim that no elector has replaced.
        let edited = old.filter(|old| old.is_an_electors() && (new.mark.is_none() || new.mark == old.mark));
        if new.is_free() {
            return self.judge_free(now, edited, new, config);
        }
        if let (Some(old), Some(until)) = (edited, self.held_until()) {
            // Someone may have shortened the duration. The holder still counts on the one that it wrote.
            self.impose(until, old.seconds);
        }
        let granted = if self.owner == Owner::Unknown {
            // Our predecessor may have displaced a live holder and then crashed. Its embargo died with it, so if
            // we reclaimed its record, we would begin beside that holder.
            config.reclaim && !new.waiting
        } else {
            is_appointment(old, new, config)
        };
        if granted && let Some(until) = self.held_until() {
            // The server went by wall clocks. If one has jumped, the holder that we saw renew is still at work.
            self.impose(until, old.and_then(|old| old.seconds));
        }
        if granted && new.holder == config.identity {
            Owner::Granted
        } else {
            Owner::Theirs { until: now + lasts(new, config) }
        }
    }

    /// Guarantee 6: a free record lets us in at once, unless someone has cleared the holder of an elector's claim.
    fn judge_free(&mut self, now: Moment, edited: Option<&Claim>, new: &Claim, config: &Config) -> Owner {
        if let Some(old) = edited {
            return self.wait_out_vanished(now, old, config);
        }
        // We may not have seen that claim, but it has left its mark.
        if new.mark.is_some() && !new.is_an_electors_release() {
            return self.wait_out_vanished(now, new, config);
        }
        Owner::Nobody { since: now }
    }

    /// Guarantee 6: a holder that is cut off does not know that its claim was deleted or cleared, and would work on
    /// beside us if we claimed the lock at once. Even a record of ours may have changed hands unseen, once it has run out
    /// or we have sent its release.
    fn wait_out_vanished(&mut self, now: Moment, old: &Claim, config: &Config) -> Owner {
        let was_ours = self.own().is_some_and(|own| !own.is_given_up && now < own.until);
        if was_ours {
            return Owner::Nobody { since: now };
        }
        let mut lease = lasts(old, config);
        let mut seconds = old.seconds;
        // A deputy promises that holder nothing more, so the holder stops within its usual lease.
        if let Some(roster) = old.roster.as_ref().filter(|_| self.can_end_early) {
            lease = roster.lease();
            seconds = Some(roster.lease_seconds());
        }
        let others_until = self.embargo.until;
        self.impose(now + lease.max(config.timing.lease_duration()), seconds);
        if let Some(roster) = old.roster.as_ref().filter(|roster| lease > roster.lease())
            && let Some(serial) = old.serial().and_then(|serial| serial.parse().ok())
            && self.embargo.until > others_until
        {
            self.embargo.of_long_claim =
                Some(VanishedLeader { elector: roster.leader.elector, serial, others_until });
        }
        Owner::Nobody { since: now }
    }

    /// A leader that has begun a later tenure knows that its vanished claim is gone. So it no longer counts on the long
    /// lease, and nor need we. Otherwise we could not take over from it for minutes after a deletion.
    fn shorten_embargo(&mut self, now: Moment, new: &Claim, config: &Config) {
        let Some(vanished) = self.embargo.of_long_claim else { return };
        let Some(roster) = new.roster.as_ref().filter(|roster| roster.leader.elector == vanished.elector)
        else {
            return;
        };
        let first_serial =
            new.tenure.as_ref().and_then(|tenure| tenure.rsplit('-').next()?.parse::<u64>().ok());
        if first_serial > Some(vanished.serial) {
            let usual_wait = roster.lease().max(config.timing.lease_duration());
            self.embargo.until = self.embargo.until.min(vanished.others_until.max(now + usual_wait));
            self.embargo.of_long_claim = None;
        }
    }

    /// Completes a claim so that it stands in for any holder that it displaces, and remembers it. Say that we
    /// displace a holder with a lease of 60 s and then crash. If our record stated our own 15 s, a third would begin
    /// after those, while that holder still works.
    pub(super) fn stake(&mut self, now: Moment, serial: u64, mut claim: Claim) -> Arc<Claim> {
        let displaced_until = self.held_until().unwrap_or_default();
        let seconds = self.claim().and_then(|old| old.seconds);
        let displaced = Embargo { until: displaced_until, seconds, of_long_claim: None };
        for embargo in [displaced, self.embargo] {
            if embargo.until > now {
                claim.seconds = claim.seconds.max(embargo.seconds);
                claim.waiting = true;
            }
        }
        if self.unconfirmed.len() == REMEMBERED_CLAIMS {
            // We forget a claim from the middle, which is the least likely to land. A slow server will apply the
            // oldest, and a server that has recovered from an outage will apply the newest.
            self.unconfirmed.remove(REMEMBERED_CLAIMS / 2);
        }
        let claim = Arc::new(claim);
        let over = self.stored().map(Stored::version);
        self.unconfirmed.push(Unconfirmed { claim: claim.clone(), serial, sent: now, over, displaced_until });
        claim
    }

    pub(super) fn abandon(&mut self, now: Moment, config: &Config) {
        self.unconfirmed.clear();
        if let (Owner::Ours(_), Some(claim)) = (self.owner, self.claim()) {
            self.owner = Owner::Abandoned { until: now + lasts(claim, config) };
        }
    }

    fn impose(&mut self, until: Moment, seconds: Option<u32>) {
        if until > self.embargo.until {
            self.embargo = Embargo { until, seconds, of_long_claim: None };
        } else if let Some(vanished) = &mut self.embargo.of_long_claim {
            vanished.others_until = vanished.others_until.max(until);
        }
    }
}

/// Guarantee 3: how long a claim must stand unchanged before its holder has expired. It is the holder's own
/// duration: one with a lease of 60 s works for 40 s without a renewal, far past our 15 s.
pub fn lasts(claim: &Claim, config: &Config) -> Duration {
    match claim.seconds {
        Some(seconds) if !claim.unreadable => Duration::from_secs(seconds.into()),
        _ => config.timing.lease_duration(),
    }
}

/// Whether the server wrote this record. One with a mark is an elector's, and one that continues a tenure is a renewal,
/// such as client-go's. If we took either for our appointment, we would begin beside a twin that has our name.
fn is_appointment(old: Option<&Claim>, new: &Claim, config: &Config) -> bool {
    let goes_on = old.is_some_and(|old| old.holder == new.holder && old.acquired == new.acquired);
    config.mode == Mode::Coordinated && new.mark.is_none() && !goes_on
}
