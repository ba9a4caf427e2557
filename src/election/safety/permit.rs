//! What the kernel allows. Nothing outside it can make one of these, so nothing else can write to the
//! lock, or begin or extend a term.

use crate::format::record::{Record, Stored};
use crate::time::Moment;

/// One compare-and-swap: a claim, a release, or a remark beside an unchanged claim.
#[derive(Clone, Debug)]
pub struct Write {
    pub(super) object: usize,
    pub(super) previous: Option<Stored>,
    pub(super) record: Record,
}

#[derive(Debug)]
pub struct Begin {
    pub(super) token: u64,
    pub(super) until: Moment,
}

#[derive(Debug)]
pub struct Extension {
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
        Self { until }
    }
}
