//! The names of the partitions that were removed most recently.

use std::sync::Arc;

use crate::util::hash::Hasher;
use crate::util::map::OrderedMap;

const LEAST_CAPACITY: usize = 1024;

/// Tells a partition that was removed from one that never existed. Names can come and go for ever,
/// so it keeps only as many as the store has ever had partitions at once, and at least 1,024.
pub(super) struct RemovedNames {
    hasher: Hasher,
    names: OrderedMap<Arc<str>, ()>,
    capacity: usize,
}

impl RemovedNames {
    pub(super) fn new() -> Self {
        Self { hasher: Hasher::new(), names: OrderedMap::default(), capacity: LEAST_CAPACITY }
    }

    pub(super) fn contains(&self, name: &str) -> bool {
        self.names.get(self.hasher.hash(name)).is_some()
    }

    /// Adds a name that is not in the set. `partitions` is how many the store had until now.
    pub(super) fn insert(&mut self, name: Arc<str>, partitions: usize) {
        self.capacity = self.capacity.max(partitions);
        if self.names.len() == self.capacity {
            self.names.pop_front();
        }
        self.names.push(self.hasher.hash(name), ());
    }

    pub(super) fn remove(&mut self, name: &str) {
        self.names.remove(self.hasher.hash(name));
    }
}
