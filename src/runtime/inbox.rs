//! What the driver waits for: inputs for its engine, and the program's stop signals.

use std::time::Duration;

use crossbeam_channel::{Receiver, Select, Sender};

use crate::election::Input;

/// The way into an inbox, for any thread.
#[derive(Clone)]
pub struct Mailbox {
    inputs: Sender<Input>,
    signals: Sender<Box<dyn StopSignal>>,
}

pub struct Inbox {
    inputs: Receiver<Input>,
    new_signals: Receiver<Box<dyn StopSignal>>,
    /// Kept until the engine has ended: dropping one can drop a message, which runs the user's code.
    signals: Vec<Box<dyn StopSignal>>,
    has_stopped: bool,
}

trait StopSignal: Send {
    fn register<'a>(&'a self, select: &mut Select<'a>);
}

impl<T: Send> StopSignal for Receiver<T> {
    fn register<'a>(&'a self, select: &mut Select<'a>) {
        select.recv(self);
    }
}

impl Mailbox {
    /// An engine that has ended needs no inputs, so this cannot fail.
    pub fn send(&self, input: Input) {
        let _ = self.inputs.send(input);
    }

    pub fn stop_on<T: Send + 'static>(&self, signal: Receiver<T>) {
        let _ = self.signals.send(Box::new(signal));
    }
}

impl Inbox {
    pub fn new() -> (Mailbox, Self) {
        let (inputs, signals) = (crossbeam_channel::unbounded(), crossbeam_channel::unbounded());
        let inbox =
            Self { inputs: inputs.1, new_signals: signals.1, signals: Vec::new(), has_stopped: false };
        (Mailbox { inputs: inputs.0, signals: signals.0 }, inbox)
    }

    pub fn take(&self) -> Option<Input> {
        self.inputs.try_recv().ok()
    }

    /// Waits until there is an input, and says whether a stop signal has come instead. It receives nothing from such
    /// a signal, so that every elector tied to it sees the same.
    pub fn wait_for_stop(&mut self, timeout: Duration) -> bool {
        self.signals.extend(self.new_signals.try_iter());
        let mut signals = Select::new();
        self.signals.iter().filter(|_| !self.has_stopped).for_each(|signal| signal.register(&mut signals));
        let mut all = signals.clone();
        all.recv(&self.inputs);
        all.recv(&self.new_signals);
        let _ = all.ready_timeout(timeout);
        let stops = signals.try_ready().is_ok();
        self.has_stopped |= stops;
        stops
    }
}
