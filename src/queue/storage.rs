//! What a desk needs of the state in which its queue lives, and a store's answer to that.

use crate::delta::Changes;
use crate::fifo::pending::PendingDeltas;
use crate::fifo::state::FifoState;
use crate::queue::scheduler::Scheduler;
use crate::queue::scheduler::counters::Payload;
use crate::status::Stats;
use crate::store::state::StoreState;
use crate::time::Time;
use crate::wait::topic::{QueueId, Waitable};

/// The state behind a lock in which a queue lives.
pub(crate) trait QueueStorage: Waitable {
    type Key;
    type Payload: Payload;
    /// A key and its load as the user sees them.
    type Work;
    /// What is left of a queue that has gone.
    type Remains;

    fn work(key: Self::Key, payload: Self::Payload) -> Self::Work;
    fn key(work: &Self::Work) -> &Self::Key;

    /// `None` for a queue without leases.
    fn scheduler(&mut self, id: QueueId) -> Option<&mut Scheduler<Self::Key, Self::Payload>>;
    fn close(&mut self, id: QueueId, now: Time);
    fn is_closed(&self, id: QueueId) -> bool;
    fn stats(&mut self, id: QueueId, now: Time) -> Stats;
    /// Removes the queue, and returns what is to be dropped after unlocking.
    fn leave(&mut self, id: QueueId) -> Self::Remains;
}

impl<K, T> QueueStorage for StoreState<K, T> {
    type Key = K;
    type Payload = PendingDeltas<T>;
    type Work = Changes<K, T>;
    type Remains = Option<FifoState<K, T>>;

    fn work(key: K, steps: PendingDeltas<T>) -> Changes<K, T> {
        steps.into_changes(key)
    }

    fn key(changes: &Changes<K, T>) -> &K {
        changes.key()
    }

    fn scheduler(&mut self, id: QueueId) -> Option<&mut Scheduler<K, PendingDeltas<T>>> {
        self.queue_mut(id)?.scheduler()
    }

    fn close(&mut self, id: QueueId, now: Time) {
        if let Some(queue) = self.queue_mut(id) {
            queue.close(now);
        }
    }

    fn is_closed(&self, id: QueueId) -> bool {
        self.queue(id).is_none_or(FifoState::is_closed)
    }

    fn stats(&mut self, id: QueueId, now: Time) -> Stats {
        self.stats(Some(id), now)
    }

    fn leave(&mut self, id: QueueId) -> Self::Remains {
        self.unsubscribe(id)
    }
}
