//! One resource of one server: its requests, and its lists page by page.

use std::fmt;
use std::time::Duration;

use serde::Deserialize;
use serde_json::value::RawValue;

use super::decode::Kind;
use crate::client::{Resource, Route, Verb};
use crate::{Client, Error};

/// Half of kubectl's: a page is in memory whole, beside the objects made from it.
pub const PAGE: &str = "250";
/// Even if the server says `Retry-After: 0`.
const SHORTEST_WAIT: Duration = Duration::from_millis(100);

#[derive(Clone)]
pub struct Source {
    pub client: Client,
    pub resource: Resource,
    pub labels: String,
    pub fields: String,
    pub timeout: Duration,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct Page<'a> {
    api_version: String,
    kind: String,
    metadata: PageMeta,
    #[serde(borrow)]
    items: Option<Vec<&'a RawValue>>,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct PageMeta {
    #[serde(default)]
    resource_version: String,
    #[serde(default)]
    r#continue: String,
}

pub type Fetch<'a> = &'a mut dyn FnMut(&Route<'_>) -> Result<Vec<u8>, Error>;

impl Source {
    /// Hands over each object's JSON, and returns the version and kind of the list. With an empty
    /// `limit` it comes in one piece.
    pub fn list(
        &self,
        limit: &str,
        fetch: Fetch<'_>,
        each: &mut dyn FnMut(&Kind, &str) -> Result<(), Error>,
    ) -> Result<(String, Kind), Error> {
        let mut next = String::new();
        loop {
            let query = [
                ("labelSelector", &*self.labels),
                ("fieldSelector", &self.fields),
                ("limit", limit),
                ("continue", &next),
            ];
            let route = self.resource.all(Verb::List, &query);
            let bytes = fetch(&route)?;
            let page = Page::parse(&bytes, &next).map_err(|error| error.context(&route))?;
            let name = page.kind.strip_suffix("List").unwrap_or(&page.kind);
            let kind = Kind { api_version: page.api_version.into(), name: name.into() };
            page.items.iter().flatten().try_for_each(|item| each(&kind, item.get()))?;
            next = page.metadata.r#continue;
            if next.is_empty() {
                return Ok((page.metadata.resource_version, kind));
            }
        }
    }

    /// The version that the server has reached.
    pub fn version(&self, fetch: Fetch<'_>) -> Result<String, Error> {
        // A Role may allow the list only with its field selector.
        let query = [("fieldSelector", &*self.fields), ("limit", "1")];
        Ok(Page::parse(&fetch(&self.resource.all(Verb::List, &query))?, "")?.metadata.resource_version)
    }

    /// Tries again as often as the server asks for that and the time limit allows.
    pub fn request(&self, route: &Route<'_>, body: &[u8]) -> Result<Vec<u8>, Error> {
        let call = self.client.call(self.timeout);
        loop {
            let result = self.client.request(&call, route, body);
            let asked = result.as_ref().err().and_then(Error::retry_after);
            match asked.map(|wait| wait.max(SHORTEST_WAIT)).filter(|&wait| wait < call.time_left()) {
                Some(wait) => std::thread::sleep(wait),
                None => return result,
            }
        }
    }
}

impl fmt::Debug for Source {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.resource.fmt(f)
    }
}

impl<'a> Page<'a> {
    /// Anything else must not pass for an empty list, which would report every object deleted.
    fn parse(bytes: &'a [u8], asked_for: &str) -> Result<Self, Error> {
        let page = serde_json::from_slice(bytes).ok().filter(|page: &Self| {
            (page.items.is_some() || page.kind.ends_with("List"))
                && (asked_for.is_empty() || page.metadata.r#continue != asked_for)
        });
        page.ok_or_else(|| Error::other("the reply is not the next page of a list"))
    }
}
