//! Objects and a context for unit tests.

mod store;

use std::fmt;
use std::sync::Arc;

use serde::Serialize;
use serde::de::DeserializeOwned;
use serde_json::Value;

use self::store::Store;
use super::decode::{Head, Kind};
use super::{Context, Object};
use crate::lock::MemoryLock;
use crate::{Client, Elector, Error, Recorder, Term};

/// Stands in for the API server in your own tests of a reconciler or a [`Handler`](super::Handler).
///
/// ```
/// use kube_elect::controller::{Context, MemoryServer, Next, Object, ReconcileResult};
/// use serde_json::{Value, json};
///
/// fn reconcile(cx: &Context<'_>, map: &Object<Value>) -> ReconcileResult {
///     cx.api(map).patch(map.name(), &json!({ "data": { "seen": "yes" } }))?;
///     Ok(Next::Done)
/// }
///
/// let server = MemoryServer::new()?;
/// let map = server.insert("configmaps", &json!({ "apiVersion": "v1", "kind": "ConfigMap", "metadata": { "name": "a" } }))?;
/// assert_eq!(reconcile(&server.context(), &map)?, Next::Done);
/// assert_eq!(server.client().api::<Value>("v1", "configmaps").get("a")?["data"]["seen"], "yes");
/// # Ok::<(), Box<dyn std::error::Error + Send + Sync>>(())
/// ```
///
/// It has every resource, and serves each call of an [`Api`](super::Api) and of an informer, with versions,
/// conflicts, generations and finalizers. It validates nothing, collects no garbage, refuses selectors, lets any
/// write set `status`, and takes an apply for a merge patch that may create. It keeps every change until it is dropped.
pub struct MemoryServer {
    client: Client,
    recorder: Recorder,
    /// Before its elector, which would wait for it.
    term: Term,
    _elector: Elector,
}

impl MemoryServer {
    /// One with no objects.
    ///
    /// # Errors
    /// If a thread cannot start.
    pub fn new() -> Result<Self, Error> {
        let client = Client::in_memory(Box::new(Store::new()));
        let elector = Elector::builder("test").identity("test").lock(MemoryLock::new()).spawn()?;
        let (term, recorder) = (elector.wait_for_term()?, Recorder::new(client.clone(), "test"));
        Ok(Self { client, recorder, term, _elector: elector })
    }

    /// For reading what the code has done, and for informers. Its namespace is `default`.
    pub fn client(&self) -> &Client {
        &self.client
    }

    /// A context with an active term, for calling the code directly.
    pub fn context(&self) -> Context<'_> {
        Context::tied(&self.term, &self.client, &self.recorder)
    }

    /// Stores an object in place of any of its name, and gives it as an informer would. It goes into its
    /// `metadata.namespace`: `default` if that is missing, and none if it is empty.
    ///
    /// # Errors
    /// If it lacks `apiVersion`, `kind` or `metadata.name`, or is no `T`.
    pub fn insert<T: DeserializeOwned>(
        &self,
        plural: &str,
        object: &impl Serialize,
    ) -> Result<Object<T>, Error> {
        let mut object = serde_json::to_value(object).unwrap_or_default();
        if let Some(Value::Object(metadata)) = object.get_mut("metadata") {
            metadata.remove("resourceVersion");
        }
        let text = |pointer| object.pointer(pointer).and_then(Value::as_str);
        let (Some(api_version), Some(kind), Some(name)) =
            (text("/apiVersion"), text("/kind"), text("/metadata/name"))
        else {
            return Err(Error::invalid("the object needs apiVersion, kind and metadata.name"));
        };
        let api = match (self.client.api::<Value>(api_version, plural), text("/metadata/namespace")) {
            (api, Some("")) => api.all_namespaces(),
            (api, Some(namespace)) => api.in_namespace(namespace),
            (api, None) => api,
        };
        let json =
            if api.get(name).is_ok() { api.replace(name, &object) } else { api.create(&object) }?.to_string();
        let (head, kind) = (Head::of(&json)?, Kind { api_version: api_version.into(), name: kind.into() });
        let value = head.decode(&kind, &json)?;
        Ok(Object::new(&head, &json, kind, Arc::new(api.source), value))
    }
}

impl fmt::Debug for MemoryServer {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("MemoryServer").finish_non_exhaustive()
    }
}
