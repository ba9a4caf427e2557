//! What a policy is shown, and what it may ask for.

use std::time::Duration;

use crate::Error;
use crate::election::safety::{Kernel, KnownObject, Service, Stage};
use crate::election::{Config, Now};
use crate::format::record::Stored;
use crate::format::record::{Claim, Remark};
use crate::time::Moment;

/// All that a policy sees. It can change nothing through this.
pub struct Situation<'a> {
    pub now: &'a Now,
    /// Whether we would take the lock if it were open.
    pub campaigning: bool,
    /// The elector is shutting down.
    pub leaving: bool,
    /// We have just lost the lock to a rival, and leave holders alone for a while.
    pub beaten: bool,
    pub candidate: OurCandidate<'a>,
    kernel: &'a Kernel,
}

/// Our LeaseCandidate, in coordinated election.
#[derive(Default)]
pub struct OurCandidate<'a> {
    pub stored: Option<&'a Stored>,
    /// A write may have created it without our knowing.
    pub may_exist: bool,
    pub is_being_written: bool,
    pub can_be_written: bool,
    pub has_failed_write: bool,
}

/// All that a policy can have sent. None of it changes a claim.
pub enum PolicyRequest {
    /// Beside the claim in the object with this index.
    Remark(usize, Remark),
    /// Ask the user's rule whether we outrank this key.
    Rank(String),
    Candidate(CandidateRequest),
}

pub enum CandidateRequest {
    /// Create or renew it, with a time that is later than the server's ping.
    Stand {
        ping: Option<i64>,
    },
    Withdraw,
    /// The write that failed is no longer needed, so that failure is no fault.
    Forgive,
    /// Read it after `quiet` of silence from a live watch, or after `poll` without one.
    Refresh {
        quiet: Duration,
        poll: Duration,
    },
}

/// What a policy has yet to take back from the server.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum LeavingWork {
    None,
    /// A shutdown waits for it, for a while.
    BeforeFinishing,
    /// So does a release.
    BeforeReleasing,
}

#[expect(unused_variables, reason = "the defaults ask for nothing")]
pub trait Policy: Send {
    /// Whether to claim this object. We claim the lock while each of its objects is wanted.
    fn wants(&self, situation: &Situation<'_>, index: usize) -> bool {
        false
    }

    /// Whether we mean to have the lock from this object's live holder, so that a failed write matters.
    fn contests(&self, situation: &Situation<'_>, index: usize) -> bool {
        false
    }

    /// Whether we should make way for another, going by this object.
    fn yields(&self, situation: &Situation<'_>, object: &KnownObject) -> bool {
        false
    }

    /// A write that cannot go at present is dropped, so the policy asks again until it no longer wants it.
    fn requests(&mut self, situation: &Situation<'_>) -> Vec<PolicyRequest> {
        Vec::new()
    }

    /// Ends the elector, if that was there only for this policy's sake.
    fn verdict(&self) -> Option<Result<(), Error>> {
        None
    }

    fn clean_up(&self, situation: &Situation<'_>) -> LeavingWork {
        LeavingWork::None
    }

    /// The object with this index has a new claim. `old` is None if it was absent, or not read yet.
    fn on_claim(&mut self, now: &Now, index: usize, old: Option<&Claim>, new: &Claim) {}

    /// What the user's rule says of a key. None if it could not be run.
    fn on_ranking(&mut self, situation: &Situation<'_>, key: &str, outranked: Option<bool>) {}

    /// A request about our LeaseCandidate, sent at `sent`, was a write that was applied, or has failed. The result
    /// says whether the candidate now exists.
    fn on_candidate_reply(&mut self, sent: Moment, result: Result<bool, &Error>) {}
}

impl<'a> Situation<'a> {
    pub fn new(now: &'a Now, kernel: &'a Kernel, campaigning: bool, beaten: bool) -> Self {
        Self { now, campaigning, leaving: false, beaten, candidate: OurCandidate::default(), kernel }
    }

    pub fn config(&self) -> &'a Config {
        self.kernel.config()
    }

    /// Our random id, as it stands in marks and remarks.
    pub fn id(&self) -> String {
        self.kernel.id()
    }

    pub fn objects(&self) -> &'a [KnownObject] {
        self.kernel.objects()
    }

    pub fn is_following(&self) -> bool {
        matches!(self.kernel.stage(), Stage::Following)
    }

    pub fn is_claiming(&self) -> bool {
        matches!(self.kernel.stage(), Stage::Claiming(_))
    }

    /// Whether we have a term, even one that is draining.
    pub fn has_term(&self) -> bool {
        self.kernel.term_ends().is_some()
    }

    /// Whether our term rests on this elector's promises.
    pub fn counts_on(&self, deputy: u64) -> bool {
        self.kernel.counts_on(deputy)
    }

    /// None unless we are one of the holder's deputies.
    pub fn service(&self) -> Option<Service> {
        self.kernel.service()
    }

    /// Whether we have read the server's clock lately. The kernel permits no first claim without that.
    pub fn knows_the_time(&self) -> bool {
        self.kernel.knows_the_time(self.now)
    }
}
