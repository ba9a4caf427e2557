//! A group in Kubernetes: the Leases with its label.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use serde::Deserialize;
use serde_json::{Value, json};

use crate::client::{Resource, Verb, WatchEvent};
use crate::election::{GroupChange, Removal};
use crate::format::share::Name;
use crate::lock::group::GroupStore;
use crate::lock::group_lease::{GroupLease, LABEL, is_labelled, lease_name, parse_name};
use crate::lock::object::{ObjectLock, Place, Template};
use crate::lock::{Call, Lock, Record, Stored};
use crate::{Client, Error};

const API_VERSION: &str = "coordination.k8s.io/v1";

pub struct Cluster {
    pub client: Client,
    pub namespace: String,
    pub group: String,
    pub list_limit: Duration,
}

/// The group's list does not show a table that has lost its label, though its name is taken.
struct TableLease {
    lease: Box<dyn Lock>,
    group: String,
}

#[derive(Deserialize)]
struct List {
    kind: String,
    metadata: Value,
    items: Option<Vec<Value>>,
}

impl List {
    /// Its version and its items. If one page passed for the whole group, we would begin the shards of the members on
    /// the other pages.
    fn whole(self) -> Option<(u64, Vec<Value>)> {
        let version =
            self.metadata["resourceVersion"].as_str()?.parse().ok().filter(|&version| version > 0)?;
        let is_last_page = self.metadata["continue"].as_str().is_none_or(str::is_empty);
        let items = self.items.unwrap_or_default();
        (self.kind == "LeaseList" && is_last_page && items.iter().all(Value::is_object))
            .then_some((version, items))
    }
}

impl Cluster {
    fn leases(&self) -> Resource {
        Resource::new(API_VERSION, "leases", &self.namespace)
    }

    fn open(&self, name: Name) -> ObjectLock {
        let client = self.client.clone();
        let namespace = self.namespace.clone();
        let group = self.group.clone();
        let place =
            Place { client, namespace, name: lease_name(&group, name), template: Template::default() };
        ObjectLock::new(&place, Box::new(GroupLease { group, name }))
    }

    /// None for a Lease that only bears our label.
    fn accept(&self, object: Value) -> Result<Option<(Name, Stored)>, Error> {
        let name = object["metadata"]["name"]
            .as_str()
            .ok_or_else(|| Error::other("the server sent a Lease with no name"))?;
        parse_name(&self.group, name).map(|name| Ok((name, self.open(name).accept(object)?))).transpose()
    }

    /// In one piece and from etcd, so that it is of one version. Anything else must not pass for an empty group.
    fn list(&self, call: &Call, selector: &str) -> Result<(u64, BTreeMap<Name, Stored>), Error> {
        let leases = self.leases();
        let query = [("labelSelector", selector)];
        let route = leases.all(Verb::List, &query);
        let reply = call.within(self.list_limit, |call| self.client.request(call, &route, &[]))?;
        let (version, items) =
            serde_json::from_slice(&reply).ok().and_then(List::whole).ok_or_else(|| {
                Error::other(
                    "the reply is not a whole list of Leases: check what answers at the server's URL",
                )
                .context(&route)
            })?;
        let accept = |mut item: Value| {
            item["apiVersion"] = API_VERSION.into();
            item["kind"] = "Lease".into();
            self.accept(item).transpose()
        };
        Ok((version, items.into_iter().filter_map(accept).collect::<Result<_, _>>()?))
    }
}

impl GroupStore for Cluster {
    fn lease(&self, name: Name) -> Arc<dyn Lock> {
        match name {
            Name::Table => {
                Arc::new(TableLease { lease: Box::new(self.open(name)), group: self.group.clone() })
            }
            Name::Member(_) => Arc::new(self.open(name)),
        }
    }

    fn remove(&self, call: &Call, permit: Removal) -> Result<(), Error> {
        let options =
            json!({ "preconditions": { "resourceVersion": permit.version().to_string() } }).to_string();
        let leases = self.leases();
        let name = lease_name(&self.group, Name::Member(permit.member()));
        match self.client.request(call, &leases.one(Verb::Delete, &name), options.as_bytes()) {
            Err(error) if !error.is_not_found() => Err(error),
            _ => Ok(()),
        }
    }

    fn follow(&self, call: &Call, report: &mut dyn FnMut(GroupChange)) -> Result<(), Error> {
        let selector = format!("{LABEL}={}", self.group);
        let (version, objects) = self.list(call, &selector)?;
        report(GroupChange::Listed { version, objects });
        // The server ends the watch a little before our own time limit does.
        let version = version.to_string();
        let seconds = (call.time_left().as_secs() * 19 / 20).to_string();
        let query =
            [("labelSelector", &*selector), ("resourceVersion", &version), ("timeoutSeconds", &seconds)];
        self.client.watch(call, &self.leases().all(Verb::Watch, &query), &mut || {}, &mut |line| {
            let change = match WatchEvent::parse(line)? {
                WatchEvent::Stored(lease) => {
                    self.accept(lease)?.map(|(name, stored)| GroupChange::Changed(name, stored))
                }
                WatchEvent::Deleted(lease) => {
                    self.accept(lease)?.map(|(name, last)| GroupChange::Deleted(name, last.version))
                }
                WatchEvent::Bookmark(_) => None,
            };
            if let Some(change) = change {
                report(change);
            }
            Ok(())
        })
    }
}

impl Lock for TableLease {
    fn read(&self, call: &Call) -> Result<Option<Stored>, Error> {
        self.lease.read(call)
    }

    /// The permit to create the table is also used to replace a hidden one, which no member can read. To them all
    /// that is the same as a deletion. A table that they can read must stay: it may name a member whose Lease was
    /// deleted, and we would wipe out the last trace of that member.
    fn write(&self, call: &Call, previous: Option<&Stored>, record: &Record) -> Result<Stored, Error> {
        match self.lease.write(call, previous, record) {
            Err(error) if error.is_conflict() && previous.is_none() => {
                let is_hidden = |found: &Stored| {
                    found.object.as_ref().is_some_and(|lease| !is_labelled(lease, &self.group))
                };
                let hidden = self.lease.read(call)?.filter(is_hidden).ok_or(error)?;
                self.lease.write(call, Some(&hidden), record)
            }
            result => result,
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// A Lease that exists, with these labels.
    struct Existing(Value);

    impl Lock for Existing {
        fn read(&self, _: &Call) -> Result<Option<Stored>, Error> {
            let object = Some(json!({ "metadata": { "labels": self.0 } }).into());
            Ok(Some(Stored { version: 1, record: Record::default(), object }))
        }

        fn write(&self, _: &Call, previous: Option<&Stored>, record: &Record) -> Result<Stored, Error> {
            previous.map(|_| Stored::new(record.clone(), 2)).ok_or_else(Error::conflict)
        }
    }

    #[test]
    fn one_page_is_not_the_whole_group() {
        let is_whole = |next: &str| {
            let metadata = json!({ "resourceVersion": "5", "continue": next });
            List { kind: "LeaseList".to_owned(), metadata, items: None }.whole().is_some()
        };
        assert!(is_whole("") && !is_whole("more"), "guarantee 12: a snapshot lacks members");
    }

    #[test]
    fn a_permit_to_create_the_table_replaces_only_a_hidden_one() {
        let is_replaced = |labels: Value| {
            let table = TableLease { lease: Box::new(Existing(labels)), group: "a".to_owned() };
            table.write(&Call::new(Duration::MAX), None, &Record::default()).is_ok()
        };
        assert!(!is_replaced(json!({ LABEL: "a" })), "guarantee 12: a table was replaced unread");
        assert!(is_replaced(json!({})));
    }
}
