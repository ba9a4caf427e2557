//! The thread that lists and watches, and keeps the cache true.

use std::sync::Arc;
use std::time::{Duration, Instant};

use serde::Deserialize;
use serde::de::DeserializeOwned;
use serde_json::value::RawValue;

use super::cache::{Cache, Objects};
use super::decode::{Head, Kind};
use super::object::Object;
use super::source::{PAGE, Source};
use crate::call::Call;
use crate::client::{Route, Verb, watch_error};
use crate::sync::{catch, lock};
use crate::{Error, error};

/// A dead connection is silent, so this bounds how stale the cache can be without our knowing.
const WATCH_SECONDS: std::ops::Range<u64> = 60..90;
const FIRST_PAUSE: Duration = Duration::from_millis(100);
const LONGEST_PAUSE: Duration = Duration::from_secs(5);

pub struct Reflector<T> {
    pub source: Arc<Source>,
    pub cache: Arc<Cache<T>>,
    /// Cancelled when the informer is dropped.
    pub life: Arc<Call>,
    pub rng: fastrand::Rng,
}

#[derive(Deserialize)]
struct WatchEvent<'a> {
    r#type: &'a str,
    #[serde(borrow)]
    object: &'a RawValue,
}

impl<T: DeserializeOwned> Reflector<T> {
    pub fn run(mut self) {
        let (mut position, mut pause) = (None, Duration::ZERO);
        loop {
            let started = Instant::now();
            let result = self.follow(&mut position);
            // Whatever ends soon is slowed down, or a server that closes every watch would be flooded.
            let lasted = started.elapsed() > LONGEST_PAUSE;
            pause = if lasted { Duration::ZERO } else { (pause * 2).clamp(FIRST_PAUSE, LONGEST_PAUSE) };
            match result {
                _ if self.cache.closed.has_fired() => return,
                Ok(()) => *lock(&self.cache.trouble) = None,
                Err(error) if error.kind() == error::Kind::Gone => position = None,
                Err(error) => {
                    pause = pause.max(error.retry_after().unwrap_or_default().min(LONGEST_PAUSE * 6));
                    let before = lock(&self.cache.trouble).replace(error.clone());
                    if before.is_none_or(|before| before.kind() != error.kind()) {
                        self.cache.report(error);
                    }
                }
            }
            if self.cache.closed.wait(pause * self.rng.u32(100..=120) / 100) {
                return;
            }
        }
    }

    /// Lists, unless there is a version to go on from, and then watches.
    fn follow(&mut self, position: &mut Option<(String, Kind)>) -> Result<(), Error> {
        let (version, kind) = match position {
            Some(position) => position,
            None => position.insert(self.list()?),
        };
        let seconds = self.rng.u64(WATCH_SECONDS);
        let (source, from, timeout) = (&self.source, version.clone(), seconds.to_string());
        let query = [
            ("labelSelector", &*source.labels),
            ("fieldSelector", &source.fields),
            ("resourceVersion", &from),
            ("allowWatchBookmarks", "true"),
            ("timeoutSeconds", &timeout),
        ];
        let route = source.resource.all(Verb::Watch, &query);
        self.life.within(Duration::from_secs(seconds + 5), |call| {
            source
                .client
                .watch(call, &route, &mut |line| self.apply(kind, line).map(|reached| *version = reached))
        })
    }

    fn list(&self) -> Result<(String, Kind), Error> {
        let (source, mut objects) = (&self.source, Objects::new());
        let mut request = |route: &Route<'_>| {
            self.life.within(source.timeout, |call| source.client.request(call, route, &[]))
        };
        let (version, kind) = source.list(PAGE, &mut request, &mut |kind, json| {
            objects.extend(
                self.admit(kind, &Head::of(json)?, json).map(|object| (object.key().clone(), object)),
            );
            Ok(())
        })?;
        *lock(&self.cache.trouble) = None;
        self.cache.replace(objects);
        Ok((version, kind))
    }

    /// Returns the version that the event has brought us to.
    fn apply(&self, kind: &Kind, line: &[u8]) -> Result<String, Error> {
        let not_an_event = || Error::other("the watch sent something that is no event");
        let event: WatchEvent<'_> = serde_json::from_slice(line).map_err(|_| not_an_event())?;
        let json = event.object.get();
        if event.r#type == "ERROR" {
            return Err(watch_error(&serde_json::from_str(json).unwrap_or_default()));
        }
        let head = Head::of(json)?;
        match event.r#type {
            _ if head.metadata.resource_version.is_empty() => return Err(not_an_event()),
            "ADDED" | "MODIFIED" => self.cache.set(head.key(), self.admit(kind, &head, json)),
            "DELETED" => self.cache.set(head.key(), None),
            "BOOKMARK" => {}
            _ => return Err(not_an_event()),
        }
        *lock(&self.cache.trouble) = None;
        Ok(head.metadata.resource_version)
    }

    /// An object that no longer decodes keeps its last good state: it has not been deleted.
    fn admit(&self, kind: &Kind, head: &Head, json: &str) -> Option<Object<T>> {
        let known = self.cache.get(&head.key()).filter(|known| known.uid() == head.metadata.uid);
        if known.as_ref().is_some_and(|known| known.resource_version() == head.metadata.resource_version) {
            return known;
        }
        match catch("decoding an object", || head.decode(kind, json)).and_then(|decoded| decoded) {
            Ok(value) => Some(Object::new(head, head.kind(kind), self.source.clone(), value)),
            Err(error) => {
                self.cache.report(error);
                known
            }
        }
    }
}
