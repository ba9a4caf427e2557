//! Where a group's Leases are kept.

use std::sync::Arc;

use crate::Error;
use crate::election::group::Update;
use crate::format::share::Name;
use crate::lock::{Call, Lock, Stored};

pub trait Store: Send + Sync {
    /// To read and write, but not to watch.
    fn lease(&self, name: Name) -> Arc<dyn Lock>;

    /// Deletes a member's Lease, if it has not changed.
    fn remove(&self, call: &Call, member: u64, stored: &Stored) -> Result<(), Error>;

    /// Reports all the Leases and then every change, in order, until the call ends.
    fn follow(&self, call: &Call, report: &mut dyn FnMut(Update)) -> Result<(), Error>;
}
