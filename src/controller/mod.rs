//! Work on objects that runs only while leading, or on the shards that we own. Needs the feature `controller`.
//!
//! An [`Informer`] follows a resource, and a [`Reconciler`] calls your function for each object that may need
//! work. A [`MemoryServer`] stands in for the cluster in your tests.
//!
//! ```no_run
//! use kube_elect::controller::{Informer, Next, Reconciler};
//! use kube_elect::{Client, Elector};
//! use serde_json::{Value, json};
//!
//! let client = Client::discover()?;
//! let maps = Informer::spawn(client.api::<Value>("v1", "configmaps"))?;
//! let elector = Elector::builder("labeller").client(client).build()?;
//! Reconciler::new(&maps).workers(4).run(&elector, |cx, map| {
//!     cx.api(map).patch(map.name(), &json!({ "metadata": { "labels": { "seen": "yes" } } }))?;
//!     Ok(Next::Done)
//! })?;
//! # Ok::<(), kube_elect::Error>(())
//! ```
//!
//! # Handlers
//!
//! For work that needs each addition, change and deletion by itself, a [`Controller`] hands them to a [`Handler`].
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
mod context;
mod decode;
mod feed;
mod finalizers;
mod handler;
mod informer;
mod key;
mod memory;
mod object;
mod outage;
mod own_writes;
mod queue;
mod reconciler;
mod reflector;
mod retries;
mod runner;
mod shared_queue;
mod source;
mod subscriptions;
mod timers;
mod triggers;
mod users_code;
mod workers;

pub use self::api::Api;
pub use self::context::Context;
pub use self::feed::Change;
pub use self::handler::{Handler, HandlerResult};
pub use self::informer::Informer;
pub use self::key::Key;
pub use self::memory::MemoryServer;
pub use self::object::Object;
pub use self::reconciler::{Next, ReconcileResult, Reconciler};
pub use self::runner::Controller;
