//! Adds or removes one finalizer. A merge patch replaces the whole list, so each is a compare-and-swap.

use serde_json::json;

use super::Object;
use super::decode::Head;
use super::source::Source;
use crate::Error;
use crate::client::Verb;
use crate::error::Kind;

const ATTEMPTS: usize = 5;

pub fn set<T>(source: &Source, object: &Object<T>, finalizer: &str, is_wanted: bool) -> Result<(), Error> {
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
