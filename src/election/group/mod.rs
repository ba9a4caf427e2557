//! The rules of a group of shards, with no I/O, clock or thread.
//!
//! A member holds a Lease of its own through an ordinary [`Machine`](super::Machine). One watch follows all the
//! group's Leases. `plan` says which shards we would like, and `chores` tidies up after other members.
//! `member` joins those to the part of the kernel that permits a shard's term. `joining` decides whether to be in the group
//! at all, and `rolling` keeps the record that a rolling group holds against a lock. `waits` says why a shard has no owner.

mod chores;
mod joining;
mod member;
mod plan;
mod rolling;
mod state;
mod terms;
mod vacancies;
mod waits;

pub use self::state::Member;
