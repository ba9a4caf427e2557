//! The UDP port through which a leader and its deputies reach each other. The rules are in `election`.

mod gate;
mod keys;
mod port;
mod settings;

pub use self::port::{OpenPort, Port};
pub use self::settings::DeputySettings;
#[cfg(feature = "cli")]
pub use self::settings::usual_failover;
