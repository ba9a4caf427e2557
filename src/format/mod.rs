//! What is stored, and how it is spelt: records, shares, names, times and Go's values.

pub mod go;
pub mod names;
pub mod record;
#[cfg(feature = "shards")]
pub mod share;
pub mod time;
