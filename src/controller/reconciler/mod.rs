//! The reconciler. `triggers` turns changes into keys, `queue` orders them, and each `worker` calls the user's function.
//! `running` starts those and follows the terms, and `vitals` shows them to the probes.

pub mod calls;
pub mod clean_up;
pub mod echoes;
pub mod histogram;
pub mod lanes;
pub mod next;
pub mod portions;
pub mod queue;
pub mod running;
pub mod settings;
pub mod shared_queue;
pub mod timers;
pub mod triggers;
pub mod vitals;
pub mod worker;
