//! The thread that keeps the slice true through each term.

use std::sync::{Arc, Mutex};
use std::time::{Duration, Instant};

use crossbeam_channel::{Receiver, Sender, never, select};

use super::slice::Slice;
use crate::error::REFUSAL_LASTS;
use crate::lock::Call;
use crate::sys::logging;
use crate::sys::sync::{Signal, lock};
use crate::sys::threads::{SMALL_STACK, catch, spawn};
use crate::time::Backoff;
use crate::{Error, Event, Handle, Token};

const TIMEOUT: Duration = Duration::from_secs(5);
/// For changes to the Service, and those that a dead watch hides.
const CHECK_EVERY: Duration = Duration::from_secs(10);
const WATCH_FOR: Duration = Duration::from_secs(300);
const BACKOFF: Backoff = Backoff { first: Duration::from_millis(5), longest: Duration::from_secs(2) };

pub struct Shared {
    pub elector: Handle,
    /// Random.
    pub id: String,
    pub slice: Slice,
    pub dropped: Signal,
    pub trouble: Mutex<Option<Error>>,
}

pub struct Worker {
    shared: Arc<Shared>,
    /// The term whose address may be in the slice.
    published: Option<Token>,
    watch: Option<Watch>,
    /// Why the last watch broke, until one works.
    watch_error: Option<Error>,
    /// Why some traffic misses us though our slice is right: for the Service's settings, or for another slice.
    shortfall: Option<Error>,
    rival: Option<Error>,
    /// When to look for another slice. None for the rest of the term, once we may not.
    look_at: Option<Instant>,
    /// Writes in quick succession. Whoever keeps undoing them must not make us spin.
    rewrites: u32,
    wrote_at: Instant,
    failures: u32,
    failing_since: Option<Instant>,
}

struct Watch {
    call: Arc<Call>,
    news: Receiver<Result<(), Error>>,
}

impl Worker {
    pub fn run(shared: Arc<Shared>, events: &Receiver<Event>) {
        let mut worker = Self {
            shared: shared.clone(),
            published: None,
            watch: None,
            watch_error: None,
            shortfall: None,
            rival: None,
            look_at: None,
            rewrites: 0,
            wrote_at: Instant::now(),
            failures: 0,
            failing_since: None,
        };
        loop {
            let pause = worker.step(shared.elector.token());
            let news = worker.watch.as_ref().map_or_else(never, |watch| watch.news.clone());
            select! {
                recv(events) -> event => if event.is_err() { break },
                recv(shared.dropped.receiver()) -> _ => break,
                recv(news) -> news => worker.hear(news.ok()),
                default(pause) => {}
            }
        }
        // A conflict is with our own late write or a successor's, and one more look tells which.
        (0..2).for_each(|_| _ = worker.step(None));
    }

    /// Returns how long to wait if nothing happens.
    fn step(&mut self, term: Option<Token>) -> Duration {
        if term.is_none() {
            self.watch = None;
            (self.watch_error, self.shortfall, self.rival) = (None, None, None);
        }
        let result = catch("routing", || self.write(term)).and_then(|result| result);
        let failed = result.is_err();
        self.report(
            result.err().or(self.rival.clone()).or(self.watch_error.clone()).or(self.shortfall.clone()),
        );
        self.failures = if failed { self.failures.saturating_add(1) } else { 0 };
        match term {
            _ if failed => BACKOFF.after(self.failures),
            Some(_) if self.failing_since.is_some_and(|since| since.elapsed() < REFUSAL_LASTS) => {
                REFUSAL_LASTS
            }
            Some(_) => CHECK_EVERY,
            None => Duration::MAX,
        }
    }

    fn write(&mut self, term: Option<Token>) -> Result<(), Error> {
        let (shared, call) = (self.shared.clone(), Call::new(TIMEOUT));
        if term.is_some() && self.watch.is_none() {
            self.watch = Some(Watch::open(shared.clone(), self.watch_error.is_some())?);
        }
        if let Some(token) = term {
            let is_new_term = self.published.replace(token) != term;
            if is_new_term || self.wrote_at.elapsed() > CHECK_EVERY {
                self.rewrites = 0;
            }
            if is_new_term {
                self.look_at = Some(Instant::now());
            }
            let mark = format!("{token} {}", shared.id);
            let published = shared.slice.publish(&call, &mark, &|| shared.elector.token() == term)?;
            self.shortfall = published.shortfall;
            if published.wrote {
                self.wrote_at = Instant::now();
                self.rewrites = self.rewrites.saturating_add(1);
                shared.dropped.wait(BACKOFF.after(self.rewrites) - BACKOFF.first);
            }
            self.look_for_rival();
            return Ok(());
        }
        if self.published.is_some() {
            shared.slice.withdraw(&call, &shared.id)?;
        }
        self.published = None;
        Ok(())
    }

    /// The Role need not allow this, so a failure is no fault of routing.
    fn look_for_rival(&mut self) {
        if self.look_at.take_if(|at| *at <= Instant::now()).is_some() {
            let found = self.shared.slice.find_rival(&Call::new(TIMEOUT));
            self.look_at =
                (!found.as_ref().is_err_and(Error::is_forbidden)).then(|| Instant::now() + CHECK_EVERY / 4);
            self.rival = found.unwrap_or(self.rival.take());
        }
    }

    /// None if the watch has ended.
    fn hear(&mut self, news: Option<Result<(), Error>>) {
        match news {
            Some(result) => self.watch_error = result.err(),
            None => self.watch = None,
        }
    }

    /// Once, and only what has lasted: a conflict or a starting server's refusal passes.
    fn report(&mut self, error: Option<Error>) {
        let mut trouble = lock(&self.shared.trouble);
        let Some(error) = error else {
            self.failing_since = None;
            return *trouble = None;
        };
        if self.failing_since.get_or_insert_with(Instant::now).elapsed() >= REFUSAL_LASTS {
            let error = error.context("cannot route to the leader");
            if trouble.as_ref().is_none_or(|told| told.to_string() != error.to_string() && error.is_lasting())
            {
                logging::warn(&error);
            }
            *trouble = Some(error);
        }
    }
}

impl Watch {
    fn open(shared: Arc<Shared>, after_failure: bool) -> Result<Self, Error> {
        let (call, (sender, news)) =
            (Arc::new(Call::new(WATCH_FOR).on_new_connection(true)), crossbeam_channel::bounded(1));
        let theirs = call.clone();
        spawn(
            "kube-elect-watch",
            SMALL_STACK,
            Box::new(move || follow(&shared.slice, &theirs, after_failure, &sender)),
        )?;
        Ok(Self { call, news })
    }
}

impl Drop for Watch {
    fn drop(&mut self) {
        self.call.cancel();
    }
}

fn follow(slice: &Slice, call: &Call, after_failure: bool, news: &Sender<Result<(), Error>>) {
    if after_failure {
        let _ = call.cancelled().recv_timeout(BACKOFF.longest);
    }
    let started = Instant::now();
    let result = catch("routing", || slice.object.watch(call, &mut |_| _ = news.try_send(Ok(()))))
        .and_then(|result| result);
    let too_soon = (started.elapsed() < BACKOFF.longest).then(|| Error::other("the watch ended at once"));
    result.err().or(too_soon).into_iter().for_each(|error| _ = news.send(Err(error)));
}
