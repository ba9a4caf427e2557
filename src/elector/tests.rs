//! What needs the driver out of the way, or a clock that the test sets.

use std::sync::Arc;
use std::time::{Duration, Instant};

use crossbeam_channel::TryRecvError;

use super::{Event, Handle};
use crate::election::{Begin, Command, Config, Decision, Extension, Input};
use crate::error::Kind;
use crate::runtime::{Inbox, Runtime, Settings};
use crate::sys::clock;
use crate::sys::threads::Pulse;
use crate::time::Moment;
use crate::{Error, Outcome, StopReason, Timing, Token};

const HOUR: Duration = Duration::from_secs(3600);

/// An elector whose thread never runs, as after a pause.
fn frozen() -> (Handle, Inbox) {
    let config = Config::plain("me", Timing::default());
    let namespace = Some("ns".to_owned());
    let (runtime, inbox) =
        Runtime::new(&Settings { name: "n".to_owned(), namespace, config, ..Settings::default() });
    (Handle::new(runtime), inbox)
}

fn decide(handle: &Handle, decision: &Decision) {
    handle.runtime.slots[0].with_ledger(|ledger, now| ledger.follow(now, decision, handle.runtime.orders()));
}

fn begin(handle: &Handle, token: u64, until: Moment) {
    decide(handle, &Decision::Begin(Begin::forged(token, until)));
}

fn extend(handle: &Handle, until: Moment) {
    decide(handle, &Decision::Extend(Extension::forged(until)));
}

fn commands(inbox: &mut Inbox) -> Vec<(Option<u64>, Command)> {
    let command = |input| match input {
        Input::Command { term, command, .. } => Some((term, command)),
        _ => None,
    };
    std::iter::from_fn(|| inbox.take()).filter_map(command).collect()
}

#[test]
fn guarantee_2_a_reader_ends_a_term_that_has_run_out_and_nothing_revives_it() {
    let (handle, mut inbox) = frozen();
    begin(&handle, 7, clock::now() + HOUR);
    let term = handle.term(Token::from(7)).unwrap();
    let events = handle.subscribe();
    assert!(term.is_active() && handle.is_leader() && term.valid_for() > HOUR / 2);

    extend(&handle, clock::now()); // As if an hour had passed.
    assert!(!term.is_active());
    extend(&handle, clock::now() + HOUR);
    assert!(!term.is_active() && !handle.is_leader() && term.valid_for().is_zero());

    assert_eq!(term.reason(), Some(StopReason::Expired));
    assert_eq!([term.ended().try_recv(), term.expired().try_recv()], [Err(TryRecvError::Disconnected); 2]);
    assert!(matches!(events.try_iter().last(), Some(Event::Stopped { reason: StopReason::Expired, .. })));
    assert_eq!(commands(&mut inbox), [(Some(1), Command::Lapsed)]);
}

#[test]
fn guarantee_2_an_extension_that_comes_too_late_is_no_extension() {
    let (handle, _inbox) = frozen();
    begin(&handle, 7, clock::now());
    extend(&handle, clock::now() + HOUR);
    assert!(!handle.is_leader());
}

#[test]
fn a_handle_of_an_old_term_neither_sees_nor_touches_the_next() {
    let (handle, mut inbox) = frozen();
    begin(&handle, 7, clock::now() + HOUR);
    let old = handle.term(Token::from(7)).unwrap();
    decide(&handle, &Decision::End(StopReason::Replaced));
    begin(&handle, 9, clock::now() + HOUR);

    assert!(!old.is_active() && old.valid_for().is_zero() && handle.term(Token::from(7)).is_none());
    old.step_down();
    drop(old);
    assert!(handle.is_leader());
    assert_eq!(commands(&mut inbox), [(Some(1), Command::Drained)]);
}

#[test]
fn no_term_begins_once_a_shutdown_has_been_asked_for() {
    let (handle, _inbox) = frozen();
    handle.shutdown();
    begin(&handle, 7, clock::now() + HOUR);
    assert!(!handle.is_leader() && handle.subscribe().is_empty());
}

#[test]
fn guarantee_8_a_slow_reader_misses_whole_terms_but_never_the_present() {
    let (handle, _inbox) = frozen();
    let slow = handle.subscribe();
    let absent = handle.subscribe();
    for number in 1..=5000 {
        handle.step_down();
        begin(&handle, number, clock::now() + HOUR);
    }
    assert!(slow.len() <= 1026, "{}", slow.len());

    let mut told: Vec<_> = slow.try_iter().collect();
    handle.runtime.publish(&mut handle.runtime.state(), None);
    told.extend(slow.try_iter());
    assert!(matches!(told.last(), Some(Event::Started { token }) if token.get() == 5000));
    handle.shutdown();
    handle.runtime.close(Ok(Outcome::Released));
    told.extend(slow.iter());

    for events in [told, absent.iter().collect()] {
        let mut open = None;
        for event in events {
            match event {
                Event::Started { token } => assert_eq!(open.replace(token), None),
                Event::Stopped { token, .. } => assert_eq!(open.take(), Some(token)),
                _ => {}
            }
        }
        assert_eq!(open, None);
    }
}

#[test]
fn dropped_subscribers_are_forgotten_though_nothing_happens() {
    for leading in [false, true] {
        let (handle, _inbox) = frozen();
        if leading {
            begin(&handle, 7, clock::now() + HOUR);
        }
        let kept = handle.subscribe();
        let mut heard = 0;
        for _ in 0..100_000 {
            drop(handle.subscribe());
            heard += kept.try_iter().count();
        }
        assert!(handle.runtime.state().subscribers.len() < 600 && heard < 12, "{heard}");
        assert_eq!(kept.try_recv().unwrap_err(), TryRecvError::Empty);
    }
}

#[test]
fn health_fails_for_a_stall_a_straggler_and_a_death_only() {
    let (handle, _inbox) = frozen();
    let start = clock::now();
    let instant = Instant::now();
    let after = |seconds| {
        let result = handle
            .runtime
            .health_at(start + Duration::from_secs(seconds), instant + Duration::from_secs(seconds));
        result.err().map(|error| error.to_string()).unwrap_or_default()
    };
    handle.runtime.state().status.fault = Some(Arc::new(Error::other("the server is down")));
    let pulse = Arc::new(Pulse::new("the elector's thread"));
    handle.runtime.depend_on(&pulse);
    pulse.expect_at(Some(instant));
    assert_eq!([after(15), after(16)], ["", "the elector's thread has been stalled for 16 s"]);

    pulse.expect_at(None);
    begin(&handle, 7, Moment::NEVER);
    let term = handle.term(Token::from(7)).unwrap();
    assert_eq!(after(1000), "");
    term.step_down();
    assert_eq!(after(1000), "");
    decide(&handle, &Decision::Overdue);
    assert_eq!(after(14), "");
    assert!(after(60).starts_with("work still holds the term with token 7"));
    drop(term);
    assert_eq!(after(60), "");

    begin(&handle, 9, Moment::NEVER);
    let term = handle.term(Token::from(9)).unwrap();
    handle.runtime.close(Err(Error::new(Kind::Failed, "it died")));
    assert_eq!((after(0).as_str(), term.reason()), ("it died", Some(StopReason::Failed)));
}

#[test]
fn no_query_gets_between_a_change_of_the_term_and_its_announcement() {
    let (handle, _inbox) = frozen();
    let queries: [fn(&Handle); 3] = [|it| _ = it.leader(), |it| _ = it.metrics(), |it| _ = it.subscribe()];
    std::thread::scope(|scope| {
        handle.runtime.slots[0].with_ledger(|_, _| {
            let asking = queries.map(|query| {
                scope.spawn({
                    let handle = &handle;
                    move || query(handle)
                })
            });
            std::thread::sleep(Duration::from_millis(100));
            assert_eq!(asking.map(|thread| thread.is_finished()), [false; 3]);
        });
    });
}
