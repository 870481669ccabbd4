//! The interface to the state behind a queue's lock, and the totals of the store that feeds it.

use std::sync::atomic::{AtomicU64, Ordering};

use super::scheduler::Scheduler;
use super::scheduler::counters::Payload;
use crate::status::{Parked, Stats};
use crate::time::Time;
use crate::util::hash::Key;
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
pub(crate) trait QueueStorage: Waitable<Topic = QueueTopic> + Send + 'static {
    type Key: Key;
    type Payload: Payload;
    /// A key and its payload as the user sees them.
    type Work: Clone;

    fn work(key: Self::Key, payload: Self::Payload) -> Self::Work;
    fn key(work: &Self::Work) -> &Self::Key;

    fn present(parked: Parked<(Self::Key, Self::Payload)>) -> Parked<Self::Work> {
        let Parked { work: (key, payload), attempts, error } = parked;
        Parked { work: Self::work(key, payload), attempts, error }
    }

    /// Takes in what writers have left for the queue. Call it first in a critical section.
    fn receive(&mut self) {}
    /// Returns the scheduler, or `None` for a queue without leases.
    fn scheduler(&mut self) -> Option<&mut Scheduler<Self::Key, Self::Payload>>;
    fn close(&mut self, now: Time);
    fn stats(&mut self, now: Time) -> Stats;
    /// Returns how many times anything was added to the queue.
    fn adds(&self) -> u64;
}

/// A store's running totals. They can be read without its lock, so that sampling never waits.
#[derive(Default)]
pub(crate) struct Totals {
    pub(crate) writes: Total,
    pub(crate) refusals: Total,
    pub(crate) tombstones: Total,
    /// How many objects were deleted or replaced, other than with their partition.
    pub(crate) departures: Total,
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
    pub(crate) fn get(&self) -> u64 {
        self.0.load(Ordering::Relaxed)
    }
}

impl Totals {
    /// Returns a queue's stats with its store's totals filled in.
    pub(crate) fn fill(&self, queue: Stats) -> Stats {
        let (writes, refusals) = (self.writes.get(), self.refusals.get());
        Stats { writes, refusals, tombstones: self.tombstones.get(), ..queue }
    }
}
