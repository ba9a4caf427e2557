//! Priority: a higher candidate asks one of our holders to yield, and displaces any other.

use std::collections::VecDeque;
use std::sync::Arc;

use super::Machine;
use super::half::Half;
use super::io::{Mode, Output};
use super::now::Now;
use super::phase::Phase;
use crate::record::{Ask, Record};
use crate::time::Moment;

const REMEMBERED_KEYS: usize = 8;

#[derive(Default)]
pub struct Ranking {
    /// What the user's rule says of each key seen lately.
    verdicts: VecDeque<(String, Verdict)>,
    /// Having just lost the lock to a rival, we leave it be: both rules may claim to be higher.
    calm_until: Moment,
}

#[derive(Clone, Copy, PartialEq)]
enum Verdict {
    Awaited,
    /// The rule could not be run.
    AskAgainAt(Moment),
    Outranked(bool),
}

impl Ranking {
    pub fn keep_calm(&mut self, until: Moment) {
        self.calm_until = self.calm_until.max(until);
    }

    fn verdict(&self, key: &str) -> Option<Verdict> {
        self.verdicts.iter().find(|(known, _)| known == key).map(|(_, verdict)| *verdict)
    }
}

impl Machine {
    /// None if the rule could not be run.
    pub fn handle_ranking(&mut self, now: &Now, key: &str, outranked: Option<bool>) {
        let later = Verdict::AskAgainAt(now.at + self.config.timing.patience());
        if let Some((_, verdict)) = self.ranking.verdicts.iter_mut().find(|(known, _)| known == key) {
            *verdict = outranked.map_or(later, Verdict::Outranked);
        }
    }

    /// A holder that shows no tenure would not understand a request, so its record is taken.
    /// [`Half::embargo`] then keeps our term from beginning until its lease has run out.
    pub(super) fn may_displace(&self, now: &Now, half: &Half) -> bool {
        self.outranks(now, half) && half.claim().is_some_and(|claim| claim.tenure.is_none())
    }

    /// A lock released on request is kept for the one who asked, for one lease. If one half is kept
    /// for us, a reservation of the other may be for someone who does not use that half.
    pub(super) fn is_reserved(&self, now: &Now, half: &Half) -> bool {
        let is_ours = |half: &Half| {
            let released = half.view.record().filter(|record| record.claim.is_free());
            released.and_then(Record::live_ask).map(|ask| ask.elector == self.elector)
        };
        let is_taken = |half: &Half| half.own.is_some() && matches!(self.phase, Phase::Claiming { .. });
        is_ours(half) == Some(false)
            && !self.halves.iter().any(|half| is_ours(half) == Some(true) || is_taken(half))
            && !now.reached(half.since + self.lease())
    }

    pub(super) fn is_asked_to_yield(&self) -> bool {
        let asked =
            |half: &Half| half.own.is_some() && half.view.record().and_then(Record::live_ask).is_some();
        self.halves.iter().any(|half| asked(half) || self.server_prefers_another(half))
    }

    /// Has each holder's key ranked, and asks a lower holder to yield, once for its tenure.
    pub(super) fn challenge(&mut self, now: &Now) {
        let Mode::Race(Some(own_key)) = &self.config.mode else { return };
        for key in self.halves.iter().filter_map(Half::key).filter(|key| key != own_key) {
            let is_due = |verdict| matches!(verdict, Verdict::AskAgainAt(at) if now.reached(at));
            if self.ranking.verdict(key).is_none_or(is_due) {
                self.ranking.verdicts.retain(|(known, _)| known != key);
                self.ranking.verdicts.truncate(REMEMBERED_KEYS - 1);
                self.ranking.verdicts.push_front((key.to_owned(), Verdict::Awaited));
                self.out.push(Output::Rank(key.to_owned()));
            }
        }

        // Asking is of no use while a higher holder has the other half, or may have.
        let within_reach = |half: &Half| {
            half.view.is_known() && (!half.is_held(now, &self.config) || self.outranks(now, half))
        };
        // The request may stand in the other half, even one that is already released.
        let asks = || self.halves.iter().filter_map(|half| half.view.record()?.live_ask());
        let asked = |half: &Half| {
            let tenure = half.claim().and_then(|claim| claim.tenure.as_ref());
            half.is_held(now, &self.config) && asks().any(|ask| Some(&ask.tenure) == tenure)
        };
        if !matches!(self.phase, Phase::Following)
            || !self.is_campaigning(now)
            || !self.halves.iter().all(within_reach)
            || self.halves.iter().any(asked)
        {
            return;
        }
        let target = self.halves.iter().enumerate().find_map(|(index, half)| {
            let record = half.view.record().filter(|_| self.outranks(now, half))?;
            Some((index, record.claim.tenure.clone()?, record.clone()))
        });
        if let Some((index, tenure, mut record)) = target
            && self.halves[index].view.can_write(now, &self.out)
        {
            let (identity, elector) = (self.config.identity.clone(), self.elector.clone());
            record.ask = Some(Arc::new(Ask { tenure, identity, elector }));
            self.halves[index].view.write(now, record, &mut self.out);
        }
    }

    /// Whether a live holder of this half ranks below us.
    pub(super) fn outranks(&self, now: &Now, half: &Half) -> bool {
        let Mode::Race(Some(own_key)) = &self.config.mode else { return false };
        half.is_held(now, &self.config)
            && half.claim().is_some_and(|claim| !claim.unreadable)
            && half.key().is_none_or(|key| {
                key != own_key && self.ranking.verdict(key) == Some(Verdict::Outranked(true))
            })
            && now.reached(self.ranking.calm_until)
    }
}
