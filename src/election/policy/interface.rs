//! What a policy is shown, and what it may ask for.

use crate::Error;
use crate::election::io::{Id, Reply};
use crate::election::net::{Outbox, View};
use crate::election::now::Now;
use crate::election::safety::{Kernel, Object};
use crate::format::record::{Claim, Remark};
use crate::time::Moment;

pub struct Scene<'a> {
    pub now: &'a Now,
    pub kernel: &'a Kernel,
    /// Whether we would take the lock if it were open.
    pub campaigning: bool,
    /// We have just lost the lock to a rival, and leave holders alone for a while.
    pub beaten: bool,
}

#[cfg_attr(not(feature = "coordinated"), expect(dead_code))]
pub enum Notice<'a> {
    /// The claim in an object has changed.
    Changed { object: usize, old: Option<&'a Claim>, new: Option<&'a Claim> },
    /// A request for the lock, sent at that time, was answered.
    Answered(&'a Reply, Moment),
    /// The reply to a request that the policy may have sent itself.
    Reply(Id, &'a Reply),
    /// What the user's rule says of a key. None if it could not be run.
    Ranked { key: &'a str, outranked: Option<bool> },
}

/// What a policy has yet to take back from the server.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum Chore {
    None,
    /// A shutdown waits for it, for a while.
    BeforeFinishing,
    /// So does a release.
    BeforeReleasing,
}

#[expect(unused_variables, reason = "the defaults ask for nothing")]
pub trait Policy: Send {
    /// Whether to claim this object. We claim the lock while each of its objects is wanted.
    fn wants(&self, scene: &Scene<'_>, index: usize) -> bool {
        false
    }

    /// Whether we mean to have the lock from this object's live holder, so that a failed write matters.
    fn contests(&self, scene: &Scene<'_>, index: usize) -> bool {
        false
    }

    /// Whether we should make way for another, going by this object.
    fn yields(&self, scene: &Scene<'_>, object: &Object) -> bool {
        false
    }

    /// Sends any requests of its own, and gives the remarks that it wants beside the claims in objects.
    /// It is asked again until it no longer wants them.
    fn act(&mut self, scene: &Scene<'_>, out: &mut Outbox) -> Vec<(usize, Remark)> {
        Vec::new()
    }

    /// Ends the elector, if that was there only for this policy's sake.
    fn verdict(&self) -> Option<Result<(), Error>> {
        None
    }

    /// An error ends the election.
    fn notice(&mut self, now: &Now, notice: &Notice<'_>, out: &mut Outbox) -> Result<(), Error> {
        Ok(())
    }

    fn chore(&self, scene: &Scene<'_>) -> Chore {
        Chore::None
    }

    /// The time to write into records, if our own wall clock will not do.
    fn wall_clock(&self, now: &Now) -> Option<i64> {
        None
    }

    /// Of an object of its own on the server.
    fn view(&self) -> Option<&View> {
        None
    }

    fn view_mut(&mut self) -> Option<&mut View> {
        None
    }
}
