//! The keys that wait to be reconciled: each once, in turn, and never beside itself. It reads no clock.

use std::collections::HashMap;
use std::time::{Duration, Instant};

use super::echoes::Echoes;
use super::lanes::{Lane, Lanes};
use super::timers::Timers;
use crate::controller::objects::key::Key;
use crate::controller::objects::own_writes::{Cause, OwnWrite};
use crate::time::Backoff;

const BACKOFF: Backoff = Backoff { first: Duration::from_millis(50), longest: Duration::from_secs(300) };

/// How long a failed run's writes may take to come back through an informer.
const LONGEST_ECHO: Duration = Duration::from_secs(60);
/// With more changes than this during one run, we do not ask whose they were.
const MOST_CAUSES: usize = 4096;

pub struct Queue {
    /// A key with nothing to come has no entry.
    entries: HashMap<Key, QueueEntry>,
    ready: Lanes,
    timers: Timers,
    echoes: Echoes,
    rng: fastrand::Rng,
    /// How often a key has become ready.
    adds: u64,
}

#[derive(Default)]
struct QueueEntry {
    stage: QueueStage,
    /// A retry stays in its lane, so that a pass which fails does not hold up the changes.
    lane: Lane,
    /// In a row.
    failures: u32,
    /// Boxed, since most keys have none.
    writes: Option<Box<Writes>>,
}

#[derive(Default)]
struct Writes {
    /// Those of the runs that have failed lately.
    ours: Vec<OwnWrite>,
    /// Those that were seen during the present run. Only its end shows which of them it made itself.
    seen: Vec<Cause>,
}

#[derive(Clone, Copy, Default, PartialEq)]
enum QueueStage {
    /// For its timer.
    #[default]
    Waiting,
    Ready,
    Running,
    /// It has changed since its run began.
    Outdated,
}

/// How a run ended.
#[derive(Clone, Copy)]
pub enum Verdict {
    Done,
    AgainAt(Instant),
    Failed,
    /// The function was not called, because the cache is behind. The count of failures stays as it is.
    NotBefore(Instant),
}

/// Why a key is queued.
#[derive(Clone, Copy)]
pub enum Reason {
    /// With no cause, the change is taken for someone else's.
    Change(Option<Cause>),
    Routine,
}

/// For the metrics.
pub struct Load {
    pub changes: usize,
    pub routine: usize,
    pub adds: u64,
}

impl Queue {
    pub fn new(seed: u64) -> Self {
        let rng = fastrand::Rng::with_seed(seed);
        Self {
            entries: HashMap::new(),
            ready: Lanes::default(),
            timers: Timers::default(),
            echoes: Echoes::default(),
            rng,
            adds: 0,
        }
    }

    pub fn add(&mut self, now: Instant, key: Key, reason: Reason) {
        let (lane, cause) = match reason {
            // Each call of a pass that writes is followed by such a change. They would double the time to the end of the pass.
            Reason::Change(Some(cause)) if self.echoes.include(&cause) => (Lane::Routine, Some(cause)),
            Reason::Change(cause) => (Lane::Change, cause),
            Reason::Routine => (Lane::Routine, None),
        };
        let entry = self.entries.entry(key.clone()).or_default();
        match entry.stage {
            QueueStage::Waiting
                if entry.writes.as_ref().zip(cause).is_some_and(|(writes, cause)| writes.include(&cause)) => {
            }
            QueueStage::Waiting => {
                entry.stage = QueueStage::Ready;
                entry.lane = lane;
                self.timers.cancel(&key);
                self.ready.push(now, key, lane);
                self.adds += 1;
            }
            QueueStage::Ready if lane == Lane::Change => {
                entry.lane = lane;
                self.ready.promote(&key);
            }
            QueueStage::Running => {
                let seen = &mut entry.writes.get_or_insert_default().seen;
                match cause.filter(|_| seen.len() < MOST_CAUSES) {
                    Some(cause) => seen.push(cause),
                    None => entry.stage = QueueStage::Outdated,
                }
            }
            QueueStage::Ready | QueueStage::Outdated => {}
        }
    }

    /// The next key, and how long it has waited for its turn. It is not given again before its [`finish`](Self::finish).
    pub fn pop(&mut self, now: Instant) -> Option<(Key, Duration)> {
        while let Some(key) = self.timers.pop_due(now) {
            let is_routine = self.entries.get(&key).is_some_and(|entry| entry.lane == Lane::Routine);
            self.add(now, key, if is_routine { Reason::Routine } else { Reason::Change(None) });
        }
        let (key, since) = self.ready.pop()?;
        self.entries.get_mut(&key)?.stage = QueueStage::Running;
        Some((key, now.saturating_duration_since(since)))
    }

    /// `written` is what the run has written. If it failed, those writes do not cut its wait short.
    pub fn finish(&mut self, now: Instant, key: Key, verdict: Verdict, written: Vec<OwnWrite>) {
        let Some(QueueEntry { stage, lane, failures, writes }) = self.entries.remove(&key) else { return };
        let Writes { mut ours, seen } = writes.map(|writes| *writes).unwrap_or_default();
        ours.retain(|write| now < write.sent + LONGEST_ECHO);
        self.echoes.expect(now, &written);
        ours.extend(written);
        let (again_at, failures, ours) = match verdict {
            Verdict::Done => (None, 0, Vec::new()),
            Verdict::AgainAt(at) => (Some(at), 0, Vec::new()),
            Verdict::NotBefore(at) => (Some(at), failures, ours),
            Verdict::Failed => {
                let failures = failures.saturating_add(1);
                (Some(now + BACKOFF.jittered(failures, &mut self.rng)), failures, ours)
            }
        };
        // Objects that all ask to be called every few seconds are a pass too.
        let lane = if matches!(verdict, Verdict::AgainAt(_)) { Lane::Routine } else { lane };
        if let Some(at) = again_at {
            let writes = (!ours.is_empty()).then(|| Box::new(Writes { ours, seen: Vec::new() }));
            self.entries
                .insert(key.clone(), QueueEntry { stage: QueueStage::Waiting, lane, failures, writes });
            self.timers.set(key.clone(), at);
        }
        let causes = seen.into_iter().map(Some).chain((stage == QueueStage::Outdated).then_some(None));
        for cause in causes {
            self.add(now, key.clone(), Reason::Change(cause));
        }
    }

    pub fn load(&self) -> Load {
        Load {
            changes: self.ready.len(Lane::Change),
            routine: self.ready.len(Lane::Routine),
            adds: self.adds,
        }
    }

    pub fn has_ready(&self) -> bool {
        self.ready.len(Lane::Change) + self.ready.len(Lane::Routine) > 0
    }

    pub fn next_time(&self) -> Option<Instant> {
        self.timers.next_time()
    }

    /// Forgets the other keys, except that one which is running is still not given out.
    pub fn retain(&mut self, keep: impl Fn(&Key) -> bool) {
        self.entries.retain(|key, entry| match entry.stage {
            _ if keep(key) => true,
            QueueStage::Running | QueueStage::Outdated => {
                *entry = QueueEntry { stage: QueueStage::Running, ..QueueEntry::default() };
                true
            }
            QueueStage::Waiting | QueueStage::Ready => {
                self.timers.cancel(key);
                false
            }
        });
        self.ready.retain(|key| self.entries.contains_key(key));
    }
}

impl Writes {
    fn include(&self, cause: &Cause) -> bool {
        self.ours.iter().any(|write| cause.is(write))
    }
}

#[cfg(test)]
mod tests {
    use std::collections::BTreeSet;

    use super::*;

    const CHANGE: Reason = Reason::Change(None);

    fn key(name: impl ToString) -> Key {
        Key::new(None, &name.to_string())
    }

    #[test]
    fn a_busy_key_is_queued_once_and_goes_to_the_back() {
        let mut queue = Queue::new(0);
        let now = Instant::now();
        for name in ["busy", "a", "busy", "b", "busy"] {
            queue.add(now, key(name), CHANGE);
        }
        let next = |_| {
            let taken = queue.pop(now).unwrap().0;
            queue.add(now, key("busy"), CHANGE);
            queue.finish(now, taken.clone(), Verdict::Done, Vec::new());
            taken.to_string()
        };
        assert_eq!((0..5).map(next).collect::<Vec<_>>(), ["busy", "a", "b", "busy", "busy"]);
    }

    #[test]
    fn a_change_goes_ahead_of_the_pass_and_the_pass_ends_under_a_stream_of_changes() {
        let mut queue = Queue::new(0);
        let now = Instant::now();
        for index in 0..100 {
            queue.add(now, key(index), Reason::Routine);
        }
        for name in ["new", "99"] {
            queue.add(now, key(name), CHANGE);
        }
        let mut turns = Vec::new();
        while queue.load().routine > 0 && turns.len() < 1000 {
            queue.add(now, key(format!("busy-{}", turns.len())), CHANGE);
            let (taken, _) = queue.pop(now).unwrap();
            turns.push(taken.to_string());
            queue.finish(now, taken, Verdict::Done, Vec::new());
        }
        assert_eq!(turns[..5], ["new", "99", "busy-0", "0", "busy-1"]);
        assert_eq!((turns.len(), turns.iter().filter(|&name| name == "99").count()), (99 * 4, 1));
    }

    #[test]
    fn neither_the_retries_of_a_pass_nor_periodic_calls_hold_up_a_change() {
        let now = Instant::now();
        let second = Duration::from_secs(1);
        for (reason, verdict) in
            [(Reason::Routine, Verdict::Failed), (CHANGE, Verdict::AgainAt(now + second))]
        {
            let mut queue = Queue::new(0);
            for index in 0..100 {
                queue.add(now, key(index), reason);
            }
            while let Some((taken, _)) = queue.pop(now) {
                queue.finish(now, taken, verdict, Vec::new());
            }
            queue.pop(now + second);
            queue.add(now + second, key("new"), CHANGE);
            assert_eq!(queue.pop(now + second).unwrap().0, key("new"));
        }
    }

    #[test]
    fn each_failure_doubles_the_wait_up_to_five_minutes_and_a_success_resets_it() {
        let mut queue = Queue::new(0);
        let mut now = Instant::now();
        queue.add(now, key("a"), CHANGE);
        let mut wait_after = |verdict: fn(Instant) -> Verdict| {
            let taken = queue.pop(now).unwrap().0;
            queue.finish(now, taken, verdict(now), Vec::new());
            let due = queue.next_time().unwrap();
            assert_eq!(queue.pop(due - Duration::from_nanos(1)), None);
            (due - std::mem::replace(&mut now, due)).as_millis()
        };
        for least in (0..20).map(|failures| (50 << failures).min(300_000)) {
            assert!((least..=least * 6 / 5).contains(&wait_after(|_| Verdict::Failed)));
        }
        assert_eq!(wait_after(|now| Verdict::AgainAt(now + Duration::from_secs(7))), 7000);
        assert!(wait_after(|_| Verdict::Failed) <= 60);
    }

    #[test]
    fn no_change_is_lost_no_key_runs_beside_itself_and_nothing_is_left_behind() {
        for seed in 0..200 {
            let mut rng = fastrand::Rng::with_seed(seed);
            let mut queue = Queue::new(seed);
            let mut now = Instant::now();
            let mut running = BTreeSet::new();
            let mut expected = BTreeSet::new();
            for _ in 0..300 {
                let some = key(rng.u8(..5));
                match rng.u8(..10) {
                    0..3 => {
                        expected.insert(some.clone());
                        queue.add(now, some, if rng.bool() { CHANGE } else { Reason::Routine });
                    }
                    3..6 => {
                        let taken = queue.pop(now);
                        assert!(
                            taken.is_none_or(|(key, _)| expected.remove(&key) && running.insert(key)),
                            "seed {seed}"
                        );
                    }
                    6..9 if running.remove(&some) => {
                        let verdict =
                            [Verdict::Done, Verdict::Failed, Verdict::AgainAt(now), Verdict::NotBefore(now)]
                                [rng.usize(..4)];
                        expected.extend((!matches!(verdict, Verdict::Done)).then(|| some.clone()));
                        queue.finish(now, some, verdict, Vec::new());
                    }
                    9 => {
                        expected.remove(&some);
                        queue.retain(|key| *key != some);
                    }
                    _ => now += Duration::from_millis(40),
                }
            }
            for key in running {
                queue.finish(now, key, Verdict::Done, Vec::new());
            }
            while let Some((key, _)) = queue.pop(now + BACKOFF.longest * 2) {
                assert!(expected.remove(&key), "seed {seed}");
                queue.finish(now, key, Verdict::Done, Vec::new());
            }
            assert!(
                expected.is_empty() && queue.entries.is_empty() && queue.next_time().is_none(),
                "seed {seed}"
            );
        }
    }
}
