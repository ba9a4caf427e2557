//! A real control plane on loopback, and the means to run and disturb programs against it. The
//! tests and the benchmarks share it.
#![allow(dead_code, unused_imports, reason = "each user needs a part")]

mod cluster;
mod daemon;
mod gateway;
mod http;
mod namespace;
mod pki;
mod process;
mod programs;
mod proxy;
mod servers;
mod sink;
mod usage;
mod wait;

pub use self::cluster::{ADMIN_TOKEN, Cluster, Options, Request};
pub use self::gateway::Gateway;
pub use self::http::get;
pub use self::namespace::Namespace;
pub use self::pki::Pki;
pub use self::process::{
    Process, assert_one_leader_at_a_time, assert_one_owner_at_a_time, micros, unix_micros,
};
pub use self::programs::{built, cargo, example, output, small, static_programs, target, tool};
pub use self::proxy::{Protocol, Proxy};
pub use self::servers::ApiServer;
pub use self::sink::Sink;
pub use self::usage::{Usage, is_alive};
pub use self::wait::{PATIENCE, eventually, ms, secs, until};
