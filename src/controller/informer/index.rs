//! Finds a cache's objects by a value, with no scan.

use std::collections::BTreeSet;
use std::fmt;
use std::sync::{Arc, Mutex};

use super::cache::Indexer;
use crate::Error;
use crate::controller::{Informer, Key, Object};
use crate::sys::sync::lock;
use crate::sys::threads::catch;

type ValuesOf<T, V> = Box<dyn Fn(&Object<T>) -> Vec<V> + Send + Sync>;

/// Looks up an informer's objects by a value that you choose, such as the Secret that each refers to, with no scan. It
/// comes from [`Informer::index`], and always agrees with that informer's cache. Clones are cheap.
pub struct Index<V>(Arc<dyn Lookup<V>>);

trait Lookup<V>: Send + Sync {
    fn keys(&self, value: &V) -> Vec<Key>;
}

struct Entries<T, V> {
    values_of: ValuesOf<T, V>,
    /// The key is never None. That sorts first, and so marks where a value's keys begin.
    pairs: Mutex<BTreeSet<(V, Option<Key>)>>,
}

impl<T: 'static> Informer<T> {
    /// Indexes the objects by the values that `values_of` gives for each: none, one or several. Use it in the closure
    /// of [`Reconciler::watches`](crate::controller::Reconciler::watches), to find who refers to an object that has
    /// changed.
    ///
    /// ```no_run
    /// # use kube_elect::controller::{Informer, Key, Object, Reconciler};
    /// # use serde_json::Value;
    /// # fn wire(sites: Informer<Value>, secrets: Informer<Value>) -> Reconciler<Value> {
    /// let users = sites.index(|site| site["spec"]["secret"].as_str().map(|name| Key::new(site.namespace(), name)));
    /// Reconciler::new(&sites).watches(&secrets, move |secret| users.keys(Object::key(secret)))
    /// # }
    /// ```
    ///
    /// `values_of` runs while the cache is locked. It must not block or use the informer, and must give the same values
    /// whenever it gets the same object. If it panics, that is reported and the object is left out of the index.
    pub fn index<V: Ord + Clone + Send + 'static, I: IntoIterator<Item = V>>(
        &self,
        values_of: impl Fn(&Object<T>) -> I + Send + Sync + 'static,
    ) -> Index<V> {
        let values_of = Box::new(move |object: &Object<T>| values_of(object).into_iter().collect());
        let entries = Arc::new(Entries { values_of, pairs: Mutex::default() });
        self.cache().add_index(entries.clone());
        Index(entries)
    }
}

impl<V> Index<V> {
    /// The keys of the objects that have this value, sorted.
    pub fn keys(&self, value: &V) -> Vec<Key> {
        self.0.keys(value)
    }
}

impl<T, V: Ord + Clone + Send> Lookup<V> for Entries<T, V> {
    fn keys(&self, value: &V) -> Vec<Key> {
        let pairs = lock(&self.pairs);
        let from_value = pairs.range((value.clone(), None)..);
        from_value.take_while(|(found, _)| found == value).filter_map(|(_, key)| key.clone()).collect()
    }
}

impl<T, V: Ord + Send> Indexer<T> for Entries<T, V> {
    fn update(&self, old: Option<&Object<T>>, new: Option<&Object<T>>) -> Result<(), Error> {
        let pairs_of = |object: Option<&Object<T>>| {
            let Some(object) = object else { return Ok(Vec::new()) };
            let pair = |value| (value, Some(Object::key(object).clone()));
            catch("an index", || (self.values_of)(object).into_iter().map(pair).collect())
        };
        // A panic over the old state was reported when that was new.
        let old = pairs_of(old).unwrap_or_default();
        let new = pairs_of(new);
        let mut pairs = lock(&self.pairs);
        for pair in &old {
            let _ = pairs.remove(pair);
        }
        new.map(|new| pairs.extend(new))
    }
}

impl<V> Clone for Index<V> {
    fn clone(&self) -> Self {
        Self(self.0.clone())
    }
}

impl<V> fmt::Debug for Index<V> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Index").finish_non_exhaustive()
    }
}
