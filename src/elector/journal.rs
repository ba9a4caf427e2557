//! Turns an elector's events into log lines and Kubernetes Events. It only queues them.

use crossbeam_channel::Receiver;
use log::Level;

use super::Event;
use super::shared::Shared;
use crate::election::Machine;
use crate::sys::logging::{self, Standby};
use crate::{Client, ObjectRef, Recorder};

/// Records that a term began or ended.
pub type Announcer = Box<dyn FnMut(&Event, &Machine) + Send>;
/// A pointer to [`announcer`], so that only programs that ask for Events link the recorder: 14 kB.
pub type MakeAnnouncer = fn(Client, &str, String) -> Announcer;

pub struct Journal {
    lock: String,
    events: Receiver<Event>,
    announcer: Option<Announcer>,
    _standby: Standby,
}

pub fn announcer(client: Client, component: &str, identity: String) -> Announcer {
    let (recorder, mut objects) = (Recorder::new(client, component), Vec::new());
    Box::new(move |event, machine| {
        let deed = match event {
            Event::Started { .. } => {
                // Remembered for the stop, by when the lock may have been deleted.
                objects = machine
                    .objects()
                    .filter_map(|stored| ObjectRef::from_json(stored.object.as_ref()?))
                    .collect();
                "became leader"
            }
            Event::Stopped { reason, .. } if !reason.is_voluntary() => {
                let message = format!("{identity} stopped leading ({reason})");
                return objects
                    .iter()
                    .for_each(|object| recorder.warning(object, "LeaderElection", &message));
            }
            Event::Stopped { .. } => "stopped leading",
            _ => return,
        };
        objects
            .iter()
            .for_each(|object| recorder.normal(object, "LeaderElection", &format!("{identity} {deed}")));
    })
}

impl Journal {
    pub fn new(shared: &Shared, announcer: Option<Announcer>) -> Self {
        let lock = format!("{}/{}", shared.namespace, shared.name);
        Self { lock, events: shared.subscribe(), announcer, _standby: Standby::new() }
    }

    pub fn catch_up(&mut self, machine: &Machine) {
        while let Ok(event) = self.events.try_recv() {
            self.announcer.iter_mut().for_each(|announce| announce(&event, machine));
            match event {
                Event::Started { token } => {
                    self.log(Level::Info, format_args!("leading, with token {token}"))
                }
                Event::Stopped { reason, .. } => {
                    let level = if reason.is_voluntary() { Level::Info } else { Level::Warn };
                    self.log(level, format_args!("stopped leading ({reason})"))
                }
                Event::NewLeader { identity, .. } => {
                    self.log(Level::Info, format_args!("the leader is {identity:?}"))
                }
                Event::NoLeader => self.log(Level::Debug, format_args!("there is no leader")),
                Event::Degraded { error } => self.log(Level::Warn, format_args!("{error}")),
                Event::Recovered => self.log(Level::Info, format_args!("requests succeed again")),
                Event::Ping => {}
            }
        }
    }

    pub fn log(&self, level: Level, text: std::fmt::Arguments<'_>) {
        logging::log(level, format_args!("{}: {text}", self.lock));
    }

    pub fn close(self) {
        drop(self.announcer);
        logging::flush();
    }
}
