//! The words in which the runtime speaks of an elector, or of a member of a group. It treats the two alike otherwise.

#[derive(Debug)]
pub struct Wording {
    /// As in "the elector was shut down".
    pub replica: &'static str,
    pub thread: &'static str,
    /// Comes before the error that has ended the engine.
    pub end: &'static str,
    pub dropped_under_work: &'static str,
    /// As in "no sign of a leader".
    pub worker: &'static str,
    /// Comes before an error about one slot.
    pub slot: fn(usize) -> String,
}

const ELECTOR: Wording = Wording {
    replica: "elector",
    thread: "the elector's thread",
    end: "the elector has stopped",
    dropped_under_work: "the elector was dropped while work still holds its term, and only join() waits for that work: \
                         if the process ends first, the lock is left to expire",
    worker: "a leader",
    slot: |_| String::new(),
};

#[cfg(feature = "shards")]
pub const MEMBER: Wording = Wording {
    replica: "member",
    thread: "the group's thread",
    end: "we have left the group",
    dropped_under_work: "the group was dropped while work still holds a shard, and only join() waits for that work: if \
                         the process ends first, the shard is left to expire",
    worker: "an owner for some shards",
    slot: |shard| format!("shard {shard}: "),
};

impl Default for &'static Wording {
    fn default() -> Self {
        &ELECTOR
    }
}
