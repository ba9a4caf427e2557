//! What any lock has to do.

use std::sync::Arc;

use crate::Error;
use crate::error::Kind;
use crate::format::record::{Change, Record, Stored};
use crate::sys::call::Call;

/// A store for one [`Record`], with compare-and-swap.
///
/// The guarantees hold on any store that keeps three rules. A read sees every write that has completed. A write is
/// atomic. And each write raises the version, even after the record was deleted.
///
/// The elector calls these methods from several threads at once. A call that hangs cannot prolong a term, because the
/// term ends by the clock.
///
/// ```
/// use std::sync::Mutex;
/// use kube_elect::lock::{Call, Lock, Record, Stored};
/// use kube_elect::{Elector, Error};
///
/// /// Stands for a row of a database, which is never deleted: a version and some text.
/// #[derive(Default)]
/// struct Row(Mutex<Option<(u64, String)>>);
///
/// impl Lock for Row {
///     fn read(&self, _: &Call) -> Result<Option<Stored>, Error> {
///         let row = self.0.lock().map_err(Error::other)?;
///         Ok(row.as_ref().map(|(version, text)| Stored::new(Record::from_text(text), *version)))
///     }
///
///     fn write(&self, _: &Call, previous: Option<&Stored>, record: &Record) -> Result<Stored, Error> {
///         let mut row = self.0.lock().map_err(Error::other)?;
///         let version = row.as_ref().map(|(version, _)| *version);
///         if version != previous.map(Stored::version) {
///             return Err(Error::conflict());
///         }
///         let (version, _) = row.insert((version.unwrap_or(0) + 1, record.to_string()));
///         Ok(Stored::new(record.clone(), *version))
///     }
/// }
///
/// let elector = Elector::builder("billing").lock(Row::default()).spawn()?;
/// assert_eq!(elector.wait_for_term()?.token().get(), 1);
/// # Ok::<(), Error>(())
/// ```
pub trait Lock: Send + Sync + 'static {
    /// The present record, or `None` if there is none.
    ///
    /// # Errors
    /// [`Error::other`], if the store cannot be read.
    fn read(&self, call: &Call) -> Result<Option<Stored>, Error>;

    /// Stores `record` if the lock is still at the version of `previous`, or, given `None`, if it
    /// is still absent. Returns what is now stored.
    ///
    /// # Errors
    /// [`Error::conflict`] if the lock has changed, and [`Error::other`] for anything else.
    fn write(&self, call: &Call, previous: Option<&Stored>, record: &Record) -> Result<Stored, Error>;

    /// Reports the present record, if any, and then each change, until the call is cancelled or its time is up. So wait
    /// for your store and for [`Call::cancelled`] together, for [`Call::time_left`] at most, and then return `Ok`. This
    /// method is optional: without it the elector polls each retry period.
    ///
    /// # Errors
    /// [`Error::other`], if the watch breaks. The elector starts another.
    ///
    /// # Example
    /// This is the body of `watch` for a store that sends its present record, and then each change, on a channel.
    ///
    /// ```
    /// # use kube_elect::crossbeam_channel::{Receiver, select};
    /// # use kube_elect::{Error, lock::{Call, Change}};
    /// # fn watch(changes: Receiver<Change>, call: &Call, report: &mut dyn FnMut(Change)) -> Result<(), Error> {
    /// loop {
    ///     select! {
    ///         recv(changes) -> change => report(change.map_err(|_| Error::other("the store has hung up"))?),
    ///         recv(call.cancelled()) -> _ => return Ok(()),
    ///         default(call.time_left()) => return Ok(()),
    ///     }
    /// }
    /// # }
    /// ```
    fn watch(&self, call: &Call, report: &mut dyn FnMut(Change)) -> Result<(), Error> {
        let _ = (call, report);
        Err(Error::new(Kind::Unsupported, "this lock cannot be watched"))
    }
}

macro_rules! forward {
    ($($pointer:ident)*) => {$(
        impl<L: Lock + ?Sized> Lock for $pointer<L> {
            fn read(&self, call: &Call) -> Result<Option<Stored>, Error> {
                L::read(self, call)
            }

            fn write(&self, call: &Call, previous: Option<&Stored>, record: &Record) -> Result<Stored, Error> {
                L::write(self, call, previous, record)
            }

            fn watch(&self, call: &Call, report: &mut dyn FnMut(Change)) -> Result<(), Error> {
                L::watch(self, call, report)
            }
        }
    )*};
}

forward!(Box Arc);
