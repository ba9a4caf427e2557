//! What is stored, and how it is spelt: records, shares, names, times and Go's values.

pub mod datagram;
pub mod go;
pub mod names;
pub mod record;
pub mod roster;
pub mod share;
pub mod succession;
pub mod time;
