//! What the driver waits for: messages, and the program's stop signals.

use std::time::Duration;

use crossbeam_channel::{Receiver, Select};

use crate::Error;
use crate::election::{Id, News, Order, Reply};
use crate::error::Kind;

pub enum Message {
    Order(Order),
    Reply {
        id: Id,
        reply: Reply,
        panicked: bool,
    },
    News(Id, News),
    Ranked {
        key: String,
        outranked: Option<bool>,
    },
    StopOn(Box<dyn StopSignal>),
    #[cfg(feature = "shards")]
    Group(crate::election::group::Input),
}

impl Message {
    /// The error of a request or a watch. A lost race for the lock is none.
    pub fn failure(&self) -> Option<&Error> {
        let error = match self {
            Self::Reply { reply, .. } => reply.result.as_ref().err(),
            Self::News(_, News::Ended(result)) => result.as_ref().err(),
            #[cfg(feature = "shards")]
            Self::Group(crate::election::group::Input::FeedEnded(_, result)) => result.as_ref().err(),
            _ => None,
        };
        error.filter(|error| !matches!(error.kind(), Kind::Conflict | Kind::Unsupported))
    }
}

pub trait StopSignal: Send {
    fn register<'a>(&'a self, select: &mut Select<'a>);
}

pub enum Wake {
    Message(Message),
    StopSignal,
    Time,
}

pub struct Inbox {
    messages: Receiver<Message>,
    /// Kept until the election is over: dropping one can drop a message, which runs the user's code.
    pub stop_signals: Vec<Box<dyn StopSignal>>,
    stopped: bool,
}

impl<T: Send> StopSignal for Receiver<T> {
    fn register<'a>(&'a self, select: &mut Select<'a>) {
        select.recv(self);
    }
}

impl Inbox {
    pub fn new(messages: Receiver<Message>) -> Self {
        Self { messages, stop_signals: Vec::new(), stopped: false }
    }

    /// Receives nothing from a stop signal, so that every elector tied to it sees the same.
    pub fn wait(&mut self, timeout: Duration) -> Wake {
        if self.stopped || self.stop_signals.is_empty() {
            return self.messages.recv_timeout(timeout).map_or(Wake::Time, Wake::Message);
        }
        let mut signals = Select::new();
        self.stop_signals.iter().for_each(|signal| signal.register(&mut signals));
        let mut all = signals.clone();
        all.recv(&self.messages);
        let _ = all.ready_timeout(timeout);
        if signals.try_ready().is_ok() {
            self.stopped = true;
            return Wake::StopSignal;
        }
        self.messages.try_recv().map_or(Wake::Time, Wake::Message)
    }
}
