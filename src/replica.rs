//! An elector or a group, for code that serves both alike.

use std::fmt;
use std::sync::Arc;

use crossbeam_channel::Receiver;

use self::sealed::{Role, Sealed};
use crate::election::Command;
use crate::runtime::Runtime;
#[cfg(feature = "shards")]
use crate::shards;
use crate::{Elector, Handle};

/// An [`Elector`], a group of shards, or a handle of either. Needs the feature `controller` or `http`.
///
/// `Reconciler::run_as` and `Probes::new` take any of these. So a program can choose between a lock and a group when it
/// starts, and write the rest of its wiring once:
///
/// ```no_run
/// use kube_elect::shards::Group;
/// use kube_elect::{Elector, Replica};
///
/// # let shards = Some(16);
/// let replica: Box<dyn Replica> = match shards {
///     Some(count) => Box::new(Group::builder("widgets", count).build()?),
///     None => Box::new(Elector::builder("widgets").build()?),
/// };
/// replica.shutdown_on_signals()?;
/// # Ok::<(), kube_elect::Error>(())
/// ```
///
/// Dropping a boxed elector or group shuts it down, and waits up to 5 s for the release. Dropping a boxed handle does nothing.
pub trait Replica: Sealed + fmt::Debug + Send + Sync {}

pub(crate) mod sealed {
    pub trait Sealed {
        fn role(&self) -> Role<'_>;
    }

    #[derive(Debug)]
    pub enum Role<'a> {
        Elector(&'a crate::Handle),
        #[cfg(feature = "shards")]
        Member(&'a crate::shards::Handle),
    }
}

// These are not on the trait, where they would hide the methods of the same name that an `Elector` gets from its handle.
impl dyn Replica + '_ {
    /// Ends each of our terms, and leaves for good, as [`Handle::shutdown`] does.
    pub fn shutdown(&self) {
        self.runtime().command(Command::Shutdown);
    }

    /// Shuts down on SIGTERM or SIGINT, as [`Handle::shutdown_on_signals`] does.
    ///
    /// # Errors
    /// If the process cannot open a descriptor or start a thread.
    #[cfg(unix)]
    pub fn shutdown_on_signals(&self) -> Result<(), crate::Error> {
        self.shutdown_on(crate::sys::stop_signals::stop_signal()?);
        Ok(())
    }

    /// Shuts down when `signal` disconnects or holds a message, as [`Handle::shutdown_on`] does.
    pub fn shutdown_on<T: Send + 'static>(&self, signal: Receiver<T>) {
        self.runtime().mailbox.stop_on(signal);
    }

    pub(crate) fn runtime(&self) -> &Arc<Runtime> {
        match self.role() {
            Role::Elector(elector) => &elector.runtime,
            #[cfg(feature = "shards")]
            Role::Member(group) => &group.runtime,
        }
    }
}

impl Replica for Elector {}

impl Sealed for Elector {
    fn role(&self) -> Role<'_> {
        Role::Elector(self)
    }
}

impl Replica for Handle {}

impl Sealed for Handle {
    fn role(&self) -> Role<'_> {
        Role::Elector(self)
    }
}

#[cfg(feature = "shards")]
impl Replica for shards::Group {}

#[cfg(feature = "shards")]
impl Sealed for shards::Group {
    fn role(&self) -> Role<'_> {
        Role::Member(self)
    }
}

#[cfg(feature = "shards")]
impl Replica for shards::Handle {}

#[cfg(feature = "shards")]
impl Sealed for shards::Handle {
    fn role(&self) -> Role<'_> {
        Role::Member(self)
    }
}

impl Replica for Box<dyn Replica> {}

impl Sealed for Box<dyn Replica> {
    fn role(&self) -> Role<'_> {
        (**self).role()
    }
}
