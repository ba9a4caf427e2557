//! What a machine keeps about the electors that it exchanges datagrams with.

use crate::election::policy::deputies::{Recruits, Volunteer};
use crate::format::roster::Peer;
use crate::time::Moment;

#[derive(Default)]
pub struct Peers {
    pub recruits: Recruits,
    pub volunteer: Volunteer,
    /// Those whose datagrams are let in.
    pub trusted: Vec<Peer>,
    /// When the claim was sent that we last reported as a renewal.
    pub renewed: Moment,
}
