//! The simulation of a group: real members, ledgers and formats, with each shard checked for overlap and
//! the order of its tokens.

mod chaos;
mod node;
mod scenarios;
mod server;
mod world;
