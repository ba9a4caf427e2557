//! Who should lead. A policy sees the kernel and cannot change it, so a wrong one may leave the lock
//! idle, but cannot give two leaders. To add one, write its file and list it in [`of`].

#[cfg(feature = "coordinated")]
mod coordinated;
mod interface;
mod priority;
mod race;
mod turns;
mod yielding;

pub use self::interface::{Chore, Notice, Policy, Scene};
pub use self::turns::Turns;
pub use self::yielding::request_for;
use super::config::{Config, Mode};

pub fn of(config: &Config) -> Vec<Box<dyn Policy>> {
    let mut policies: Vec<Box<dyn Policy>> = vec![Box::new(yielding::Yielding)];
    if config.mode == Mode::Race {
        policies.push(Box::new(race::Race));
        policies.extend(config.priority_key.clone().map(|key| Box::new(priority::Priority::new(key)) as _));
    }
    #[cfg(feature = "coordinated")]
    if config.mode == Mode::Coordinated {
        policies.push(Box::new(coordinated::Candidacy::new()));
    }
    policies
}
