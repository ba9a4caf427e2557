//! Where a group's Leases are kept.

use std::sync::Arc;

use super::{Call, Lock};
use crate::Error;
use crate::election::{GroupChange, Removal};
use crate::format::share::Name;

pub trait GroupStore: Send + Sync {
    /// To read and write, but not to watch.
    fn lease(&self, name: Name) -> Arc<dyn Lock>;

    /// Deletes a member's Lease, if it has not changed.
    fn remove(&self, call: &Call, permit: Removal) -> Result<(), Error>;

    /// Reports all the Leases and then every change, in order, until the call ends.
    fn follow(&self, call: &Call, report: &mut dyn FnMut(GroupChange)) -> Result<(), Error>;
}
