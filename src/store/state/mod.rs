//! A store's state machine. It holds no lock, reads no clock and calls no user code.
//!
//! Each write changes the objects and the indexes, and puts one [`Commit`] in its [`Outbox`]. The
//! outbox also collects the objects to drop and the wakers to wake, which the caller handles after
//! unlocking.

mod commit;
#[cfg(feature = "controller")]
mod doubts;
mod expectations;
mod indexes;
mod lists;
mod outbox;
mod partition;
mod partition_set;
#[cfg(feature = "controller")]
mod progress;
#[cfg(feature = "controller")]
mod recent_versions;
mod refusals;
#[cfg(feature = "controller")]
mod removed_names;
mod sources;
#[cfg(feature = "metrics")]
mod survey;
#[cfg(all(test, not(deltafifo_loom)))]
mod tests;
mod waits;
mod writes;

use std::borrow::Borrow;
#[cfg(feature = "controller")]
use std::cell::Cell;
use std::sync::Arc;

pub(crate) use commit::{After, Change, Commit, Notice, Stored};
#[cfg(feature = "controller")]
pub(crate) use doubts::{Doubt, DoubtCause, Scope};
pub(crate) use expectations::Expected;
#[cfg(feature = "controller")]
pub(crate) use indexes::value_hash;
pub(crate) use indexes::{
    AnyIndexTable, AnySharedIndex, IndexId, IndexTable, IndexValues, Indexes, SharedIndex, Values,
};
pub(crate) use lists::ResyncScan;
pub(crate) use outbox::Outbox;
use partition::Mark;
pub(crate) use partition::{Freshness, ListId, Origin, PartitionId};
use partition_set::PartitionSet;
#[cfg(feature = "controller")]
pub(crate) use partition_set::SourceCounts;
#[cfg(feature = "controller")]
use recent_versions::RecentVersions;
pub(crate) use refusals::RefusalRecord;
#[cfg(feature = "kube")]
pub(crate) use sources::Namespace;
#[cfg(feature = "controller")]
pub(crate) use sources::compare_versions;
pub(crate) use sources::{Demand, Request, SourceState, SourceTraits};
pub(crate) use sources::{Denial, Need};
#[cfg(feature = "metrics")]
pub(crate) use survey::Survey;
use waits::RequestNumbers;
pub(crate) use waits::{ExpectationId, ExpectationState, StoreTopic};
pub(crate) use writes::Incoming;

use crate::queue::storage::Totals;
use crate::status::{Lookup, Refusal};
use crate::util::hash::{Hashed, Key};
use crate::util::map::{MarkedMap, SharedMap};

/// The objects as they were at one moment.
pub(crate) type SharedObjects<K, T> = SharedMap<K, Stored<T>>;

#[derive(Clone, Copy, Default)]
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
    #[cfg(feature = "controller")]
    next_read: Cell<u32>,
    pub(crate) indexes: Indexes<K>,
    partitions: PartitionSet<K>,
    totals: Arc<Totals>,
    pub(crate) status: StoreStatus,
    requests: RequestNumbers,
    #[cfg(feature = "controller")]
    pub(crate) recent: RecentVersions,
    /// Numbers the expectations and the resyncs.
    serial: u64,
    pub(crate) out: Outbox<K, T>,
    /// Whether a [`StoreTopic`] may have changed. Writes to objects never set this.
    topics_changed: bool,
    pub(crate) need: Need,
}

impl<K, T> StoreState<K, T> {
    /// Returns the notices that tell a new subscriber of the store's status.
    pub(crate) fn status_notices(&self) -> impl Iterator<Item = Notice<K>> {
        let StoreStatus { synced, closed } = self.status;
        synced.then_some(Notice::Synced).into_iter().chain(closed.then_some(Notice::Closed))
    }

    pub(crate) fn len(&self) -> usize {
        self.objects.len()
    }

    /// Returns a snapshot of the objects. O(1).
    pub(crate) fn share_objects(&self) -> SharedObjects<K, T> {
        self.objects.share()
    }

    pub(crate) fn close(&mut self) {
        (self.status.closed, self.topics_changed) = (true, true);
        self.out.notices.push(Notice::Closed);
        for partition in self.partitions.iter_mut() {
            partition.expectations.wake_all(&mut self.out.woken);
            partition.source.wake_driver(&mut self.out.woken);
        }
    }
}

impl<K: Key, T> StoreState<K, T> {
    pub(crate) fn new(layout: Layout, indexes: Indexes<K>, totals: Arc<Totals>) -> Self {
        Self {
            objects: MarkedMap::new(layout == Layout::Partitioned),
            #[cfg(feature = "controller")]
            next_read: Cell::new(0),
            indexes,
            partitions: PartitionSet::new(layout),
            totals,
            status: StoreStatus::default(),
            requests: RequestNumbers::new(),
            #[cfg(feature = "controller")]
            recent: RecentVersions::default(),
            serial: 0,
            out: Outbox::new(),
            topics_changed: false,
            need: Need::Unstated,
        }
    }

    #[inline]
    pub(crate) fn get<Q: Eq + ?Sized>(&self, key: Hashed<&Q>) -> Option<&Stored<T>>
    where
        K: Borrow<Q>,
    {
        self.objects.value(self.objects.position(key)?)
    }

    pub(crate) fn lookup(&self, key: Hashed<&K>, partition: Option<&str>) -> Lookup<T> {
        match (self.get(key), self.partitions.covering(key.key, partition)) {
            (Some(stored), _) => Lookup::Found(Arc::clone(&stored.object)),
            (_, Some(own)) if own.is_current() && own.refusals.of_key(key).is_none() => {
                Lookup::Absent
            }
            _ => Lookup::Unknown,
        }
    }

    /// Loads what writes of these keys will need into the CPU's cache.
    #[inline]
    pub(crate) fn prefetch<'a>(&self, keys: impl Iterator<Item = &'a Hashed<K>>) {
        self.objects.prefetch(keys, |stored| Arc::strong_count(&stored.object));
    }

    pub(crate) fn refusals(&self) -> Vec<Refusal<K>> {
        self.partitions.iter().flat_map(|partition| partition.refusals.iter()).collect()
    }
}
