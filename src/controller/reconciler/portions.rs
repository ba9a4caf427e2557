//! A reconciler's sharded informers. A gained shard's term waits here until they have all loaded its objects.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::{Arc, OnceLock};

use super::shared_queue::SharedQueue;
use crate::controller::Key;
use crate::controller::informer::portion::{Placement, Portion, ShardOf};
use crate::{Error, Term};

/// Each shard whose term has changed, with its new term if it has one.
pub type Changes = BTreeMap<usize, Option<Term>>;

/// What an informer is to its reconciler.
pub enum Part {
    Main,
    Children,
}

#[derive(Default)]
pub struct Portions {
    portions: Vec<Arc<Portion>>,
    owned: BTreeSet<usize>,
    loading: BTreeMap<usize, Term>,
    draining: BTreeSet<usize>,
}

impl Portions {
    /// `is_namespaced` is about the main informer's objects.
    pub fn new(
        sharded: Vec<(Arc<Portion>, Part)>,
        shard_of: &ShardOf,
        is_namespaced: &Arc<OnceLock<bool>>,
    ) -> Result<Self, Error> {
        let mut all = Self::default();
        for (portion, part) in sharded {
            let owners_are_namespaced = match part {
                Part::Main => None,
                Part::Children => Some(is_namespaced.clone()),
            };
            if !portion.place(Placement { shard_of: shard_of.clone(), owners_are_namespaced }) {
                return Err(Error::invalid(
                    "a ShardedInformer can be given only once, to one reconciler: spawn another",
                ));
            }
            all.portions.push(portion);
        }
        Ok(all)
    }

    /// Ends the queue's terms at once, and gives it each new one when that shard is loaded. Call it again soon while
    /// [`is_waiting`](Self::is_waiting).
    pub fn pass_on(&mut self, changes: Changes, queue: &SharedQueue, all_keys: impl FnOnce() -> Vec<Key>) {
        if self.portions.is_empty() {
            return queue.set_terms(changes, all_keys);
        }
        queue.set_terms(changes.keys().map(|&shard| (shard, None)).collect(), Vec::new);
        self.owned.retain(|shard| !changes.contains_key(shard));
        self.loading.retain(|shard, _| !changes.contains_key(shard));
        // A call that is still running on a lost shard must go on finding its children.
        self.draining = &queue.running_shards() - &self.owned;
        // This drops a shard that was lost and gained again, so that it is listed anew. Another may have had it in between.
        for portion in &self.portions {
            portion.want(&(&self.owned | &self.draining));
        }

        self.loading.extend(changes.into_iter().filter_map(|(shard, term)| Some((shard, term?))));
        self.owned.extend(self.loading.keys());
        for portion in &self.portions {
            portion.want(&(&self.owned | &self.draining));
        }
        let is_loaded =
            |(shard, _): &(usize, Term)| self.portions.iter().all(|portion| portion.has_loaded(*shard));
        let (loaded, loading): (BTreeMap<_, _>, _) =
            std::mem::take(&mut self.loading).into_iter().partition(is_loaded);
        self.loading = loading;
        queue.set_terms(loaded.into_iter().map(|(shard, term)| (shard, Some(term))).collect(), all_keys);
    }

    pub fn is_waiting(&self) -> bool {
        !(self.loading.is_empty() && self.draining.is_empty())
    }
}

impl Drop for Portions {
    fn drop(&mut self) {
        for portion in &self.portions {
            portion.release();
        }
    }
}
