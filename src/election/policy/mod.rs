//! Who should lead. A policy sees the kernel and cannot change it, so a wrong one may leave the lock
//! idle, but cannot give two leaders. To add one, write its file, and list it in [`of`] or give it
//! to the machine.

#[cfg(feature = "coordinated")]
mod coordinated;
mod interface;
mod invited;
mod priority;
mod race;
mod transfer;
mod turns;
mod yielding;

pub use self::interface::{Chore, Notice, Policy, Scene};
pub use self::priority::Priority;
pub use self::transfer::Transfer;
pub use self::turns::Turns;
pub use self::yielding::request_for;
use super::config::{Config, Mode};

/// Those that the mode calls for.
pub fn of(config: &Config) -> Vec<Box<dyn Policy>> {
    let mut policies: Vec<Box<dyn Policy>> = vec![Box::new(yielding::Yielding)];
    if config.mode == Mode::Race {
        policies.push(Box::new(race::Race));
        policies.push(Box::new(invited::Invited::default()));
    }
    #[cfg(feature = "coordinated")]
    if config.mode == Mode::Coordinated {
        policies.push(Box::new(coordinated::Candidacy::new()));
    }
    policies
}
