//! Who should lead. A policy is shown a [`Situation`], which it cannot change, and answers with yes or no, or with a
//! [`PolicyRequest`]. So a wrong policy may leave the lock idle, but cannot give two leaders: `tests/sealed.rs` has the
//! attempts that must not compile. To add a policy, write its file, and list it in [`of`] or give it to the machine.

mod coordinated;
mod cordon;
pub mod deputies;
mod interface;
mod invited;
mod priority;
mod race;
mod transfer;
mod turns;
mod yielding;

pub use self::cordon::Cordon;
pub use self::interface::{CandidateRequest, OurCandidate};
pub use self::interface::{LeavingWork, Policy, PolicyRequest, Situation};
pub use self::priority::Priority;
pub use self::transfer::Transfer;
pub use self::turns::Turns;
pub use self::yielding::{is_reserved_for_another, request_for};
use super::config::{Config, Mode};

/// Those that the mode calls for.
pub fn of(config: &Config) -> Vec<Box<dyn Policy>> {
    let mut policies: Vec<Box<dyn Policy>> = vec![Box::new(yielding::Yielding)];
    if config.mode == Mode::Race {
        policies.push(Box::new(race::Race));
        policies.push(Box::new(invited::Invited::default()));
    }
    if config.mode == Mode::Coordinated {
        policies.push(Box::new(coordinated::Candidacy::default()));
    }
    policies
}
