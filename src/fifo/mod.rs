//! The reading end: a queue of a store's changes, with its locking and waiting.

mod all_synced;
mod iter;
mod leases;
mod ordered;
mod pending;
mod pop;
mod state;

use std::fmt;
use std::marker::PhantomData;
use std::sync::{Arc, Weak};
use std::task::Waker;
use std::time::Duration;

pub use all_synced::{Behind, SyncError, Syncing, wait_all_synced, wait_all_synced_async};
pub use iter::{IntoIter, PopStream};

use state::FifoState;

use crate::error::{Closed, TimedOut, WaitError};
use crate::queue::options::{Mode, Ordered, QueueOptions};
use crate::queue::shared::{QueueName, QueueShared};
use crate::queue::storage::QueueTopic;
use crate::status::Stats;
use crate::store::Reader;
use crate::store::consumers::Consumer;
use crate::store::subscribers::Start;
use crate::util::hash::Key;
use crate::wait::topic::{Readiness, Waitable};
use crate::wait::{Monitor, Poller, Progress, block, suspend};

/// A [`Mode`], or [`Ordered`]. Only the first has leases, so they are different types.
pub trait Delivery: sealed::Delivery {}

impl Delivery for Mode {}
impl Delivery for Ordered {}

#[expect(unnameable_types, reason = "it seals the trait")]
mod sealed {
    use crate::queue::options::{Mode, Ordered};

    pub trait Delivery: Copy + Send + Sync + 'static {
        fn keyed(self) -> Option<Mode>;
    }

    impl Delivery for Mode {
        fn keyed(self) -> Option<Mode> {
            Some(self)
        }
    }

    impl Delivery for Ordered {
        fn keyed(self) -> Option<Mode> {
            None
        }
    }
}

/// One consumer's queue of a store's changes, from [`Reader::subscribe`].
///
/// **The invariant:** a consumer that applies what it pops to an empty map never meets an
/// impossible step, and once the queue is drained its map has the store's keys, identities and
/// versions. With [`QueueOptions::skip_existing`], the map starts as the store was.
///
/// [`pop`](Self::pop) hands a key's deltas over for good. [`lease`](Self::lease) lends them, with
/// one worker for each key at a time and retries; [`run`](Self::run) is a ready loop around it.
/// Both are O(1).
///
/// Clones share the queue, across threads and tasks alike, and each change goes to one of them.
/// Dropping the last clone and lease removes the queue from its store. Closing a queue leaves the
/// store and its other queues open.
#[must_use = "dropping the queue ends the subscription"]
pub struct DeltaFifo<K, T, M = Mode> {
    shared: Arc<QueueShared<FifoState<K, T>>>,
    store: Reader<K, T>,
    mode: PhantomData<M>,
}

/// A queue in the [`Ordered`] mode.
pub type OrderedFifo<K, T> = DeltaFifo<K, T, Ordered>;

impl<K: Key, T: Send + Sync + 'static> Reader<K, T> {
    /// Makes a queue. It starts with the present contents as `Added`, then gets every later change,
    /// with no gap and no repeat. O(n), without holding up writers.
    pub fn subscribe<M: Delivery>(&self, mode: M) -> DeltaFifo<K, T, M> {
        self.subscribe_with(mode, QueueOptions::new())
    }

    /// [`subscribe`](Self::subscribe) with a name, a rate limit, another policy for retries, or for
    /// a [warm start](QueueOptions::skip_existing).
    pub fn subscribe_with<M: Delivery>(
        &self,
        mode: M,
        options: QueueOptions,
    ) -> DeltaFifo<K, T, M> {
        self.subscribe_consumer(mode, options, None)
    }

    /// Makes a queue whose `consumer` is run by each writer, after its write.
    pub(crate) fn subscribe_consumer<M: Delivery>(
        &self,
        mode: M,
        options: QueueOptions,
        consumer: Option<Weak<dyn Consumer>>,
    ) -> DeltaFifo<K, T, M> {
        let monitor = Arc::new(Monitor::new(FifoState::new(mode.keyed(), options.policy)));
        let start = if options.skip_existing { Start::Now } else { Start::Existing };
        let subscription = self.add_subscriber(Arc::clone(&monitor) as _, consumer, start);
        let shared = QueueShared::new(
            monitor,
            self.clock().clone(),
            self.hasher().clone(),
            QueueName::new(options.name, self.name()),
            Some(Box::new(subscription)),
        );
        DeltaFifo { shared, store: self.clone(), mode: PhantomData }
    }
}

impl<K: Key, T: Send + Sync + 'static, M> DeltaFifo<K, T, M> {
    /// Reads the store that it belongs to.
    #[must_use]
    pub fn reader(&self) -> Reader<K, T> {
        self.store.clone()
    }

    /// Returns `true` once the store's first list is complete and each initial item has been
    /// popped, attempted once or coalesced away. It stays `true`.
    #[must_use]
    pub fn has_synced(&self) -> bool {
        self.shared.monitor().is_ready(QueueTopic::Synced)
    }

    /// Waits until the queue [has synced](Self::has_synced), which takes a running consumer. To
    /// wait for the store before you start one, use [`Reader::wait_synced`].
    ///
    /// # Errors
    ///
    /// [`WaitError::TimedOut`], or [`WaitError::Closed`] if it was closed before the store synced.
    pub fn wait_synced(&self, timeout: Duration) -> Result<(), WaitError> {
        WaitError::flatten(block(&self.shared.clock, timeout, self.synced()))
    }

    /// [`wait_synced`](Self::wait_synced) for a task. Cancel-safe.
    ///
    /// # Errors
    ///
    /// As for `wait_synced`.
    pub async fn wait_synced_async(&self, timeout: Duration) -> Result<(), WaitError> {
        WaitError::flatten(suspend(&self.shared.clock, timeout, self.synced()).await)
    }

    /// Waits for "connected, caught up and idle": [`Reader::wait_caught_up`] and
    /// [`wait_idle`](Self::wait_idle), both at one moment. Each call costs a list.
    ///
    /// # Errors
    ///
    /// [`WaitError::TimedOut`], or [`WaitError::Closed`] if the queue is closed.
    pub fn wait_caught_up(&self, timeout: Duration) -> Result<(), WaitError> {
        WaitError::flatten(block(&self.shared.clock, timeout, self.caught_up()))
    }

    /// [`wait_caught_up`](Self::wait_caught_up) for a task. Cancel-safe; the list still happens.
    ///
    /// # Errors
    ///
    /// As for `wait_caught_up`.
    pub async fn wait_caught_up_async(&self, timeout: Duration) -> Result<(), WaitError> {
        WaitError::flatten(suspend(&self.shared.clock, timeout, self.caught_up()).await)
    }

    /// Takes no new work and wakes every waiter. What is queued still drains, with backoff and
    /// delays waived, and a lease that fails from now on is parked.
    pub fn close(&self) {
        self.shared.close();
    }

    /// Whether it takes no new work.
    #[must_use]
    pub fn is_closed(&self) -> bool {
        self.shared.is_closed()
    }

    /// A snapshot of its depth and totals. O(1).
    #[must_use]
    pub fn stats(&self) -> Stats {
        self.shared.stats()
    }

    /// Waits until nothing is ready, lent or waiting for a retry. Keys that are parked, or
    /// merely delayed, do not count. `Duration::MAX` waits without end.
    ///
    /// # Errors
    ///
    /// If the time-out ends first.
    pub fn wait_idle(&self, timeout: Duration) -> Result<(), TimedOut> {
        self.shared.wait_idle(timeout)
    }

    /// [`wait_idle`](Self::wait_idle) for a task. Cancel-safe.
    ///
    /// # Errors
    ///
    /// If the time-out ends first.
    pub async fn wait_idle_async(&self, timeout: Duration) -> Result<(), TimedOut> {
        self.shared.wait_idle_async(timeout).await
    }

    /// Closes the queue and waits until its consumers have finished what it holds.
    ///
    /// # Errors
    ///
    /// If the time-out ends first. The queue stays closed.
    pub fn drain(&self, timeout: Duration) -> Result<(), TimedOut> {
        self.close();
        self.wait_idle(timeout)
    }

    /// [`drain`](Self::drain) for a task. Once it has been polled the queue is closed, even if
    /// it is then cancelled.
    ///
    /// # Errors
    ///
    /// If the time-out ends first.
    pub async fn drain_async(&self, timeout: Duration) -> Result<(), TimedOut> {
        self.close();
        self.wait_idle_async(timeout).await
    }

    /// Whether it is closed and drained.
    pub(crate) fn is_finished(&self) -> bool {
        self.shared.monitor().read(|queue| queue.readiness(QueueTopic::Work)) == Readiness::Closed
    }

    fn synced(&self) -> impl Poller<Result<(), Closed>> {
        self.shared.monitor().signal(QueueTopic::Synced)
    }

    fn caught_up(&self) -> impl Poller<Result<(), Closed>> {
        let mut closed = self.shared.monitor().signal(QueueTopic::Closed);
        let (mut store, mut idle) = (self.store.caught_up(), self.shared.idle());
        move |waker: Option<&Waker>| {
            if let Progress::Done(_) = closed(waker) {
                return Progress::Done(Err(Closed));
            }
            match store(waker) {
                Progress::Done(Ok(())) => idle(waker),
                other => other,
            }
        }
    }
}

impl<K, T, M> Clone for DeltaFifo<K, T, M> {
    fn clone(&self) -> Self {
        Self { shared: Arc::clone(&self.shared), store: self.store.clone(), mode: PhantomData }
    }
}

impl<K, T, M> fmt::Debug for DeltaFifo<K, T, M> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("DeltaFifo").field("name", &self.shared.name).finish_non_exhaustive()
    }
}
