//! Adds or removes one finalizer.

use serde_json::{Value, json};

use super::call::Context;
use crate::controller::objects::decode::Head;
use crate::controller::objects::source::Source;
use crate::controller::{Api, Key, Object};
use crate::sys::sync::lock;
use crate::{Error, Term};

impl Context<'_> {
    /// Keeps `object` from vanishing until the finalizer, such as `example.com/cleanup`, is removed. It sends
    /// nothing if the object has it already, and keeps whatever others have changed meanwhile. The Role
    /// needs `patch` and `get`.
    ///
    /// In a reconciler, prefer [`Reconciler::finalizer`](crate::controller::Reconciler::finalizer), which adds and removes it for you.
    ///
    /// # Errors
    /// If a request fails, or the object is gone or being deleted.
    pub fn add_finalizer<T>(&self, object: &Object<T>, finalizer: &str) -> Result<(), Error> {
        self.set_finalizer(object, finalizer, true).map(drop)
    }

    /// Removes this finalizer from `object`, and keeps all others. It sends nothing if the object lacks it.
    ///
    /// # Errors
    /// If a request fails. An object that is gone is no error.
    pub fn remove_finalizer<T>(&self, object: &Object<T>, finalizer: &str) -> Result<(), Error> {
        match self.set_finalizer(object, finalizer, false) {
            Err(error) if error.is_not_found() => Ok(()),
            result => result.map(drop),
        }
    }

    /// Returns the server's reply, if something was written.
    pub(crate) fn set_finalizer<T>(
        &self,
        object: &Object<T>,
        finalizer: &str,
        is_wanted: bool,
    ) -> Result<Option<Vec<u8>>, Error> {
        lock(&object.source().finalizers).insert(finalizer.to_owned());
        self.swap(object, false, |present| {
            let mut finalizers: Vec<Value> = match present {
                Some(present) => present["metadata"]["finalizers"].as_array().cloned().unwrap_or_default(),
                None => Object::finalizers(object).iter().cloned().map(Value::from).collect(),
            };
            let was_there = finalizers.iter().any(|name| name == finalizer);
            finalizers.retain(|name| name != finalizer);
            if is_wanted {
                finalizers.push(finalizer.into());
            }
            if was_there == is_wanted {
                return Ok(None);
            }
            Ok(Some(json!({ "metadata": { "finalizers": finalizers } })))
        })
    }
}

/// For a key that is not in the cache. An object that stops matching the informer's selectors looks deleted, but it
/// keeps our finalizer, and nothing would ever remove that.
pub fn find_stranded(source: &Source, term: &Term, key: &Key) -> Option<Error> {
    let ours = lock(&source.finalizers).clone();
    if ours.is_empty() || !source.has_selector() {
        return None;
    }
    let mut api = Api::<Head>::of(source.clone()).tied_to(term);
    api.source.resource.namespace = key.namespace().map(str::to_owned);
    let finalizer =
        api.get(key.name()).ok()?.metadata.finalizers?.into_iter().find(|name| ours.contains(name))?;
    Some(Error::invalid(format_args!(
        "{key:?} has our finalizer {finalizer:?} but no longer matches the informer's selectors, so it cannot be \
         deleted: make it match them again, or clean up after it and remove the finalizer by hand"
    )))
}
