//! What we ask of the operating system: clocks, threads, signals between threads, and the way to the logger.

pub mod call;
pub mod clock;
#[cfg(any(test, feature = "lifeline"))]
#[cfg_attr(not(feature = "lifeline"), allow(dead_code, reason = "the simulation needs a part of it"))]
pub mod death;
pub mod host;
pub mod logging;
#[cfg(unix)]
pub mod stop_signals;
pub mod sweep;
pub mod sync;
pub mod threads;
