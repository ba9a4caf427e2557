//! Runs a command for one term, and sees to it that nothing of it outlives the term.
//!
//! ```text
//! supervisor ◀──messages──▶ keeper ──▶ command ──▶ its descendants
//! ```
//!
//! The keeper is a second copy of this program. It is a subreaper, so descendants that lose their parent
//! become its children. It kills them all when its instructions end, which the supervisor's death does too.
//! `examples/supervise.rs` uses this module as it stands.

mod children;
mod deadline;
mod input;
mod keeper;
mod launch;
mod messages;
mod minder;
mod processes;
mod program;
mod relay;
mod rules;
mod starter;

pub use self::children::reaping_orphans;
pub use self::input::CommandInput;
pub use self::keeper::become_keeper_if_asked;
pub use self::launch::{CommandEnd, Keeper};
pub use self::messages::Report;
pub use self::program::{explain, find_program};
pub use self::rules::Rules;
