//! From an object's JSON to its name, its kind and the user's type.

use std::sync::Arc;

use serde::Deserialize;
use serde::de::{DeserializeOwned, IgnoredAny};
use serde_json::json;

use super::key::Key;
use crate::Error;

#[derive(Clone)]
pub struct Kind {
    pub api_version: Arc<str>,
    pub name: Arc<str>,
}

/// What the informer needs of any object.
#[derive(Deserialize)]
pub struct Head {
    /// The items of a built-in list have none.
    kind: Option<String>,
    pub metadata: Meta,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Meta {
    name: String,
    namespace: String,
    pub uid: String,
    pub resource_version: String,
    pub deletion_timestamp: Option<IgnoredAny>,
    pub finalizers: Option<Box<[String]>>,
    pub owner_references: Option<Box<[Owner]>>,
}

#[derive(Clone, Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Owner {
    api_version: Box<str>,
    kind: Box<str>,
    pub name: Box<str>,
}

impl Kind {
    pub fn label(&self, key: &Key) -> String {
        format!("{} {key:?}", self.name)
    }

    /// In any version of its group.
    pub fn is_that_of(&self, owner: &Owner) -> bool {
        let group = |api_version: &str| api_version.split_once('/').map(|(group, _)| group.to_owned());
        *self.name == *owner.kind && group(&self.api_version) == group(&owner.api_version)
    }
}

impl Head {
    pub fn of(json: &str) -> Result<Self, Error> {
        serde_json::from_str(json).map_err(|_| Error::other("the server sent an object with no metadata"))
    }

    pub fn key(&self) -> Key {
        Key::new(Some(&self.metadata.namespace), &self.metadata.name)
    }

    /// `listed` is a guess from the kind of the list, which a custom resource may name as it likes.
    pub fn kind(&self, listed: &Kind) -> Kind {
        match self.kind.as_deref().filter(|&own| own != &*listed.name) {
            Some(own) => Kind { name: own.into(), ..listed.clone() },
            None => listed.clone(),
        }
    }

    /// Adds `apiVersion` and `kind` if they are missing, so that lists and watches give the same.
    pub fn decode<T: DeserializeOwned>(&self, listed: &Kind, json: &str) -> Result<T, Error> {
        let result = match json.strip_prefix('{').filter(|_| self.kind.is_none()) {
            Some(rest) => serde_json::from_str(&format!(
                r#"{{"apiVersion":{},"kind":{},{rest}"#,
                json!(*listed.api_version),
                json!(*listed.name)
            )),
            None => serde_json::from_str(json),
        };
        result.map_err(|error| undecodable::<T>(&error).context(self.kind(listed).label(&self.key())))
    }
}

/// serde quotes the value that it did not expect, which may be a Secret's.
pub fn undecodable<T>(error: &serde_json::Error) -> Error {
    let said = error.to_string();
    let cause = match said.rsplit_once(", expected ") {
        Some((_, expected)) => format!("expected {expected}"),
        None if said.starts_with("missing field") || !error.is_data() => said,
        None => format!("a value was refused at column {}", error.column()),
    };
    Error::invalid(format_args!("the object does not decode as {}: {cause}", std::any::type_name::<T>()))
}
