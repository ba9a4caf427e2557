//! What a machine keeps about the electors that it exchanges datagrams with.

use crate::election::policy::deputies::{Dismissal, Recruits, Volunteer};
use crate::format::roster::Peer;
use crate::time::Moment;

#[derive(Default)]
pub struct Peers {
    pub recruits: Recruits,
    pub volunteer: Volunteer,
    /// The record lists a deputy that we want to drop, so a claim is due.
    pub dismissal: Option<Dismissal>,
    /// Our shutdown is waiting until the long lease no longer depends on us.
    pub is_staying: bool,
    /// Those whose datagrams are let in.
    pub trusted: Vec<Peer>,
    /// When the claim was sent that we last reported as a renewal.
    pub renewed: Moment,
}
