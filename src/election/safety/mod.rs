//! The safety kernel: whose each object of the lock is, and until when. `docs/safety.md` has the
//! argument that it keeps, and `model` checks it.

#[cfg(feature = "lifeline")]
mod death;
mod kernel;
#[cfg(test)]
mod model;
mod object;
mod permit;
mod tenure;

#[cfg(feature = "lifeline")]
pub use self::death::Death;
pub use self::kernel::{Kernel, Review, Stage};
pub use self::object::{Object, Owner, lasts};
pub use self::permit::{Begin, Extension, Write};
