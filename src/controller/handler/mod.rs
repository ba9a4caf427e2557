//! The controller, which hands each change to a handler.

pub mod methods;
pub mod runner;
