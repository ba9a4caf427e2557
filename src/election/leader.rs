//! Who leads, as far as one elector knows.

use super::config::Config;
use super::safety::{Kernel, Owner};
use crate::format::record::Claim;
use crate::time::Moment;

/// The holder of a lock, from [`Handle::current_leader`](crate::Handle::current_leader), or the owner of a shard.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Leader {
    /// Its name in the record.
    pub identity: String,
    /// What it [advertises](crate::Builder::advertise). Anyone who can write the lock can choose this
    /// text, so check it before you use it as more than text.
    pub address: Option<String>,
    /// Whether it is this very elector. An earlier process or a twin with our identity is not. It
    /// is true while we drain too, so it does not say that we may work.
    pub is_us: bool,
}

/// What an engine knows of who holds what.
#[derive(Default)]
pub struct Overview {
    /// The holder of the lock, and when it expires unless it renews.
    pub leader: Option<(Leader, Moment)>,
    /// How often we have seen another holder write its claim.
    pub signs_of_life: u64,
    pub is_cordoned: bool,
    /// When we last saw a sign of work. None while someone leads, or while every shard has an owner.
    pub idle_since: Option<Moment>,
    /// When the wait ends that we have told of, if we know that.
    pub wait_ends: Option<Moment>,
    pub others: Vec<OtherMember>,
    /// Whom a member of a rolling group is waiting for, in words.
    pub waiting_for: Option<String>,
    /// None unless this elector takes deputies.
    pub ride: Option<RideReport>,
    /// A shutdown is waiting until the long lease no longer depends on this elector. That takes two leases at most.
    pub stays_as_deputy: bool,
}

#[derive(Clone, Copy)]
pub struct RideReport {
    /// How many are listed, and answer.
    pub deputies: usize,
    /// When the term would end if no renewal landed from now on, and the deputies went on answering.
    pub ends: Option<Moment>,
}

/// Another member of our group.
pub struct OtherMember {
    pub leader: Leader,
    /// When it expires unless it renews.
    pub until: Moment,
    pub share: std::sync::Arc<crate::format::share::Share>,
}

impl Overview {
    pub fn live_members(&self, now: Moment) -> impl Iterator<Item = &OtherMember> {
        self.others.iter().filter(move |other| other.until > now)
    }
}

impl Leader {
    pub(crate) fn us(config: &Config) -> Self {
        Self { identity: config.identity.clone(), address: config.address.clone(), is_us: true }
    }

    pub(super) fn other(claim: &Claim, config: &Config) -> Self {
        // It is not us, so our own address is a predecessor's, and would send a client back here.
        let address = claim.address.clone().filter(|_| claim.address != config.address);
        Self { identity: claim.holder.clone(), address, is_us: false }
    }

    /// The holder, and when it expires unless it renews.
    pub(super) fn of(kernel: &Kernel, now: Moment) -> Option<(Self, Moment)> {
        let config = kernel.config();
        if let Some(until) = kernel.term_ends() {
            return Some((Self::us(config), until));
        }
        kernel.objects().iter().find_map(|object| {
            let until = object.held_until().filter(|&until| until > now)?;
            let claim = object.claim().filter(|claim| !claim.unreadable)?;
            let is_us = matches!(object.owner(), Owner::Abandoned { .. });
            Some((Self { is_us, ..Self::other(claim, config) }, until))
        })
    }
}
