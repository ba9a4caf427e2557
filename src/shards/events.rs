//! A group's events.

use crate::runtime::Events;
use crate::{Error, Leader, StopReason, Token};

/// What [`Handle::subscribe`](super::Handle::subscribe) delivers.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub enum Event {
    /// A shard's term began. Pass both to [`Handle::term`](super::Handle::term) to hold it.
    #[non_exhaustive]
    Gained {
        /// From 0 to one less than the count.
        shard: usize,
        /// The term's fencing token.
        token: Token,
    },
    /// The term ended. One follows each `Gained`.
    #[non_exhaustive]
    Lost {
        /// The shard that it was of.
        shard: usize,
        /// The token that it had.
        token: Token,
        /// Why it ended.
        reason: StopReason,
    },
    /// Requests keep failing, or are so slow that our shards are at risk. The member goes on trying.
    #[non_exhaustive]
    Degraded {
        /// The cause and its remedy.
        error: Error,
    },
    /// Requests succeed again.
    Recovered,
    /// Ignore it: nothing has happened. It serves as [an elector's `Ping`](crate::Event::Ping) does.
    Ping,
}

impl Events for Event {
    /// There is room for every shard of the largest group to come and go.
    const BACKLOG: usize = 8192;
    const PING: Self = Self::Ping;

    fn began(shard: usize, token: Token) -> Self {
        Self::Gained { shard, token }
    }

    fn ended(shard: usize, token: Token, reason: StopReason) -> Self {
        Self::Lost { shard, token, reason }
    }

    fn fault(error: Option<&Error>) -> Self {
        error.map_or(Self::Recovered, |error| Self::Degraded { error: error.clone() })
    }

    fn leader(_: Option<&Leader>) -> Option<Self> {
        None
    }
}
