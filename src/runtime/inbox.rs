//! What the driver waits for: inputs for its engine, and the program's stop signals.

use std::time::Duration;

use crossbeam_channel::{Receiver, Select, Sender};

use crate::election::Input;

/// The way into an inbox, for any thread.
#[derive(Clone)]
pub struct Mailbox(Sender<Mail>);

pub struct Inbox {
    mail: Receiver<Mail>,
    /// It ended a wait, and has yet to be taken.
    early: Option<Mail>,
    /// Kept until the engine has ended: dropping one can drop a message, which runs the user's code.
    signals: Vec<Box<dyn StopSignal>>,
    has_stopped: bool,
}

enum Mail {
    Input(Input),
    Signal(Box<dyn StopSignal>),
}

trait StopSignal: Send {
    fn register<'a>(&'a self, select: &mut Select<'a>);

    /// Whether any of the inbox's signals has come. It receives nothing from them, so that every elector tied to one
    /// sees the same. As a method, it is linked only into programs that have a signal.
    fn wait_for_any(&self, inbox: &Inbox, timeout: Duration) -> bool {
        let mut signals = Select::new();
        for signal in &inbox.signals {
            signal.register(&mut signals);
        }
        let mut all = signals.clone();
        all.recv(&inbox.mail);
        let _ = all.ready_timeout(timeout);
        signals.try_ready().is_ok()
    }
}

impl<T: Send> StopSignal for Receiver<T> {
    fn register<'a>(&'a self, select: &mut Select<'a>) {
        select.recv(self);
    }
}

impl Mailbox {
    /// An engine that has ended needs no inputs, so this cannot fail.
    pub fn send(&self, input: Input) {
        let _ = self.0.send(Mail::Input(input));
    }

    pub fn stop_on<T: Send + 'static>(&self, signal: Receiver<T>) {
        let _ = self.0.send(Mail::Signal(Box::new(signal)));
    }
}

impl Inbox {
    pub fn new() -> (Mailbox, Self) {
        let (sender, mail) = crossbeam_channel::unbounded();
        (Mailbox(sender), Self { mail, early: None, signals: Vec::new(), has_stopped: false })
    }

    pub fn take(&mut self) -> Option<Input> {
        loop {
            match self.early.take().or_else(|| self.mail.try_recv().ok())? {
                Mail::Input(input) => return Some(input),
                Mail::Signal(signal) => self.signals.push(signal),
            }
        }
    }

    /// Waits until there is mail, and says whether a stop signal has come instead.
    pub fn wait_for_mail_or_stop(&mut self, timeout: Duration) -> bool {
        if !self.has_stopped
            && let Some(signal) = self.signals.first()
        {
            self.has_stopped = signal.wait_for_any(self, timeout);
            return self.has_stopped;
        }
        self.early = self.early.take().or_else(|| self.mail.recv_timeout(timeout).ok());
        false
    }
}
