//! Turns an elector's events into log lines and Kubernetes Events. It only queues them.

use std::sync::Arc;

use log::Level;

use super::Event;
use crate::election::Engine;
use crate::runtime::{Journal, Runtime};
use crate::{Client, ObjectRef, Recorder};

/// Records that a term began or ended.
pub type Announcer = Box<dyn FnMut(&Event, &dyn Engine) + Send>;
/// A pointer to [`announcer`], so that only programs that ask for Events link the recorder: 14 kB.
pub type MakeAnnouncer = fn(Client, &str, String) -> Announcer;

pub fn announcer(client: Client, component: &str, identity: String) -> Announcer {
    let recorder = Recorder::new(client, component);
    let mut objects = Vec::new();
    Box::new(move |event, engine| {
        let deed = match event {
            Event::Started { .. } => {
                // Remembered for the stop, by when the lock may have been deleted.
                objects = engine
                    .objects()
                    .into_iter()
                    .filter_map(|stored| ObjectRef::from_json(stored.object.as_ref()?))
                    .collect();
                "became leader"
            }
            Event::Stopped { reason, .. } if !reason.is_voluntary() => {
                let message = format!("{identity} stopped leading ({reason})");
                for object in objects.iter() {
                    recorder.warning(object, "LeaderElection", &message);
                }
                return;
            }
            Event::Stopped { .. } => "stopped leading",
            _ => return,
        };
        for object in &objects {
            recorder.normal(object, "LeaderElection", &format!("{identity} {deed}"));
        }
    })
}

pub fn journal(runtime: Arc<Runtime>, mut announcer: Option<Announcer>) -> Journal {
    let events = runtime.subscribe();
    Box::new(move |engine| {
        for event in events.try_iter() {
            if let Some(announce) = &mut announcer {
                announce(&event, engine);
            }
            match event {
                Event::Started { token } => {
                    runtime.log(Level::Info, format_args!("leading, with token {token}"))
                }
                Event::Stopped { reason, .. } => {
                    let level = if reason.is_voluntary() { Level::Info } else { Level::Warn };
                    runtime.log(level, format_args!("stopped leading ({reason})"))
                }
                Event::NewLeader { identity, .. } => {
                    runtime.log(Level::Info, format_args!("the leader is {identity:?}"))
                }
                Event::NoLeader => runtime.log(Level::Debug, format_args!("there is no leader")),
                Event::Degraded { .. } | Event::Recovered | Event::Ping => {}
            }
        }
    })
}
