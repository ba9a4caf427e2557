//! The engine of one elector. It shows the kernel what the server says, asks the policies what they want, and sends
//! what the kernel permits.
//!
//! `state` has its parts, `engine` takes inputs in and runs the rules, `terms` begins and ends terms, `requests`
//! decides what to send, `leaving` what a shutdown waits for, `succession` says why the lock has moved, and `waits`
//! why nobody leads.

mod candidate;
mod deputies;
mod engine;
mod leaving;
mod peers;
mod requests;
mod state;
mod succession;
mod terms;
mod waits;

pub use self::state::Machine;
