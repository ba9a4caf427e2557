//! The name of a Kubernetes object.

use serde_json::{Value, json};

use crate::Error;

/// Names a Kubernetes object: what an Event is about, or the owner of a lock.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct ObjectRef {
    api_version: String,
    kind: String,
    pub(super) namespace: Option<String>,
    pub(super) name: String,
    uid: String,
}

impl ObjectRef {
    /// Names an object. For an Event about an object that has a namespace, add [`in_namespace`](Self::in_namespace).
    /// The owner of a lock needs no namespace, since an owner reference has none. `kubectl describe` finds Events by
    /// the `uid`.
    pub fn new(api_version: &str, kind: &str, name: &str, uid: &str) -> Self {
        Self {
            api_version: api_version.into(),
            kind: kind.into(),
            namespace: None,
            name: name.into(),
            uid: uid.into(),
        }
    }

    /// The same, in a namespace.
    #[must_use]
    pub fn in_namespace(self, namespace: &str) -> Self {
        Self { namespace: Some(namespace.to_owned()), ..self }
    }

    /// Names an object that came from the server.
    ///
    /// # Errors
    /// If it does not serialise with `apiVersion`, `kind`, `metadata.name` and `metadata.uid`.
    pub fn of(object: &impl serde::Serialize) -> Result<Self, Error> {
        let missing = || Error::invalid("the object needs apiVersion, kind, metadata.name and metadata.uid");
        serde_json::to_value(object).ok().as_ref().and_then(Self::from_json).ok_or_else(missing)
    }

    pub(crate) fn from_json(object: &Value) -> Option<Self> {
        let meta = |field: &str| object["metadata"][field].as_str();
        let named =
            Self::new(object["apiVersion"].as_str()?, object["kind"].as_str()?, meta("name")?, meta("uid")?);
        Some(Self { namespace: meta("namespace").map(str::to_owned), ..named })
    }

    pub(crate) fn is_outside(&self, namespace: &str) -> bool {
        self.namespace.as_ref().is_some_and(|own| own != namespace)
    }

    /// As an owner reference.
    pub(crate) fn to_json(&self) -> Value {
        json!({ "apiVersion": self.api_version, "kind": self.kind, "name": self.name, "uid": self.uid })
    }
}
