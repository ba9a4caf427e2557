//! The latch's own source under loom, which runs its threads in many orders.

use std::sync::Arc;

use self::latch::{HasLedger, Latch};
use crate::Timing;
use crate::election::{Begin, Decision, Extension, Ledger, StopReason, Transition};
use crate::time::Moment;

#[path = "latch.rs"]
#[allow(clippy::duplicate_mod, dead_code)]
mod latch;

mod primitives {
    pub use loom::sync::atomic::AtomicU64;
    pub use loom::sync::{Mutex, MutexGuard};

    use crate::time::Moment;

    loom::lazy_static! {
        pub static ref CLOCK: Mutex<u64> = Mutex::new(0);
    }

    pub fn now() -> Moment {
        Moment(*CLOCK.lock().unwrap())
    }
}

struct Recorded(Ledger, Vec<Transition>);

impl HasLedger for Recorded {
    fn ledger(&mut self) -> &mut Ledger {
        &mut self.0
    }

    fn announce(&mut self) {
        self.1.extend(std::iter::from_fn(|| self.0.poll_transition()));
    }
}

/// Every order in which threads are preempted up to three times.
fn explore(test: impl Fn() + Send + Sync + 'static) {
    let mut builder = loom::model::Builder::new();
    builder.preemption_bound = Some(3);
    builder.check(test);
}

fn follow(latch: &Latch<Recorded>, decision: &Decision) {
    let mut recorded = latch.lock();
    let now = recorded.now;
    recorded.inner.0.follow(now, decision, Default::default());
}

fn leading_until(until: u64) -> Arc<Latch<Recorded>> {
    let latch = Arc::new(Latch::new(Recorded(Ledger::new(0, Timing::default()), Vec::new())));
    follow(&latch, &Decision::Begin(Begin::forged(7, Moment(until))));
    latch
}

#[test]
fn a_term_that_one_reader_found_expired_is_so_for_all() {
    let outcomes = Arc::new(std::sync::Mutex::new([0; 2]));
    let seen = outcomes.clone();
    explore(move || {
        let latch = leading_until(10);
        let driver = latch.clone();
        let reader = latch.clone();
        let driver =
            loom::thread::spawn(move || follow(&driver, &Decision::Extend(Extension::forged(Moment(30)))));
        let reader = loom::thread::spawn(move || reader.standing(Some(1)).is_some());
        *primitives::CLOCK.lock().unwrap() = 20;
        let first = latch.standing(Some(1)).is_some();
        let other = reader.join().unwrap();
        driver.join().unwrap();

        let last = latch.standing(Some(1)).is_some();
        assert!(!last || (first && other), "guarantee 2: a term revived");
        assert_eq!(latch.lock().inner.1.contains(&Transition::Ended(StopReason::Expired)), !last);
        seen.lock().unwrap()[usize::from(last)] += 1;
    });
    assert!(!outcomes.lock().unwrap().contains(&0));
}

#[test]
fn an_old_term_never_reads_its_successors_deadline() {
    explore(|| {
        let latch = leading_until(10);
        let driver = latch.clone();
        let driver = loom::thread::spawn(move || {
            follow(&driver, &Decision::End(StopReason::Replaced));
            follow(&driver, &Decision::Begin(Begin::forged(9, Moment(30))));
        });
        let left = latch.standing(Some(1)).map(|standing| standing.left.as_nanos());
        assert!(left <= Some(10), "guarantee 2: a term revived");
        driver.join().unwrap();
    });
}
