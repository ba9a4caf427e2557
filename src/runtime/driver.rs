//! The thread that keeps time. It steps the engine and passes on what that decides. While the engine runs, this
//! thread does no I/O, never calls the logger, and neither runs nor drops the user's code.

use std::sync::Arc;
use std::time::Duration;

use log::Level;

use super::calls::{CallThreads, Targets};
use super::inbox::Inbox;
use super::instance::Runtime;
use super::running::Running;
use super::settings::Settings;
use super::step::{Host, Step, Stepper};
use crate::election::{Command, Config, Decision, Engine, Input, Now, Output};
use crate::error::Kind;
use crate::sys::clock;
use crate::sys::logging::{self, Standby};
use crate::sys::threads::{Pulse, SMALL_STACK, Threads, catch};
use crate::{Error, Outcome};

/// Logs the changes of terms that it has not logged yet. It only queues the lines.
pub type Journal = Box<dyn FnMut(&dyn Engine) + Send>;

struct Driver {
    runtime: Arc<Runtime>,
    inbox: Inbox,
    calls: CallThreads,
    #[cfg(feature = "deputies")]
    port: Option<crate::deputies::OpenPort>,
    journal: Journal,
    pulse: Arc<Pulse>,
    _standby: Standby,
}

/// Starts the thread. The engine writes nothing before it is told to start.
pub fn launch(
    settings: &Settings,
    targets: Targets,
    journal: impl FnOnce(Arc<Runtime>) -> Journal,
    engine: impl FnOnce(Arc<Config>) -> Box<dyn Engine>,
) -> Result<Running, Error> {
    let (runtime, inbox) = Runtime::new(settings);
    #[cfg(feature = "deputies")]
    let (targets, port) = {
        let mut targets = targets;
        let mailbox = runtime.mailbox.clone();
        let port = targets
            .port
            .take()
            .map(|port| port.open(move |datagram| mailbox.send(Input::Datagram(datagram))));
        (targets, port.transpose()?)
    };
    let calls = CallThreads::new(targets, runtime.mailbox.clone(), runtime.config.timing, settings.id);
    let pulse = Arc::new(Pulse::new(runtime.wording.thread));
    runtime.depend_on(&pulse);
    runtime.depend_on(calls.pulse());
    let journal = journal(runtime.clone());
    let stepper = Stepper::new(engine(runtime.config.clone()));
    let driver = Driver {
        runtime: runtime.clone(),
        inbox,
        calls,
        #[cfg(feature = "deputies")]
        port,
        journal,
        pulse,
        _standby: Standby::new(),
    };
    let mut threads = Threads::default();
    threads.spawn("kube-elect", SMALL_STACK, || driver.run(stepper))?;
    Ok(Running { runtime, threads, leaves_wait_to_work: false })
}

impl Driver {
    fn run(mut self, mut stepper: Stepper) {
        let died = |error| Err(Error::new(Kind::Failed, error));
        let result = catch(self.pulse.thread, || self.drive(&mut stepper)).unwrap_or_else(died);
        if let Err(error) = &result {
            let level = match error.kind() {
                Kind::Transient => Level::Debug, // Only a transfer ends so, and its caller is given the error.
                Kind::Lost => Level::Warn,
                _ => Level::Error,
            };
            let end = self.runtime.wording.end;
            self.runtime.log(level, format_args!("{end}: {error}"));
        }
        #[cfg(feature = "deputies")]
        drop(self.port.take()); // Before anyone is told of the end, so that a new elector can have the port.
        self.runtime.close(result);
        (self.journal)(&*stepper.engine);
        self.calls.close();
        drop(self.journal);
        logging::flush();
    }

    fn drive(&mut self, stepper: &mut Stepper) -> Result<Outcome, Error> {
        loop {
            let output = match stepper.step(self) {
                Step::Output(output) => output,
                Step::Again => continue,
                Step::Sleep(until) => {
                    let sleep = self.publish(&*stepper.engine, until - clock::now());
                    if self.inbox.wait_for_mail_or_stop(sleep) {
                        self.runtime.command(Command::Shutdown);
                    }
                    continue;
                }
            };
            let runtime = &self.runtime;
            match output {
                Output::Decision(..) => {} // The step has already given it to the ledger, through `follow`.
                Output::Send { id, op, reuse } => self.calls.send(id, op, reuse),
                Output::Watch { id, target } => self.calls.watch(id, target),
                Output::Cancel(id) => self.calls.cancel(id),
                #[cfg(feature = "deputies")]
                Output::Dispatch(dispatch) => {
                    if let Some(port) = &self.port {
                        port.send(dispatch);
                    }
                }
                #[cfg(feature = "deputies")]
                Output::Trust(peers) => _ = self.port.as_ref().map(|port| port.trust(peers)),
                #[cfg(not(feature = "deputies"))]
                Output::Dispatch(_) | Output::Trust(_) => {}
                Output::Rank(key) => self.calls.rank(key),
                Output::Renewed(latency) => {
                    let counts = &mut runtime.state().counts;
                    counts.renewed = Some(clock::now());
                    counts.latency = latency.or(counts.latency);
                }
                Output::Fault(fault) => {
                    match &fault {
                        Some(error) => runtime.log(logging::level_of(error), format_args!("{error}")),
                        None => runtime.log(Level::Info, format_args!("requests succeed again")),
                    }
                    runtime.show_fault(fault);
                }
                Output::Polling(error) => {
                    runtime.warn(format_args!("polling, which makes handover slower: {error}"))
                }
                Output::Waiting { wait, idle_for } => {
                    let text = wait.describe(clock::now(), runtime.wording.worker, idle_for);
                    let lock = format!("--name {} -n {}", runtime.name, runtime.namespace);
                    match wait.remedy(clock::now(), &lock, &runtime.config) {
                        Some(remedy) => runtime.warn(format_args!("{text}. {remedy}")),
                        None => runtime.warn(text),
                    }
                }
                Output::Warning(text) => runtime.warn(text),
                Output::Finished(result) => {
                    self.publish(&*stepper.engine, Duration::ZERO);
                    return result;
                }
            }
        }
    }

    /// Brings the subscribers and the log up to date, and returns how long to sleep.
    fn publish(&mut self, engine: &dyn Engine, mut sleep: Duration) -> Duration {
        let has_term = self.runtime.slots.iter().any(|slot| slot.standing(None).is_some());
        let has_slow_reader = self.runtime.show(engine.overview(clock::now()));
        (self.journal)(engine);
        // A sleep does not count suspend, and nothing tells us when a slow subscriber has read.
        if has_term || has_slow_reader {
            sleep = sleep.min(self.runtime.config.timing.retry_period());
        }
        self.pulse.expect_within(sleep);
        sleep
    }
}

impl Host for Driver {
    fn now(&mut self) -> Now {
        Now::new(clock::now(), clock::wall())
    }

    fn take_input(&mut self) -> Option<Input> {
        let input = self.inbox.take()?;
        let error = match &input {
            Input::Reply(_, reply) => reply.result.as_ref().err(),
            Input::WatchEnded(_, result) => result.as_ref().err(),
            _ => None,
        };
        // A lost race for the lock is no failure, and nor is a lock that has no watch.
        if let Some(error) = error.filter(|error| !matches!(error.kind(), Kind::Conflict | Kind::Unsupported))
        {
            self.runtime.state().counts.failed_requests += 1;
            self.runtime.log(Level::Debug, format_args!("{error}"));
        }
        Some(input)
    }

    fn follow(&mut self, slot: usize, decision: &Decision) -> Option<Input> {
        // The orders are read under the slot's lock. So a pause either keeps a term from beginning, or finds it and ends it.
        self.runtime.slots[slot]
            .with_ledger(|ledger, now| ledger.follow(now, decision, self.runtime.orders()))
    }
}
