//! The interfaces to the state behind a queue's lock, and to the store that feeds the queue.

use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};

use super::scheduler::Scheduler;
use super::scheduler::counters::Payload;
use crate::status::Stats;
use crate::time::Time;
use crate::wait::topic::Waitable;

/// What can be waited for on a queue.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum QueueTopic {
    /// Work to pop or lease, which goes to one waiter.
    Work,
    Synced,
    Idle,
    Closed,
}

/// The state behind a queue's lock.
pub(crate) trait QueueStorage: Waitable<Topic = QueueTopic> {
    type Key;
    type Payload: Payload;
    /// A key and its payload as the user sees them.
    type Work;

    fn work(key: Self::Key, payload: Self::Payload) -> Self::Work;
    fn key(work: &Self::Work) -> &Self::Key;

    /// Returns the scheduler, or `None` for a queue without leases.
    fn scheduler(&mut self) -> Option<&mut Scheduler<Self::Key, Self::Payload>>;
    fn close(&mut self, now: Time);
    fn stats(&mut self, now: Time) -> Stats;
}

/// A queue's link to the store that feeds it. Dropping it unsubscribes the queue.
pub(crate) trait Upstream: Send + Sync {
    fn totals(&self) -> &Arc<Totals>;

    /// If a write has reached only some of the store's queues, waits until it has reached all.
    fn finish_write(&self);
}

/// A store's running totals. They can be read without its lock, so that sampling never waits.
#[derive(Default)]
pub(crate) struct Totals {
    pub(crate) writes: Total,
    pub(crate) refusals: Total,
    pub(crate) tombstones: Total,
    /// How much of them has been published under each queue name, so that a queue that replaces
    /// another does not count them again.
    #[cfg(feature = "metrics")]
    published: crate::util::sync::OsMutex<std::collections::HashMap<Arc<str>, Arc<Published>>>,
}

/// The values that three totals had when they were last published as metrics.
#[cfg(feature = "metrics")]
#[derive(Default)]
pub(super) struct Published([AtomicU64; 3]);

#[cfg(feature = "metrics")]
impl Published {
    /// Records the totals, and returns how much each has risen.
    pub(super) fn advance(&self, mut totals: [u64; 3]) -> [u64; 3] {
        for (total, published) in totals.iter_mut().zip(&self.0) {
            *total = total.saturating_sub(published.fetch_max(*total, Ordering::Relaxed));
        }
        totals
    }
}

#[derive(Default)]
pub(crate) struct Total(AtomicU64);

impl Total {
    /// Only the holder of the store's lock increments, so a separate load and store are enough.
    #[inline]
    pub(crate) fn increment(&self) {
        self.0.store(self.get() + 1, Ordering::Relaxed);
    }

    #[inline]
    fn get(&self) -> u64 {
        self.0.load(Ordering::Relaxed)
    }
}

impl Totals {
    #[cfg(feature = "metrics")]
    pub(super) fn published(&self, queue_name: Arc<str>) -> Arc<Published> {
        Arc::clone(self.published.lock().entry(queue_name).or_default())
    }

    /// Returns a queue's stats with its store's totals filled in.
    pub(crate) fn fill(&self, queue: Stats) -> Stats {
        let Self { writes, refusals, tombstones, .. } = self;
        Stats {
            writes: writes.get(),
            refusals: refusals.get(),
            tombstones: tombstones.get(),
            ..queue
        }
    }
}
