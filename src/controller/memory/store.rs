//! Answers a client's requests from a map of objects.

use std::collections::{BTreeMap, VecDeque};
use std::io::{self, Read};
use std::sync::Mutex;

use crossbeam_channel::{Receiver, Sender, select};
use serde_json::{Value, json};

use crate::Error;
use crate::client::{Resource, Responder, Route, Verb};
use crate::error::Kind;
use crate::format::time::format_time;
use crate::sys::call::Call;
use crate::sys::clock;
use crate::sys::sync::lock;

pub struct Store(Mutex<State>);

#[derive(Default)]
struct State {
    objects: BTreeMap<Place, Value>,
    /// A line of a watch for each change. The first has version 1.
    history: Vec<(Place, String)>,
    watches: Vec<(Resource, Sender<String>)>,
}

#[derive(Clone, PartialEq, Eq, PartialOrd, Ord)]
struct Place {
    api_version: String,
    plural: String,
    namespace: Option<String>,
    name: String,
}

struct Watch<'a> {
    call: &'a Call,
    lines: Receiver<String>,
    unread: VecDeque<u8>,
}

impl Store {
    pub fn new() -> Self {
        Self(Mutex::default())
    }
}

impl Responder for Store {
    fn respond<'a>(
        &'a self,
        call: &'a Call,
        route: &Route<'_>,
        body: &[u8],
    ) -> Result<Box<dyn Read + 'a>, Error> {
        call.check_time()?;
        let query = |name| route.query.iter().find(|(key, _)| *key == name).map_or("", |(_, value)| *value);
        if !(query("labelSelector").is_empty() && query("fieldSelector").is_empty()) {
            return Err(Error::invalid("a MemoryServer has no selectors: leave them out in the test"));
        }
        let mut state = lock(&self.0);
        let reply = match route.verb {
            Verb::Watch => {
                let lines = state.watch(route.resource, query("resourceVersion").parse().unwrap_or_default());
                return Ok(Box::new(Watch { call, lines, unread: VecDeque::new() }));
            }
            Verb::List => state.list(route.resource),
            _ => state.act(route, serde_json::from_slice(body).unwrap_or_default())?,
        };
        Ok(Box::new(io::Cursor::new(reply.to_string())))
    }
}

impl State {
    fn list(&self, resource: &Resource) -> Value {
        let items = self.objects.iter().filter(|(place, _)| place.is_in(resource)).map(|(_, object)| object);
        json!({
            "apiVersion": resource.api_version, "kind": "List", "items": Vec::from_iter(items),
            "metadata": { "resourceVersion": self.history.len().to_string() },
        })
    }

    fn watch(&mut self, resource: &Resource, version: usize) -> Receiver<String> {
        let (sender, lines) = crossbeam_channel::unbounded();
        let missed = self.history.iter().skip(version).filter(|(place, _)| place.is_in(resource));
        missed.for_each(|(_, line)| _ = sender.send(line.clone()));
        self.watches.push((resource.clone(), sender));
        lines
    }

    /// A request about one object.
    fn act(&mut self, route: &Route<'_>, body: Value) -> Result<Value, Error> {
        let name = route.name.or(body["metadata"]["name"].as_str());
        let Resource { api_version, plural, namespace, .. } = route.resource.clone();
        let name = name.ok_or_else(|| refusal(Kind::Invalid, 422, "it has no metadata.name"))?.to_owned();
        let place = Place { api_version, plural, namespace, name };
        let Some(old) = self.objects.get(&place).cloned() else {
            return match route.verb {
                Verb::Apply if !route.status && body["metadata"]["uid"].is_string() => {
                    Err(refusal(Kind::Conflict, 409, "no object has that uid"))
                }
                Verb::Create | Verb::Apply if !route.status => self.write(place, &Value::Null, body),
                _ => Err(refusal(Kind::NotFound, 404, "not found")),
            };
        };
        let expected = &body[if route.verb == Verb::Delete { "preconditions" } else { "metadata" }];
        let differs = |field: &str| !expected[field].is_null() && expected[field] != old["metadata"][field];
        let mut new = old.clone();
        match route.verb {
            Verb::Create => return Err(refusal(Kind::Conflict, 409, "it already exists")),
            _ if differs("resourceVersion") || (route.verb == Verb::Delete && differs("uid")) => {
                return Err(refusal(Kind::Conflict, 409, "the object has been modified"));
            }
            Verb::Update => new = body,
            Verb::Patch | Verb::Apply if route.status => {
                body.get("status").into_iter().for_each(|status| merge(&mut new["status"], status));
            }
            Verb::Patch | Verb::Apply => merge(&mut new, &body),
            Verb::Delete => new["metadata"]["deletionTimestamp"] = format_time(clock::wall()).into(),
            Verb::Get | Verb::List | Verb::Watch => return Ok(old),
        }
        self.write(place, &old, new)
    }

    /// As on a real server, a write that changes nothing makes no new version.
    fn write(&mut self, place: Place, old: &Value, mut new: Value) -> Result<Value, Error> {
        if !new.is_object() {
            return Err(refusal(Kind::Invalid, 400, "it is no object"));
        }
        let is_new = |finalizer| !finalizers(old).contains(finalizer);
        if old["metadata"]["deletionTimestamp"].is_string() && finalizers(&new).iter().any(is_new) {
            return Err(refusal(Kind::Invalid, 422, "it is being deleted, and takes no new finalizer"));
        }
        let version = self.history.len() + 1;
        let has_new_content = content(old) != content(&new);
        let defaults = json!({ "uid": format!("uid-{version}"), "generation": 1 });
        let mut ours = json!({ "name": place.name, "namespace": place.namespace });
        for field in ["uid", "generation", "resourceVersion", "deletionTimestamp"] {
            let choices = [&old["metadata"][field], &new["metadata"][field], &defaults[field]];
            ours[field] = choices.into_iter().find(|value| !value.is_null()).cloned().unwrap_or_default();
        }
        if let Some(generation) = old["metadata"]["generation"].as_u64().filter(|_| has_new_content) {
            ours["generation"] = generation.saturating_add(1).into();
        }
        merge(&mut new["metadata"], &ours);
        if new == *old {
            return Ok(new);
        }

        new["metadata"]["resourceVersion"] = version.to_string().into();
        let is_gone = new["metadata"]["deletionTimestamp"].is_string() && finalizers(&new).is_empty();
        let line =
            format!("{}\n", json!({ "type": if is_gone { "DELETED" } else { "MODIFIED" }, "object": new }));
        self.watches.retain(|(resource, lines)| !place.is_in(resource) || lines.send(line.clone()).is_ok());
        self.history.push((place.clone(), line));
        if is_gone {
            self.objects.remove(&place);
        } else {
            self.objects.insert(place, new.clone());
        }
        Ok(new)
    }
}

impl Place {
    fn is_in(&self, resource: &Resource) -> bool {
        (&self.api_version, &self.plural) == (&resource.api_version, &resource.plural)
            && (resource.namespace.is_none() || resource.namespace == self.namespace)
    }
}

impl Read for Watch<'_> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        if self.unread.is_empty() {
            select! {
                recv(self.lines) -> line => self.unread = line.unwrap_or_default().into_bytes().into(),
                recv(self.call.cancelled()) -> _ => {}
                default(self.call.time_left()) => {}
            }
        }
        self.unread.read(buffer)
    }
}

/// What the generation counts the changes of.
fn content(object: &Value) -> Vec<(&String, &Value)> {
    let fields = object.as_object().into_iter().flatten();
    fields.filter(|(name, _)| !matches!(name.as_str(), "metadata" | "status")).collect()
}

fn finalizers(object: &Value) -> &[Value] {
    object["metadata"]["finalizers"].as_array().map_or(&[], Vec::as_slice)
}

fn refusal(kind: Kind, status: u16, cause: &str) -> Error {
    Error::new(kind, cause).with_status(status)
}

/// A JSON merge patch.
fn merge(target: &mut Value, patch: &Value) {
    let Value::Object(fields) = patch else { return target.clone_from(patch) };
    let mut merged = if let Value::Object(old) = target.take() { old } else { serde_json::Map::new() };
    for (name, value) in fields {
        match value {
            Value::Null => _ = merged.remove(name),
            _ => merge(merged.entry(name).or_insert(Value::Null), value),
        }
    }
    *target = merged.into();
}
