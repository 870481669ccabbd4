//! How far a read can be trusted.

use super::partition::Partition;
use super::{Locator, StoreState};
use crate::util::hash::{Hashed, Key};

/// What a store knows about a key or a partition, from the least to the most.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum Coverage {
    /// No source covers the key, or its source has not yet served the list that the reader
    /// requested.
    Missing,
    /// The partition's first list is not complete.
    Unsynced,
    /// A missing key may still exist, because the source is cut off or an object was refused.
    Doubtful,
    Current,
}

fn coverage<K>(partition: &Partition<K>, since: u64) -> Coverage {
    if !partition.has_listed_since(since) {
        Coverage::Missing
    } else if !partition.has_synced() {
        Coverage::Unsynced
    } else if !partition.is_current() {
        Coverage::Doubtful
    } else {
        Coverage::Current
    }
}

/// In these methods, `since` is the number of a list request that must have been served, or zero.
impl<K: Key, T> StoreState<K, T> {
    pub(crate) fn coverages(&self, since: u64) -> impl Iterator<Item = Coverage> {
        self.partitions.iter().map(move |partition| coverage(partition, since))
    }

    pub(crate) fn partition_coverage(&self, key: &K, locator: Locator<'_>, since: u64) -> Coverage {
        self.partitions.covering(key, locator).map_or(Coverage::Missing, |it| coverage(it, since))
    }

    pub(crate) fn key_coverage(
        &self,
        key: Hashed<&K>,
        locator: Locator<'_>,
        since: u64,
    ) -> Coverage {
        let Some(partition) = self.partitions.covering(key.key, locator) else {
            return Coverage::Missing;
        };
        let best =
            if partition.refusals.cover(key) { Coverage::Doubtful } else { Coverage::Current };
        coverage(partition, since).min(best)
    }
}
