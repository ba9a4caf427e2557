//! One line of `status`, and how we tell whether its holder is renewing.

use std::collections::BTreeMap;
use std::time::Instant;

use serde::{Deserialize, Serialize};
use serde_json::Value;
use time::OffsetDateTime;
use time::format_description::well_known::Rfc3339;

use crate::stored::{self, annotation, cordoned, is_lock, is_table, text};

#[derive(Clone, Default, PartialEq, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Row {
    pub namespace: String,
    pub name: String,
    pub holder: Option<String>,
    pub address: Option<String>,
    pub acquire_time: Option<String>,
    pub transitions: u64,
    pub renewing: bool,
    /// Their identities. None unless the holder takes deputies.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub deputies: Option<Vec<String>>,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub cordoned: Vec<String>,
    /// Of a group's member.
    #[serde(flatten)]
    pub share: Option<Share>,
}

#[derive(Clone, PartialEq, Serialize, Deserialize)]
pub struct Share {
    pub count: u16,
    /// Ranges, ends included.
    pub shards: Vec<[u16; 2]>,
}

/// For each lock, its record's time and when we saw that change.
#[derive(Default)]
pub struct Renewals(BTreeMap<(String, String), (Value, Option<Instant>)>);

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
        let record = stored::record(object)?;
        let holder = record.holder();
        let renewed = &record.fields["renewTime"];
        let key = (text(&object["metadata"]["namespace"])?, text(&object["metadata"]["name"])?);
        let changed = earlier
            .0
            .get(&key)
            .and_then(|(time, at)| if time == renewed { *at } else { Some(Instant::now()) });
        self.0.insert(key.clone(), (renewed.clone(), changed));

        let age = changed
            .map(|at| at.elapsed().as_secs())
            .or_else(|| Some(seconds_since(renewed.as_str()?)?.unsigned_abs()));
        // With deputies the record states the long lease, but a healthy holder renews well within its usual one.
        let usual_lease = record.deputies["leaseMillis"].as_u64().map(|millis| millis.div_ceil(1000));
        let lease = usual_lease.or(record.fields["leaseDurationSeconds"].as_u64());
        Some(Row {
            namespace: key.0,
            name: key.1,
            acquire_time: text(&record.fields["acquireTime"]).filter(|_| holder.is_some()),
            transitions: record.transitions.unwrap_or_default(),
            renewing: holder.is_some() && age.is_some_and(|age| Some(age) < lease),
            deputies: record.deputies["listed"]
                .as_array()
                .map(|listed| listed.iter().filter_map(|deputy| text(&deputy["identity"])).collect()),
            cordoned: cordoned(object),
            share: annotation(object, "kube-elect/share")
                .filter(|_| holder.is_some())
                .and_then(|share| serde_json::from_value(share).ok()),
            address: record.address,
            holder,
        })
    }
}

pub fn seconds_since(time: &str) -> Option<i64> {
    Some((OffsetDateTime::now_utc() - OffsetDateTime::parse(time, &Rfc3339).ok()?).whole_seconds())
}
