//! A small HTTP server for probes and metrics. Needs the feature `http`, and Unix.
//!
//! [`Probes`] serves `/healthz`, `/readyz` and `/metrics` in one call. For routes of your own, use a [`Listener`].
//!
//! One thread serves all connections, and each connection gets one answer. The server is built so that no load on its
//! port can cost the process its term:
//!
//! - It keeps 128 connections at most, and never more than a quarter of the descriptors that the process may have.
//!   When it is full, a new connection closes the oldest one. So idle clients cannot starve a probe.
//! - A request's head may have 64 KiB, and must arrive within 5 s. A request's body is ignored.
//! - Half of the connections may be [long polls](Response::long_poll). One whose client has gone is ended at once.
//!
//! ```
//! use kube_elect::http::{Listener, Response};
//!
//! let server = Listener::bind("127.0.0.1:0")?.serve(|request| match request.path() {
//!     "/version" => Response::text(200, "1.0"),
//!     _ => Response::text(404, "there is only /version"),
//! })?;
//! # Ok::<(), kube_elect::Error>(())
//! ```

mod connection;
mod listener;
mod probes;
mod request;
mod response;
mod server;
mod socket;

pub use self::listener::Listener;
pub use self::probes::Probes;
pub use self::request::Request;
pub use self::response::Response;
pub use self::server::Server;
