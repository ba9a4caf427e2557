//! What the kernel allows. Nothing outside it can make one of these, so nothing else can write to the
//! lock, delete a Lease, promise anything to a leader, or begin or extend a term.

use crate::format::record::{Record, Stored};
use crate::time::Moment;

/// One compare-and-swap: a claim, a release, or a remark beside an unchanged claim.
#[derive(Clone, Debug)]
pub struct Write {
    pub(super) object: usize,
    pub(super) previous: Option<Stored>,
    pub(super) record: Record,
}

/// The deletion of a member's Lease, if it is still at this version.
#[derive(Clone, Copy, Debug)]
pub struct Removal {
    pub(super) member: u64,
    pub(super) version: u64,
}

#[derive(Debug)]
pub struct Begin {
    pub(super) token: u64,
    pub(super) until: Moment,
}

#[derive(Debug)]
pub struct Extension {
    /// The version of our renewal on which this extension rests.
    pub(super) version: u64,
    pub(super) until: Moment,
}

impl Write {
    pub fn object(&self) -> usize {
        self.object
    }

    pub fn previous(&self) -> Option<&Stored> {
        self.previous.as_ref()
    }

    pub fn record(&self) -> &Record {
        &self.record
    }
}

impl Removal {
    pub fn member(&self) -> u64 {
        self.member
    }

    pub fn version(&self) -> u64 {
        self.version
    }
}

impl Begin {
    pub fn token(&self) -> u64 {
        self.token
    }

    pub fn until(&self) -> Moment {
        self.until
    }

    #[cfg(test)]
    pub fn forged(token: u64, until: Moment) -> Self {
        Self { token, until }
    }
}

impl Extension {
    pub fn until(&self) -> Moment {
        self.until
    }

    #[cfg(test)]
    pub fn forged(until: Moment) -> Self {
        Self { version: 0, until }
    }
}

/// A datagram that may be signed and sent.
#[derive(Clone, Copy, Debug)]
pub struct Dispatch {
    pub(super) address: std::net::SocketAddr,
    pub(super) datagram: crate::format::datagram::Datagram,
}

impl Dispatch {
    pub fn parts(self) -> (std::net::SocketAddr, crate::format::datagram::Datagram) {
        (self.address, self.datagram)
    }
}
