//! Merge patches, and server-side apply with its record of who manages each field. A list counts as one field.

use std::collections::{BTreeMap, BTreeSet};

use serde_json::Value;

type Path = Vec<String>;

#[derive(Clone, PartialEq, Eq, PartialOrd, Ord)]
pub enum Manager {
    Applier {
        name: String,
        is_of_status: bool,
    },
    /// Whoever has changed the field by another call than an apply.
    Writer,
}

/// Of one object.
#[derive(Clone, Default)]
pub struct Managers(BTreeMap<Path, BTreeSet<Manager>>);

impl Managers {
    /// A write that is no apply takes over each field that it changes.
    pub fn note_write(&mut self, old: &Value, new: &Value) {
        let old = fields(old);
        let new = fields(new);
        self.0.retain(|path, _| old.get(path) == new.get(path));
        let changed = new.into_iter().filter(|(path, value)| old.get(path) != Some(value));
        self.0.extend(changed.map(|(path, _)| (path, [Manager::Writer].into())));
    }

    /// The error is a field that another manager has set to another value.
    pub fn apply(
        &mut self,
        object: &mut Value,
        manager: &Manager,
        force: bool,
        wanted: &Value,
    ) -> Result<(), String> {
        let present = fields(object);
        let applied = fields(wanted);
        for (path, value) in &applied {
            let managers = self.0.entry(path.clone()).or_default();
            if present.get(path) != Some(value) {
                if !force && managers.iter().any(|other| other != manager) {
                    return Err(path.join("."));
                }
                managers.clear();
            }
            managers.insert(manager.clone());
        }
        self.0.retain(|path, managers| {
            if !applied.contains_key(path) && managers.remove(manager) && managers.is_empty() {
                remove(object, path);
            }
            !managers.is_empty()
        });
        merge(object, wanted);
        Ok(())
    }
}

/// A JSON merge patch.
pub fn merge(target: &mut Value, patch: &Value) {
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

/// Each value that is no map, but for those that say which object it is, which nobody manages.
fn fields(object: &Value) -> BTreeMap<Path, &Value> {
    let mut fields = BTreeMap::new();
    let mut unvisited = vec![(Path::new(), object)];
    while let Some((path, value)) = unvisited.pop() {
        match (&*Vec::from_iter(path.iter().map(String::as_str)), value) {
            (
                ["apiVersion" | "kind"]
                | ["metadata", "name" | "namespace" | "uid" | "resourceVersion" | "generation"],
                _,
            ) => {}
            (_, Value::Object(map)) => {
                unvisited.extend(
                    map.iter().map(|(name, value)| ([&path[..], std::slice::from_ref(name)].concat(), value)),
                );
            }
            (_, Value::Null) => {}
            _ => _ = fields.insert(path, value),
        }
    }
    fields
}

/// Also removes each map that this leaves empty.
fn remove(value: &mut Value, path: &[String]) {
    let (Value::Object(map), [name, rest @ ..]) = (value, path) else { return };
    if let Some(inner) = map.get_mut(name) {
        remove(inner, rest);
    }
    if rest.is_empty() || map.get(name).and_then(Value::as_object).is_some_and(serde_json::Map::is_empty) {
        map.remove(name);
    }
}
