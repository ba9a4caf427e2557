//! When a member joins its group, waits outside it, and leaves it.

use super::state::{Member, MemberLife};
use crate::Error;
use crate::election::{Command, Engine, Now, Outcome, Output};
use crate::format::record::Stored;

impl Member {
    pub(super) fn join_or_not(&mut self, now: &Now) {
        let is_looking = matches!(self.life, MemberLife::Looking);
        let stranger = self.stranger(now);
        let may_join = self.snapshot.version().is_some()
            && self.other_counts().next().is_none()
            && (!self.is_rolling || self.snapshot.group_claim(self.count).is_some());
        match self.rival(now) {
            Some((holder, count)) if !self.is_rolling => {
                let error = Error::invalid(format_args!(
                    "we were given {} shards, but the group's member {holder:?} has {count}: use the same count, or stop every member first",
                    self.count,
                ));
                self.leave(now, Some(error));
            }
            rival if matches!(self.life, MemberLife::Joined) && (rival.is_some() || stranger.is_some()) => {
                // Our Lease must go, because the other count can begin no shard beside it.
                self.life = MemberLife::Looking;
                self.tell_machine(now, Command::Pause);
            }
            _ if is_looking && may_join => {
                self.life = MemberLife::Joined;
                for command in [Command::Resume, Command::Start] {
                    self.tell_machine(now, command);
                }
            }
            _ => {}
        }
        let members = || self.other_counts().min().map(|count| format!("the members with {count} shards"));
        let waiting_for =
            stranger.or_else(members).filter(|_| self.is_rolling && matches!(self.life, MemberLife::Looking));
        if let Some(them) = &waiting_for
            && waiting_for != self.waiting_for
        {
            self.out.push(Output::Warning(format!(
                "waiting for {them} to stop, before we work on {} shards",
                self.count
            )));
        }
        self.waiting_for = waiting_for;
    }

    fn other_counts(&self) -> impl Iterator<Item = usize> {
        let counts = self.snapshot.others().filter_map(|(_, peer)| Some(peer.share.as_ref()?.count));
        counts.filter(|&count| count != self.count)
    }

    /// The name and the count of a member that we have to make way for.
    ///
    /// A member with another count is waited out if it is dead. If it renews, one of us has to go: the one
    /// that has not joined, else the side that has no shards, else the one with the higher id.
    fn rival(&self, now: &Now) -> Option<(String, usize)> {
        let others =
            || self.snapshot.others().filter_map(|(id, peer)| Some((id, peer, peer.share.as_ref()?)));
        let is_looking = matches!(self.life, MemberLife::Looking);
        let is_idle = self.terms.holdings.is_empty()
            && others().all(|(.., share)| share.count != self.count || share.shards.is_empty());
        let (_, peer, share) = others()
            .filter(|(_, peer, share)| share.count != self.count && peer.renewed.is_some())
            .find(|&(id, _, share)| is_looking || (is_idle && (!share.shards.is_empty() || id < self.id)))?;
        if !peer.object.is_held(now) {
            return None;
        }
        Some((peer.object.claim()?.holder.clone(), share.count))
    }

    pub(super) fn leave(&mut self, now: &Now, error: Option<Error>) {
        if matches!(self.life, MemberLife::Built | MemberLife::Looking | MemberLife::Joined) {
            // One that was never started has taken no record, and may not be allowed to write.
            self.is_rolling &= !matches!(self.life, MemberLife::Built);
            self.life = MemberLife::Leaving(error);
            self.tell_machine(now, Command::Shutdown);
        }
    }

    /// The machine has ended.
    pub(super) fn part(&mut self, now: &Now, result: Result<Outcome, Error>) {
        let refusal = if let MemberLife::Leaving(error) = &mut self.life { error.take() } else { None };
        let give_up_at = now.at + self.config.timing.release_patience();
        self.life = MemberLife::Parting { result: refusal.map_or(result, Err), give_up_at };
    }

    pub(super) fn try_to_finish(&mut self, now: &Now) {
        let MemberLife::Parting { result, give_up_at } = &self.life else { return };
        let has_seen_our_release =
            self.snapshot.version() >= self.machine.objects().first().map(|lease| lease.version);
        let is_busy = self.is_rolling
            && self.config.release_on_shutdown
            && matches!(result, Ok(Outcome::Released | Outcome::NotHeld))
            && (!has_seen_our_release
                || self.chores.may_have_replaced(self.snapshot.table_lease().map(Stored::version))
                || self.snapshot.release_record(now, self.count).is_some());
        if !is_busy || now.reached_or_wake(*give_up_at) {
            self.out.push(Output::Finished(result.clone()));
            self.life = MemberLife::Finished;
        }
    }
}
