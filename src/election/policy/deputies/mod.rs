//! Whom a leader has as deputies, and when a follower serves as one. The kernel keeps either choice safe.

mod leader;
mod volunteer;

pub use self::leader::Recruits;
pub use self::volunteer::Volunteer;
use crate::format::datagram::Datagram;
use crate::format::roster::{Offer, Peer};

/// All that these two policies can ask for.
pub enum DeputyRequest {
    Ping(Peer),
    Answer { ping: Datagram, resigns: bool },
    Offer(Offer),
    Warn(String),
}
