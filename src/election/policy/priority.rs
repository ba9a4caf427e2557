//! Priority: a higher candidate asks one of our holders to yield, and displaces any other.

use std::collections::VecDeque;

use super::interface::{Policy, PolicyRequest, Situation};
use super::yielding;
use crate::election::Now;
use crate::election::safety::Owner;
use crate::format::record::Claim;
use crate::time::Moment;

const REMEMBERED_KEYS: usize = 8;

pub struct Priority {
    key: String,
    /// What the user's rule says of each key seen lately.
    verdicts: VecDeque<(String, Ranking)>,
    /// For each object, whether its key was left by an earlier holder, as client-go leaves Istio's.
    key_is_inherited: [bool; 2],
}

#[derive(Clone, Copy, PartialEq)]
enum Ranking {
    Awaited,
    /// The rule could not be run.
    AskAgainAt(Moment),
    Outranked(bool),
}

impl Priority {
    pub fn new(key: String) -> Self {
        Self { key, verdicts: VecDeque::new(), key_is_inherited: [false; 2] }
    }

    fn holders_key<'a>(&self, situation: &Situation<'a>, index: usize) -> Option<&'a str> {
        situation.objects()[index].claim()?.key.as_deref().filter(|_| !self.key_is_inherited[index])
    }

    fn verdict(&self, key: &str) -> Option<Ranking> {
        self.verdicts.iter().find(|(known, _)| known == key).map(|(_, verdict)| *verdict)
    }

    fn rank(&mut self, now: &Now, key: &str) -> Option<PolicyRequest> {
        let is_due = |verdict| matches!(verdict, Ranking::AskAgainAt(at) if now.reached_or_wake(at));
        if key == self.key || !self.verdict(key).is_none_or(is_due) {
            return None;
        }
        self.verdicts.retain(|(known, _)| known != key);
        self.verdicts.truncate(REMEMBERED_KEYS - 1);
        self.verdicts.push_front((key.to_owned(), Ranking::Awaited));
        Some(PolicyRequest::Rank(key.to_owned()))
    }
}

impl Policy for Priority {
    /// A holder that shows no tenure would not understand a request, so its record is taken. The
    /// kernel then keeps our term from beginning until its lease has run out.
    fn wants(&self, situation: &Situation<'_>, index: usize) -> bool {
        self.contests(situation, index)
            && situation.objects()[index].claim().is_some_and(|claim| claim.tenure.is_none())
    }

    fn contests(&self, situation: &Situation<'_>, index: usize) -> bool {
        let object = &situation.objects()[index];
        let is_lower = |key: &str| key != self.key && self.verdict(key) == Some(Ranking::Outranked(true));
        object.is_held(situation.now)
            && object.claim().is_some_and(|claim| !claim.unreadable)
            && self.holders_key(situation, index).is_none_or(is_lower)
            && !situation.beaten
    }

    fn requests(&mut self, situation: &Situation<'_>) -> Vec<PolicyRequest> {
        let objects = situation.objects();
        let keys: Vec<_> =
            (0..objects.len()).filter_map(|index| self.holders_key(situation, index)).collect();
        let mut requests: Vec<_> = keys.into_iter().filter_map(|key| self.rank(situation.now, key)).collect();
        // Asking is of no use while a higher holder has the other object, or may have.
        let within_reach = |index: usize| {
            objects[index].owner() != Owner::Unknown
                && (!objects[index].is_held(situation.now) || self.contests(situation, index))
        };
        if (0..objects.len()).all(within_reach) {
            let mut contested = (0..objects.len()).filter(|&index| self.contests(situation, index));
            requests.extend(contested.find_map(|index| yielding::ask(situation, index)));
        }
        requests
    }

    fn on_claim(&mut self, _: &Now, index: usize, old: Option<&Claim>, new: &Claim) {
        let was_inherited = self.key_is_inherited[index];
        self.key_is_inherited[index] = new.key_is_loose
            && old.is_some_and(|old| old.key == new.key && (old.holder != new.holder || was_inherited));
    }

    fn on_ranking(&mut self, situation: &Situation<'_>, key: &str, outranked: Option<bool>) {
        if let Some((_, verdict)) = self.verdicts.iter_mut().find(|(known, _)| known == key) {
            let again = situation.now.at + situation.config().timing.patience();
            *verdict = outranked.map_or(Ranking::AskAgainAt(again), Ranking::Outranked);
        }
    }
}
