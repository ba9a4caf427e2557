//! The parts of a member.

use std::sync::Arc;

use super::chores::Chores;
use super::terms::ShardTerms;
use super::vacancies::Vacancies;
use crate::Error;
use crate::election::machine::Machine;
use crate::election::net::{Outbox, Watch};
use crate::election::policy::Cordon;
use crate::election::safety::Snapshot;
use crate::election::waits::Idleness;
use crate::election::{Command, Config, Engine, Id, Now, Orders, Outcome, Target};
use crate::error::Alarm;
use crate::format::share::Share;
use crate::time::Moment;

pub struct Member {
    pub(super) config: Arc<Config>,
    pub(super) id: u64,
    pub(super) count: usize,
    pub(super) cap: usize,
    pub(super) is_rolling: bool,
    /// What a rolling member is waiting for, as we last said it.
    pub(super) waiting_for: Option<String>,
    /// Holds our own Lease. Its work is all of our shards.
    pub(super) machine: Machine,
    /// The watch that the machine has asked for. It is served from our own.
    pub(super) machines_watch: Option<Id>,
    /// As last attached to the machine's claims.
    pub(super) share: Share,
    pub(super) snapshot: Snapshot,
    pub(super) terms: ShardTerms,
    pub(super) vacancies: Vacancies,
    /// On all of the group's Leases.
    pub(super) watch: Watch,
    pub(super) chores: Chores,
    pub(super) out: Outbox,
    pub(super) life: MemberLife,
    pub(super) orders: Orders,
    pub(super) cordon: Cordon,
    /// The membership has ended, and the machine waits for our shards.
    pub(super) is_draining: bool,
    /// When the Lease of a membership that has run out keeps nobody out any more.
    pub(super) expires_at: Moment,
    pub(super) turn: u64,
    /// When the watch last gave an update, or our membership began.
    pub(super) heard: Moment,
    /// When our present membership will have lasted a lease.
    pub(super) settles_at: Moment,
    /// After an outage everyone looks expired, so they get a moment to renew before we take anything.
    pub(super) takes_from: Moment,
    pub(super) machines_fault: Option<Error>,
    pub(super) alarm: Alarm,
    pub(super) idleness: Idleness,
    /// The latest write to our own Lease, and when it was sent.
    pub(super) last_write: Option<(Id, Moment)>,
    pub(super) has_told_of_lock: bool,
    /// Since when the snapshot has been incomplete, and whether we have said so.
    pub(super) incomplete: Option<(Moment, bool)>,
}

pub(super) enum MemberLife {
    Built,
    /// We write nothing before we know that no member has another count. A rolling member stays here until its group
    /// holds the record, and comes back here when another does.
    Looking,
    Joined,
    /// With no error, it is an ordinary shutdown.
    Leaving(Option<Error>),
    /// Our own Lease is done with. A rolling member that is the last to go has yet to release the record.
    Parting {
        result: Result<Outcome, Error>,
        give_up_at: Moment,
    },
    Finished,
}

impl Member {
    /// The id must be random.
    pub fn new(config: Arc<Config>, id: u64, count: usize, cap: usize, is_rolling: bool) -> Self {
        Self {
            id,
            count,
            cap: cap.min(count),
            is_rolling,
            waiting_for: None,
            machine: Machine::new(config.clone(), None, id),
            machines_watch: None,
            share: Share::default(),
            snapshot: Snapshot::new(config.clone(), id),
            terms: ShardTerms::new(&config, count, is_rolling),
            vacancies: Vacancies::new(count, config.timing.patience() * 2),
            watch: Watch::new(Target::Group),
            chores: Chores::default(),
            out: Outbox::new(&config, !id).with_high_ids(),
            life: MemberLife::Built,
            orders: Orders::default(),
            cordon: Cordon::default(),
            is_draining: false,
            expires_at: Moment::NEVER,
            turn: 0,
            heard: Moment::default(),
            settles_at: Moment::NEVER,
            takes_from: Moment::default(),
            machines_fault: None,
            alarm: Alarm::default(),
            idleness: Idleness::default(),
            last_write: None,
            has_told_of_lock: false,
            incomplete: None,
            config,
        }
    }

    pub(super) fn tell_machine(&mut self, now: &Now, command: Command) {
        self.machine.handle(now, command.into());
    }
}
