//! One Kubernetes object: reading, compare-and-swap and watching, for every kind.

use std::sync::Arc;

use serde_json::{Map, Value, json};

use super::{Call, Change, Lock, Record, Stored};
use crate::Error;
use crate::client::{Client, ObjectRef, Resource, Verb, WatchEvent};

/// How one kind of object holds a record.
pub trait Format: Send + Sync + 'static {
    /// The API version, plural and kind.
    fn names(&self) -> [&'static str; 3];

    fn decode(&self, object: &Value) -> Record;

    /// Puts the record into the object, and touches nothing else. `old` is what it held.
    fn encode(&self, object: &mut Value, old: Option<&Record>, record: &Record);
}

/// Where a lock lives.
pub struct Place {
    pub client: Client,
    pub namespace: String,
    pub name: String,
    pub template: Template,
}

/// Metadata for an object that we create.
#[derive(Clone, Debug, Default)]
pub struct Template {
    pub labels: Map<String, Value>,
    pub annotations: Map<String, Value>,
    pub owner: Option<ObjectRef>,
}

pub struct RemoteObject {
    pub client: Client,
    pub resource: Resource,
    pub name: String,
    blank: Value,
}

/// A lock in an object.
pub struct ObjectLock {
    object: RemoteObject,
    format: Box<dyn Format>,
}

impl RemoteObject {
    pub fn new(place: &Place, [api_version, plural, kind]: [&str; 3]) -> Self {
        let template = &place.template;
        let owners: Vec<_> = template.owner.iter().map(ObjectRef::to_json).collect();
        let metadata = json!({
            "name": place.name, "namespace": place.namespace,
            "labels": template.labels, "annotations": template.annotations, "ownerReferences": owners,
        });
        Self {
            client: place.client.clone(),
            resource: Resource { is_lock: true, ..Resource::new(api_version, plural, &place.namespace) },
            name: place.name.clone(),
            blank: json!({ "apiVersion": api_version, "kind": kind, "metadata": metadata }),
        }
    }

    /// The next write sends this object back, so it must be whole and the right one. Without its
    /// `uid` and `resourceVersion` that write would be no compare-and-swap.
    fn accept(&self, object: Value) -> Result<Stored, Error> {
        let same = |pointer| object.pointer(pointer) == self.blank.pointer(pointer);
        let is_map = |value: &Value| value.is_object() || value.is_null();
        let metadata = &object["metadata"];
        let whole = ["/kind", "/apiVersion", "/metadata/name", "/metadata/namespace"].into_iter().all(same)
            && metadata["uid"].as_str().is_some_and(|uid| !uid.is_empty())
            && is_map(&metadata["annotations"])
            && is_map(&object["spec"]);
        // To the server, version 0 means "whatever is there".
        let version = metadata["resourceVersion"].as_str().and_then(|version| version.parse().ok());
        match version.filter(|&version| whole && version > 0) {
            Some(version) => {
                Ok(Stored { version, record: Record::default(), object: Some(Arc::new(object)) })
            }
            None => Err(Error::other(format_args!(
                "the reply is not {} {:?} with a uid and a numeric resourceVersion: check what answers at the server's URL",
                self.resource.plural, self.name
            ))),
        }
    }

    /// The `Stored` that this, `write` and `watch` give has an empty record: decoding is up to the caller.
    pub fn read(&self, call: &Call) -> Result<Option<Stored>, Error> {
        match self.client.request(call, &self.resource.one(Verb::Get, &self.name), &[]) {
            Err(error) if error.is_not_found() => Ok(None),
            reply => self.accept(parse(&reply?)).map(Some),
        }
    }

    pub fn write(
        &self,
        call: &Call,
        previous: Option<&Stored>,
        edit: &dyn Fn(&mut Value),
    ) -> Result<Stored, Error> {
        let existing = previous.and_then(|previous| previous.object.as_deref());
        let mut object = existing.unwrap_or(&self.blank).clone();
        edit(&mut object);
        let route = match existing {
            Some(_) => self.resource.one(Verb::Update, &self.name),
            None => self.resource.all(Verb::Create, &[]),
        };
        match self.client.request(call, &route, object.to_string().as_bytes()) {
            Err(error) if error.is_not_found() && existing.is_some() => Err(Error::conflict()),
            reply => self.accept(parse(&reply?)),
        }
    }

    pub fn watch(&self, call: &Call, report: &mut dyn FnMut(Change)) -> Result<(), Error> {
        // Version 0 starts with the present state, and is never "too old". The server ends the
        // watch a little before our own time limit does.
        let selector = format!("metadata.name={}", self.name);
        let seconds = (call.time_left().as_secs() * 19 / 20).to_string();
        let query = [("fieldSelector", &*selector), ("resourceVersion", "0"), ("timeoutSeconds", &seconds)];
        self.client.watch(call, &self.resource.all(Verb::Watch, &query), &mut || {}, &mut |line| {
            match WatchEvent::parse(line)? {
                WatchEvent::Stored(object) => report(Change::Stored(self.accept(object)?)),
                WatchEvent::Deleted(object) => report(Change::Deleted(self.accept(object)?.version)),
                WatchEvent::Bookmark(_) => {}
            }
            Ok(())
        })
    }
}

impl ObjectLock {
    pub fn new(place: &Place, format: Box<dyn Format>) -> Self {
        Self { object: RemoteObject::new(place, format.names()), format }
    }

    /// Reads an object that came by some other way.
    #[cfg(feature = "shards")]
    pub fn accept(&self, object: Value) -> Result<Stored, Error> {
        self.object.accept(object).map(|stored| self.decode(stored))
    }

    fn decode(&self, stored: Stored) -> Stored {
        Stored { record: self.format.decode(stored.object.as_deref().unwrap_or(&Value::Null)), ..stored }
    }
}

impl Lock for ObjectLock {
    fn read(&self, call: &Call) -> Result<Option<Stored>, Error> {
        Ok(self.object.read(call)?.map(|stored| self.decode(stored)))
    }

    fn write(&self, call: &Call, previous: Option<&Stored>, record: &Record) -> Result<Stored, Error> {
        let encode = |object: &mut Value| self.format.encode(object, previous.map(Stored::record), record);
        self.object.write(call, previous, &encode).map(|stored| self.decode(stored))
    }

    fn watch(&self, call: &Call, report: &mut dyn FnMut(Change)) -> Result<(), Error> {
        self.object.watch(call, &mut |change| match change {
            Change::Stored(stored) => report(Change::Stored(self.decode(stored))),
            deleted => report(deleted),
        })
    }
}

pub fn annotation<'a>(object: &'a Value, key: &str) -> Option<&'a str> {
    object["metadata"]["annotations"][key].as_str()
}

/// None removes it. [`RemoteObject::accept`] has made sure that the indexing cannot panic.
pub fn set_annotation(object: &mut Value, key: &str, value: Option<String>) {
    let annotations = &mut object["metadata"]["annotations"];
    match (value, annotations.as_object_mut()) {
        (Some(value), _) => annotations[key] = value.into(),
        (None, Some(annotations)) => _ = annotations.remove(key),
        (None, None) => {}
    }
}

/// Null if it is no JSON, which no check accepts.
pub fn parse(bytes: &[u8]) -> Value {
    serde_json::from_slice(bytes).unwrap_or_default()
}
