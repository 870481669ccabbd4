//! The read-only handle to a store.

use std::any::Any;
use std::borrow::Borrow;
use std::fmt;
use std::hash::Hash;
use std::sync::Arc;
use std::time::Duration;

use super::shared::StoreShared;
use super::state::{Request, StoreState, StoreTopic};
use crate::error::{Closed, WaitError};
use crate::queue::storage::Totals;
use crate::status::{Health, Lookup, PartitionStatus, Refusal, Stats};
use crate::time::clock::Clock;
use crate::util::hash::{Hasher, Key};
use crate::wait::{Poller, block, suspend};

/// A handle that reads a [`Store`](crate::Store) and subscribes to it. It is cheap to clone and
/// cannot write, so it is the handle to give to handlers. A reader does not keep open a store that
/// you built yourself, but a reader from the `kube` feature's `Cache` keeps its watch running.
///
/// The store is never behind its queues, so it may already hold a newer state than the delta that
/// you are handling.
pub struct Reader<K, T> {
    pub(super) shared: Arc<StoreShared<K, T>>,
    /// What the reader keeps alive, such as the watch that fills the store.
    pub(crate) owner: Option<Arc<dyn Any + Send + Sync>>,
}

impl<K, T> Reader<K, T> {
    pub(crate) fn totals(&self) -> &Arc<Totals> {
        &self.shared.totals
    }

    pub(crate) fn name(&self) -> &str {
        &self.shared.name
    }

    pub(crate) fn clock(&self) -> &Clock {
        &self.shared.clock
    }

    #[inline]
    pub(crate) fn hasher(&self) -> &Hasher {
        &self.shared.hasher
    }
}

impl<K: Key, T> Reader<K, T> {
    /// Returns the object under `key`. O(1). If you will act on a missing object, use
    /// [`lookup`](Self::lookup) instead.
    #[must_use]
    pub fn get<Q: Hash + Eq + ?Sized>(&self, key: &Q) -> Option<Arc<T>>
    where
        K: Borrow<Q>,
    {
        let key = self.hasher().hash(key);
        self.shared.read(|state| state.get(key).map(|stored| Arc::clone(&stored.object)))
    }

    /// Returns the object under `key`. If there is none, tells whether the object is known to be
    /// absent, or the store cannot know. With [partitions](crate::Partitions), that depends only on the
    /// key's own. O(1).
    ///
    /// Any cache can lag behind its source, so confirm an [`Absent`](Lookup::Absent) result with
    /// the source before you destroy anything because of it.
    pub fn lookup<Q>(&self, key: &Q) -> Lookup<T>
    where
        K: Borrow<Q>,
        Q: ToOwned<Owned = K> + Hash + Eq + ?Sized,
    {
        self.get(key).map(Lookup::Found).unwrap_or_else(|| {
            let key = self.hasher().hash(key.to_owned());
            let partition = self.locate(&key.key);
            self.shared.read(|state| state.lookup(key.as_ref(), partition))
        })
    }

    /// Returns every object, in the order in which the keys were first stored. This takes O(n), but
    /// does not block writers. To iterate without collecting, use [`snapshot`](Self::snapshot).
    #[must_use]
    pub fn list(&self) -> Vec<Arc<T>> {
        let objects = self.shared.read(StoreState::share_objects);
        let mut list = Vec::with_capacity(objects.len());
        objects.values().for_each(|stored| list.push(Arc::clone(&stored.object)));
        list
    }

    /// Returns every key, in the same order as [`list`](Self::list). This takes O(n), but does not
    /// block writers.
    #[must_use]
    pub fn keys(&self) -> Vec<K> {
        let objects = self.shared.read(StoreState::share_objects);
        let mut keys = Vec::with_capacity(objects.len());
        objects.keys().for_each(|key| keys.push(key.key.clone()));
        keys
    }

    /// Returns the number of objects in the store.
    #[must_use]
    pub fn len(&self) -> usize {
        self.shared.read(|state| state.len())
    }

    /// Returns `true` if the store holds no objects.
    #[must_use]
    pub fn is_empty(&self) -> bool {
        self.len() == 0
    }

    /// Returns `true` if the store is closed, and so refuses writes.
    #[must_use]
    pub fn is_closed(&self) -> bool {
        self.shared.read(|state| state.status.closed)
    }

    /// Returns the refused objects. A later successful write, delete or complete list clears an
    /// entry.
    #[must_use]
    pub fn refusals(&self) -> Vec<Refusal<K>> {
        self.shared.read(StoreState::refusals)
    }

    /// Returns the health of the store's source. With partitions, this is the worst health of any
    /// partition, and the error names each partition that is failing.
    #[must_use]
    pub fn health(&self) -> Health {
        self.shared.read(StoreState::health)
    }

    /// Returns the status of each [partition](crate::Partitions), sorted by name. The result is
    /// empty for a store without partitions.
    #[must_use]
    pub fn partitions(&self) -> Vec<PartitionStatus> {
        self.shared.read(StoreState::partition_statuses)
    }

    /// Returns the store's totals, together with the summed stats of its current queues. O(queues).
    #[must_use]
    pub fn stats(&self) -> Stats {
        let now = self.clock().now();
        let queues = self.shared.inboxes.subscribers().into_iter().map(|(_, it)| it.stats(now));
        self.shared.totals.fill(queues.fold(Stats::default(), |sum, queue| Stats {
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

    /// Asks each of the store's sources to list again. Overlapping requests share one list.
    pub fn request_relist(&self) {
        self.request(Request::List);
    }

    /// Asks every source to catch up, and returns the request's number.
    pub(crate) fn request(&self, request: Request) -> u64 {
        self.shared.write(|state| state.request(None, request))
    }

    /// Returns `true` once the first list has been committed. It then stays `true`.
    #[must_use]
    pub fn has_synced(&self) -> bool {
        self.shared.read(|state| state.status.synced)
    }

    /// Waits until the store [has synced](Self::has_synced). Pass `Duration::MAX` for no time-out.
    ///
    /// # Errors
    ///
    /// Returns [`WaitError::TimedOut`] if `timeout` passes first, or [`WaitError::Closed`] if the
    /// store was closed before it synced.
    pub fn wait_synced(&self, timeout: Duration) -> Result<(), WaitError> {
        WaitError::flatten(block(self.clock(), timeout, self.synced()))
    }

    /// The async version of [`wait_synced`](Self::wait_synced). Cancel-safe.
    ///
    /// # Errors
    ///
    /// Returns the same errors as `wait_synced`.
    pub async fn wait_synced_async(&self, timeout: Duration) -> Result<(), WaitError> {
        WaitError::flatten(suspend(self.clock(), timeout, self.synced()).await)
    }

    /// Waits until the store holds everything that its source held at the time of this call, and is
    /// connected to the source.
    ///
    /// An open watch does not prove this, because it can stay silent during an outage further
    /// upstream. So each call [requests a list](Self::request_relist), and waits for that list and
    /// for the next watch to open. Use this between the steps of a job, not in a handler. On a
    /// store without a source, it is the same as `wait_synced`.
    ///
    /// # Errors
    ///
    /// Returns [`WaitError::TimedOut`] if `timeout` passes first, or [`WaitError::Closed`] if the
    /// store is closed.
    pub fn wait_caught_up(&self, timeout: Duration) -> Result<(), WaitError> {
        WaitError::flatten(block(self.clock(), timeout, self.caught_up()))
    }

    /// The async version of [`wait_caught_up`](Self::wait_caught_up). Cancel-safe, but dropping the
    /// future does not cancel the list.
    ///
    /// # Errors
    ///
    /// Returns the same errors as `wait_caught_up`.
    pub async fn wait_caught_up_async(&self, timeout: Duration) -> Result<(), WaitError> {
        WaitError::flatten(suspend(self.clock(), timeout, self.caught_up()).await)
    }

    pub(crate) fn synced(&self) -> impl Poller<Result<(), Closed>> {
        self.shared.monitor.signal(StoreTopic::Synced)
    }

    pub(crate) fn caught_up(&self) -> impl Poller<Result<(), Closed>> {
        let request = self.request(Request::List);
        self.shared.monitor.signal(StoreTopic::Relisted { request })
    }
}

impl<K, T> Clone for Reader<K, T> {
    fn clone(&self) -> Self {
        Self { shared: Arc::clone(&self.shared), owner: self.owner.clone() }
    }
}

impl<K, T> fmt::Debug for Reader<K, T> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Reader").field("name", &self.name()).finish_non_exhaustive()
    }
}
