//! Where the check of a lock starts, and which actions it tries in each state.

use std::time::Duration;

use stateright::{Model, Property};

use super::{Action, Bound, Call, Candidate, Flight, Start, State, Trouble, Witness};
use crate::election::safety::model::{SLOW, properties};
use crate::time::Moment;

impl Model for Bound {
    type State = State;
    type Action = Action;

    /// One for each way to give the candidates slow and fast clocks. We leave out the case in which all are fast. No
    /// term would outlast a tick in it, which makes an overlap harder and not easier.
    fn init_states(&self) -> Vec<State> {
        let candidate = |index: usize, clocks: usize| Candidate {
            kernel: self.kernel(index, 0),
            clock: Moment::default() + Duration::from_secs(60),
            tick: if clocks >> index & 1 == 1 { self.fast } else { SLOW },
            reply: None,
            works_until: Moment(0),
            straggles_until: Moment(0),
            witness: Witness::default(),
        };
        // Candidates that use the same objects are alike, so only the number of fast ones matters.
        let alike = self.start == Start::Empty
            && self.candidates.iter().all(|objects| *objects == self.candidates[0]);
        let clocks = (0usize..(1 << self.candidates.len()) - 1)
            .filter(|clocks| !alike || (clocks + 1).is_power_of_two());
        // With deputies, only the worst case is taken: the first leader is slow, and all others are fast.
        let worst = (1 << self.candidates.len()) - 2;
        let clocks = clocks.filter(|&clocks| !self.has(Trouble::Deputies) || clocks == worst);
        let state = |clocks| State {
            bound: *self,
            objects: Default::default(),
            backup: None,
            age: 0,
            in_flight: Vec::new(),
            candidates: (0..self.candidates.len()).map(|index| candidate(index, clocks)).collect(),
            foreign_works_for: 0,
            datagrams: [None; 2],
            last_token: 0,
            writes_left: None,
            breach: None,
            overlap: "guarantee 1: two are at work",
            counter: 0,
            date: 1000,
        };
        let take = |object| {
            [
                Action::By(0, Call::Look(object)),
                Action::By(0, Call::Claim(object)),
                Action::Land(0),
                Action::By(0, Call::Look(object)),
            ]
        };
        let script = (2 - self.candidates[0]..2).flat_map(take).chain([Action::By(0, Call::Begin)]);
        let play = |mut state: State| {
            for action in script.clone().filter(|_| self.start != Start::Empty) {
                state.act(action).unwrap();
            }
            let mut backup = state.objects[1].clone();
            match self.start {
                Start::LedAgain => {
                    let release = [Call::Finish, Call::Release(1)].map(|call| Action::By(0, call));
                    for action in release.into_iter().chain([Action::Land(0)]) {
                        state.act(action).unwrap();
                    }
                    backup = state.objects[1].clone();
                    for action in script.clone() {
                        state.act(action).unwrap();
                    }
                }
                Start::Listed(count) => state.list_long_ago(count),
                Start::Dismissed => {
                    state.list_long_ago(1);
                    for action in take(1) {
                        state.act(action).unwrap();
                    }
                }
                Start::Empty | Start::Led => {}
            }
            State {
                writes_left: self.writes,
                backup: backup.filter(|_| self.has(Trouble::Restores)),
                ..state
            }
        };
        clocks.map(state).map(play).collect()
    }

    fn actions(&self, state: &State, actions: &mut Vec<Action>) {
        use {Action::*, Call::*, Trouble::*};
        let mut add = |trouble: Option<Trouble>, action| {
            if trouble.is_none_or(|trouble| self.has(trouble)) {
                actions.push(action);
            }
        };
        add(None, Tick);
        for index in 0..state.in_flight.len() {
            add(None, Land(index));
        }
        add(Some(Foreign), ForeignWrite);
        add(Some(Restores), Restore);
        add(Some(Restores), PutBack);
        for object in (0..2).filter(|&object| state.objects[object].is_some()) {
            add(Some(Remarks), Remark(object));
            add(Some(Deletions), Delete(object));
            add(Some(Edits), ClearHolder(object));
            add(Some(Edits), Shorten(object));
            add(Some(Guard), ReleaseDead(object));
        }
        for (index, &objects) in self.candidates.iter().enumerate() {
            add(Some(Coordinator), Appoint(index));
            add(Some(Crashes), By(index, Crash));
            let calls = super::deputies::calls(index, self.candidates.len());
            for (trouble, call) in calls {
                add(Some(trouble), By(index, Call::Deputies(call)));
            }
            add(Some(LateReplies), By(index, HearReply));
            let leaving = self.has(Trouble::Deputies).then_some(Tenures);
            add(None, By(index, Begin));
            add(leaving, By(index, Finish));
            for call in [End, Lose, Abandon] {
                add(Some(SlowWork), By(index, call));
            }
            for object in 2 - objects..2 {
                if state.candidates.iter().all(|candidate| candidate.reply.is_none()) {
                    add(Some(LateReplies), By(index, Ask(object)));
                }
                add(None, By(index, Look(object)));
                add(None, By(index, Claim(object)));
                add(leaving, By(index, Release(object)));
            }
        }
    }

    fn next_state(&self, state: &State, action: Action) -> Option<State> {
        let mut state = state.clone();
        state.act(action)?;
        // A write whose version is gone can never land, so we forget it. We keep a creation, since a deletion would let
        // it in again.
        let mut in_flight = std::mem::take(&mut state.in_flight);
        in_flight.retain(|Flight { object, write, .. }| {
            state.is_present(*object, write.previous())
                || (write.previous().is_none() && self.has(Trouble::Deletions))
        });
        Some(State { in_flight, ..state })
    }

    fn properties(&self) -> Vec<Property<Self>> {
        properties()
    }
}
