//! What an election is set up with.

use std::time::Duration;

use crate::Timing;

#[derive(Clone, Debug)]
pub struct Config {
    pub identity: String,
    pub timing: Timing,
    /// How many objects make up the lock: 1, or 2 for a multi-lock, primary first.
    pub objects: usize,
    pub release_on_shutdown: bool,
    /// When we stop waiting for work that still holds an ended term. With None, we never do.
    pub drain_limit: Option<Duration>,
    pub stop_on_loss: bool,
    pub reclaim: bool,
    /// The lock is private, so there is nobody to keep out or to fence.
    pub alone: bool,
    pub mode: Mode,
    pub priority_key: Option<String>,
    pub address: Option<String>,
    pub deputies: Option<Deputies>,
}

#[derive(Clone, Debug)]
pub struct Deputies {
    pub us: crate::format::roster::Peer,
    /// Names our network namespace and this boot. While both last, only one socket at a time can have our address.
    pub network: Option<String>,
    /// How long a deputy waits for a silent leader.
    pub failover: Duration,
    /// The length of outage that the leader is sure to work through.
    pub ride_out: Duration,
}

#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub enum Mode {
    /// Whoever finds the lock open takes it.
    #[default]
    Race,
    /// The server appoints the holder.
    Coordinated,
    Observe,
}

impl Config {
    /// The longest that a record of ours can keep others out.
    pub fn longest_lease(&self) -> Duration {
        if let Some(deputies) = &self.deputies {
            return Duration::from_secs(deputies.long_lease(&self.timing).into());
        }
        self.timing.lease_duration()
    }
}

#[cfg(test)]
impl Config {
    pub fn plain(identity: &str, timing: Timing) -> Self {
        Self { identity: identity.to_owned(), timing, ..Self::default() }
    }
}

impl Default for Config {
    fn default() -> Self {
        Self {
            identity: String::new(),
            timing: Timing::default(),
            objects: 1,
            release_on_shutdown: true,
            drain_limit: None,
            stop_on_loss: false,
            reclaim: false,
            alone: false,
            mode: Mode::Race,
            priority_key: None,
            address: None,
            deputies: None,
        }
    }
}

impl Deputies {
    /// Whether we listen where the writer of this roster did.
    pub fn is_restart_of(&self, roster: &crate::format::roster::Roster) -> bool {
        let is_same_network = self.network.is_some() && self.network == roster.network;
        is_same_network
            && self.us.address == roster.leader.address
            && self.us.elector != roster.leader.elector
    }
    /// How long a claim with the long lease allows work. One renew deadline is added because an outage may begin just
    /// before a renewal, and one more to recover in.
    pub fn longest_term(&self, timing: &Timing) -> Duration {
        self.ride_out + timing.renew_deadline() * 2
    }

    /// What strangers wait out, in seconds. It has the same margin for drift as the usual lease.
    pub fn long_lease(&self, timing: &Timing) -> u32 {
        timing.seconds_with_drift(self.longest_term(timing))
    }

    /// How long a deputy's promise allows work, again with that margin.
    pub fn promise_lasts(&self, timing: &Timing) -> Duration {
        timing.less_drift(self.failover)
    }
}
