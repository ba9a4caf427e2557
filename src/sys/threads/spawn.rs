//! Starting a thread, and surviving a panic on one.

use std::thread::{self, JoinHandle};

use crate::Error;

pub type Stack = Option<usize>;

/// Enough for a TLS handshake in an unoptimised build. Only the pages used become resident.
pub const SMALL_STACK: Stack = Some(256 * 1024);
/// For threads that run the user's code.
pub const DEFAULT_STACK: Stack = None;

// Takes a box so that the thread machinery is compiled once.
pub fn spawn(name: &str, stack: Stack, work: Box<dyn FnOnce() + Send>) -> Result<JoinHandle<()>, Error> {
    let mut builder = thread::Builder::new().name(name.to_owned());
    if let Some(size) = stack {
        builder = builder.stack_size(size);
    }
    builder.spawn(work).map_err(cannot_start)
}

/// With the default stack, for the user's code that borrows.
#[cfg(feature = "controller")]
pub fn spawn_scoped<'scope>(
    scope: &'scope thread::Scope<'scope, '_>,
    name: &str,
    work: impl FnOnce() + Send + 'scope,
) -> Result<(), Error> {
    thread::Builder::new().name(name.to_owned()).spawn_scoped(scope, work).map(drop).map_err(cannot_start)
}

fn cannot_start(error: std::io::Error) -> Error {
    Error::other(format_args!("cannot start a thread: {error}")).caused_by(error.into())
}

/// Runs code that may be the user's, and turns its panic into an error.
pub fn catch<T>(who: &str, work: impl FnOnce() -> T) -> Result<T, Error> {
    std::panic::catch_unwind(std::panic::AssertUnwindSafe(work)).map_err(|panic| {
        let text =
            panic.downcast_ref::<String>().map(String::as_str).or(panic.downcast_ref::<&str>().copied());
        Error::other(format_args!("{who} panicked: {}", text.unwrap_or("no message")))
    })
}

/// The same for code that can fail.
pub fn attempt<T>(who: &str, work: impl FnOnce() -> Result<T, Error>) -> Result<T, Error> {
    catch(who, work)?
}
