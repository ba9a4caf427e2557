//! A candidate's side of a transfer: it answers an invitation by asking the holder to yield.

use std::sync::Arc;
use std::time::Duration;

use super::interface::{Policy, PolicyRequest, Situation};
use super::yielding;
use crate::format::record::Invitation;
use crate::time::Moment;

/// A live caller changes its invitation more often than this, since a holder that sees one renews within 2 s.
const ANSWER_WITHIN: Duration = Duration::from_secs(3);

/// For each object of the lock.
#[derive(Default)]
pub struct Invited([Sighting; 2]);

#[derive(Default)]
struct Sighting {
    invitation: Option<Arc<Invitation>>,
    /// When the holder that we then knew of would expire. Past that, we have been out of touch.
    held_until: Option<Moment>,
    answer_until: Moment,
}

impl Policy for Invited {
    fn requests(&mut self, situation: &Situation<'_>) -> Vec<PolicyRequest> {
        let now = situation.now.at;
        let config = situation.config();
        let mut answer = None;
        for (index, (object, seen)) in situation.objects().iter().zip(&mut self.0).enumerate() {
            let invitation = object.record().and_then(|record| record.invitation_for(&record.claim));
            if invitation != seen.invitation.as_ref() {
                // Guarantee 10: one that we did not see come may have been left by a caller that died.
                let saw_it_come = seen.held_until > Some(now);
                seen.answer_until = if saw_it_come { now + ANSWER_WITHIN } else { now };
                seen.invitation = invitation.cloned();
            }
            seen.held_until = object.held_until();

            let Some(invitation) = invitation else { continue };
            let Some(claim) = object.claim() else { continue };
            let is_for_us = invitation
                .identity
                .as_ref()
                .map_or(claim.holder != config.identity, |name| *name == config.identity);
            // A holder with another key may outrank us, and would take the lock straight back.
            let may_keep_it = claim.key.is_none() || claim.key == config.priority_key;
            if is_for_us && may_keep_it && now < seen.answer_until && object.is_held(situation.now) {
                answer = answer.or_else(|| yielding::ask(situation, index));
            }
        }
        answer.into_iter().collect()
    }
}
