//! One line of `status`, and how we tell whether its holder is renewing.

use std::collections::BTreeMap;
use std::time::Instant;

use kube_elect::for_the_program::{MembersShards, Succession, Summary, cordoned, is_lock, is_table};
use serde::Serialize;
use serde_json::Value;
use time::OffsetDateTime;
use time::format_description::well_known::Rfc3339;

#[derive(Clone, Default, PartialEq, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Row {
    pub namespace: String,
    pub name: String,
    pub holder: Option<String>,
    pub address: Option<String>,
    pub acquire_time: Option<String>,
    pub transitions: u32,
    pub renewing: bool,
    /// Of the lease of a holder that is not renewing, by the time in its record. A replica that has started since waits longer.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub seconds_left: Option<u64>,
    /// The last change of holder.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub after: Option<Succession>,
    /// Their identities. None unless the holder takes deputies.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub deputies: Option<Vec<String>>,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub cordoned: Vec<String>,
    /// Of a group's member.
    #[serde(flatten)]
    pub share: Option<MembersShards>,
}

/// The latest renewal of each lock, by its namespace and name.
#[derive(Default)]
pub struct Renewals(BTreeMap<(String, String), Renewal>);

struct Renewal {
    /// The time in the record.
    written: String,
    /// When we saw that time change. None if we have not.
    seen: Option<Instant>,
}

impl Renewal {
    /// In seconds. We go by the holder's clock only until we have seen a change.
    fn age(&self) -> Option<u64> {
        match self.seen {
            Some(seen) => Some(seen.elapsed().as_secs()),
            None => seconds_since(&self.written).map(i64::unsigned_abs),
        }
    }
}

impl Renewals {
    /// A group's table gets a row only if there is something to show of it.
    pub fn rows<'a>(&mut self, objects: impl IntoIterator<Item = &'a Value>) -> Vec<Row> {
        let earlier = std::mem::take(self);
        objects
            .into_iter()
            .filter(|object| !is_table(object) || is_lock(object) || !cordoned(object).is_empty())
            .filter_map(|object| self.row(&earlier, object))
            .collect()
    }

    fn row(&mut self, earlier: &Self, object: &Value) -> Option<Row> {
        let record = Summary::of(object)?;
        let namespace = object["metadata"]["namespace"].as_str()?.to_owned();
        let name = object["metadata"]["name"].as_str()?.to_owned();
        let key = (namespace.clone(), name.clone());
        let seen = match earlier.0.get(&key) {
            Some(before) if before.written == record.renewed => before.seen,
            Some(_) => Some(Instant::now()),
            None => None,
        };
        let renewal = Renewal { written: record.renewed, seen };
        let is_fresh = renewal.age().is_some_and(|age| Some(age) < record.usual_lease_seconds);
        let ends_in = record
            .lease_seconds
            .zip(renewal.age())
            .and_then(|(lease, age)| u64::from(lease).checked_sub(age));
        self.0.insert(key, renewal);

        let mut row = Row {
            namespace,
            name,
            address: record.address,
            transitions: record.transitions,
            after: record.after,
            deputies: record.deputies,
            cordoned: cordoned(object),
            ..Row::default()
        };
        if record.holder.is_some() {
            row.holder = record.holder;
            row.acquire_time = record.acquired;
            row.renewing = is_fresh;
            row.seconds_left = ends_in.filter(|_| !is_fresh);
            row.share = record.shards;
        }
        Some(row)
    }
}

pub fn seconds_since(time: &str) -> Option<i64> {
    Some((OffsetDateTime::now_utc() - OffsetDateTime::parse(time, &Rfc3339).ok()?).whole_seconds())
}
