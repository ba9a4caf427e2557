//! Objects and a context for unit tests.

mod failures;
mod fields;
mod history;
mod scope;
mod selector;
mod store;

use std::fmt;

use serde::Serialize;
use serde::de::DeserializeOwned;
use serde_json::Value;

use self::failures::FailingStore;
use self::scope::is_cluster_scoped;
use super::{Api, Context, Object};
use crate::{Client, Error, Recorder, Term, TestTerm};

/// Stands in for the API server in your own tests of a reconciler.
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
/// It has every resource, and serves each call of an [`Api`](super::Api) and of an informer, with versions, conflicts,
/// generations, finalizers, selectors and server-side apply. [`Api::get_object`](super::Api::get_object) reads an
/// object back for a second call of your function. To test a whole [`Reconciler`](super::Reconciler), spawn its
/// informers on [`client`](Self::client), and run it under an elector with a [`MemoryLock`](crate::lock::MemoryLock).
/// Its memory grows with each write, since it keeps them all.
///
/// One set of tests runs against both this and a real API server. These differences remain:
///
/// - It has no schemas. It validates, defaults and prunes nothing, and allows a field selector on any field.
/// - It runs no controllers and no garbage collector. So a child stays when its owner is deleted.
/// - Any write can set `status`, and a create keeps a `uid`, a `generation` and a `deletionTimestamp` that you give. That
///   lets a test set up any state.
/// - Every object has a `generation`, even a ConfigMap. None has a `creationTimestamp`.
/// - An apply takes a list as one field. The real server merges some lists item by item, such as a Pod's containers.
/// - The real server refuses a `replace` of a custom resource that has no `resourceVersion`. This one guesses from the API
///   group whether a resource is a custom one.
/// - It does not know which custom resources have no namespace. [`insert`](Self::insert) says how to tell it.
/// - Each API version of a resource has its own objects, and a label selector cannot use `<` or `>`.
pub struct MemoryServer {
    client: Client,
    recorder: Recorder,
    store: FailingStore,
    term: Term,
    test_term: TestTerm,
}

impl MemoryServer {
    /// One with no objects.
    ///
    /// # Errors
    /// It does not fail.
    pub fn new() -> Result<Self, Error> {
        let store = FailingStore::default();
        let client = Client::in_memory(Box::new(store.clone()));
        let (test_term, term) = TestTerm::new(1);
        let recorder = Recorder::new(client.clone(), "test");
        Ok(Self { client, recorder, store, term, test_term })
    }

    /// For reading what the code has done, and for informers. Its namespace is `default`.
    pub fn client(&self) -> &Client {
        &self.client
    }

    /// A context with an active term, for calling the code directly.
    pub fn context(&self) -> Context<'_> {
        Context::tied(&self.term, &self.client, &self.recorder, "test")
    }

    /// Controls the term of that context. Once it has expired, the context sends no request.
    ///
    /// ```
    /// # use kube_elect::controller::MemoryServer;
    /// let server = MemoryServer::new()?;
    /// let maps = server.context().client().api::<serde_json::Value>("v1", "configmaps");
    /// assert!(maps.list().is_ok());
    /// server.term().expire();
    /// assert!(maps.list().is_err());
    /// # Ok::<(), kube_elect::Error>(())
    /// ```
    pub fn term(&self) -> &TestTerm {
        &self.test_term
    }

    /// Answers the next `count` requests with this HTTP status, and changes nothing for them. A second call adds its
    /// failures after those.
    ///
    /// ```
    /// # use kube_elect::controller::MemoryServer;
    /// let server = MemoryServer::new()?;
    /// let maps = server.client().api::<serde_json::Value>("v1", "configmaps");
    /// server.fail_next(2, 503)?;
    /// assert_eq!(maps.list().unwrap_err().status(), Some(503));
    /// assert_eq!(maps.list().unwrap_err().status(), Some(503));
    /// assert!(maps.list().is_ok());
    /// # Ok::<(), kube_elect::Error>(())
    /// ```
    ///
    /// An informer's list counts as a request. Its watch does not, and nor does an Event or [`insert`](Self::insert).
    ///
    /// # Errors
    /// If `status` is not from 400 to 599.
    pub fn fail_next(&self, count: usize, status: u16) -> Result<(), Error> {
        self.store.plan(count, status)
    }

    /// Creates the object, or replaces the one that has its name and keeps that one's uid. It returns the object as an
    /// informer would give it. It goes into its `metadata.namespace`, or into `default` if that is missing.
    ///
    /// A built-in resource that has no namespace, such as a Namespace or a Node, gets none. For such a custom resource,
    /// set `metadata.namespace` to the empty text.
    ///
    /// ```
    /// use kube_elect::controller::MemoryServer;
    /// use serde_json::{Value, json};
    ///
    /// let server = MemoryServer::new()?;
    /// let shop = json!({ "apiVersion": "v1", "kind": "Namespace", "metadata": { "name": "shop" } });
    /// server.insert::<Value>("namespaces", &shop)?;
    ///
    /// let namespaces = server.client().api::<Value>("v1", "namespaces").all_namespaces();
    /// assert_eq!(namespaces.get("shop")?["metadata"].get("namespace"), None);
    /// # Ok::<(), kube_elect::Error>(())
    /// ```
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
        let (Some(api_version), Some(_), Some(name)) =
            (text("/apiVersion"), text("/kind"), text("/metadata/name"))
        else {
            return Err(Error::invalid("the object needs apiVersion, kind and metadata.name"));
        };
        let mut source = self.client.api::<Value>(api_version, plural).source;
        source.resource.namespace = match text("/metadata/namespace") {
            _ if is_cluster_scoped(&source.resource) => None,
            Some("") => None,
            namespace => Some(namespace.unwrap_or("default").to_owned()),
        };
        // This client meets none of the planned failures.
        let mut api = Api::<Value>::of(source.clone());
        api.source.client = Client::in_memory(Box::new(self.store.store.clone()));
        let mut object = object.clone();
        let stored = match api.get(name) {
            Ok(old) => {
                for field in &["uid", "resourceVersion"] {
                    object["metadata"][field] = old["metadata"][field].clone();
                }
                api.replace(name, &object)?
            }
            Err(_) => api.create(&object)?,
        };
        Object::from_reply(source.into(), stored.to_string().as_bytes())
    }
}

impl fmt::Debug for MemoryServer {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("MemoryServer").finish_non_exhaustive()
    }
}
