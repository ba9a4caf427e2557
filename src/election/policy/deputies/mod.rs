//! Whom a leader has as deputies, and when a follower serves as one. The kernel keeps either choice safe.

mod leader;
mod volunteer;

pub use self::leader::{Dismissal, Recruits};
pub use self::volunteer::Volunteer;
use crate::format::datagram::{Datagram, DatagramKind};
use crate::format::roster::{Offer, Peer};

/// All that these two policies can ask for.
pub enum DeputyRequest {
    Ping(Peer),
    Answer {
        ping: Datagram,
        kind: DatagramKind,
    },
    Offer(Offer),
    Vote,
    /// End the holder's long lease for everyone, as soon as it would end for us.
    CutShort,
    Warn(String),
}
