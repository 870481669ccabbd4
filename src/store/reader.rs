//! The read-only handle to a store.

use std::borrow::Borrow;
use std::fmt;
use std::hash::Hash;
use std::sync::Arc;
use std::time::Duration;

use crate::error::{Closed, WaitError};
use crate::status::{Health, Lookup, Refusal, Stats};
use crate::store::state::StoreState;
use crate::util::hash::Key;
use crate::wait::topic::{QueueId, Signal};
use crate::wait::{Monitor, Poller, block, suspend};

/// Reads a [`Store`](crate::Store) and subscribes to it. It is cheap to clone and keeps nothing
/// open, so it is the handle to give to handlers.
///
/// The store is never behind its queues: it may already hold a newer state than the delta in hand.
pub struct Reader<K, T> {
    pub(crate) monitor: Arc<Monitor<StoreState<K, T>>>,
    pub(crate) name: Arc<str>,
}

impl<K: Key, T> Reader<K, T> {
    /// The object under `key`. O(1). Before you act on a miss, use [`lookup`](Self::lookup).
    #[must_use]
    pub fn get<Q: Hash + Eq + ?Sized>(&self, key: &Q) -> Option<Arc<T>>
    where
        K: Borrow<Q>,
    {
        let key = self.monitor.hasher.hash(key);
        self.monitor.read(|state| state.objects.get(key).map(|stored| Arc::clone(&stored.object)))
    }

    /// The object under `key`, or whether the miss means anything. O(1).
    ///
    /// Any cache can lag its source, so confirm [`Absent`](Lookup::Absent) there before you
    /// destroy something because of it.
    pub fn lookup<Q: Hash + Eq + ?Sized>(&self, key: &Q) -> Lookup<T>
    where
        K: Borrow<Q>,
    {
        let key = self.monitor.hasher.hash(key);
        self.monitor.read(|state| state.lookup(key))
    }

    /// Every object, in the order in which their keys were first stored. O(n), under the lock.
    #[must_use]
    pub fn list(&self) -> Vec<Arc<T>> {
        self.monitor.read(|state| {
            state.objects.iter().map(|(_, stored)| Arc::clone(&stored.object)).collect()
        })
    }

    /// Every key, in the order of [`list`](Self::list). O(n), under the lock.
    #[must_use]
    pub fn keys(&self) -> Vec<K> {
        self.monitor.read(|state| state.objects.iter().map(|(key, _)| key.key.clone()).collect())
    }

    /// How many objects the store holds.
    #[must_use]
    pub fn len(&self) -> usize {
        self.monitor.read(|state| state.objects.len())
    }

    /// Whether it holds none.
    #[must_use]
    pub fn is_empty(&self) -> bool {
        self.len() == 0
    }

    /// Whether it refuses writes.
    #[must_use]
    pub fn is_closed(&self) -> bool {
        self.monitor.read(StoreState::is_closed)
    }

    /// The refusals that no good write, delete or complete list has settled yet.
    #[must_use]
    pub fn refusals(&self) -> Vec<Refusal<K>> {
        self.monitor.read(|state| state.objects.refusals())
    }

    /// How its source is doing.
    #[must_use]
    pub fn health(&self) -> Health {
        self.monitor.read(|state| state.source.health.clone())
    }

    /// The store's totals, and the sum of its present queues. O(queues).
    #[must_use]
    pub fn stats(&self) -> Stats {
        let now = self.monitor.clock.now();
        self.monitor.write(|state| state.stats(None, now))
    }

    /// Asks the source, if there is one, to list again. Requests that overlap share one list.
    pub fn request_relist(&self) {
        self.monitor.write(|state| state.source.request_list());
    }

    /// Whether a first list was committed. Once true, it stays true.
    #[must_use]
    pub fn has_synced(&self) -> bool {
        self.monitor.has(Signal::StoreSynced)
    }

    /// Waits until the store [has synced](Self::has_synced). `Duration::MAX` waits without end.
    ///
    /// # Errors
    ///
    /// [`WaitError::TimedOut`], or [`WaitError::Closed`] if the store was closed first.
    pub fn wait_synced(&self, timeout: Duration) -> Result<(), WaitError> {
        WaitError::flatten(block(
            &self.monitor.clock,
            timeout,
            self.monitor.signal(Signal::StoreSynced),
        ))
    }

    /// [`wait_synced`](Self::wait_synced) for a task. Cancel-safe.
    ///
    /// # Errors
    ///
    /// As for `wait_synced`.
    pub async fn wait_synced_async(&self, timeout: Duration) -> Result<(), WaitError> {
        WaitError::flatten(
            suspend(&self.monitor.clock, timeout, self.monitor.signal(Signal::StoreSynced)).await,
        )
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
        WaitError::flatten(block(&self.monitor.clock, timeout, self.caught_up(None)))
    }

    /// [`wait_caught_up`](Self::wait_caught_up) for a task. Cancel-safe; the list still happens.
    ///
    /// # Errors
    ///
    /// As for `wait_caught_up`.
    pub async fn wait_caught_up_async(&self, timeout: Duration) -> Result<(), WaitError> {
        WaitError::flatten(suspend(&self.monitor.clock, timeout, self.caught_up(None)).await)
    }

    pub(crate) fn caught_up(&self, queue: Option<QueueId>) -> impl Poller<Result<(), Closed>> {
        let request = self.monitor.write(|state| state.source.request_list());
        self.monitor.signal(Signal::CaughtUp { request, queue })
    }
}

impl<K, T> Clone for Reader<K, T> {
    fn clone(&self) -> Self {
        Self { monitor: Arc::clone(&self.monitor), name: Arc::clone(&self.name) }
    }
}

impl<K, T> fmt::Debug for Reader<K, T> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Reader").field("name", &self.name).finish_non_exhaustive()
    }
}
