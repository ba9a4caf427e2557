//! Sends a Service's traffic to the leader. Needs the feature `routing`.
//!
//! ```no_run
//! use kube_elect::routing::Router;
//! use kube_elect::{Client, Elector};
//!
//! let client = Client::discover()?;
//! let elector = Elector::builder("billing").client(client.clone()).spawn()?;
//! let _router = Router::spawn(&elector, &client, "billing", None)?;
//! # Ok::<(), kube_elect::Error>(())
//! ```

mod router;
mod service;
mod slice;
mod target;
mod worker;

pub use self::router::Router;
