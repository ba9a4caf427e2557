//! An elector's events.

use crate::runtime::Events;
use crate::{Error, Leader, StopReason, Token};

/// What [`Handle::subscribe`](super::Handle::subscribe) delivers. These are not Kubernetes Events, which a
/// [`Recorder`](crate::Recorder) writes.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub enum Event {
    /// A term began. Pass the token to [`Handle::term`](super::Handle::term) to hold it.
    #[non_exhaustive]
    Started {
        /// The term's fencing token.
        token: Token,
    },
    /// The term ended. One follows each `Started`.
    #[non_exhaustive]
    Stopped {
        /// The token that the term had.
        token: Token,
        /// Why it ended.
        reason: StopReason,
    },
    /// The lock has a new holder, who may be us, or its holder has a new address.
    #[non_exhaustive]
    NewLeader {
        /// The holder's identity.
        identity: String,
        /// What it advertises: see [`Leader::address`].
        address: Option<String>,
        /// Whether it is this very elector.
        is_us: bool,
    },
    /// The holder released the lock, or expired.
    NoLeader,
    /// Requests keep failing, or are so slow that the term is at risk. The elector goes on trying.
    #[non_exhaustive]
    Degraded {
        /// The cause and its remedy.
        error: Error,
    },
    /// Requests succeed again.
    Recovered,
    /// Ignore it: nothing has happened. After hundreds of calls of `subscribe`, the elector sends this to find out
    /// which receivers have been dropped.
    Ping,
}

impl Events for Event {
    const BACKLOG: usize = 1024;
    const PING: Self = Self::Ping;

    fn began(_: usize, token: Token) -> Self {
        Self::Started { token }
    }

    fn ended(_: usize, token: Token, reason: StopReason) -> Self {
        Self::Stopped { token, reason }
    }

    fn fault(error: Option<&Error>) -> Self {
        error.map_or(Self::Recovered, |error| Self::Degraded { error: error.clone() })
    }

    fn leader(leader: Option<&Leader>) -> Option<Self> {
        let Some(Leader { identity, address, is_us }) = leader.cloned() else { return Some(Self::NoLeader) };
        Some(Self::NewLeader { identity, address, is_us })
    }
}
