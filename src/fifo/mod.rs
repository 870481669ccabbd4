//! The reading end: a queue of a store's changes, with its locking and waiting.

mod all_synced;
mod iter;
pub(crate) mod ordered;
pub(crate) mod pending;
mod pop;
pub(crate) mod state;

use std::fmt;
use std::marker::PhantomData;
use std::sync::Arc;
use std::time::Duration;

pub use all_synced::{Behind, SyncError, Syncing, wait_all_synced, wait_all_synced_async};
pub use iter::{IntoIter, PopStream};

use crate::delta::Changes;
use crate::error::WaitError;
use crate::fifo::state::FifoState;
use crate::queue::methods::{lease_methods, queue_methods};
use crate::queue::options::{Mode, Ordered, QueueOptions};
use crate::queue::shared::QueueShared;
use crate::store::Reader;
use crate::store::state::StoreState;
use crate::util::deferred_drops::DeferredDrops;
use crate::util::hash::Key;
use crate::wait::topic::Signal;
use crate::wait::{block, suspend};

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
    shared: Arc<QueueShared<StoreState<K, T>>>,
    store: Reader<K, T>,
    mode: PhantomData<M>,
}

/// A queue in the [`Ordered`] mode.
pub type OrderedFifo<K, T> = DeltaFifo<K, T, Ordered>;

impl<K: Key, T: Send + Sync + 'static> Reader<K, T> {
    /// Makes a queue. It starts with the present contents as `Added`, then gets every later change,
    /// with no gap and no repeat. O(n), under the lock.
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
        let mut queue = FifoState::new(mode.keyed(), options.policy);
        let now = self.monitor.clock.now();
        let mut drops = DeferredDrops::default();
        let id = self.monitor.write(|state| {
            if !options.skip_existing {
                state.introduce(&mut queue, now, &mut drops);
            }
            state.subscribe(queue, now)
        });
        let shared =
            QueueShared::open(Arc::clone(&self.monitor), id, options.name, Arc::clone(&self.name));
        DeltaFifo { shared, store: self.clone(), mode: PhantomData }
    }
}

impl<K: Key, T: Send + Sync + 'static, M> DeltaFifo<K, T, M> {
    /// Reads the store that it belongs to.
    #[must_use]
    pub fn reader(&self) -> Reader<K, T> {
        self.store.clone()
    }

    /// Whether the store has synced, and all that the queue held at that moment, or at its later
    /// subscription, has been popped, has had one lease end, or has cancelled out. It stays true.
    #[must_use]
    pub fn has_synced(&self) -> bool {
        self.shared.monitor.has(self.synced())
    }

    /// Waits until the queue [has synced](Self::has_synced), which takes a running consumer. To
    /// wait for the store before you start one, use [`Reader::wait_synced`].
    ///
    /// # Errors
    ///
    /// [`WaitError::TimedOut`], or [`WaitError::Closed`] if it was closed before the store synced.
    pub fn wait_synced(&self, timeout: Duration) -> Result<(), WaitError> {
        let monitor = &self.shared.monitor;
        WaitError::flatten(block(&monitor.clock, timeout, monitor.signal(self.synced())))
    }

    /// [`wait_synced`](Self::wait_synced) for a task. Cancel-safe.
    ///
    /// # Errors
    ///
    /// As for `wait_synced`.
    pub async fn wait_synced_async(&self, timeout: Duration) -> Result<(), WaitError> {
        let monitor = &self.shared.monitor;
        WaitError::flatten(suspend(&monitor.clock, timeout, monitor.signal(self.synced())).await)
    }

    /// Waits for "connected, caught up and idle": [`Reader::wait_caught_up`] and
    /// [`wait_idle`](Self::wait_idle), both at one moment. Each call costs a list.
    ///
    /// # Errors
    ///
    /// [`WaitError::TimedOut`], or [`WaitError::Closed`] if the queue is closed.
    pub fn wait_caught_up(&self, timeout: Duration) -> Result<(), WaitError> {
        WaitError::flatten(block(
            &self.shared.monitor.clock,
            timeout,
            self.store.caught_up(Some(self.shared.id)),
        ))
    }

    /// [`wait_caught_up`](Self::wait_caught_up) for a task. Cancel-safe; the list still happens.
    ///
    /// # Errors
    ///
    /// As for `wait_caught_up`.
    pub async fn wait_caught_up_async(&self, timeout: Duration) -> Result<(), WaitError> {
        WaitError::flatten(
            suspend(
                &self.shared.monitor.clock,
                timeout,
                self.store.caught_up(Some(self.shared.id)),
            )
            .await,
        )
    }

    queue_methods!();

    fn synced(&self) -> Signal {
        Signal::QueueSynced(self.shared.id)
    }
}

impl<K: Key, T: Send + Sync + 'static> DeltaFifo<K, T> {
    lease_methods!(Changes<K, T>);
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
