//! A queue of keys, which uses the same scheduler as the queues of deltas.

mod follow;

use std::borrow::Borrow;
use std::fmt;
use std::hash::Hash;
use std::sync::Arc;
use std::time::Duration;

use crate::error::{Closed, TimedOut, TryError, WaitError};
use crate::queue::fairness::Fairness;
use crate::queue::lease::Lease;
use crate::queue::methods::{lease_methods, queue_methods};
use crate::queue::options::{Priority, QueueOptions};
use crate::queue::scheduler::{Scheduler, Trigger};
use crate::queue::shared::QueueShared;
use crate::queue::storage::{QueueStorage, QueueTopic};
use crate::queue::subscriber::{Subscriber, run_observers};
use crate::queue::workers;
use crate::status::{Parked, Stats};
use crate::time::Time;
use crate::util::hash::{Hasher, Key};
use crate::util::sync::Mutex;
use crate::wait::{Monitor, Poller, WaiterKind};

/// A queue of keys that need work. It holds each key at most once, and leases each key to one
/// worker at a time.
///
/// Adding a key that is already queued does not move it. Adding a key that is leased queues it
/// again when the lease ends. A key that fails is retried with backoff, and can be parked (set
/// aside until it is added again); see [`Lease`] and [`QueueOptions`]. Each operation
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
    shared: Arc<QueueShared<Scheduler<K, ()>>>,
    fairness: Option<Fairness<K>>,
    /// The stores hold them only weakly.
    followers: Arc<Mutex<Vec<Arc<dyn Subscriber>>>>,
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
        Self::create(options, None)
    }

    /// Like [`with_options`](Self::with_options), but the keys of different tenants
    /// [take turns](Fairness).
    #[must_use]
    pub fn with_fairness(options: QueueOptions, fairness: Fairness<K>) -> Self {
        Self::create(options, Some(fairness))
    }

    fn create(options: QueueOptions, fairness: Option<Fairness<K>>) -> Self {
        let policy = Fairness::apply(fairness.as_ref(), options.policy);
        let mut scheduler = Scheduler::new(0, policy, options.clock.rng());
        scheduler.end_initial_list();
        let monitor = Arc::new(Monitor::new(scheduler));
        let shared = QueueShared::new(monitor, options, "work queue", Hasher::new(), None);
        Self { shared: Arc::new(shared), fairness, followers: Arc::new(Mutex::new(Vec::new())) }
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
        self.add_as(key, trigger, priority)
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
        self.flush();
        self.shared.close();
        let _ended = std::mem::take(&mut *self.followers.lock());
    }

    queue_methods!();
    lease_methods!(K, Scheduler<K, ()>);

    #[inline]
    fn add_as(&self, key: K, trigger: Trigger, priority: Priority) -> Result<(), Closed> {
        let tenant = self.fairness.as_ref().map(|it| it.tenant(&key, &self.shared.name));
        let (key, now) = (self.shared.hasher.hash(key), self.shared.clock.now());
        self.shared.monitor.write(|scheduler| {
            if scheduler.is_closed() {
                return Err(Closed);
            }
            scheduler.advance(now);
            scheduler.add(key, (), trigger, priority, tenant.unwrap_or_default());
            Ok(())
        })
    }

    /// Maps the changes that are already visible in the stores that the queue follows.
    fn flush(&self) {
        let followers = self.followers.lock().clone();
        run_observers(followers);
    }

    fn idle(&self) -> impl Poller<Result<(), Closed>> {
        self.flush();
        self.shared.signal(QueueTopic::Idle)
    }
}

impl<K: Key> QueueStorage for Scheduler<K, ()> {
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

    fn adds(&self) -> u64 {
        self.adds
    }
}

impl<K: Key> Default for WorkQueue<K> {
    fn default() -> Self {
        Self::new()
    }
}

impl<K> Clone for WorkQueue<K> {
    fn clone(&self) -> Self {
        let (shared, followers) = (Arc::clone(&self.shared), Arc::clone(&self.followers));
        Self { shared, fairness: self.fairness.clone(), followers }
    }
}

impl<K> fmt::Debug for WorkQueue<K> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("WorkQueue").field("name", &self.shared.name).finish_non_exhaustive()
    }
}
