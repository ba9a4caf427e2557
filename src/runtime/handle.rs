//! What the handles of an elector and of a group have in common.

use std::ops::Deref;
use std::sync::{Arc, Mutex};

use crossbeam_channel::Receiver;

use super::inbox::Inbox;
use super::settings::Settings;
use super::shared::Shared;
use super::slot::{Holder, Slot};
use super::subscribers::Events;
use super::term::Term;
use super::token::Token;
use crate::election::{Command, Ledger};
use crate::sys::sync::lock;
use crate::{Error, Outcome};

pub struct Runtime {
    shared: Arc<Shared>,
    pub slots: Box<[Arc<Slot>]>,
    /// Held while a command is passed on, so that the slots and the engine end up agreeing.
    is_paused: Mutex<bool>,
}

impl Runtime {
    /// The inbox is for its driver.
    pub fn new(settings: &Settings) -> (Arc<Self>, Inbox) {
        let (mailbox, inbox) = Inbox::new();
        let shared = Arc::new(Shared::new(settings, mailbox));
        let slots = (0..settings.shards.unwrap_or(1)).map(|index| Arc::new(Slot::new(index, shared.clone())));
        (Arc::new(Self { slots: slots.collect(), shared, is_paused: Mutex::new(false) }), inbox)
    }

    /// A handle to the slot's active term, if it has `token` or none is given.
    pub fn term(&self, slot: usize, token: Option<Token>, holder: Holder) -> Option<Term> {
        let slot = self.slots.get(slot)?;
        Some(Term::new(slot.clone(), slot.hold(token, holder)?, holder))
    }

    /// How many slots have an active term. Asking also ends those that have run out, and waits until each term that a
    /// reader can see has been announced.
    pub fn count_active(&self) -> usize {
        let is_active = |ledger: &mut Ledger, _| ledger.latest().is_some_and(|term| term.ended_at.is_none());
        self.slots.iter().filter(|slot| slot.with_ledger(is_active)).count()
    }

    pub fn subscribe<E: Events>(&self) -> Receiver<E> {
        self.count_active();
        let state = &mut *self.state();
        let receiver = state.subscribers.add(&state.status);
        if state.result.is_some() {
            state.subscribers.close(&state.status);
        }
        receiver
    }

    /// A pause, a resumption or a shutdown.
    pub fn command(&self, command: Command) {
        let mut is_paused = lock(&self.is_paused);
        let tell_slots =
            || self.slots.iter().for_each(|slot| slot.with_ledger(|ledger, now| ledger.obey(now, command)));
        if command == Command::Resume {
            // A slot that was still paused would drop the term that the engine begins.
            *is_paused = false;
            tell_slots();
            return self.mailbox.send(command.into());
        }
        *is_paused |= command == Command::Pause;
        self.state().is_shutting_down |= command == Command::Shutdown;
        self.mailbox.send(command.into());
        tell_slots();
        self.publish(&mut self.state(), None);
    }

    /// The engine will decide no more.
    pub fn close(&self, result: Result<Outcome, Error>) {
        for slot in &self.slots {
            slot.with_ledger(Ledger::close);
        }
        self.finish(result);
    }

    pub fn is_paused(&self) -> bool {
        *lock(&self.is_paused)
    }
}

impl Deref for Runtime {
    type Target = Shared;

    fn deref(&self) -> &Shared {
        &self.shared
    }
}

/// The methods that are the same on both handles. Each has its [`Runtime`] in the field `runtime`.
macro_rules! common_methods {
    () => {
        /// Who we are to the other replicas.
        pub fn identity(&self) -> &str {
            &self.runtime.config.identity
        }

        /// The name that was given to the builder.
        pub fn name(&self) -> &str {
            &self.runtime.name
        }

        /// The namespace of the objects that we write.
        pub fn namespace(&self) -> &str {
            &self.runtime.namespace
        }

        /// Starts to take part, after [`Builder::build`](super::Builder::build).
        pub fn start(&self) {
            self.runtime.slots[0].with_ledger(|ledger, _| ledger.start());
        }

        /// Ends each of our terms, and begins none until [`resume`](Self::resume). Neither `start` nor a wait for a
        /// term ends the pause. A lock or a shard moves when its last [`Term`] is dropped.
        pub fn pause(&self) {
            self.runtime.command($crate::election::Command::Pause);
        }

        /// Undoes [`pause`](Self::pause).
        pub fn resume(&self) {
            self.runtime.command($crate::election::Command::Resume);
        }

        /// Whether we are [paused](Self::pause).
        pub fn is_paused(&self) -> bool {
            self.runtime.is_paused()
        }

        /// Ends each of our terms, and leaves for good. A lock or a shard moves when its last [`Term`] is dropped,
        /// and `join` waits for that.
        pub fn shutdown(&self) {
            self.runtime.command($crate::election::Command::Shutdown);
        }

        /// Shuts down on SIGTERM or SIGINT. Kubernetes stops a Pod with SIGTERM, so this is what makes a handover take
        /// milliseconds. Unix only.
        ///
        /// From this call on, those two signals no longer end the process. So `main` must return after the shutdown,
        /// as it does if it ends with `run` or `join`.
        ///
        /// # Errors
        /// If the process cannot open a descriptor or start a thread.
        #[cfg(unix)]
        pub fn shutdown_on_signals(&self) -> Result<(), Error> {
            self.shutdown_on($crate::sys::stop_signals::stop_signal()?);
            Ok(())
        }

        /// Shuts down when a message is sent on `signal`, or its last sender is dropped.
        ///
        /// We only look at the channel, and leave the message in it. So one message can stop any number of electors and
        /// groups. But we can miss a message if other code receives it first, or if the channel's capacity is zero. In
        /// those cases, drop the sender instead of sending.
        ///
        /// ```no_run
        /// # let replica = kube_elect::Elector::builder("billing").spawn()?;
        /// let (sender, stop) = kube_elect::crossbeam_channel::bounded::<()>(0);
        /// replica.shutdown_on(stop);
        /// drop(sender); // On any thread.
        /// # Ok::<(), kube_elect::Error>(())
        /// ```
        pub fn shutdown_on<T: Send + 'static>(&self, signal: crossbeam_channel::Receiver<T>) {
            self.runtime.mailbox.stop_on(signal);
        }

        /// Lets child processes share our [`lifeline`](super::Builder::lifeline). Start them while you keep the
        /// descriptor that this returns, and they inherit it. After a crash, the lock or the shards are then freed only
        /// when those children and their descendants have exited too, or have closed the descriptor. It returns `None`
        /// if there is no lifeline.
        ///
        /// ```no_run
        /// # let replica = kube_elect::Elector::builder("billing").lifeline("/lifeline").spawn()?;
        /// let lifeline = replica.inherit_lifeline()?;
        /// let worker = std::process::Command::new("./send-invoices").spawn()?;
        /// drop(lifeline); // Later children do not inherit it.
        /// # Ok::<(), Box<dyn std::error::Error>>(())
        /// ```
        ///
        /// # Errors
        /// If the process has no descriptor left.
        #[cfg(feature = "lifeline")]
        pub fn inherit_lifeline(&self) -> Result<Option<std::os::fd::OwnedFd>, Error> {
            $crate::lifeline::inherit(&self.runtime)
        }

        /// For a liveness probe. A replica with no term is healthy, and so is one that cannot reach the server.
        ///
        /// # Errors
        /// - We have ended with an error.
        /// - Our thread, all our calls to the lock, or a reconciler's informer have stalled.
        /// - A reconciler's call has run past its time limit.
        /// - Work still holds a [`Term`] well after its [grace](Term::extend_grace) is over.
        ///
        /// "Stalled" and "well after" mean late by one lease duration, or by 15 s if that is less.
        pub fn health(&self) -> Result<(), Error> {
            self.runtime.health_at($crate::sys::clock::now(), std::time::Instant::now())
        }

        /// The present figures.
        pub fn metrics(&self) -> $crate::Metrics {
            $crate::Metrics::of(&self.runtime)
        }
    };
}
pub(crate) use common_methods;
