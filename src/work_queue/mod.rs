//! A queue of keys, on the same scheduler as the queues of deltas.

mod follow;
mod leases;

use std::borrow::{Borrow, Cow};
use std::fmt;
use std::hash::Hash;
use std::sync::Arc;
use std::time::Duration;

pub use follow::Follower;
use follow::Followers;

use crate::error::{Closed, TimedOut};
use crate::queue::options::{Priority, QueueOptions};
use crate::queue::scheduler::{Scheduler, Trigger};
use crate::queue::shared::{QueueName, QueueShared};
use crate::queue::storage::QueueStorage;
use crate::status::Stats;
use crate::time::Time;
use crate::util::hash::{Hasher, Key};
use crate::wait::Monitor;

pub(crate) type WorkQueueShared<K> = QueueShared<Scheduler<K, ()>>;

/// Keys that need work, each at most once, and lent to one worker at a time.
///
/// A key that is added while it is queued keeps its place. One that is added while it is lent
/// comes again after that lease. Failures back off and can park, as [`Lease`](crate::Lease) and
/// [`QueueOptions`] describe. Each operation is O(1), or O(log n) where it involves a delay.
///
/// Clones share the queue. Every clone can both add and take, so it ends only by
/// [`close`](Self::close) or [`drain`](Self::drain).
///
/// ```
/// let work = deltafifo::WorkQueue::new();
/// work.add("shop/web")?;
/// work.add("shop/web")?;
/// work.close();
///
/// let lease = work.lease()?;
/// assert_eq!(*lease, "shop/web");
/// lease.done();
/// assert!(work.lease().is_err());
/// # Ok::<(), deltafifo::Closed>(())
/// ```
pub struct WorkQueue<K> {
    pub(crate) shared: Arc<WorkQueueShared<K>>,
    followers: Arc<Followers>,
}

impl<K: Key> WorkQueue<K> {
    /// A queue with the default [`QueueOptions`].
    #[must_use]
    pub fn new() -> Self {
        Self::with_options(QueueOptions::new())
    }

    /// A queue with a name, a rate limit, or another policy for retries.
    #[must_use]
    pub fn with_options(mut options: QueueOptions) -> Self {
        let name = QueueName::new(options.name.take(), "work queue");
        Self::with_name(options, name)
    }

    pub(crate) fn with_name(options: QueueOptions, name: QueueName) -> Self {
        let mut scheduler = Scheduler::new(0, options.policy);
        scheduler.end_initial_list();
        let monitor = Arc::new(Monitor::new(scheduler));
        let shared = QueueShared::new(monitor, options.clock, Hasher::new(), name, None);
        Self { shared, followers: Arc::new(Followers::new()) }
    }

    /// Queues `key`. If it is delayed, backing off or parked, it is ready at once.
    ///
    /// # Errors
    ///
    /// If the queue is closed.
    pub fn add(&self, key: K) -> Result<(), Closed> {
        self.add_with(key, Duration::ZERO, Priority::Normal)
    }

    /// Queues `key` after `delay`. A key is queued once, so of two times the earlier one holds.
    ///
    /// # Errors
    ///
    /// If the queue is closed.
    pub fn add_after(&self, key: K, delay: Duration) -> Result<(), Closed> {
        self.add_with(key, delay, Priority::Normal)
    }

    /// [`add_after`](Self::add_after) with a priority. Of two priorities the higher one holds, and
    /// retries keep it.
    ///
    /// # Errors
    ///
    /// If the queue is closed.
    #[inline]
    pub fn add_with(&self, key: K, delay: Duration, priority: Priority) -> Result<(), Closed> {
        let trigger = if delay.is_zero() { Trigger::Change } else { Trigger::After(delay) };
        self.shared.add(key, trigger, priority)
    }

    /// Forgets `key` if it is queued, delayed or parked, and says whether it was. A lease of it
    /// goes on, but is not retried if it fails.
    pub fn cancel<Q: Hash + Eq + ?Sized>(&self, key: &Q) -> bool
    where
        K: Borrow<Q>,
    {
        let key = self.shared.hasher.hash(key);
        self.shared.schedule(|scheduler| scheduler.cancel(key)) == Some(true)
    }

    /// Takes no new work and wakes every waiter. What is queued still drains, with backoff and
    /// delays waived, and a lease that fails from now on is parked.
    pub fn close(&self) {
        self.shared.close();
        self.followers.end_all();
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
}

impl<K: Key> WorkQueueShared<K> {
    #[inline]
    pub(crate) fn add(&self, key: K, trigger: Trigger, priority: Priority) -> Result<(), Closed> {
        let (key, now) = (self.hasher.hash(key), self.clock.now());
        self.monitor().write(|scheduler| {
            if scheduler.is_closed() {
                return Err(Closed);
            }
            scheduler.advance(now);
            scheduler.add(Cow::Owned(key), (), trigger, priority, &mut ());
            Ok(())
        })
    }
}

impl<K> QueueStorage for Scheduler<K, ()> {
    type Key = K;
    type Payload = ();
    type Work = K;

    fn work(key: K, (): ()) -> K {
        key
    }

    fn key(key: &K) -> &K {
        key
    }

    fn scheduler(&mut self) -> Option<&mut Self> {
        Some(self)
    }

    fn close(&mut self, now: Time) {
        Scheduler::close(self, now);
    }

    fn stats(&mut self, now: Time) -> Stats {
        self.advance(now);
        Scheduler::stats(self)
    }
}

impl<K: Key> Default for WorkQueue<K> {
    fn default() -> Self {
        Self::new()
    }
}

impl<K> Clone for WorkQueue<K> {
    fn clone(&self) -> Self {
        Self { shared: Arc::clone(&self.shared), followers: Arc::clone(&self.followers) }
    }
}

impl<K> fmt::Debug for WorkQueue<K> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("WorkQueue").field("name", &self.shared.name).finish_non_exhaustive()
    }
}
