//! Objects, and the requests that read and write them.

pub mod api;
pub mod decode;
pub mod key;
pub mod object;
pub mod own_writes;
pub mod source;
pub mod unseen;
