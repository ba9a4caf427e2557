//! A merge patch that keeps what others have changed meanwhile.
//!
//! A merge patch replaces a whole list, such as the finalizers or the conditions. So each of these patches names the
//! version that it was made for. After a conflict, the object is read and the patch is made again.

use serde_json::Value;

use crate::Error;
use crate::client::{Route, Verb};
use crate::controller::objects::decode::decode;
use crate::controller::objects::object::Object;
use crate::controller::objects::source::Source;
use crate::error::Kind;

const ATTEMPTS: usize = 5;

/// `patch_for` is given None for the object as it is cached, and after a conflict the object as it was read. It returns
/// None if there is nothing to change. The result is the server's reply, if something was written.
pub fn swap<T>(
    source: &Source,
    object: &Object<T>,
    status: bool,
    mut patch_for: impl FnMut(Option<&Value>) -> Result<Option<Value>, Error>,
) -> Result<Option<Vec<u8>>, Error> {
    let route = Route { status, ..source.resource.one(Verb::Patch, object.name()) };
    let (mut present, mut version, mut attempts) = (None, Value::from(object.resource_version()), 0);
    while let Some(mut patch) = patch_for(present.as_ref())? {
        patch["metadata"]["resourceVersion"] = version;
        attempts += 1;
        match source.request(&route, patch.to_string().as_bytes()) {
            Err(error) if error.is_conflict() && attempts < ATTEMPTS => {}
            result => return result.map(Some),
        }
        let read: Value = decode(&source.request(&source.resource.one(Verb::Get, object.name()), &[])?)?;
        if read["metadata"]["uid"] != object.uid() {
            return Err(Error::new(Kind::NotFound, "it was deleted and created again").context(route));
        }
        (version, present) = (read["metadata"]["resourceVersion"].clone(), Some(read));
    }
    Ok(None)
}
