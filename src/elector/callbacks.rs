//! client-go's three callbacks, built on `subscribe` and `run`.

use super::{Event, Handle};
use crate::election::HeldBy;
use crate::sys::logging;
use crate::sys::threads::{DEFAULT_STACK, Threads, catch};
use crate::{Error, StopReason, Term};

type OnTerm = Box<dyn FnMut(Term) + Send>;
type OnReason = Box<dyn FnMut(StopReason) + Send>;
type OnIdentity = Box<dyn FnMut(&str) + Send>;

#[derive(Default)]
pub struct Callbacks {
    pub started: Option<OnTerm>,
    pub stopped: Option<OnReason>,
    pub new_leader: Option<OnIdentity>,
}

impl Callbacks {
    pub fn spawn(self, handle: &Handle, threads: &mut Threads) -> Result<(), Error> {
        let Self { started, mut stopped, mut new_leader } = self;
        if let Some(mut started) = started {
            let handle = handle.clone();
            let mut stopped = stopped.take();
            let work = move || {
                let mut panics = 0;
                // The elector reports its own end.
                let _ = handle.run_as(HeldBy::Callback, |term| {
                    if survives("on_started", || started(term.clone())) {
                        panics = 0;
                        term.note_return();
                    } else {
                        term.step_down_for(handle.penalty(panics));
                        panics = panics.saturating_add(1);
                    }
                    call_stopped(&mut stopped, term.wait());
                    Ok::<(), Error>(())
                });
            };
            threads.spawn("kube-elect-work", DEFAULT_STACK, work)?;
        }
        // With no `started`, the terms are the program's to hold, and `stopped` only listens.
        if stopped.is_none() && new_leader.is_none() {
            return Ok(());
        }
        let events = handle.subscribe();
        let listen = move || {
            for event in events {
                match (event, &mut new_leader) {
                    (Event::NewLeader { identity, .. }, Some(tell)) => {
                        _ = survives("on_new_leader", || tell(&identity))
                    }
                    (Event::Stopped { reason, .. }, _) => call_stopped(&mut stopped, reason),
                    _ => {}
                }
            }
        };
        threads.spawn("kube-elect-news", DEFAULT_STACK, listen)
    }
}

fn call_stopped(stopped: &mut Option<OnReason>, reason: StopReason) {
    if let Some(stopped) = stopped {
        survives("on_stopped", || stopped(reason));
    }
}

fn survives(callback: &str, call: impl FnOnce()) -> bool {
    catch(callback, call).map_err(logging::warn).is_ok()
}
