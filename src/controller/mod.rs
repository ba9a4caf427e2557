//! Work that runs only while leading: an [`Informer`] follows a resource, and a [`Controller`]
//! hands its objects to your [`Handler`]. Needs the feature `controller`.
//!
//! ```no_run
//! use kube_elect::controller::{Context, Controller, Handler, HandlerResult, Informer, Object};
//! use kube_elect::{Client, Elector};
//! use serde_json::Value;
//!
//! struct Greeter;
//!
//! impl Handler<Value> for Greeter {
//!     fn add(&mut self, cx: &Context<'_>, map: &Object<Value>) -> HandlerResult {
//!         cx.recorder().normal(&map.reference(), "Seen", "the leader has seen this");
//!         Ok(())
//!     }
//! }
//!
//! let client = Client::discover()?;
//! let informer = Informer::spawn(client.api::<Value>("v1", "configmaps"))?;
//! let elector = Elector::builder("greeter").client(client).build()?;
//! Controller::new(&elector, &informer).run(&mut Greeter)?;
//! # Ok::<(), kube_elect::Error>(())
//! ```

mod api;
mod backlog;
mod cache;
mod decode;
mod feed;
mod handler;
mod informer;
mod object;
mod outage;
mod reflector;
mod retries;
mod runner;
mod source;
mod subscriptions;

pub use self::api::Api;
pub use self::feed::Change;
pub use self::handler::{Context, Handler, HandlerResult};
pub use self::informer::Informer;
pub use self::object::Object;
pub use self::runner::Controller;
