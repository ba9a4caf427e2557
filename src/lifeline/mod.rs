//! Frees a crashed leader's lock in milliseconds. Needs the feature `lifeline`, and Linux.
//!
//! An elector with a [`lifeline`](crate::Builder::lifeline) keeps a file open under `flock` for as long as its process
//! lives. The operating system undoes that when the process exits. The restarted process or a [`Guard`] sees this, and
//! releases the election's lock.
//!
//! ```no_run
//! let elector = kube_elect::Elector::builder("billing").lifeline("/run/kube-elect").spawn()?;
//! # Ok::<(), kube_elect::Error>(())
//! ```

mod directory;
mod guard;
mod keep;
mod retired;
mod sweeper;

pub use self::guard::Guard;
pub(crate) use self::keep::{inherit, keep};
