//! The read-only handle to a store.

use std::borrow::Borrow;
use std::fmt;
use std::hash::Hash;
use std::marker::PhantomData;
use std::sync::{Arc, Mutex};
use std::time::Duration;

use super::shared::StoreShared;
use super::state::{Locator, StoreState, StoreTopic};
use crate::error::{Closed, WaitError};
use crate::status::{Health, Lookup, PartitionStatus, Refusal, Stats};
use crate::time::clock::Clock;
use crate::util::hash::{Hasher, Key};
use crate::wait::{Poller, Unlock, block, suspend};

/// Reads a [`Store`](crate::Store) and subscribes to it. It is cheap to clone and cannot write,
/// so it is the handle to give to handlers. It does not keep a store that you built open, but a
/// reader from the `kube` feature's `Cache` keeps its watch running.
///
/// The store is never behind its queues: it may already hold a newer state than the delta in hand.
pub struct Reader<K, T> {
    /// Snapshots share keys between threads, so the store's type needs `K: Sync` to be `Send`. Every
    /// `Key` is, but the handles promise to be `Send` without that bound. So the type is erased
    /// here, and the marker states the bounds that are promised.
    shared: Arc<dyn AsRef<StoreShared<K, T>> + Send + Sync>,
    auto_traits: PhantomData<SendAndSyncLike<K, T>>,
}

type SendAndSyncLike<K, T> = Arc<Mutex<(K, Vec<Arc<T>>)>>;

impl<K, T> Reader<K, T> {
    pub(super) fn new(shared: StoreShared<K, T>) -> Self
    where
        K: Key,
        T: Send + Sync + 'static,
    {
        Self { shared: Arc::new(shared), auto_traits: PhantomData }
    }

    /// A reader of the same store, which drops `owner` when its last clone is dropped.
    #[cfg(feature = "kube")]
    pub(crate) fn keeping_alive(&self, owner: impl Send + Sync + 'static) -> Self
    where
        K: Key,
        T: Send + Sync + 'static,
    {
        struct WithOwner<K, T, O> {
            reader: Reader<K, T>,
            _owner: O,
        }

        impl<K, T, O> AsRef<StoreShared<K, T>> for WithOwner<K, T, O> {
            fn as_ref(&self) -> &StoreShared<K, T> {
                self.reader.shared()
            }
        }

        let shared = Arc::new(WithOwner { reader: self.clone(), _owner: owner });
        Self { shared, auto_traits: PhantomData }
    }

    #[inline]
    pub(super) fn shared(&self) -> &StoreShared<K, T> {
        (*self.shared).as_ref()
    }

    pub(crate) fn name(&self) -> &str {
        &self.shared().name
    }

    pub(crate) fn clock(&self) -> &Clock {
        &self.shared().clock
    }

    #[inline]
    pub(crate) fn hasher(&self) -> &Hasher {
        &self.shared().hasher
    }
}

impl<K: Key, T> Reader<K, T> {
    /// The object under `key`. O(1). Before you act on a miss, use [`lookup`](Self::lookup).
    #[must_use]
    pub fn get<Q: Hash + Eq + ?Sized>(&self, key: &Q) -> Option<Arc<T>>
    where
        K: Borrow<Q>,
    {
        let key = self.hasher().hash(key);
        self.shared().read(|state| state.get(key).map(|stored| Arc::clone(&stored.object)))
    }

    /// The object under `key`, or whether the miss means anything. O(1).
    ///
    /// Any cache can lag its source, so confirm [`Absent`](Lookup::Absent) there before you
    /// destroy something because of it.
    ///
    /// A store from [`build_partitioned`](crate::StoreBuilder::build_partitioned) cannot run your
    /// function on a borrowed form of a key, so here its misses are all `Unknown`. Use
    /// [`lookup_key`](Self::lookup_key) on such a store.
    pub fn lookup<Q: Hash + Eq + ?Sized>(&self, key: &Q) -> Lookup<T>
    where
        K: Borrow<Q>,
    {
        let key = self.hasher().hash(key);
        let locator = self.shared().partitioner.as_ref().map_or(Locator::Whole, |it| it.borrowed);
        self.shared().read(|state| state.lookup(key, locator))
    }

    /// [`lookup`](Self::lookup) for a store with [partitions](crate::Partitions), in which a miss is
    /// `Absent` if the key's own partition can tell. For any other store the two are the same.
    pub fn lookup_key(&self, key: &K) -> Lookup<T> {
        let (locator, key) = (self.locate(key), self.hasher().hash(key));
        self.shared().read(|state| state.lookup(key, locator))
    }

    /// Every object, in the order in which their keys were first stored. O(n), without holding up
    /// writers. To look at them without collecting them, use [`snapshot`](Self::snapshot).
    #[must_use]
    pub fn list(&self) -> Vec<Arc<T>> {
        let objects = self.shared().read(StoreState::share_objects);
        let mut list = Vec::with_capacity(objects.len());
        objects.values().for_each(|stored| list.push(Arc::clone(&stored.object)));
        list
    }

    /// Every key, in the order of [`list`](Self::list). O(n), without holding up writers.
    #[must_use]
    pub fn keys(&self) -> Vec<K> {
        let objects = self.shared().read(StoreState::share_objects);
        let mut keys = Vec::with_capacity(objects.len());
        objects.keys().for_each(|key| keys.push(key.key.clone()));
        keys
    }

    /// How many objects the store holds.
    #[must_use]
    pub fn len(&self) -> usize {
        self.shared().read(|state| state.len())
    }

    /// Whether it holds none.
    #[must_use]
    pub fn is_empty(&self) -> bool {
        self.len() == 0
    }

    /// Whether it refuses writes.
    #[must_use]
    pub fn is_closed(&self) -> bool {
        self.shared().read(|state| state.status().closed)
    }

    /// The refusals that no good write, delete or complete list has settled yet.
    #[must_use]
    pub fn refusals(&self) -> Vec<Refusal<K>> {
        self.shared().read(StoreState::refusals)
    }

    /// How its source is doing. With partitions it is the worst of them, and the error names each
    /// one that is failing.
    #[must_use]
    pub fn health(&self) -> Health {
        self.shared().read(StoreState::health)
    }

    /// How each of its [partitions](crate::Partitions) is doing, in the order of their names. A
    /// store that is not split has none.
    #[must_use]
    pub fn partitions(&self) -> Vec<PartitionStatus> {
        self.shared().read(StoreState::partition_statuses)
    }

    /// The store's totals, and the sum of its present queues. O(queues).
    #[must_use]
    pub fn stats(&self) -> Stats {
        let now = self.clock().now();
        let queues = self.subscribers().into_iter().map(|queue| queue.stats(now));
        self.shared().totals.fill(queues.fold(Stats::default(), |sum, queue| Stats {
            depth: sum.depth + queue.depth,
            in_flight: sum.in_flight + queue.in_flight,
            waiting: sum.waiting + queue.waiting,
            parked: sum.parked + queue.parked,
            oldest_age: sum.oldest_age.max(queue.oldest_age),
            enqueued: sum.enqueued + queue.enqueued,
            retries: sum.retries + queue.retries,
            coalesced: sum.coalesced + queue.coalesced,
            ..sum
        }))
    }

    /// Asks each of its sources to list again. Requests that overlap share one list.
    pub fn request_relist(&self) {
        self.shared().write(Unlock::Fast, |state, _| state.request_list(None));
    }

    /// Whether a first list was committed. Once true, it stays true.
    #[must_use]
    pub fn has_synced(&self) -> bool {
        self.shared().read(|state| state.status().synced)
    }

    /// Waits until the store [has synced](Self::has_synced). `Duration::MAX` waits without end.
    ///
    /// # Errors
    ///
    /// [`WaitError::TimedOut`], or [`WaitError::Closed`] if the store was closed first.
    pub fn wait_synced(&self, timeout: Duration) -> Result<(), WaitError> {
        WaitError::flatten(block(self.clock(), timeout, self.synced()))
    }

    /// [`wait_synced`](Self::wait_synced) for a task. Cancel-safe.
    ///
    /// # Errors
    ///
    /// As for `wait_synced`.
    pub async fn wait_synced_async(&self, timeout: Duration) -> Result<(), WaitError> {
        WaitError::flatten(suspend(self.clock(), timeout, self.synced()).await)
    }

    /// Waits until the store holds all that its source held at this call, and is connected to it.
    ///
    /// An open watch proves nothing, as it can be silent about an outage behind it. So each call
    /// [asks for a list](Self::request_relist) and waits for that and for the watch after it. Use
    /// it between the steps of a job, not in a handler. Without a source, it is `wait_synced`.
    ///
    /// # Errors
    ///
    /// [`WaitError::TimedOut`], or [`WaitError::Closed`] if the store is closed.
    pub fn wait_caught_up(&self, timeout: Duration) -> Result<(), WaitError> {
        WaitError::flatten(block(self.clock(), timeout, self.caught_up()))
    }

    /// [`wait_caught_up`](Self::wait_caught_up) for a task. Cancel-safe; the list still happens.
    ///
    /// # Errors
    ///
    /// As for `wait_caught_up`.
    pub async fn wait_caught_up_async(&self, timeout: Duration) -> Result<(), WaitError> {
        WaitError::flatten(suspend(self.clock(), timeout, self.caught_up()).await)
    }

    pub(crate) fn synced(&self) -> impl Poller<Result<(), Closed>> {
        self.shared().monitor.signal(StoreTopic::Synced)
    }

    pub(crate) fn caught_up(&self) -> impl Poller<Result<(), Closed>> {
        let request = self.shared().write(Unlock::Fast, |state, _| state.request_list(None));
        self.shared().monitor.signal(StoreTopic::CaughtUp { request })
    }
}

impl<K, T> Clone for Reader<K, T> {
    fn clone(&self) -> Self {
        Self { shared: Arc::clone(&self.shared), auto_traits: PhantomData }
    }
}

impl<K, T> fmt::Debug for Reader<K, T> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Reader").field("name", &self.name()).finish_non_exhaustive()
    }
}
