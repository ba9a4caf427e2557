//! Guarantee 9: when nobody has worked for a lease, each replica says what it is waiting for.

use std::fmt;
use std::time::Duration;

use super::safety::lasts;
use super::{Config, Now};
use crate::format::record::Claim;
use crate::time::Moment;

#[derive(Clone, Debug, PartialEq)]
pub struct Wait {
    pub cause: Cause,
    /// When it ends, if we know that.
    pub until: Option<Moment>,
}

/// What keeps a replica from working. Those from `Abandoned` on are a member's.
#[derive(Clone, Debug, PartialEq)]
pub enum Cause {
    NotAsked,
    Paused,
    Cordoned,
    OwnWork,
    Server,
    /// The claim of the holder with this identity has yet to expire.
    Holder(String),
    /// The same, for a holder with deputies, whose lease lasts for minutes.
    LongLease(String),
    Embargo,
    BackOff,
    OthersTurn,
    /// The lock is kept for the candidate with this identity.
    Reserved(String),
    Coordinator,
    Abandoned,
    UnknownShares,

    NoRoom,

    OtherMembers,
}

/// For how long nobody has worked, as far as one replica can see, and what it has said about that.
#[derive(Default)]
pub struct Idleness {
    /// When we last saw a sign of work, or else when we started.
    last_sign: Option<Moment>,
    /// Until then we take it that the work goes on.
    trusted_until: Moment,
    said: Option<Wait>,
    /// When to say what we wait for, if that still differs from what we have said.
    say_at: Option<Moment>,
}

impl Wait {
    pub fn open_ended(cause: Cause) -> Self {
        Self { cause, until: None }
    }

    pub fn until(until: Moment, cause: Cause) -> Self {
        Self { cause, until: Some(until) }
    }

    /// For the log. `subject` is what has shown no sign of work, such as "a leader".
    pub fn describe(&self, now: Moment, subject: &str, idle_for: Duration) -> String {
        let end = match self.until {
            Some(until) => format!(", for {} s more", (until - now).as_secs_f64().ceil()),
            None => String::new(),
        };
        format!("no sign of {subject} for {} s. This replica waits{end}: {}", idle_for.as_secs(), self.cause)
    }

    /// What a person can do about a wait of minutes. `lock` is the flags that name the lock.
    pub fn remedy(&self, now: Moment, lock: &str, config: &Config) -> Option<String> {
        let is_long = self.until? > now + config.timing.lease_duration() * 2;
        match &self.cause {
            Cause::LongLease(holder) => Some(format!(
                "Do not restart the replicas or delete the Lease, because either starts the wait again. Make sure that \
                 the holder and its deputies are dead, and not only cut off. Then run: kube-elect force-unlock {lock} {}",
                shell_word(holder)
            )),
            Cause::Embargo if is_long => Some(
                "Make sure that this holder and its deputies are dead. Then restart this replica".to_owned(),
            ),
            _ => None,
        }
    }
}

impl fmt::Display for Cause {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let text = match self {
            Self::NotAsked => "the program has not started the election, or does not ask for a term",
            Self::Paused => "the program has paused it",
            Self::Cordoned => "it is cordoned, which `kube-elect uncordon` ends",
            Self::OwnWork => "the work of its last term has not stopped",
            Self::Server => "its requests to the API server fail, are slow, or do not show in its watch",
            Self::Holder(holder) => return write!(f, "the lease of {holder:?} has not expired"),
            Self::LongLease(holder) => {
                return write!(f, "{holder:?} holds the long lease, and none of its deputies has taken over");
            }
            Self::Embargo => {
                "a claim was deleted, overwritten or undone by a restore, and its holder may still be at work"
            }
            Self::BackOff => "it is backing off, because its work failed or its last claims gave it no term",
            Self::OthersTurn => "it has just stepped aside, and lets the others go first",
            Self::Reserved(asker) => return write!(f, "the lock is kept for {asker:?}, which asked for it"),
            Self::Coordinator => "the API server has not appointed it, in coordinated election",

            Self::Abandoned => {
                "its work on a shard overran the drain limit, so that shard is kept idle for a lease"
            }
            Self::UnknownShares => {
                "a member's Lease was deleted, edited or restored, or has another count of shards, so that member \
                 may be at work on any shard"
            }

            Self::NoRoom => "the caps of the live members add up to fewer than the group's shards",

            Self::OtherMembers => "the shards that have no owner are another member's to take or to give up",
        };
        f.write_str(text)
    }
}

/// Anyone who can write the lock can choose an identity, and a person may paste it from the log into a shell.
fn shell_word(text: &str) -> String {
    let is_plain = |letter: char| letter.is_ascii_alphanumeric() || "-_.".contains(letter);
    if text.chars().all(is_plain) && !text.starts_with('-') {
        return text.to_owned();
    }
    format!("-- '{}'", text.replace(char::is_control, "?").replace('\'', r"'\''"))
}

/// For how long a new claim is a sign of work. A leader with deputies states a long lease, and a rolling group twice its
/// lease, but both renew within the usual one.
pub fn usual_lease(claim: &Claim, config: &Config) -> Duration {
    match &claim.roster {
        Some(roster) if roster.long => roster.lease(),
        _ if claim.is_a_groups() => lasts(claim, config) / 2,
        _ => lasts(claim, config),
    }
}

impl Idleness {
    /// Someone was at work at `sign`. We expect another sign before `trusted_until`.
    pub fn note_work(&mut self, sign: Moment, trusted_until: Moment) {
        self.last_sign = self.last_sign.max(Some(sign));
        self.trusted_until = trusted_until;
        self.said = None;
        self.say_at = None;
    }

    /// If we took the work to be going on, it has now stopped.
    pub fn note_stop(&mut self, now: Moment) {
        if now < self.trusted_until {
            self.note_work(now, now);
        }
    }

    /// None while someone is taken to be at work.
    pub fn since(&self, now: Moment) -> Option<Moment> {
        self.last_sign.filter(|_| now >= self.trusted_until)
    }

    pub fn wait_ends(&self) -> Option<Moment> {
        self.said.as_ref()?.until
    }

    /// Whether nobody has worked for so long that we should say why.
    pub fn is_long(&mut self, now: &Now, config: &Config) -> bool {
        let last_sign = *self.last_sign.get_or_insert(now.at);
        now.reached_or_wake(self.trusted_until.max(last_sign + config.timing.lease_duration()))
    }

    /// For how long nobody has worked, if this wait should be stated now. Each is stated once. A moment passes first, so that
    /// an ordinary failover says nothing.
    pub fn tell(&mut self, now: &Now, wait: &Wait, config: &Config) -> Option<Duration> {
        let still_stands = |said: &Wait| {
            let is_over = said.until.is_some_and(|until| now.reached_or_wake(until));
            said.cause == wait.cause && said.until.is_some() == wait.until.is_some() && !is_over
        };
        if self.said.as_ref().is_some_and(still_stands) {
            self.say_at = None;
            return None;
        }
        let say_at = *self.say_at.get_or_insert(now.at + config.timing.patience() / 2);
        if !now.reached_or_wake(say_at) {
            return None;
        }
        self.say_at = None;
        self.said = Some(wait.clone());
        Some(now.at - self.last_sign?)
    }
}
