//! The parts of a machine, and the questions that it asks of its policies.

use std::sync::Arc;

use crate::Error;
use crate::election::net::{Outbox, Reporter, View};
use crate::election::policy::{self, Cordon, LeavingWork, Policy, Situation, Turns};
use crate::election::safety::Kernel;
use crate::election::tokens::Tokens;
use crate::election::waits::Idleness;
use crate::election::{Config, LatestTerm, Mode, Now, Orders, Target};
use crate::time::Moment;

pub struct Machine {
    pub(super) config: Arc<Config>,
    pub(super) kernel: Kernel,
    pub(super) policies: Vec<Box<dyn Policy>>,
    pub(super) turns: Turns,
    pub(super) orders: Orders,
    pub(super) cordon: Cordon,
    pub(super) peers: super::peers::Peers,
    /// One for each object of the lock, and in coordinated election one more for our LeaseCandidate.
    pub(super) views: Vec<View>,
    pub(super) reporter: Reporter,
    pub(super) idleness: Idleness,
    pub(in crate::election) tokens: Tokens,
    pub(super) out: Outbox,
    pub(super) life: Life,
    pub(super) term: LatestTerm,
    /// We released the lock, and nobody has held it since.
    pub(super) released: bool,
    /// The last holder that we have seen, and whether its record has been deleted since.
    pub(super) last_holder: Option<LastHolder>,
    /// How often we have seen another holder write its claim.
    pub(super) signs_of_life: u64,
    /// Our latest write was a remark. If that lands after a shutdown, it has to be taken back.
    pub(super) remarked: bool,
}

pub(super) enum Life {
    Running,
    /// With no error, it is an ordinary shutdown.
    Leaving {
        error: Option<Error>,
        give_up_at: Option<Moment>,
    },
    Finished,
}

/// The last holder that we have seen, for the record of why the lock has moved.
pub(super) struct LastHolder {
    pub identity: String,
    pub is_deleted: bool,
}

impl Machine {
    /// The seed must be random: it is the elector's id.
    pub fn new(config: Arc<Config>, policy: Option<Box<dyn Policy>>, seed: u64) -> Self {
        let mut views: Vec<_> = (0..config.objects).map(Target::Lock).map(View::new).collect();
        if config.mode == Mode::Coordinated {
            views.push(View::new(Target::Candidate));
        }
        Self {
            kernel: Kernel::new(config.clone(), seed),
            policies: policy::of(&config).into_iter().chain(policy).collect(),
            turns: Turns::new(&config),
            orders: Orders::default(),
            cordon: Cordon::default(),
            peers: Default::default(),
            views,
            reporter: Reporter::default(),
            idleness: Idleness::default(),
            tokens: Tokens::default(),
            out: Outbox::new(&config, seed),
            life: Life::Running,
            term: LatestTerm::default(),
            released: false,
            last_holder: None,
            signs_of_life: 0,
            remarked: false,
            config,
        }
    }

    /// Fields for each later claim, the first of which goes at once.
    pub fn attach(&mut self, fields: serde_json::Map<String, serde_json::Value>) {
        self.kernel.attached = fields;
    }

    #[allow(dead_code, reason = "only a group's member asks")]
    pub fn are_writes_prompt(&self) -> bool {
        self.views[0].writes.was_prompt()
    }

    pub(super) fn situation<'a>(&'a self, now: &'a Now) -> Situation<'a> {
        let mut situation =
            Situation::new(now, &self.kernel, self.is_campaigning(now), self.turns.is_beaten(now));
        situation.leaving = !matches!(self.life, Life::Running);
        if let Some(view) = self.views.get(self.config.objects) {
            situation.candidate = policy::OurCandidate {
                stored: view.stored.as_ref(),
                may_exist: view.stored.is_some() || view.is_writing() || view.outdated,
                is_being_written: view.is_writing(),
                can_be_written: view.can_write(now, &self.out),
                has_failed_write: view.writes.failure().is_some(),
            };
        }
        situation
    }

    /// For a call that changes the policies, which cannot be borrowed beside the situation.
    pub(super) fn with_policies<T>(
        &mut self,
        now: &Now,
        call: impl FnOnce(&mut [Box<dyn Policy>], &Situation<'_>) -> T,
    ) -> T {
        let mut policies = std::mem::take(&mut self.policies);
        let result = call(&mut policies, &self.situation(now));
        self.policies = policies;
        result
    }

    pub(super) fn is_campaigning(&self, now: &Now) -> bool {
        matches!(self.life, Life::Running)
            && !self.orders.is_paused
            && !self.cordon.is_set()
            && self.turns.is_campaigning(now)
    }

    pub(super) fn wants_lock(&self, now: &Now) -> bool {
        let situation = self.situation(now);
        let is_wanted = |index| self.policies.iter().any(|policy| policy.wants(&situation, index));
        situation.campaigning && self.turns.is_our_turn(now) && (0..self.config.objects).all(is_wanted)
    }

    pub(super) fn is_asked_to_yield(&self, now: &Now) -> bool {
        let situation = self.situation(now);
        self.policies
            .iter()
            .any(|policy| self.kernel.objects().iter().any(|object| policy.yields(&situation, object)))
    }

    pub(super) fn clean_up(&self, now: &Now) -> LeavingWork {
        self.policies
            .iter()
            .map(|policy| policy.clean_up(&self.situation(now)))
            .max()
            .unwrap_or(LeavingWork::None)
    }
}
