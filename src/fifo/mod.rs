//! The consumer's side of a store: a queue of its changes, with locking and waiting.

mod all_synced;
mod iter;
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

use state::{Deltas, FairFeeder, FifoState};

use crate::delta::Changes;
use crate::error::{Closed, TimedOut, TryError, WaitError};
use crate::queue::fairness::Fairness;
use crate::queue::lease::Lease;
use crate::queue::methods::{lease_methods, queue_methods};
use crate::queue::options::{Mode, Ordered, QueueOptions};
use crate::queue::scheduler::TenantId;
use crate::queue::shared::QueueShared;
use crate::queue::storage::{QueueStorage, QueueTopic};
use crate::queue::subscriber::Subscriber;
use crate::queue::workers;
use crate::status::Parked;
use crate::store::{BATCH, BURST, Reader, Role, Start};
use crate::util::hash::Key;
use crate::wait::{Monitor, Poller, Progress, WaiterKind, block, suspend};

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
        self.subscribe_as(mode, options, None)
    }

    /// Like [`subscribe_with`](Self::subscribe_with), but the keys of different tenants
    /// [take turns](Fairness). An [`Ordered`] queue cannot have that, as it would break the order.
    pub fn subscribe_fair(
        &self,
        mode: Mode,
        options: QueueOptions,
        fairness: Fairness<K>,
    ) -> DeltaFifo<K, T> {
        self.subscribe_as(mode, options, Some(fairness))
    }

    fn subscribe_as<M: Delivery>(
        &self,
        mode: M,
        mut options: QueueOptions,
        fairness: Option<Fairness<K>>,
    ) -> DeltaFifo<K, T, M> {
        options.clock = self.clock().clone();
        let policy = Fairness::apply(fairness.as_ref(), options.policy);
        let mut deltas = Deltas::new(mode.keyed(), policy, options.clock.rng());
        let start = if options.skip_existing { Start::Now } else { Start::Existing };
        // In the inbox, the states that a coalescing queue will discard still take memory.
        let limit =
            if matches!(mode.keyed(), None | Some(Mode::History)) { BURST } else { BATCH / 2 };
        let queue = Arc::new_cyclic(|queue: &Weak<Monitor<FifoState<K, T>, QueueTopic>>| {
            let fill = |existing: &mut _| deltas.absorb(existing, TenantId::default);
            let subscribe =
                || self.add_subscriber(queue.clone(), Role::Queue { limit }, start, fill);
            let inbox = fairness.is_none().then(subscribe);
            Monitor::new(FifoState { deltas, inbox })
        });
        queue.catch_up(true);
        let (batch_pause, totals) = (options.batch_pause, Some(Arc::clone(self.totals())));
        let mut shared = QueueShared::new(
            Arc::clone(&queue),
            options,
            self.name(),
            self.hasher().clone(),
            totals,
        );
        let feeder =
            fairness.map(|fairness| FairFeeder { fairness, queue, name: shared.name.clone() });
        shared.feeder = feeder.map(|feeder| self.observe(start, feeder) as _);
        DeltaFifo { shared: Arc::new(shared), store: self.clone(), batch_pause, mode: PhantomData }
    }
}

impl<K: Key, T: Send + Sync + 'static> DeltaFifo<K, T> {
    lease_methods!(Changes<K, T>, FifoState<K, T>);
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
        self.shared.is_ready(QueueTopic::Synced)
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

    queue_methods!();

    fn synced(&self) -> impl Poller<Result<(), Closed>> {
        self.shared.signal(QueueTopic::Synced)
    }

    fn idle(&self) -> impl Poller<Result<(), Closed>> {
        self.shared.signal(QueueTopic::Idle)
    }

    fn caught_up(&self) -> impl Poller<Result<(), Closed>> {
        let mut closed = self.shared.signal(QueueTopic::Closed);
        let (mut store, mut idle) = (self.store.caught_up(), self.idle());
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
        Self { shared: Arc::clone(&self.shared), store: self.store.clone(), ..*self }
    }
}

impl<K, T, M> fmt::Debug for DeltaFifo<K, T, M> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("DeltaFifo").field("name", &self.shared.name).finish_non_exhaustive()
    }
}
