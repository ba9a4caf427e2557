//! An object in an informer's cache.

use std::fmt;
use std::ops::Deref;
use std::panic::AssertUnwindSafe;
use std::sync::Arc;

use super::decode::{Head, Key, Kind};
use super::source::Source;
use crate::ObjectRef;

/// An object as an [`Informer`](super::Informer) last saw it. It dereferences to your type, and
/// knows its name whether or not that type does. Clones are cheap. It keeps its informer's client
/// alive, for [`Context::api`](super::Context::api).
pub struct Object<T>(Arc<Inner<T>>);

struct Inner<T> {
    key: Key,
    uid: Box<str>,
    version: Box<str>,
    kind: Kind,
    /// Wrapped so that an object is as unwind-safe as its `T`.
    source: AssertUnwindSafe<Arc<Source>>,
    value: T,
}

impl<T> Object<T> {
    /// Its name.
    pub fn name(&self) -> &str {
        self.0.key.split_once('/').map_or("", |(_, name)| name)
    }

    /// Its namespace, unless the resource has none.
    pub fn namespace(&self) -> Option<&str> {
        self.0.key.split('/').next().filter(|namespace| !namespace.is_empty())
    }

    /// Its `metadata.uid`, which differs if it is deleted and created again.
    pub fn uid(&self) -> &str {
        &self.0.uid
    }

    /// Its `metadata.resourceVersion`.
    pub fn resource_version(&self) -> &str {
        &self.0.version
    }

    /// For recording an Event about it.
    pub fn reference(&self) -> ObjectRef {
        let Kind { api_version, name: kind } = &self.0.kind;
        let reference = ObjectRef::new(api_version, kind, self.name(), &self.0.uid);
        self.namespace().into_iter().fold(reference, ObjectRef::in_namespace)
    }

    pub(super) fn new(head: &Head, kind: Kind, source: Arc<Source>, value: T) -> Self {
        let (uid, version) =
            (head.metadata.uid.as_str().into(), head.metadata.resource_version.as_str().into());
        Self(Arc::new(Inner { key: head.key(), uid, version, kind, source: AssertUnwindSafe(source), value }))
    }

    pub(super) fn key(&self) -> &Key {
        &self.0.key
    }

    pub(super) fn source(&self) -> &Source {
        &self.0.source
    }
}

impl<T> Deref for Object<T> {
    type Target = T;

    fn deref(&self) -> &T {
        &self.0.value
    }
}

impl<T> Clone for Object<T> {
    fn clone(&self) -> Self {
        Self(self.0.clone())
    }
}

/// Leaves out the content, which may be a Secret's.
impl<T> fmt::Debug for Object<T> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.0.kind.label(&self.0.key))
    }
}
