//! The state that all handles of one store share.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering};

use super::consumers::Subscribers;
use super::late_index::LateIndexes;
use super::metadata::MetadataFn;
use super::partitions::Partitioner;
use super::state::{StoreState, StoreTopic};
use super::write::RefusalMetric;
use crate::queue::storage::Totals;
use crate::time::clock::Clock;
use crate::util::hash::Hasher;
use crate::wait::topic::{Readiness, Waitable};
use crate::wait::{Held, Monitor};

/// Identifies a store within the process.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub(crate) struct StoreId(u64);

impl StoreId {
    pub(super) fn new() -> Self {
        static ISSUED: AtomicU64 = AtomicU64::new(0);
        Self(ISSUED.fetch_add(1, Ordering::Relaxed))
    }
}

pub(super) struct StoreShared<K, T> {
    pub(super) id: StoreId,
    pub(super) monitor: Monitor<Locked<K, T>>,
    pub(super) clock: Clock,
    pub(super) hasher: Hasher,
    pub(super) name: Box<str>,
    pub(super) totals: Arc<Totals>,
    pub(super) late_indexes: LateIndexes<T>,
    /// `None` for a store that is not split.
    pub(super) partitioner: Option<Partitioner<K>>,
    pub(super) metadata: Option<MetadataFn<T>>,
    pub(super) refusal_metric: RefusalMetric,
    /// Set while a write has reached some of the subscribers, but not yet all.
    pub(super) publishing: AtomicBool,
}

/// Everything behind the store's lock.
pub(super) struct Locked<K, T> {
    pub(super) state: StoreState<K, T>,
    pub(super) subscribers: Subscribers<K, T>,
}

pub(super) type StoreLock<'a, K, T> = Held<'a, Locked<K, T>>;

impl<K, T> StoreShared<K, T> {
    #[inline]
    pub(super) fn read<R>(&self, read: impl FnOnce(&StoreState<K, T>) -> R) -> R {
        self.monitor.read(|locked| read(&locked.state))
    }
}

impl<K, T> AsRef<Self> for StoreShared<K, T> {
    fn as_ref(&self) -> &Self {
        self
    }
}

impl<K, T> Waitable for Locked<K, T> {
    type Topic = StoreTopic;

    fn readiness(&self, topic: StoreTopic) -> Readiness {
        self.state.readiness(topic)
    }

    #[inline]
    fn take_changed(&mut self) -> bool {
        self.state.take_changed()
    }
}
