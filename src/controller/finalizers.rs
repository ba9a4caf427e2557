//! Adds or removes one finalizer. A merge patch replaces the whole list, so each is a compare-and-swap.

use serde_json::json;

use super::decode::Head;
use super::source::Source;
use super::{Api, Key, Object};
use crate::client::Verb;
use crate::error::Kind;
use crate::sys::sync::lock;
use crate::{Error, Term};

const ATTEMPTS: usize = 5;

pub fn set<T>(source: &Source, object: &Object<T>, finalizer: &str, is_wanted: bool) -> Result<(), Error> {
    lock(&source.finalizers).insert(finalizer.to_owned());
    let route = |verb| source.resource.one(verb, object.name());
    let (mut finalizers, mut version) =
        (Object::finalizers(object).to_vec(), object.resource_version().to_owned());
    let mut attempts = 0;
    while finalizers.iter().any(|name| name == finalizer) != is_wanted {
        finalizers.retain(|name| name != finalizer);
        finalizers.extend(is_wanted.then(|| finalizer.to_owned()));
        let patch = json!({ "metadata": { "resourceVersion": version, "finalizers": finalizers } });
        attempts += 1;
        match source.request(&route(Verb::Patch), patch.to_string().as_bytes()) {
            Err(error) if error.is_conflict() && attempts < ATTEMPTS => {}
            result => return result.map(drop),
        }
        let present = Head::of(&String::from_utf8_lossy(&source.request(&route(Verb::Get), &[])?))?.metadata;
        if present.uid != object.uid() {
            return Err(
                Error::new(Kind::NotFound, "it was deleted and created again").context(route(Verb::Patch))
            );
        }
        finalizers = present.finalizers.unwrap_or_default().into();
        version = present.resource_version;
    }
    Ok(())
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
