//! Turns an elector's events into log lines and Kubernetes Events. It only queues them.

use std::sync::Arc;

use log::Level;

use super::Event;
use crate::election::Engine;
use crate::runtime::announcer::{Announcer, News};
use crate::runtime::{Journal, Runtime};

pub fn journal(runtime: Arc<Runtime>, mut announcer: Option<Announcer>) -> Journal {
    let events = runtime.subscribe();
    Box::new(move |engine| {
        for event in events.try_iter() {
            let news = log(&runtime, event, engine);
            if let Some((announce, news)) = announcer.as_mut().zip(news) {
                announce(news, engine);
            }
        }
    })
}

/// Gives what is also worth a Kubernetes Event. That names the token, so the Events of two terms never merge.
fn log(runtime: &Runtime, event: Event, engine: &dyn Engine) -> Option<News> {
    match event {
        Event::Started { token } => {
            let after = engine.follows().map(|after| format!(", after {after}")).unwrap_or_default();
            runtime.log(Level::Info, format_args!("leading, with token {token}{after}"));
            return Some(News {
                text: format!("became leader with token {token}{after}"),
                is_warning: false,
            });
        }
        Event::Stopped { token, reason } => {
            let level = if reason.is_voluntary() { Level::Info } else { Level::Warn };
            runtime.log(level, format_args!("stopped leading ({reason})"));
            let text = format!("stopped leading ({reason}), with token {token}");
            return Some(News { text, is_warning: !reason.is_voluntary() });
        }
        Event::NewLeader { identity, .. } => {
            runtime.log(Level::Info, format_args!("the leader is {identity:?}"))
        }
        Event::NoLeader => runtime.log(Level::Debug, format_args!("there is no leader")),
        Event::Degraded { .. } | Event::Recovered | Event::Ping => {}
    }
    None
}
