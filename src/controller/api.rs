//! The calls on objects that a handler needs.

use std::fmt;
use std::marker::PhantomData;
use std::time::Duration;

use serde::Serialize;
use serde::de::DeserializeOwned;

use super::decode::{Head, undecodable};
use super::source::{PAGE, Source};
use crate::client::{Resource, Route, Verb};
use crate::{Client, Error};

/// One resource of the API server, with objects of type `T`: your own serde type, one of
/// k8s-openapi's, or `serde_json::Value`. It comes from [`Client::api`].
///
/// Each call blocks, and its error tells [not found](Error::is_not_found) and
/// [conflict](Error::is_conflict) from the rest. One that is answered with `Retry-After` waits and
/// tries again, within its [time limit](Self::timeout).
///
/// ```no_run
/// use serde_json::{Value, json};
///
/// let ingresses = kube_elect::Client::discover()?.api::<Value>("networking.k8s.io/v1", "ingresses");
/// let status = json!({ "status": { "loadBalancer": { "ingress": [{ "ip": "192.0.2.1" }] } } });
/// ingresses.in_namespace("shop").patch_status("web", &status)?;
/// # Ok::<(), kube_elect::Error>(())
/// ```
pub struct Api<T> {
    pub(super) source: Source,
    object: PhantomData<fn() -> T>,
}

impl Client {
    /// A resource in this client's namespace, by its API version (`v1`, `apps/v1`) and plural name.
    /// Needs the feature `controller`.
    pub fn api<T>(&self, api_version: &str, plural: &str) -> Api<T> {
        let (client, resource) = (self.clone(), Resource::new(api_version, plural, self.namespace()));
        let (labels, fields, timeout) = (String::new(), String::new(), Duration::from_secs(60));
        Api::of(Source { client, resource, labels, fields, timeout, countdown: None })
    }
}

impl<T> Api<T> {
    /// The same resource in another namespace.
    #[must_use]
    pub fn in_namespace(&self, namespace: &str) -> Self {
        self.with(|source| source.resource.namespace = Some(namespace.to_owned()))
    }

    /// The same resource in all namespaces, or one that has none, such as nodes.
    #[must_use]
    pub fn all_namespaces(&self) -> Self {
        self.with(|source| source.resource.namespace = None)
    }

    /// Sets the label selector of lists and informers, such as `app=web,tier!=cache`.
    #[must_use]
    pub fn label_selector(&self, selector: &str) -> Self {
        self.with(|source| source.labels = selector.to_owned())
    }

    /// Sets the field selector of lists and informers, such as `metadata.name=web`.
    #[must_use]
    pub fn field_selector(&self, selector: &str) -> Self {
        self.with(|source| source.fields = selector.to_owned())
    }

    /// The time limit of each request. Default: 60 s. With zero, nothing is sent.
    #[must_use]
    pub fn timeout(&self, timeout: Duration) -> Self {
        self.with(|source| source.timeout = timeout)
    }

    pub(super) fn of(source: Source) -> Self {
        Self { source, object: PhantomData }
    }

    fn with(&self, change: impl FnOnce(&mut Source)) -> Self {
        let mut api = self.clone();
        change(&mut api.source);
        api
    }
}

impl<T: DeserializeOwned> Api<T> {
    /// Reads one object.
    ///
    /// # Errors
    /// If the request fails, or the reply is no `T`. The same holds for each call below.
    pub fn get(&self, name: &str) -> Result<T, Error> {
        self.call(&self.source.resource.one(Verb::Get, name), &[])
    }

    /// Reads all objects, in pages.
    pub fn list(&self) -> Result<Vec<T>, Error> {
        let mut objects = Vec::new();
        self.source.list(PAGE, &mut |route| self.source.request(route, &[]), &mut |kind, json| {
            Head::of(json)?.decode(kind, json).map(|object| objects.push(object))
        })?;
        Ok(objects)
    }

    /// Creates an object, and returns it as stored. A custom resource needs `apiVersion` and `kind`.
    pub fn create(&self, object: &impl Serialize) -> Result<T, Error> {
        self.call(&self.source.resource.all(Verb::Create, &[]), &encode(object)?)
    }

    /// Replaces a whole object. With its `metadata.resourceVersion` set, a change since then is a
    /// conflict. Fields that `object` lacks are lost: to change a few, [`patch`](Self::patch).
    pub fn replace(&self, name: &str, object: &impl Serialize) -> Result<T, Error> {
        self.call(&self.source.resource.one(Verb::Update, name), &encode(object)?)
    }

    /// Applies a JSON merge patch, in which `null` removes a field.
    pub fn patch(&self, name: &str, patch: &impl Serialize) -> Result<T, Error> {
        self.call(&self.source.resource.one(Verb::Patch, name), &encode(patch)?)
    }

    /// Applies a JSON merge patch such as `{"status": {…}}` to the status subresource.
    pub fn patch_status(&self, name: &str, patch: &impl Serialize) -> Result<T, Error> {
        self.call(&Route { status: true, ..self.source.resource.one(Verb::Patch, name) }, &encode(patch)?)
    }

    /// Deletes an object, and in the background what it owns, as kubectl does.
    pub fn delete(&self, name: &str) -> Result<(), Error> {
        let options = br#"{"propagationPolicy":"Background"}"#;
        self.source.request(&self.source.resource.one(Verb::Delete, name), options).map(drop)
    }

    fn call(&self, route: &Route<'_>, body: &[u8]) -> Result<T, Error> {
        let reply = self.source.request(route, body)?;
        serde_json::from_slice(&reply)
            .map_err(|error| undecodable::<T>(&error).context("the request succeeded"))
    }
}

impl<T> Clone for Api<T> {
    fn clone(&self) -> Self {
        Self::of(self.source.clone())
    }
}

impl<T> fmt::Debug for Api<T> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("Api").field(&self.source).finish()
    }
}

fn encode(body: &impl Serialize) -> Result<Vec<u8>, Error> {
    serde_json::to_vec(body).map_err(|error| Error::invalid(format_args!("the object is not JSON: {error}")))
}
