//! A store's state machine. It holds no lock, reads no clock and calls no user code.
//!
//! Each write changes the objects and the indexes, and puts one [`Commit`] in an [`Outbox`]. The
//! outbox also collects the objects to drop and the wakers to wake, which the caller handles after
//! unlocking.

mod commit;
mod doubts;
mod expectations;
mod indexes;
mod lists;
mod outbox;
mod partition;
mod partition_set;
mod recent_versions;
mod refusals;
mod removed_names;
mod sources;
#[cfg(all(test, not(deltafifo_loom)))]
mod tests;
mod waits;
mod writes;

use std::borrow::Borrow;
use std::cell::Cell;
use std::hash::Hash;
use std::sync::Arc;

pub(crate) use commit::{Change, Commit, Stored};
pub(crate) use doubts::{Doubt, DoubtCause, Notice, Scope};
pub(crate) use expectations::Expected;
pub(crate) use indexes::{
    AnyIndexTable, AnySharedIndex, IndexId, IndexTable, IndexValues, Indexes, SharedIndex, Values,
    value_hash,
};
pub(crate) use outbox::Outbox;
use partition::Mark;
pub(crate) use partition::{Freshness, ListId, Origin, PartitionId};
use partition_set::PartitionSet;
pub(crate) use partition_set::{Locator, SourceCounts};
use recent_versions::RecentVersions;
pub(crate) use refusals::{Rejected, Rejection};
pub(crate) use sources::{Demand, Request, SourceState, SourceTraits, compare_versions};
use waits::RequestNumbers;
pub(crate) use waits::{ExpectationId, ExpectationState, StoreTopic};
pub(crate) use writes::Incoming;

use crate::queue::storage::Totals;
use crate::status::{Lookup, Refusal};
use crate::util::hash::{Hashed, Key};
use crate::util::map::{MarkedMap, SharedMap};

/// The objects as they were at one moment.
pub(crate) type SharedObjects<K, T> = SharedMap<K, Stored<T>>;

/// The store's state that subscribers receive along with commits.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(crate) struct StoreStatus {
    pub(crate) synced: bool,
    pub(crate) closed: bool,
}

/// Whether a store is split into partitions.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Layout {
    Whole,
    Partitioned,
}

pub(crate) struct StoreState<K, T> {
    /// In the order in which their keys were first stored. Every scan uses that order.
    objects: MarkedMap<K, Stored<T>, Mark>,
    /// The position after that of the key which a controller read last.
    next_read: Cell<u32>,
    indexes: Indexes<K>,
    partitions: PartitionSet<K>,
    totals: Arc<Totals>,
    status: StoreStatus,
    revision: u64,
    requests: RequestNumbers,
    pub(crate) recent: RecentVersions,
    expectations: u64,
    /// Whether a [`StoreTopic`] may have changed. Writes to objects never set this.
    topics_changed: bool,
}

impl<K, T> StoreState<K, T> {
    #[inline]
    pub(crate) fn status(&self) -> StoreStatus {
        self.status
    }

    pub(crate) fn revision(&self) -> u64 {
        self.revision
    }

    pub(crate) fn len(&self) -> usize {
        self.objects.len()
    }

    /// Returns a snapshot of the objects. O(1).
    pub(crate) fn share_objects(&self) -> SharedObjects<K, T> {
        self.objects.share()
    }

    pub(crate) fn indexes(&self) -> &Indexes<K> {
        &self.indexes
    }

    pub(crate) fn indexes_mut(&mut self) -> &mut Indexes<K> {
        &mut self.indexes
    }

    pub(crate) fn close(&mut self, out: &mut Outbox<K, T>) {
        (self.status.closed, self.topics_changed) = (true, true);
        out.notices.push(Notice::Closed);
        for partition in self.partitions.iter_mut() {
            partition.expectations.wake_all(&mut out.woken);
            partition.source.wake_driver(&mut out.woken);
        }
    }
}

impl<K: Key, T> StoreState<K, T> {
    pub(crate) fn new(layout: Layout, indexes: Indexes<K>, totals: Arc<Totals>) -> Self {
        Self {
            objects: MarkedMap::default(),
            next_read: Cell::new(0),
            indexes,
            partitions: PartitionSet::new(layout),
            totals,
            status: StoreStatus::default(),
            revision: 0,
            requests: RequestNumbers::new(),
            recent: RecentVersions::default(),
            expectations: 0,
            topics_changed: false,
        }
    }

    #[inline]
    pub(crate) fn get<Q: Eq + ?Sized>(&self, key: Hashed<&Q>) -> Option<&Stored<T>>
    where
        K: Borrow<Q>,
    {
        self.objects.value(self.objects.position(key)?)
    }

    /// Like `get`, but faster while the keys come in the store's order, as a first list's runs do.
    #[inline]
    pub(crate) fn get_in_sequence(&self, key: Hashed<&K>) -> Option<&Stored<T>> {
        let mut guess = self.next_read.get();
        let position = self.objects.position_after(&mut guess, key)?;
        self.next_read.set(guess);
        self.objects.value(position)
    }

    pub(crate) fn lookup<Q: Hash + Eq + ?Sized>(
        &self,
        key: Hashed<&Q>,
        locator: Locator<'_>,
    ) -> Lookup<T>
    where
        K: Borrow<Q>,
    {
        if let Some(stored) = self.get(key) {
            return Lookup::Found(Arc::clone(&stored.object));
        }
        match self.partitions.covering(key.key, locator) {
            Some(own) if own.is_current() && own.refusals.of_key(key).is_none() => Lookup::Absent,
            _ => Lookup::Unknown,
        }
    }

    pub(crate) fn refusals(&self) -> Vec<Refusal<K>> {
        self.partitions.iter().flat_map(|partition| partition.refusals.iter()).collect()
    }
}
