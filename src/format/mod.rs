//! What is stored, and how it is spelt: records, shares, names, times and Go's values.

#[cfg(feature = "deputies")]
pub mod datagram;
pub mod go;
pub mod names;
pub mod record;
#[cfg(feature = "deputies")]
pub mod roster;
#[cfg(feature = "shards")]
pub mod share;
pub mod time;
