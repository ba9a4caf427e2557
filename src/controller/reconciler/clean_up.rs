//! A reconciler's finalizer: added before the first work on an object, and removed after the clean-up.

use std::sync::Arc;

use serde::de::DeserializeOwned;

use super::next::{Next, ReconcileResult};
use crate::Error;
use crate::controller::objects::source::Source;
use crate::controller::{Context, Object};

pub type Function<'a, T> = dyn Fn(&Context<'_>, &Object<T>) -> ReconcileResult + Sync + 'a;
type CleanUpFunction<T> = dyn Fn(&Context<'_>, &Object<T>) -> ReconcileResult + Send + Sync;
type Decoder<T> = fn(Arc<Source>, &[u8]) -> Result<Object<T>, Error>;

pub struct CleanUp<T> {
    finalizer: String,
    function: Box<CleanUpFunction<T>>,
    /// Kept here, because a reconciler with no finalizer does not ask that `T` can be decoded.
    decode: Decoder<T>,
}

impl<T> CleanUp<T> {
    pub fn new(finalizer: &str, function: Box<CleanUpFunction<T>>) -> Self
    where
        T: DeserializeOwned,
    {
        Self { finalizer: finalizer.to_owned(), function, decode: Object::from_reply }
    }

    /// Calls `reconcile`, the clean-up, or neither.
    pub fn around(
        &self,
        cx: &Context<'_>,
        object: &Object<T>,
        reconcile: &Function<'_, T>,
    ) -> ReconcileResult {
        if !Object::is_being_deleted(object) {
            return match cx.set_finalizer(object, &self.finalizer, true) {
                // The cached version is out of date now, and a conditional write from it would be a conflict.
                Ok(Some(reply)) => reconcile(cx, &(self.decode)(object.source().clone(), &reply)?),
                Ok(None) => reconcile(cx, object),
                Err(error) if error.is_not_found() => Ok(Next::Done),
                Err(error) => Err(error.into()),
            };
        }
        if !Object::finalizers(object).contains(&self.finalizer) {
            return Ok(Next::Done);
        }
        let next = (self.function)(cx, object)?;
        if next == Next::Done {
            cx.remove_finalizer(object, &self.finalizer)?;
        }
        Ok(next)
    }
}
