//! A queue of keys, on the same scheduler as the queues of deltas.

mod follow;

use std::borrow::{Borrow, Cow};
use std::fmt;
use std::hash::Hash;
use std::sync::Arc;
use std::time::Duration;

pub use follow::Follower;

use crate::error::Closed;
use crate::queue::methods::{lease_methods, queue_methods};
use crate::queue::options::{Priority, QueueOptions};
use crate::queue::scheduler::Scheduler;
use crate::queue::shared::QueueShared;
use crate::queue::storage::QueueStorage;
use crate::status::Stats;
use crate::time::Time;
use crate::util::hash::Key;
use crate::util::sync::Mutex;
use crate::wait::topic::QueueId;
use crate::wait::{Monitor, Task};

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
    shared: Arc<QueueShared<Scheduler<K, ()>>>,
    followers: Arc<Mutex<Vec<Task>>>,
}

impl<K: Key> WorkQueue<K> {
    /// A queue with the default [`QueueOptions`].
    #[must_use]
    pub fn new() -> Self {
        Self::with_options(QueueOptions::new())
    }

    /// A queue with a name, a rate limit, or another policy for retries.
    #[must_use]
    pub fn with_options(options: QueueOptions) -> Self {
        let mut scheduler = Scheduler::new(0, options.policy);
        scheduler.end_initial_list();
        let monitor = Arc::new(Monitor::new(scheduler, options.clock));
        let shared =
            QueueShared::open(monitor, QueueId::default(), options.name, "work queue".into());
        Self { shared, followers: Arc::new(Mutex::new(Vec::new())) }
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
        add(&self.shared.monitor, key, delay, priority)
    }

    /// Forgets `key` if it is queued, delayed or parked, and says whether it was. A lease of it
    /// goes on, but is not retried if it fails.
    pub fn cancel<Q: Hash + Eq + ?Sized>(&self, key: &Q) -> bool
    where
        K: Borrow<Q>,
    {
        let key = self.shared.monitor.hasher.hash(key);
        self.shared.schedule(|scheduler| scheduler.cancel(key))
    }

    lease_methods!(K);
    queue_methods!();
}

#[inline]
fn add<K: Key>(
    monitor: &Monitor<Scheduler<K, ()>>,
    key: K,
    delay: Duration,
    priority: Priority,
) -> Result<(), Closed> {
    let key = monitor.hasher.hash(key);
    let now = monitor.clock.now();
    monitor.write(|scheduler| {
        if scheduler.is_closed() {
            return Err(Closed);
        }
        scheduler.advance(now);
        scheduler.add(Cow::Owned(key), (), now + delay, priority, &mut ());
        Ok(())
    })
}

impl<K> QueueStorage for Scheduler<K, ()> {
    type Key = K;
    type Payload = ();
    type Work = K;
    type Remains = ();

    fn work(key: K, (): ()) -> K {
        key
    }

    fn key(key: &K) -> &K {
        key
    }

    fn scheduler(&mut self, _: QueueId) -> Option<&mut Self> {
        Some(self)
    }

    fn close(&mut self, _: QueueId, now: Time) {
        Scheduler::close(self, now);
    }

    fn is_closed(&self, _: QueueId) -> bool {
        Scheduler::is_closed(self)
    }

    fn stats(&mut self, _: QueueId, now: Time) -> Stats {
        self.advance(now);
        Scheduler::stats(self)
    }

    fn leave(&mut self, _: QueueId) {}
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
