//! A queue of keys, which uses the same scheduler as the queues of deltas.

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
use crate::queue::classifier::Classifier;
use crate::queue::fairness::Fairness;
use crate::queue::options::{Priority, QueueOptions};
use crate::queue::scheduler::{Scheduler, Trigger};
use crate::queue::shared::{QueueName, QueueShared};
use crate::queue::storage::QueueStorage;
use crate::status::Stats;
use crate::time::Time;
use crate::util::hash::{Hasher, Key};
use crate::wait::Monitor;

const FALLBACK_NAME: &str = "work queue";

pub(crate) type WorkQueueShared<K> = QueueShared<Scheduler<K, ()>>;

/// A queue of keys that need work. It holds each key at most once, and leases each key to one
/// worker at a time.
///
/// Adding a key that is already queued does not move it. Adding a key that is leased queues it
/// again when the lease ends. A key that fails is retried with backoff, and can be parked (set
/// aside until it is added again); see [`Lease`](crate::Lease) and [`QueueOptions`]. Each operation
/// is O(1), or O(log n) if it involves a delay.
///
/// Clones share the same queue. Every clone can both add and lease keys, so dropping clones never
/// closes the queue. Call [`close`](Self::close) or [`drain`](Self::drain) to do that.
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
    /// Creates a queue with the default [`QueueOptions`].
    #[must_use]
    pub fn new() -> Self {
        Self::with_options(QueueOptions::new())
    }

    /// Creates a queue with the given options, such as a name, a rate limit or a retry policy.
    #[must_use]
    pub fn with_options(options: QueueOptions) -> Self {
        Self::create(QueueName::new(options.name.clone(), FALLBACK_NAME), options, None)
    }

    /// Like [`with_options`](Self::with_options), but the keys of different tenants
    /// [take turns](Fairness).
    #[must_use]
    pub fn with_fairness(options: QueueOptions, fairness: Fairness<K>) -> Self {
        Self::create(QueueName::new(options.name.clone(), FALLBACK_NAME), options, Some(fairness))
    }

    fn create(name: QueueName, options: QueueOptions, fairness: Option<Fairness<K>>) -> Self {
        let (clock, policy) = (options.clock, Fairness::apply(fairness.as_ref(), options.policy));
        let mut scheduler = Scheduler::new(0, policy, clock.rng());
        scheduler.end_initial_list();
        let monitor = Arc::new(Monitor::new(scheduler));
        let classifier =
            fairness.map(|fairness| Classifier::new(fairness, &monitor, &clock, name.text()));
        let shared = QueueShared::new(monitor, clock, Hasher::new(), &name, classifier, None);
        Self { shared, followers: Arc::new(Followers::new()) }
    }

    /// Queues `key`. A key that is delayed, backing off or parked becomes ready at once, unless
    /// [`QueueOptions::debounce`] or [`QueueOptions::backoff_floor`] holds it back.
    ///
    /// # Errors
    ///
    /// Returns [`Closed`] if the queue is closed.
    pub fn add(&self, key: K) -> Result<(), Closed> {
        self.add_with(key, Duration::ZERO, Priority::Normal)
    }

    /// Queues `key` after `delay`. If the key is already scheduled, the earlier time applies.
    ///
    /// # Errors
    ///
    /// Returns [`Closed`] if the queue is closed.
    pub fn add_after(&self, key: K, delay: Duration) -> Result<(), Closed> {
        self.add_with(key, delay, Priority::Normal)
    }

    /// Like [`add_after`](Self::add_after), but with a priority. If the key is already queued, the
    /// higher priority applies. Retries keep the priority.
    ///
    /// # Errors
    ///
    /// Returns [`Closed`] if the queue is closed.
    #[inline]
    pub fn add_with(&self, key: K, delay: Duration, priority: Priority) -> Result<(), Closed> {
        let trigger = if delay.is_zero() { Trigger::Change } else { Trigger::After(delay) };
        self.shared.add(key, trigger, priority)
    }

    /// Removes `key` if it is queued, delayed or parked, and returns `true` if it was. A current
    /// lease of the key continues, but is not retried if it fails.
    pub fn cancel<Q: Hash + Eq + ?Sized>(&self, key: &Q) -> bool
    where
        K: Borrow<Q>,
    {
        let key = self.shared.hasher.hash(key);
        self.shared.schedule(|scheduler| scheduler.cancel(key)) == Some(true)
    }

    /// Closes the queue to new work, and wakes every waiter. Keys that are already queued are still
    /// handed out, without their backoff or delay. If a lease fails from now on, its key is parked.
    pub fn close(&self) {
        self.shared.close();
        self.followers.end_all();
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
    /// wait for keys that are parked or were added with a delay. Pass `Duration::MAX` for no
    /// time-out.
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
}

impl<K: Key> WorkQueueShared<K> {
    /// Adds a key. Call it with no lock held, because it may run the user's tenant function.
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
        })?;
        self.classify();
        Ok(())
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
