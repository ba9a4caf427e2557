//! What a controller calls.

use crate::controller::{Context, Object};

/// What each method of a [`Handler`] returns.
pub type HandlerResult = Result<(), Box<dyn std::error::Error + Send + Sync>>;

/// The work of a [`Controller`](crate::controller::Controller). Its methods are called one at a time, and by default
/// do nothing.
///
/// Each term brings `start`, an `add` for every object that exists, the changes, and `stop`. What was deleted before
/// the term is not reported: in `start`, look for leftovers whose object no longer exists, or use finalizers.
#[expect(unused_variables)]
pub trait Handler<T> {
    /// A term has begun.
    ///
    /// # Errors
    /// An error gives the lock up. `stop` is still called.
    fn start(&mut self, cx: &Context<'_>) -> HandlerResult {
        Ok(())
    }

    /// An object exists.
    ///
    /// # Errors
    /// An error of this, `update`, `delete` or `stop` is reported, and the controller goes on. The call is not repeated.
    fn add(&mut self, cx: &Context<'_>, object: &Object<T>) -> HandlerResult {
        Ok(())
    }

    /// An object has changed.
    fn update(&mut self, cx: &Context<'_>, old: &Object<T>, new: &Object<T>) -> HandlerResult {
        Ok(())
    }

    /// An object is gone, or no longer matches the selectors.
    fn delete(&mut self, cx: &Context<'_>, object: &Object<T>) -> HandlerResult {
        Ok(())
    }

    /// The term has ended. If we give the lock up, it is released only after this method has returned. But if we have
    /// lost the lock, another replica may already lead. So check [`Term::valid_for`](crate::Term::valid_for) before you
    /// write.
    fn stop(&mut self, cx: &Context<'_>) -> HandlerResult {
        Ok(())
    }
}
