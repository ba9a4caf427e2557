//! Priority: a higher candidate asks one of our holders to yield, and displaces any other.

use std::collections::VecDeque;

use super::interface::{Notice, Policy, Scene};
use super::yielding;
use crate::Error;
use crate::election::io::Output;
use crate::election::net::Outbox;
use crate::election::now::Now;
use crate::election::safety::Owner;
use crate::format::record::Remark;
use crate::time::Moment;

const REMEMBERED_KEYS: usize = 8;

pub struct Priority {
    key: String,
    /// What the user's rule says of each key seen lately.
    verdicts: VecDeque<(String, Verdict)>,
    /// For each object, whether its key was left by an earlier holder, as client-go leaves Istio's.
    key_is_inherited: [bool; 2],
}

#[derive(Clone, Copy, PartialEq)]
enum Verdict {
    Awaited,
    /// The rule could not be run.
    AskAgainAt(Moment),
    Outranked(bool),
}

impl Priority {
    pub fn new(key: String) -> Self {
        Self { key, verdicts: VecDeque::new(), key_is_inherited: [false; 2] }
    }

    fn holders_key<'a>(&self, scene: &Scene<'a>, index: usize) -> Option<&'a str> {
        scene.kernel.objects()[index].claim()?.key.as_deref().filter(|_| !self.key_is_inherited[index])
    }

    fn verdict(&self, key: &str) -> Option<Verdict> {
        self.verdicts.iter().find(|(known, _)| known == key).map(|(_, verdict)| *verdict)
    }

    fn have_ranked(&mut self, now: &Now, key: &str, out: &mut Outbox) {
        let is_due = |verdict| matches!(verdict, Verdict::AskAgainAt(at) if now.reached_or_wake(at));
        if key != self.key && self.verdict(key).is_none_or(is_due) {
            self.verdicts.retain(|(known, _)| known != key);
            self.verdicts.truncate(REMEMBERED_KEYS - 1);
            self.verdicts.push_front((key.to_owned(), Verdict::Awaited));
            out.push(Output::Rank(key.to_owned()));
        }
    }
}

impl Policy for Priority {
    /// A holder that shows no tenure would not understand a request, so its record is taken. The
    /// kernel then keeps our term from beginning until its lease has run out.
    fn wants(&self, scene: &Scene<'_>, index: usize) -> bool {
        self.contests(scene, index)
            && scene.kernel.objects()[index].claim().is_some_and(|claim| claim.tenure.is_none())
    }

    fn contests(&self, scene: &Scene<'_>, index: usize) -> bool {
        let object = &scene.kernel.objects()[index];
        let is_lower = |key: &str| key != self.key && self.verdict(key) == Some(Verdict::Outranked(true));
        object.is_held(scene.now)
            && object.claim().is_some_and(|claim| !claim.unreadable)
            && self.holders_key(scene, index).is_none_or(is_lower)
            && !scene.beaten
    }

    fn act(&mut self, scene: &Scene<'_>, out: &mut Outbox) -> Vec<(usize, Remark)> {
        let objects = scene.kernel.objects();
        for index in 0..objects.len() {
            if let Some(key) = self.holders_key(scene, index) {
                self.have_ranked(scene.now, key, out);
            }
        }
        // Asking is of no use while a higher holder has the other object, or may have.
        let within_reach = |index: usize| {
            objects[index].owner() != Owner::Unknown
                && (!objects[index].is_held(scene.now) || self.contests(scene, index))
        };
        if !(0..objects.len()).all(within_reach) {
            return Vec::new();
        }
        let mut contested = (0..objects.len()).filter(|&index| self.contests(scene, index));
        contested.find_map(|index| yielding::ask(scene, index)).into_iter().collect()
    }

    fn notice(&mut self, now: &Now, notice: &Notice<'_>, out: &mut Outbox) -> Result<(), Error> {
        match *notice {
            Notice::Changed { object, old, new: Some(new) } => {
                let was_inherited = self.key_is_inherited[object];
                self.key_is_inherited[object] = new.key_is_loose
                    && old
                        .is_some_and(|old| old.key == new.key && (old.holder != new.holder || was_inherited));
            }
            Notice::Ranked { key, outranked } => {
                if let Some((_, verdict)) = self.verdicts.iter_mut().find(|(known, _)| known == key) {
                    *verdict = outranked
                        .map_or(Verdict::AskAgainAt(now.at + out.timing.patience()), Verdict::Outranked);
                }
            }
            _ => {}
        }
        Ok(())
    }
}
