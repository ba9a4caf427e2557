//! Keeps an exec plugin's credential fresh. One thread runs the plugin ahead of expiry, so a slow
//! one delays no request.

mod run;

use std::sync::{Arc, Mutex};
use std::thread::JoinHandle;
use std::time::{Duration, Instant, SystemTime, UNIX_EPOCH};

use crossbeam_channel::{Receiver, Sender, select};

pub use self::run::Invocation;
use super::Material;
use crate::Error;
use crate::sys::call::Call;
use crate::sys::sync::{Signal, lock};
use crate::sys::threads::{SMALL_STACK, spawn};

/// Between runs that nobody is waiting for.
const SHORTEST_PAUSE: Duration = Duration::from_secs(1);

pub struct Plugin {
    refresher: Arc<Refresher>,
    wanted: Sender<()>,
    thread: Option<JoinHandle<()>>,
}

struct Refresher {
    invocation: Invocation,
    state: Mutex<PluginState>,
    stop: Signal,
}

struct PluginState {
    material: Material,
    expires: Option<SystemTime>,
    rejected: bool,
    /// Why the last run failed.
    error: Option<Error>,
    /// Fires when the next run is over.
    next_run: Arc<Signal>,
}

impl Plugin {
    /// The first run happens here, so that a broken plugin is an error at start-up.
    pub fn start(invocation: Invocation) -> Result<Self, Error> {
        let stop = Signal::default();
        let started = Instant::now();
        let (material, expires) = invocation.run(&stop)?;
        let state = PluginState {
            material,
            expires: expires.map(system_time),
            rejected: false,
            error: None,
            next_run: Arc::new(Signal::default()),
        };
        let refresher = Arc::new(Refresher { invocation, state: Mutex::new(state), stop });
        let (wanted, requests) = crossbeam_channel::bounded(1);
        let took = started.elapsed();
        let theirs = refresher.clone();
        let thread =
            spawn("kube-elect-exec", SMALL_STACK, Box::new(move || theirs.refresh(&requests, took)))?;
        Ok(Self { refresher, wanted, thread: Some(thread) })
    }

    pub fn credential(&self, call: &Call, rejected: Option<&Material>) -> Result<Material, Error> {
        let next_run = {
            let mut state = lock(&self.refresher.state);
            state.rejected |= rejected.is_some_and(|rejected| {
                (&rejected.authorization, &rejected.pems.certificate)
                    == (&state.material.authorization, &state.material.pems.certificate)
            });
            if !state.rejected && state.time_left() != Some(Duration::ZERO) {
                return Ok(state.material.clone());
            }
            let _ = self.wanted.try_send(());
            state.next_run.clone()
        };
        select! {
            recv(next_run.receiver()) -> _ => {
                let state = lock(&self.refresher.state);
                return state.error.clone().map_or_else(|| Ok(state.material.clone()), Err);
            }
            recv(call.cancelled()) -> _ => {}
            default(call.time_left()) => {}
        }
        Err(Error::other(format_args!(
            "{}: the plugin has not answered yet",
            self.refresher.invocation.origin
        )))
    }
}

impl Drop for Plugin {
    fn drop(&mut self) {
        self.refresher.stop.fire();
        self.thread.take().map(JoinHandle::join);
    }
}

impl Refresher {
    fn refresh(&self, wanted: &Receiver<()>, mut last: Duration) {
        let mut slowest = last;
        loop {
            let pause = lock(&self.state).time_left().and_then(|left| pause_before_run(left, slowest, last));
            select! {
                recv(self.stop.receiver()) -> _ => return,
                recv(wanted) -> _ => {}
                default(pause.unwrap_or(Duration::MAX)) => {}
            }
            let started = Instant::now();
            let result = self.invocation.run(&self.stop);
            last = started.elapsed();
            let mut state = lock(&self.state);
            state.error = result.as_ref().err().cloned();
            if let Ok((material, expires)) = result {
                state.material = material;
                state.expires = expires.map(system_time);
                state.rejected = false;
                slowest = slowest.max(last);
            }
            let _ = wanted.try_recv(); // Whoever asked during this run is served by it.
            std::mem::replace(&mut state.next_run, Arc::new(Signal::default())).fire();
        }
    }
}

impl PluginState {
    fn time_left(&self) -> Option<Duration> {
        self.expires.map(|expires| expires.duration_since(SystemTime::now()).unwrap_or_default())
    }
}

/// None once the credential has expired: from then on the plugin runs only on demand. The first run
/// leaves time for the slowest so far, which may have been a login. A plugin with a cache of its own
/// then gives the same credential again, so the pauses halve towards expiry.
fn pause_before_run(left: Duration, slowest: Duration, last: Duration) -> Option<Duration> {
    if left.is_zero() {
        return None;
    }
    let lead = (left / 2).min(Duration::from_secs(60)).max(slowest * 2);
    let pause = if left > lead { left - lead } else { (left / 2).saturating_sub(last) };
    Some(pause.max(SHORTEST_PAUSE.saturating_sub(last)))
}

fn system_time(micros: i64) -> SystemTime {
    UNIX_EPOCH + Duration::from_micros(micros.try_into().unwrap_or(0))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn runs_ahead_of_expiry_by_more_than_it_takes() {
        let pause = |left, run| {
            let run = Duration::from_secs(run);
            pause_before_run(Duration::from_secs(left), run, run).map(|p| p.as_secs())
        };
        assert_eq!(
            [pause(900, 1), pause(900, 40), pause(20, 1), pause(5, 4), pause(1, 0)],
            [840, 820, 10, 0, 1].map(Some)
        );
        assert_eq!(pause(0, 1), None);
    }

    #[test]
    fn after_one_slow_login_a_cached_credential_is_asked_for_only_a_few_times() {
        let login = Duration::from_secs(20);
        let quick = Duration::from_millis(50);
        let mut left = Duration::from_secs(900);
        let mut runs = 0;
        while let Some(pause) = pause_before_run(left, login, quick) {
            left = left.saturating_sub(pause + quick);
            runs += 1;
        }
        // The first run comes with a minute left, and halving that down to the shortest pause takes six more.
        assert!((7..=12).contains(&runs), "{runs}");
        assert_eq!(left, Duration::ZERO);
    }
}
