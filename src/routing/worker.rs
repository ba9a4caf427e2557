//! The thread that keeps the slice true through each term.

use std::sync::{Arc, Mutex};
use std::time::{Duration, Instant};

use crossbeam_channel::{Receiver, Sender, never, select};

use super::slice::Slice;
use crate::client::rewatch::{Rewatch, WatchRun};
use crate::error::{Alarm, Failures, REFUSAL_LASTS};
use crate::sys::call::Call;
use crate::sys::sync::{Signal, lock};
use crate::sys::threads::{PATIENCE, SMALL_STACK, Threads, attempt};
use crate::sys::{clock, host, logging};
use crate::time::{Backoff, Reuse};
use crate::{Error, Event, Handle, Token};

const TIMEOUT: Duration = Duration::from_secs(5);
/// For changes to the Service, and those that a dead watch hides.
const CHECK_EVERY: Duration = Duration::from_secs(10);
const WATCH_FOR: Duration = Duration::from_secs(300);
const BACKOFF: Backoff = Backoff { first: Duration::from_millis(5), longest: Duration::from_secs(2) };

pub struct RouterSetup {
    pub elector: Handle,
    /// Random.
    pub id: String,
    pub slice: Slice,
    pub dropped: Signal,
    pub trouble: Mutex<Option<Error>>,
}

#[derive(Default)]
pub struct SliceWriter {
    /// The term whose address may be in the slice.
    published: Option<Token>,
    watch: Option<SliceWatch>,
    /// Why the last watch broke, until one works.
    watch_error: Option<Error>,
    /// Why some traffic misses us though our slice is right: for the Service's settings, or for another slice.
    shortfall: Option<Error>,
    rival: Option<Error>,
    /// When to look for another slice. None for the rest of the term, once we may not.
    look_at: Option<Instant>,
    /// Writes in quick succession. Whoever keeps undoing them must not make us spin.
    rewrites: u32,
    wrote_at: Option<Instant>,
    failures: Failures,
    /// Since when anything has been wrong.
    troubled_since: Option<Instant>,
    alarm: Alarm,
    watch_threads: Threads,
}

/// A thread that watches the slice until this is dropped.
struct SliceWatch {
    life: Arc<Call>,
    news: Receiver<Result<(), Error>>,
}

impl SliceWriter {
    pub fn run(route: Arc<RouterSetup>, events: &Receiver<Event>) {
        let mut worker = Self::default();
        loop {
            let pause = worker.step(&route, route.elector.token());
            let news = worker.watch.as_ref().map_or_else(never, |watch| watch.news.clone());
            select! {
                recv(events) -> event => if event.is_err() { break },
                recv(route.dropped.receiver()) -> _ => break,
                recv(news) -> news => worker.hear(news.ok()),
                default(pause) => {}
            }
        }
        // A conflict is with our own late write or a successor's, and one more look tells which.
        for _ in 0..2 {
            let _ = worker.step(&route, None);
        }
        worker.watch_threads.wait(PATIENCE);
    }

    /// Returns how long to wait if nothing happens.
    fn step(&mut self, route: &Arc<RouterSetup>, term: Option<Token>) -> Duration {
        if term.is_none() {
            self.watch = None;
            self.watch_error = None;
            self.shortfall = None;
            self.rival = None;
        }
        match attempt("routing", || self.write(route, term)) {
            Ok(()) => self.failures.clear(),
            Err(error) => self.failures.note(clock::now(), clock::now(), error),
        }
        *lock(&route.trouble) = self.report();
        match term {
            _ if self.failures.count() > 0 => BACKOFF.after(self.failures.count()),
            Some(_) if self.troubled_since.is_some() && self.alarm.fault().is_none() => REFUSAL_LASTS,
            Some(_) => CHECK_EVERY,
            None => Duration::MAX,
        }
    }

    fn write(&mut self, route: &Arc<RouterSetup>, term: Option<Token>) -> Result<(), Error> {
        let call = Call::new(TIMEOUT);
        if term.is_some() && self.watch.is_none() {
            self.watch = Some(SliceWatch::open(route.clone(), &mut self.watch_threads)?);
        }
        if let Some(token) = term {
            let is_new_term = self.published.replace(token) != term;
            if is_new_term || self.wrote_at.is_some_and(|at| at.elapsed() > CHECK_EVERY) {
                self.rewrites = 0;
            }
            if is_new_term {
                self.look_at = Some(Instant::now());
            }
            let mark = format!("{token} {}", route.id);
            let published = route.slice.publish(&call, &mark, &|| route.elector.token() == term)?;
            self.shortfall = published.shortfall;
            if published.wrote {
                self.wrote_at = Some(Instant::now());
                self.rewrites = self.rewrites.saturating_add(1);
                route.dropped.wait(BACKOFF.after(self.rewrites) - BACKOFF.first);
            }
            self.look_for_rival(&route.slice);
            return Ok(());
        }
        if self.published.is_some() {
            route.slice.withdraw(&call, &route.id)?;
        }
        self.published = None;
        Ok(())
    }

    /// The Role need not allow this, so a failure is no fault of routing.
    fn look_for_rival(&mut self, slice: &Slice) {
        if self.look_at.take_if(|at| *at <= Instant::now()).is_some() {
            let found = slice.find_rival(&Call::new(TIMEOUT));
            let is_forbidden = found.as_ref().is_err_and(Error::is_forbidden);
            self.look_at = if is_forbidden { None } else { Some(Instant::now() + CHECK_EVERY / 4) };
            self.rival = found.unwrap_or(self.rival.take());
        }
    }

    /// None if the watch's thread has ended.
    fn hear(&mut self, news: Option<Result<(), Error>>) {
        match news {
            Some(result) => self.watch_error = result.err(),
            None => self.watch = None,
        }
    }

    /// Once, and only what has lasted: a conflict or a starting server's refusal passes.
    fn report(&mut self) -> Option<Error> {
        let failure = self.failures.latest().map(|(error, _)| error);
        let standing = self.rival.as_ref().or(self.watch_error.as_ref()).or(self.shortfall.as_ref());
        let Some(error) =
            failure.filter(|_| self.failures.lasted() >= REFUSAL_LASTS).or(standing).or(failure)
        else {
            self.troubled_since = None;
            self.alarm = Alarm::default();
            return None;
        };
        let since = *self.troubled_since.get_or_insert_with(Instant::now);
        if since.elapsed() < REFUSAL_LASTS {
            return None;
        }
        let error = error.clone().context("cannot route to the leader");
        // Two missing verbs, or two faults of the Service, are of one kind and have different remedies.
        if self.alarm.raise_unless(&error, |told| told.to_string() == error.to_string()) {
            logging::fault(&error);
        }
        Some(error)
    }
}

impl SliceWatch {
    fn open(route: Arc<RouterSetup>, threads: &mut Threads) -> Result<Self, Error> {
        let life = Arc::new(Call::new(Duration::MAX));
        let (sender, news) = crossbeam_channel::bounded(1);
        let rewatch = Rewatch::new(fastrand::Rng::with_seed(host::random()?));
        let theirs = life.clone();
        threads.spawn("kube-elect-watch", SMALL_STACK, move || {
            follow(&route.slice, &theirs, rewatch, &sender)
        })?;
        Ok(Self { life, news })
    }
}

impl Drop for SliceWatch {
    fn drop(&mut self) {
        self.life.cancel();
    }
}

/// Each watch starts with the slice's present state, so it needs no list. That first event proves nothing, though.
fn follow(slice: &Slice, life: &Call, mut rewatch: Rewatch, news: &Sender<Result<(), Error>>) {
    loop {
        let run = WatchRun { opened: Some(Instant::now()), ..WatchRun::default() };
        let watch = |call: &Call| slice.object.watch(call, &mut |_| _ = news.try_send(Ok(())));
        let call = Call::new(WATCH_FOR).reusing(Reuse::Never);
        let result = attempt("routing", || life.around(call, watch)).and_then(|()| run.check_end());
        if run.has_lasted() {
            rewatch.reset();
        }
        let _ = news.send(result.clone());
        let pause = match result {
            Ok(()) => rewatch.pause(),
            Err(error) => rewatch.pause_after(error),
        };
        if life.cancelled().recv_timeout(pause).is_err_and(|error| error.is_disconnected()) {
            return;
        }
    }
}
