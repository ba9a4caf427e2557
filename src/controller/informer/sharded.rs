//! An informer that keeps only the objects of our shards.

use std::fmt;
use std::ops::Deref;
use std::sync::Arc;
use std::time::Duration;

use serde::de::DeserializeOwned;

use crate::Error;
use crate::controller::{Api, Informer, Key, Object};

/// An [`Informer`] that keeps only the objects of the shards that we own, so that each replica needs only its share of the
/// memory. It needs no webhook and no label. It dereferences to an `Informer`, and you pass it in the same way:
///
/// ```no_run
/// use kube_elect::controller::{Next, Reconciler, ShardedInformer};
/// use serde_json::Value;
///
/// let client = kube_elect::Client::discover()?;
/// let widgets = ShardedInformer::spawn(client.api::<Value>("example.com/v1", "widgets"))?;
/// let maps = ShardedInformer::spawn(client.api::<Value>("v1", "configmaps"))?;
/// let group = kube_elect::shards::Group::builder("widgets", 64).rolling(true).client(client).build()?;
/// Reconciler::new(&widgets).owns(&maps).run_as(&group, |_, _| Ok(Next::Done))?;
/// # Ok::<(), kube_elect::Error>(())
/// ```
///
/// The one [`Reconciler`](crate::controller::Reconciler) that you give it to tells it what to keep. Given to `new`, it keeps
/// the objects of our shards. Given to `owns`, it keeps the children of those objects. Until that reconciler runs, it keeps
/// nothing. [`list`](Informer::list), an index and a subscription see only what it keeps, and are not told of an object that
/// moves to another replica.
///
/// When we gain shards, it lists the resource again, and the reconciler waits for that list before it works on them.
pub struct ShardedInformer<T>(Informer<T>);

impl<T: DeserializeOwned + Send + Sync + 'static> ShardedInformer<T> {
    /// Starts to list and watch, as [`Informer::spawn`] does.
    ///
    /// # Errors
    /// If the resource or namespace cannot be part of a URL.
    pub fn spawn(api: Api<T>) -> Result<Self, Error> {
        Informer::start(api, Some(Arc::default())).map(Self)
    }
}

impl<T> ShardedInformer<T> {
    /// One object from the cache, or `None` if there is no such object anywhere.
    ///
    /// # Errors
    /// If the object exists but this replica does not keep it, or the first list is not complete. To read another replica's
    /// object, ask the server with [`Api::get`].
    pub fn get(&self, namespace: Option<&str>, name: &str) -> Result<Option<Object<T>>, Error> {
        self.0.readiness()?;
        self.0.cache().find(&Key::new(namespace, name))
    }

    /// As [`Informer::filter`].
    #[must_use]
    pub fn filter(self, test: impl Fn(&Object<T>, &Object<T>) -> bool + Send + Sync + 'static) -> Self {
        Self(self.0.filter(test))
    }

    /// As [`Informer::resync`].
    #[must_use]
    pub fn resync(self, period: Duration) -> Self {
        Self(self.0.resync(period))
    }
}

impl<T> Deref for ShardedInformer<T> {
    type Target = Informer<T>;

    fn deref(&self) -> &Informer<T> {
        &self.0
    }
}

impl<T> Clone for ShardedInformer<T> {
    fn clone(&self) -> Self {
        Self(self.0.clone())
    }
}

impl<T> fmt::Debug for ShardedInformer<T> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("ShardedInformer").field(&self.0).finish()
    }
}
