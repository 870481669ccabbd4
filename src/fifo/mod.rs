//! The consumer's side of a store: a queue of its changes, with locking and waiting.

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
use crate::queue::classifier::Classifier;
use crate::queue::fairness::Fairness;
use crate::queue::options::{Mode, Ordered, QueueOptions};
use crate::queue::shared::{QueueName, QueueShared};
use crate::queue::storage::QueueTopic;
use crate::status::Stats;
use crate::store::Consumer;
use crate::store::Reader;
use crate::store::Start;
use crate::util::hash::Key;
use crate::wait::topic::{Readiness, Waitable};
use crate::wait::{Monitor, Poller, Progress, block, suspend};

/// How a queue delivers changes: a [`Mode`], or [`Ordered`]. They are separate types because only a
/// queue with a `Mode` has leases.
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

/// One consumer's queue of a store's changes, created by [`Reader::subscribe`].
///
/// **The invariant:** suppose that a consumer applies each delta that it pops to a map that starts
/// empty. Every delta is then valid for that map (for example, no update arrives for a missing
/// key), and once the queue is drained, the map has the same keys, identities and versions as the
/// store. With [`QueueOptions::skip_existing`], the map starts with the store's contents at the
/// time of subscribing.
///
/// [`pop`](Self::pop) removes a key's deltas from the queue and returns them.
/// [`lease`](Self::lease) gives each key to one worker at a time, and retries the deltas if the
/// worker fails. Both are O(1). [`run`](Self::run) is a ready-made worker loop around `lease`.
///
/// Clones share the same queue, across both threads and tasks, and each change goes to only one
/// clone. Dropping the last clone and the last lease unsubscribes the queue from its store. Closing
/// a queue leaves the store and its other queues open.
#[must_use = "dropping the queue ends the subscription"]
pub struct DeltaFifo<K, T, M = Mode> {
    shared: Arc<QueueShared<FifoState<K, T>>>,
    store: Reader<K, T>,
    batch_pause: Duration,
    mode: PhantomData<M>,
}

/// A queue in the [`Ordered`] mode.
pub type OrderedFifo<K, T> = DeltaFifo<K, T, Ordered>;

impl<K: Key, T: Send + Sync + 'static> Reader<K, T> {
    /// Creates a queue of this store's changes. The queue starts with an `Added` for each stored
    /// object, and then receives every later change, with none missed or repeated. This takes O(n),
    /// but does not block writers.
    pub fn subscribe<M: Delivery>(&self, mode: M) -> DeltaFifo<K, T, M> {
        self.subscribe_with(mode, QueueOptions::new())
    }

    /// Like [`subscribe`](Self::subscribe), but with options such as a name, a rate limit, a retry
    /// policy or a [warm start](QueueOptions::skip_existing).
    pub fn subscribe_with<M: Delivery>(
        &self,
        mode: M,
        options: QueueOptions,
    ) -> DeltaFifo<K, T, M> {
        self.subscribe_consumer(mode, options, None, None)
    }

    /// Like [`subscribe_with`](Self::subscribe_with), but the keys of different tenants
    /// [take turns](Fairness). An [`Ordered`] queue cannot have that, as it would break the order.
    pub fn subscribe_fair(
        &self,
        mode: Mode,
        options: QueueOptions,
        fairness: Fairness<K>,
    ) -> DeltaFifo<K, T> {
        self.subscribe_consumer(mode, options, Some(fairness), None)
    }

    /// Creates a queue. If there is a `consumer`, each writer runs it after writing.
    pub(crate) fn subscribe_consumer<M: Delivery>(
        &self,
        mode: M,
        options: QueueOptions,
        fairness: Option<Fairness<K>>,
        consumer: Option<Weak<dyn Consumer>>,
    ) -> DeltaFifo<K, T, M> {
        let (clock, name) = (self.clock().clone(), QueueName::new(options.name, self.name()));
        let policy = Fairness::apply(fairness.as_ref(), options.policy);
        let monitor = Arc::new(Monitor::new(FifoState::new(mode.keyed(), policy, clock.rng())));
        let classifier =
            fairness.map(|fairness| Classifier::new(fairness, &monitor, &clock, name.text()));
        let consumer = consumer.or(classifier.as_ref().map(|shared| Arc::downgrade(shared) as _));
        let start = if options.skip_existing { Start::Now } else { Start::Existing };
        let subscription = self.add_subscriber(Arc::clone(&monitor) as _, consumer, start);
        let (hasher, upstream) = (self.hasher().clone(), Some(Box::new(subscription) as _));
        let shared = QueueShared::new(monitor, clock, hasher, &name, classifier, upstream);
        let batch_pause = options.batch_pause;
        DeltaFifo { shared, store: self.clone(), batch_pause, mode: PhantomData }
    }
}

impl<K: Key, T: Send + Sync + 'static, M> DeltaFifo<K, T, M> {
    /// Returns a reader of the store that this queue is subscribed to.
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

    /// Waits until the queue [has synced](Self::has_synced), which requires a running consumer. To
    /// wait for the store before you start a consumer, use [`Reader::wait_synced`].
    ///
    /// # Errors
    ///
    /// Returns [`WaitError::TimedOut`] if `timeout` passes first, or [`WaitError::Closed`] if the
    /// queue was closed before the store synced.
    pub fn wait_synced(&self, timeout: Duration) -> Result<(), WaitError> {
        WaitError::flatten(block(&self.shared.clock, timeout, self.synced()))
    }

    /// The async version of [`wait_synced`](Self::wait_synced). Cancel-safe.
    ///
    /// # Errors
    ///
    /// Returns the same errors as `wait_synced`.
    pub async fn wait_synced_async(&self, timeout: Duration) -> Result<(), WaitError> {
        WaitError::flatten(suspend(&self.shared.clock, timeout, self.synced()).await)
    }

    /// Waits until the source is connected, the store has caught up with it, and the queue is idle.
    /// That is, the conditions of [`Reader::wait_caught_up`] and [`wait_idle`](Self::wait_idle)
    /// hold at the same moment. Each call makes the source list again.
    ///
    /// # Errors
    ///
    /// Returns [`WaitError::TimedOut`] if `timeout` passes first, or [`WaitError::Closed`] if the
    /// queue is closed.
    pub fn wait_caught_up(&self, timeout: Duration) -> Result<(), WaitError> {
        WaitError::flatten(block(&self.shared.clock, timeout, self.caught_up()))
    }

    /// The async version of [`wait_caught_up`](Self::wait_caught_up). Cancel-safe, but dropping the
    /// future does not cancel the list.
    ///
    /// # Errors
    ///
    /// Returns the same errors as `wait_caught_up`.
    pub async fn wait_caught_up_async(&self, timeout: Duration) -> Result<(), WaitError> {
        WaitError::flatten(suspend(&self.shared.clock, timeout, self.caught_up()).await)
    }

    /// Closes the queue to new work, and wakes every waiter. Keys that are already queued are still
    /// handed out, without their backoff or delay. If a lease fails from now on, its key is parked.
    pub fn close(&self) {
        self.shared.close();
    }

    /// Returns `true` if the queue is closed to new work.
    #[must_use]
    pub fn is_closed(&self) -> bool {
        self.shared.is_closed()
    }

    /// Returns the queue's current depth and running totals. O(1).
    #[must_use]
    pub fn stats(&self) -> Stats {
        self.shared.stats()
    }

    /// Waits until no key is ready, leased, being debounced or waiting for a retry. It does not
    /// wait for parked keys. Pass `Duration::MAX` for no time-out.
    ///
    /// # Errors
    ///
    /// Returns [`TimedOut`] if `timeout` passes first.
    pub fn wait_idle(&self, timeout: Duration) -> Result<(), TimedOut> {
        self.shared.wait_idle(timeout)
    }

    /// The async version of [`wait_idle`](Self::wait_idle). Cancel-safe.
    ///
    /// # Errors
    ///
    /// Returns [`TimedOut`] if `timeout` passes first.
    pub async fn wait_idle_async(&self, timeout: Duration) -> Result<(), TimedOut> {
        self.shared.wait_idle_async(timeout).await
    }

    /// Closes the queue, and waits until its consumers have finished the remaining work.
    ///
    /// # Errors
    ///
    /// Returns [`TimedOut`] if `timeout` passes first. The queue stays closed.
    pub fn drain(&self, timeout: Duration) -> Result<(), TimedOut> {
        self.close();
        self.wait_idle(timeout)
    }

    /// The async version of [`drain`](Self::drain). The first poll closes the queue, which stays
    /// closed even if the future is then dropped.
    ///
    /// # Errors
    ///
    /// Returns [`TimedOut`] if `timeout` passes first.
    pub async fn drain_async(&self, timeout: Duration) -> Result<(), TimedOut> {
        self.close();
        self.wait_idle_async(timeout).await
    }

    /// Returns `true` if the queue is closed and drained.
    pub(crate) fn is_finished(&self) -> bool {
        self.shared.monitor().read(|queue| queue.readiness(QueueTopic::Work)) == Readiness::Closed
    }

    fn synced(&self) -> impl Poller<Result<(), Closed>> {
        self.shared.monitor().signal(QueueTopic::Synced)
    }

    fn caught_up(&self) -> impl Poller<Result<(), Closed>> {
        let mut closed = self.shared.closed();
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

impl<K: Key, T: Send + Sync> Consumer for Classifier<FifoState<K, T>> {
    fn catch_up(&self) {
        self.classify();
    }
}

impl<K, T, M> Clone for DeltaFifo<K, T, M> {
    fn clone(&self) -> Self {
        Self { shared: Arc::clone(&self.shared), store: self.store.clone(), ..*self }
    }
}

impl<K, T, M> fmt::Debug for DeltaFifo<K, T, M> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("DeltaFifo").field("name", &self.shared.name).finish_non_exhaustive()
    }
}
