//! The keys that wait to be reconciled: each once, in turn, and never beside itself. It reads no clock.

use std::collections::{HashMap, VecDeque};
use std::time::{Duration, Instant};

use super::key::Key;
use super::own_writes::{Cause, OwnWrite};
use super::timers::Timers;
use crate::time::Backoff;

const BACKOFF: Backoff = Backoff { first: Duration::from_millis(50), longest: Duration::from_secs(300) };

/// How long a failed run's writes may take to come back through an informer.
const LONGEST_ECHO: Duration = Duration::from_secs(60);
/// With more changes than this during one run, we do not ask whose they were.
const MOST_CAUSES: usize = 4096;

pub struct Queue {
    /// A key with nothing to come has no entry.
    entries: HashMap<Key, Entry>,
    ready: VecDeque<Key>,
    timers: Timers<()>,
    rng: fastrand::Rng,
}

#[derive(Default)]
struct Entry {
    stage: Stage,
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
enum Stage {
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
    /// The function may have asked for a time, in place of the back-off.
    Failed(Option<Instant>),
}

impl Queue {
    pub fn new(seed: u64) -> Self {
        let rng = fastrand::Rng::with_seed(seed);
        Self { entries: HashMap::new(), ready: VecDeque::new(), timers: Timers::new(), rng }
    }

    /// With no `cause`, the change is taken for someone else's.
    pub fn add(&mut self, key: Key, cause: Option<Cause>) {
        let entry = self.entries.entry(key.clone()).or_default();
        match entry.stage {
            Stage::Waiting
                if entry.writes.as_ref().zip(cause).is_some_and(|(writes, cause)| writes.include(&cause)) => {
            }
            Stage::Waiting => {
                entry.stage = Stage::Ready;
                self.timers.cancel(&key);
                self.ready.push_back(key);
            }
            Stage::Running => {
                let seen = &mut entry.writes.get_or_insert_default().seen;
                match cause.filter(|_| seen.len() < MOST_CAUSES) {
                    Some(cause) => seen.push(cause),
                    None => entry.stage = Stage::Outdated,
                }
            }
            Stage::Ready | Stage::Outdated => {}
        }
    }

    /// The key is not given again before its [`finish`](Self::finish).
    pub fn pop(&mut self, now: Instant) -> Option<Key> {
        while let Some((key, ())) = self.timers.pop_due(now) {
            self.add(key, None);
        }
        let key = self.ready.pop_front()?;
        self.entries.get_mut(&key)?.stage = Stage::Running;
        Some(key)
    }

    /// `written` is what the run has written. If it failed, those writes do not cut its wait short.
    pub fn finish(&mut self, now: Instant, key: Key, verdict: Verdict, written: Vec<OwnWrite>) {
        let Some(Entry { stage, failures, writes }) = self.entries.remove(&key) else { return };
        let Writes { mut ours, seen } = writes.map(|writes| *writes).unwrap_or_default();
        ours.retain(|write| now < write.sent + LONGEST_ECHO);
        ours.extend(written);
        let (again_at, failures, ours) = match verdict {
            Verdict::Done => (None, 0, Vec::new()),
            Verdict::AgainAt(at) => (Some(at), 0, Vec::new()),
            Verdict::Failed(Some(at)) => (Some(at), 0, ours),
            Verdict::Failed(None) => {
                let failures = failures.saturating_add(1);
                (Some(now + BACKOFF.jittered(failures, &mut self.rng)), failures, ours)
            }
        };
        if let Some(at) = again_at {
            let writes = (!ours.is_empty()).then(|| Box::new(Writes { ours, seen: Vec::new() }));
            self.entries.insert(key.clone(), Entry { stage: Stage::Waiting, failures, writes });
            self.timers.set(key.clone(), at, ());
        }
        let causes = seen.into_iter().map(Some).chain((stage == Stage::Outdated).then_some(None));
        causes.for_each(|cause| self.add(key.clone(), cause));
    }

    pub fn has_ready(&self) -> bool {
        !self.ready.is_empty()
    }

    pub fn next_time(&self) -> Option<Instant> {
        self.timers.next_time()
    }

    /// Forgets the other keys, except that one which is running is still not given out.
    pub fn retain(&mut self, keep: impl Fn(&Key) -> bool) {
        self.entries.retain(|key, entry| match entry.stage {
            _ if keep(key) => true,
            Stage::Running | Stage::Outdated => {
                *entry = Entry { stage: Stage::Running, ..Entry::default() };
                true
            }
            Stage::Waiting | Stage::Ready => {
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

    fn key(name: impl ToString) -> Key {
        Key::new(None, &name.to_string())
    }

    #[test]
    fn a_busy_key_is_queued_once_and_goes_to_the_back() {
        let (mut queue, now) = (Queue::new(0), Instant::now());
        ["busy", "a", "busy", "b", "busy"].into_iter().for_each(|name| queue.add(key(name), None));
        let next = |_| {
            let taken = queue.pop(now).unwrap();
            queue.add(key("busy"), None);
            queue.finish(now, taken.clone(), Verdict::Done, Vec::new());
            taken.to_string()
        };
        assert_eq!((0..5).map(next).collect::<Vec<_>>(), ["busy", "a", "b", "busy", "busy"]);
    }

    #[test]
    fn each_failure_doubles_the_wait_up_to_five_minutes_and_a_success_resets_it() {
        let (mut queue, mut now) = (Queue::new(0), Instant::now());
        queue.add(key("a"), None);
        let mut wait_after = |verdict: fn(Instant) -> Verdict| {
            let taken = queue.pop(now).unwrap();
            queue.finish(now, taken, verdict(now), Vec::new());
            let due = queue.next_time().unwrap();
            assert_eq!(queue.pop(due - Duration::from_nanos(1)), None);
            (due - std::mem::replace(&mut now, due)).as_millis()
        };
        for least in (0..20).map(|failures| (50 << failures).min(300_000)) {
            assert!((least..=least * 6 / 5).contains(&wait_after(|_| Verdict::Failed(None))));
        }
        assert_eq!(wait_after(|now| Verdict::AgainAt(now + Duration::from_secs(7))), 7000);
        assert!(wait_after(|_| Verdict::Failed(None)) <= 60);
    }

    #[test]
    fn no_change_is_lost_no_key_runs_beside_itself_and_nothing_is_left_behind() {
        for seed in 0..200 {
            let (mut rng, mut queue, mut now) =
                (fastrand::Rng::with_seed(seed), Queue::new(seed), Instant::now());
            let (mut running, mut expected) = (BTreeSet::new(), BTreeSet::new());
            for _ in 0..300 {
                let some = key(rng.u8(..5));
                match rng.u8(..10) {
                    0..3 => {
                        expected.insert(some.clone());
                        queue.add(some, None);
                    }
                    3..6 => {
                        let taken = queue.pop(now);
                        assert!(
                            taken.is_none_or(|key| expected.remove(&key) && running.insert(key)),
                            "seed {seed}"
                        );
                    }
                    6..9 if running.remove(&some) => {
                        let verdict =
                            [Verdict::Done, Verdict::Failed(None), Verdict::AgainAt(now)][rng.usize(..3)];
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
            running.into_iter().for_each(|key| queue.finish(now, key, Verdict::Done, Vec::new()));
            while let Some(key) = queue.pop(now + BACKOFF.longest * 2) {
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
