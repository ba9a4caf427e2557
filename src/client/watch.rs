//! A watch: one event on each line of a reply that goes on.

use std::io::{BufRead, BufReader, Read};

use serde::Deserialize;
use serde_json::value::RawValue;

use super::rest::{Client, LARGEST_OBJECT};
use super::route::Route;
use super::status::watch_error;
use crate::Error;
use crate::sys::call::Call;

/// Each holds its object's JSON.
#[derive(Clone, Copy)]
pub enum WatchEvent<'a> {
    Stored(&'a str),
    Deleted(&'a str),
    /// Its object has a version and nothing else.
    #[cfg_attr(not(feature = "controller"), expect(dead_code))]
    Bookmark(&'a str),
}

#[derive(Deserialize)]
struct Line<'a> {
    r#type: &'a str,
    #[serde(borrow)]
    object: &'a RawValue,
}

impl Client {
    /// Hands over each event until the server ends the watch.
    pub(crate) fn watch(
        &self,
        call: &Call,
        route: &Route<'_>,
        on_open: &mut dyn FnMut(),
        on_event: &mut dyn FnMut(WatchEvent<'_>) -> Result<(), Error>,
    ) -> Result<(), Error> {
        self.exchange(call, route, &[], &mut |reply| {
            on_open();
            let mut lines = BufReader::with_capacity(4096, reply);
            loop {
                let mut line = Vec::new();
                let read = (&mut lines).take(LARGEST_OBJECT).read_until(b'\n', &mut line);
                match read.map_err(|error| self.read_error(route, error))? as u64 {
                    0 => return Ok(()),
                    LARGEST_OBJECT => {
                        return Err(Error::other("an event is larger than the limit of 16 MiB"));
                    }
                    _ if line.trim_ascii().is_empty() => {}
                    _ => on_event(decode(&line)?)?,
                }
            }
        })
    }
}

fn decode(line: &[u8]) -> Result<WatchEvent<'_>, Error> {
    match serde_json::from_slice(line).map(|line: Line<'_>| (line.r#type, line.object.get())) {
        Ok(("ADDED" | "MODIFIED", json)) => Ok(WatchEvent::Stored(json)),
        Ok(("DELETED", json)) => Ok(WatchEvent::Deleted(json)),
        Ok(("BOOKMARK", json)) => Ok(WatchEvent::Bookmark(json)),
        Ok(("ERROR", json)) => Err(watch_error(&serde_json::from_slice(json.as_bytes()).unwrap_or_default())),
        _ => Err(Error::other("the watch sent something that is no event")),
    }
}
