//! Where the check of a group starts, and which actions it tries in each state.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use stateright::{Model, Property};

use super::{Action, Bound, Call, Form, Member, Start, State, Tampering};
use crate::election::Config;
use crate::election::safety::model::{FAST, LEASE, SLOW, properties, timing};
use crate::election::safety::{Holdings, Kernel, Snapshot};
use crate::format::record::{Claim, Stored};
use crate::format::share::{Name, Wish};
use crate::time::Moment;

impl Bound {
    fn start(&self, ticks: [Duration; 2]) -> State {
        let config = Arc::new(Config::plain("member", timing()));
        let member = |id: usize| Member {
            kernel: Kernel::new(config.clone(), id as u64),
            lease: if (self.form, id) == (Form::BesideLock, 1) {
                Name::Table
            } else {
                Name::Member(id as u64)
            },
            holdings: if self.form == Form::Plain {
                Holdings::new(1, LEASE)
            } else {
                Holdings::rolling(1, timing())
            },
            snapshot: Snapshot::new(config.clone(), id as u64),
            shown: [0; 2],
            clock: Moment(1),
            tick: ticks[id],
            works_until: Moment(0),
        };
        let mut state = State {
            history: Arc::new(vec![BTreeMap::new()]),
            first: 0,
            backup: Arc::default(),
            restored_at: None,
            in_flight: Vec::new(),
            members: [0, 1].map(|id| Arc::new(member(id))),
            writes_left: u8::MAX,
            tampering: self.tampering,
            last_token: 0,
            form: self.form,
            second: usize::from(self.start != Start::Led),
            breach: None,
        };
        use Call::*;
        let mut script = vec![(0, HearOwn(0)), (0, Renew), (0, Renew)];
        script.extend([(1, Renew), (1, Renew)].iter().filter(|_| self.form != Form::BesideLock));
        script.extend((self.start != Start::Unlisted).then_some((0, MendTable)));
        script.extend((self.form != Form::Plain && self.start != Start::Led).then_some((0, ClaimRecord)));
        for (index, call) in script {
            state.play(index, call);
        }
        state.backup = Arc::new(state.present().clone());
        let claims: &[_] = match self.start {
            Start::Free => &[],
            Start::Owned => &[(0, Claim), (0, Begin)],
            Start::Led => &[(0, Claim), (1, Renew), (1, Begin)],
            _ => &[(0, Claim), (0, Begin), (1, Claim)],
        };
        for &(index, call) in claims {
            state.play(index, call);
        }
        for _ in (0..2).filter(|_| self.start == Start::Aged) {
            state.tick();
            state.play(0, Renew);
        }
        let renewing: &[usize] = match self.start {
            Start::Unheard => &[0, 1],
            Start::Late => &[1],
            _ => &[],
        };
        for _ in (0..2).filter(|_| !renewing.is_empty()) {
            state.tick();
            for &index in renewing {
                state.land(index, Renew);
            }
        }
        if self.start == Start::Late {
            state.call(0, Renew);
        }

        let shown = [0, usize::from(renewing.is_empty())];
        let mut members = state.members.each_ref().map(|member| Member { shown, ..Member::clone(member) });
        if self.form == Form::Plain
            && self
                .tampering
                .is_some_and(|tampering| !matches!(tampering, Tampering::DeleteBoth | Tampering::Restore))
        {
            members[1].snapshot = Snapshot::new(config, 1);
            members[1].shown = [0, 0];
        }
        let first = state.history.len() as u64 - 1;
        let history = Arc::new(vec![state.present().clone()]);
        State { history, first, members: members.map(Arc::new), writes_left: self.writes, ..state }
    }
}

impl Model for Bound {
    type State = State;
    type Action = Action;

    fn init_states(&self) -> Vec<State> {
        [[SLOW, FAST], [SLOW, SLOW], [FAST, SLOW]].map(|ticks| self.start(ticks)).into()
    }

    fn actions(&self, state: &State, actions: &mut Vec<Action>) {
        use Call::*;
        actions.push(Action::Tick);
        actions.extend((0..state.in_flight.len()).map(Action::Land));
        actions.extend(state.tampering.map(|_| Action::Tamper));
        for (index, member) in state.members.iter().enumerate() {
            let own = |at: usize| state.history[at].get(&member.lease).map(Stored::version);
            let news = (member.shown[0] + 1..state.history.len()).filter(|&at| own(at) != own(at - 1));
            let calls = news.map(HearOwn).chain((member.shown[1]..state.history.len()).map(List));
            let (writes, others): (&[_], &[_]) = match self.form {
                Form::Plain => (&[Renew, Claim, Take, MendTable], &[EarlierEvent, Remove, Abandon]),
                _ => (&[Renew, Release, ClaimRecord, ReleaseRecord], &[ReviewCover]),
            };
            let writes = writes.iter().filter(|_| state.writes_left > 0).chain(others).copied();
            actions.extend(
                calls.chain(writes).chain([NextEvent, Begin, GiveUp]).map(|call| Action::By(index, call)),
            );
        }
    }

    fn next_state(&self, state: &State, action: Action) -> Option<State> {
        let mut state = state.clone();
        match action {
            Action::Tick => state.tick(),
            Action::Land(index) => {
                let (name, write) = state.in_flight.remove(index);
                state.store(name, Some(write.record.clone()));
            }
            Action::Tamper => match state.tampering.take()? {
                Tampering::Delete(name) => {
                    state.present().contains_key(&name).then(|| state.store(name, None))?
                }
                Tampering::Touch(name) => state.store(name, Some(state.present().get(&name)?.record.clone())),
                Tampering::DeleteBoth => {
                    state.present().get(&Name::Member(0))?;
                    for name in [Name::Table, Name::Member(0)] {
                        state.store(name, None);
                    }
                }
                Tampering::Restore => {
                    state.restored_at = Some(state.history.len());
                    Arc::make_mut(&mut state.history).push(BTreeMap::clone(&state.backup));
                }
                Tampering::Recreate => {
                    let old = Claim::clone(&state.present().get(&Name::Member(0))?.record.claim);
                    let rest = Holdings::new(1, LEASE).share(Wish::default()).to_fields();
                    state.store(Name::Member(0), Some(Claim { rest, mark: None, ..old }.into()));
                }
                Tampering::Edit(name) => {
                    let old = Claim::clone(&state.present().get(&name)?.record.claim);
                    state.store(
                        name,
                        Some(Claim { unreadable: true, rest: Default::default(), ..old }.into()),
                    );
                }
            },
            Action::By(index, call) => state.call(index, call)?,
        }
        // A write whose version is gone can never land, so we forget it. A creation that lands again after a deletion
        // is one of the tamperings.
        let present = state.present().clone();
        state.in_flight.retain(|(name, write)| {
            write.previous().map(Stored::version) == present.get(name).map(Stored::version)
        });
        Some(state)
    }

    fn properties(&self) -> Vec<Property<Self>> {
        properties()
    }
}
