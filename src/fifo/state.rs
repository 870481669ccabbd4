//! The state behind a delta queue's lock, in any mode, and how it receives a store's commits.

use std::borrow::Cow;

use super::ordered::OrderedQueue;
use super::pending::PendingDeltas;
use crate::delta::Changes;
use crate::queue::options::{Mode, Policy, Priority};
use crate::queue::scheduler::{Scheduler, Trigger};
use crate::queue::storage::{QueueStorage, QueueTopic};
use crate::status::Stats;
use crate::store::{Change, Commit, Outbox, STEP, Subscriber};
use crate::time::Time;
use crate::util::deferred_drops::DeferredDrops;
use crate::util::hash::Key;
use crate::wait::topic::{Readiness, Waitable, WakePolicy};
use crate::wait::{Monitor, Unlock};

pub(crate) enum FifoState<K, T> {
    Keyed(Box<Scheduler<K, PendingDeltas<T>>>),
    Ordered(Box<OrderedQueue<K, T>>),
}

impl<K, T> FifoState<K, T> {
    /// Creates the state of a keyed queue, or of an ordered queue if `mode` is `None`.
    pub(super) fn new(mode: Option<Mode>, policy: Policy, rng: fastrand::Rng) -> Self {
        let limit = match mode {
            None => return Self::Ordered(Box::new(OrderedQueue::new(policy.rate))),
            Some(Mode::History) => usize::MAX,
            Some(Mode::BoundedHistory(limit)) => limit,
            Some(Mode::Coalesce) => 0,
        };
        Self::Keyed(Box::new(Scheduler::new(limit, policy, rng)))
    }

    #[inline]
    fn is_timed(&self) -> bool {
        match self {
            Self::Keyed(scheduler) => scheduler.is_timed(),
            Self::Ordered(queue) => queue.is_timed(),
        }
    }

    #[inline]
    fn advance(&mut self, now: Time) {
        match self {
            Self::Keyed(scheduler) => scheduler.advance(now),
            Self::Ordered(queue) => queue.advance(now),
        }
    }

    #[inline(always)]
    pub(super) fn pop(&mut self, now: impl FnOnce() -> Time) -> Option<(K, PendingDeltas<T>)> {
        if self.is_timed() {
            self.advance(now());
        }
        match self {
            Self::Keyed(scheduler) => scheduler.pop(),
            Self::Ordered(queue) => queue.pop(),
        }
    }

    #[inline]
    fn end_initial_list(&mut self) {
        match self {
            Self::Keyed(scheduler) => scheduler.end_initial_list(),
            Self::Ordered(queue) => queue.end_initial_list(),
        }
    }

    #[inline]
    fn is_closed(&self) -> bool {
        match self {
            Self::Keyed(scheduler) => scheduler.is_closed(),
            Self::Ordered(queue) => queue.is_closed(),
        }
    }
}

impl<K: Key, T> FifoState<K, T> {
    #[inline]
    fn receive(&mut self, out: &mut Outbox<K, T>, now: Time) {
        if self.is_closed() {
            return;
        }
        self.advance(now);
        out.for_each_commit(
            #[inline(always)]
            |commit, drops| self.add(commit, drops),
        );
        if out.status.synced {
            self.end_initial_list();
        }
        if out.status.closed {
            self.close(now);
        }
    }

    #[inline(always)]
    fn add(&mut self, commit: Cow<'_, Commit<K, T>>, drops: &mut DeferredDrops<T>) {
        let (key, change) = match commit {
            Cow::Borrowed(commit) => (Cow::Borrowed(&commit.key), commit.change.clone()),
            Cow::Owned(commit) => (Cow::Owned(commit.key), commit.change),
        };
        let is_sync = matches!(change, Change::Synced(_));
        match self {
            Self::Keyed(scheduler) if !(is_sync && scheduler.has_pending((*key).as_ref())) => {
                let trigger = if is_sync { Trigger::Resync } else { Trigger::Change };
                scheduler.add(key, PendingDeltas::new(change), trigger, Priority::Normal, drops);
            }
            Self::Keyed(_) => change.defer_drop(drops),
            Self::Ordered(queue) => {
                if is_sync && queue.has_pending((*key).as_ref()) {
                    change.defer_drop(drops);
                } else {
                    queue.add(key.into_owned(), PendingDeltas::new(change));
                }
            }
        }
    }
}

impl<K: Key, T: Send + Sync> Subscriber<K, T> for Monitor<FifoState<K, T>> {
    /// Unlocks the store first, because the queue may allocate, which can block for milliseconds.
    fn receive(&self, out: &mut Outbox<K, T>, now: Time, unlock_store: &mut dyn FnMut()) {
        let mut queue = self.lock();
        unlock_store();
        queue.receive(out, now);
        queue.unlock(Unlock::Fast, &mut out.woken);
    }

    fn stats(&self, now: Time) -> Stats {
        self.write(|queue| queue.stats(now))
    }

    fn prepare_resync(&self) -> usize {
        self.write(|queue| match queue {
            FifoState::Keyed(_) => 0,
            FifoState::Ordered(queue) => queue.index_entries(STEP),
        })
    }

    fn retry_parked(&self, limit: usize, now: Time) {
        self.write(|queue| {
            if let Some(scheduler) = queue.scheduler().filter(|scheduler| !scheduler.is_closed()) {
                scheduler.advance(now);
                let _ = (0..limit).all(|_| scheduler.retry_oldest_parked());
            }
        });
    }
}

impl<K, T> Waitable for FifoState<K, T> {
    type Topic = QueueTopic;

    #[inline]
    fn readiness(&self, topic: QueueTopic) -> Readiness {
        match self {
            Self::Keyed(scheduler) => scheduler.readiness(topic),
            Self::Ordered(queue) => queue.readiness(topic),
        }
    }

    fn wake_policy(&self, topic: QueueTopic) -> WakePolicy {
        match self {
            Self::Keyed(scheduler) => scheduler.wake_policy(topic),
            Self::Ordered(queue) => queue.wake_policy(topic),
        }
    }
}

impl<K, T> QueueStorage for FifoState<K, T> {
    type Key = K;
    type Payload = PendingDeltas<T>;
    type Work = Changes<K, T>;

    #[inline]
    fn work(key: K, deltas: PendingDeltas<T>) -> Changes<K, T> {
        deltas.into_changes(key)
    }

    fn key(changes: &Changes<K, T>) -> &K {
        changes.key()
    }

    #[inline]
    fn scheduler(&mut self) -> Option<&mut Scheduler<K, PendingDeltas<T>>> {
        match self {
            Self::Keyed(scheduler) => Some(scheduler),
            Self::Ordered(_) => None,
        }
    }

    fn close(&mut self, now: Time) {
        match self {
            Self::Keyed(scheduler) => scheduler.close(now),
            Self::Ordered(queue) => queue.close(),
        }
    }

    fn stats(&mut self, now: Time) -> Stats {
        self.advance(now);
        match self {
            Self::Keyed(scheduler) => scheduler.stats(),
            Self::Ordered(queue) => queue.stats(),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::QueueOptions;

    #[test]
    fn a_queue_with_no_rate_limit_or_delay_spares_the_clock() {
        for mode in [None, Some(Mode::History)] {
            let (policy, rng) = (QueueOptions::new().policy, fastrand::Rng::new());
            assert!(!FifoState::<u8, ()>::new(mode, policy, rng).is_timed());
        }
    }
}
