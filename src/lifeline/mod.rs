//! Frees a crashed leader's lock in milliseconds. Needs the feature `lifeline`, and Linux.
//!
//! An elector with a [`lifeline`](crate::Builder::lifeline) locks a file for as long as its process lives.
//! When the operating system lets that lock go, the restarted process or a [`Guard`] releases the record.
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
