//! Adds or removes one finalizer.

use serde_json::{Value, json};

use super::swap::swap;
use crate::controller::objects::decode::Head;
use crate::controller::objects::source::Source;
use crate::controller::{Api, Key, Object};
use crate::sys::sync::lock;
use crate::{Error, Term};

/// Returns the server's reply, if something was written.
pub fn set<T>(
    source: &Source,
    object: &Object<T>,
    finalizer: &str,
    is_wanted: bool,
) -> Result<Option<Vec<u8>>, Error> {
    lock(&source.finalizers).insert(finalizer.to_owned());
    swap(source, object, false, |present| {
        let mut finalizers: Vec<Value> = match present {
            Some(present) => present["metadata"]["finalizers"].as_array().cloned().unwrap_or_default(),
            None => Object::finalizers(object).iter().cloned().map(Value::from).collect(),
        };
        let was_there = finalizers.iter().any(|name| name == finalizer);
        finalizers.retain(|name| name != finalizer);
        finalizers.extend(is_wanted.then(|| finalizer.into()));
        Ok((was_there != is_wanted).then(|| json!({ "metadata": { "finalizers": finalizers } })))
    })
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
