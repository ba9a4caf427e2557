//! What the user's function is given, and the writes that every operator makes through it.

pub mod call;
pub mod children;
pub mod conditions;
pub mod finalizers;
pub mod status;
pub mod swap;
