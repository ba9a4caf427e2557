//! What the program `kube-elect` needs beyond the public API. It is here so that the program neither parses what is
//! stored, nor works out the timing, a second time. Anything in this module may change in any release.
#![allow(missing_docs)]

use std::time::Duration;

use serde::Serialize;
use serde_json::{Value, json};

use crate::controller::Api;
use crate::deputies::usual_failover;
pub use crate::elector::force_unlock::{Unlocked, force_unlock};
use crate::format::record::Record;
use crate::format::share::{self, Share};
pub use crate::format::succession::Succession;
use crate::lock::annotation::{self as annotated, Annotated, CORDON, LEADER};
use crate::lock::group_lease::{self, LABEL, SHARE};
use crate::lock::lease::Lease;
use crate::lock::object::{Format, annotation, set_annotation};
use crate::{Client, LockKind, Timing};

/// The record in one object of a lock or of a group.
#[derive(Debug)]
pub struct Summary {
    pub holder: Option<String>,
    pub address: Option<String>,
    /// The times are as the holder wrote them.
    pub acquired: Option<String>,
    pub renewed: String,
    pub transitions: u32,
    pub lease_seconds: Option<u32>,
    pub after: Option<Succession>,
    /// With deputies the record states the long lease, but a healthy holder renews well within this one.
    pub usual_lease_seconds: Option<u64>,
    /// Their identities. None unless the holder takes deputies.
    pub deputies: Option<Vec<String>>,
    pub obeys_cordon: bool,
    /// The holder is a rolling group, and no one replica.
    pub is_a_groups: bool,
    pub shards: Option<MembersShards>,
}

#[derive(Clone, Debug, PartialEq, Serialize)]
pub struct MembersShards {
    /// Of the whole group.
    pub count: usize,
    /// Ranges, ends included.
    pub shards: Vec<[usize; 2]>,
}

impl Summary {
    /// None if a ConfigMap or an Endpoints object has no record.
    pub fn of(object: &Value) -> Option<Self> {
        let Record { claim, .. } = if object["kind"] == "Lease" {
            Lease.decode(object)
        } else {
            annotation(object, LEADER)?;
            Annotated::CONFIG_MAP.decode(object)
        };
        let unless_empty = |text: &String| Some(text.clone()).filter(|text| !text.is_empty());
        let share: Option<Share> = annotation(object, SHARE).and_then(|text| serde_json::from_str(text).ok());
        let roster = claim.roster.as_deref();
        Some(Self {
            holder: unless_empty(&claim.holder),
            address: claim.address.as_ref().and_then(unless_empty),
            acquired: unless_empty(&claim.acquired),
            renewed: claim.renewed.clone(),
            transitions: claim.transitions,
            lease_seconds: claim.seconds,
            after: claim.after.as_deref().cloned(),
            usual_lease_seconds: match roster {
                Some(roster) => Some(roster.lease_millis.div_ceil(1000)),
                None => claim.seconds.map(u64::from),
            },
            deputies: roster
                .map(|roster| roster.listed.iter().map(|listing| listing.deputy.identity.clone()).collect()),
            obeys_cordon: claim.obeys_cordon,
            is_a_groups: claim.is_a_groups(),
            shards: share.map(|it| MembersShards { count: it.count, shards: share::ranges(&it.shards) }),
        })
    }
}

/// One for each object of the lock. That of a Lease comes last.
pub fn apis(client: &Client, kind: LockKind) -> Vec<Api<Value>> {
    let mut apis = Vec::new();
    for format in kind.formats() {
        let [version, plural, _] = format.names();
        apis.push(client.api(version, plural).timeout(Duration::from_secs(15)));
    }
    apis
}

/// Narrows the Leases down to those of one group.
pub fn of_group(leases: &Api<Value>, group: &str) -> Api<Value> {
    leases.label_selector(&format!("{LABEL}={group}"))
}

pub fn is_table(lease: &Value) -> bool {
    lease["metadata"]["name"].as_str().is_some_and(|name| group_lease::is_labelled(lease, name))
}

/// Whether an election has ever used this Lease.
pub fn is_lock(lease: &Value) -> bool {
    !lease["spec"]["holderIdentity"].is_null()
}

pub fn cordoned(object: &Value) -> Vec<String> {
    annotated::cordoned(object).unwrap_or_default()
}

pub fn set_cordoned(object: &mut Value, names: &[String]) {
    let text = if names.is_empty() { None } else { Some(json!(names).to_string()) };
    set_annotation(object, CORDON, text);
}

pub fn renew_interval(timing: &Timing) -> Duration {
    timing.renew_interval()
}

/// How long a deputy's promise allows work. With no `failover`, it is for the default.
pub fn promise_lasts(timing: &Timing, failover: Option<Duration>) -> Duration {
    // The builder refuses a longer failover, but the program asks before it builds.
    let failover = failover.unwrap_or(usual_failover(timing)).min(timing.lease_duration());
    timing.less_drift(failover)
}
