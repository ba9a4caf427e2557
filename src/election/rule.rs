//! Names for the rules that the guarantees rest on. A test build can break one at a time, to show
//! that the simulation notices.

macro_rules! rules {
    ($($(#[$doc:meta])* $rule:ident,)*) => {
        #[derive(Clone, Copy, Debug, PartialEq)]
        pub enum Rule {
            $($(#[$doc])* $rule,)*
        }

        #[cfg(test)]
        pub const ALL: &[Rule] = &[$(Rule::$rule),*];
    };
}

rules! {
    /// Guarantee 1: a lock of two halves is taken only when each is free or expired.
    EveryHalfMustBeOpen,
    /// Guarantee 1: whoever displaces a holder begins when that holder's lease has run out.
    DisplacerWaits,
    /// Guarantee 1: a displacer's record lasts as long as the one it replaced.
    DisplacerCovers,
    /// Guarantee 1: a record in our name is not taken up at once if its writer was still waiting.
    ReclaimKeepsEmbargo,
    /// Guarantee 1: where the server judges expiry, our times follow its clock.
    FollowServerClock,
    /// Guarantee 1: the `Date` of an error is not taken for the server's.
    NoTimeFromErrors,
    /// Guarantee 1: a holder that the server replaces while we see it as live is waited out.
    AppointeeWaits,
    /// Guarantee 2: a term is measured from when its write was sent.
    CountFromSending,
    /// Guarantee 2: a term lasts only as long as its least recently renewed half.
    EveryHalfCounts,
    /// Guarantee 3: a holder expires by the duration in its own record.
    HoldersDuration,
    /// Guarantee 3: each change of the record starts the wait again.
    ChangeRestartsWait,
    /// Guarantee 4: a record is ours because we wrote it, not because it bears our name.
    MarkNotName,
    /// Guarantee 4: the time in our record moves on even if the wall clock does not.
    TimeMovesOn,
    /// Guarantee 5: the lock stays until the work has stopped.
    DrainFirst,
    /// Guarantee 5: a release clears only our own record.
    ReleaseOwnOnly,
    /// Guarantee 6: a leader whose record is replaced or deleted stops.
    TamperingEndsTerm,
    /// Guarantee 6: news older than what we know is ignored.
    OldNewsIgnored,
    /// Guarantee 6: a lock that vanished is waited out.
    VanishedIsHeld,
    /// Guarantees 2 and 7: each term begins with a write of its own.
    NewTermNewWrite,
    /// Guarantee 9: an unanswered request gets a second attempt beside it.
    SecondAttempt,
}

#[cfg(not(test))]
pub const fn keep(_: Rule) -> bool {
    true
}

#[cfg(test)]
thread_local! {
    pub static BROKEN: std::cell::Cell<Option<Rule>> = const { std::cell::Cell::new(None) };
}

#[cfg(test)]
pub fn keep(rule: Rule) -> bool {
    BROKEN.get() != Some(rule)
}
