//! Handing deltas over for good, one key at a time or in batches.

use std::task::Waker;
use std::time::Duration;

use super::DeltaFifo;
use super::state::FifoState;
use crate::delta::Changes;
use crate::error::{Closed, TryError, WaitError};
use crate::queue::storage::QueueTopic;
use crate::util::hash::Key;
use crate::util::sync::linger;
use crate::wait::topic::{Readiness, Waitable};
use crate::wait::{Poller, Progress, WaiterKind, block, suspend, try_once, untimed};

impl<K: Key, T, M> DeltaFifo<K, T, M> {
    /// Waits for the next key and hands its deltas over for good.
    ///
    /// Two consumers that pop may work on one key at once; leases rule that out.
    ///
    /// # Errors
    ///
    /// Once the queue is closed and drained.
    pub fn pop(&self) -> Result<Changes<K, T>, Closed> {
        untimed(block(&self.shared.clock, Duration::MAX, self.one(WaiterKind::Thread)))
    }

    /// [`pop`](Self::pop) without waiting.
    ///
    /// # Errors
    ///
    /// If nothing can be handed out now, or ever again.
    pub fn try_pop(&self) -> Result<Changes<K, T>, TryError> {
        try_once(self.one(WaiterKind::Thread))
    }

    /// [`pop`](Self::pop) with a time-out.
    ///
    /// # Errors
    ///
    /// If the time-out ends first, or as for `pop`.
    pub fn pop_timeout(&self, timeout: Duration) -> Result<Changes<K, T>, WaitError> {
        WaitError::flatten(block(&self.shared.clock, timeout, self.one(WaiterKind::Thread)))
    }

    /// [`pop`](Self::pop) for a task on any runtime. Cancel-safe: a future that is dropped has
    /// taken nothing, and passes its wake-up on.
    ///
    /// # Errors
    ///
    /// As for `pop`.
    pub async fn pop_async(&self) -> Result<Changes<K, T>, Closed> {
        self.pop_as(WaiterKind::Task).await
    }

    /// Waits as [`pop`](Self::pop) does, then takes what is ready in one step: at least one key
    /// and, beyond that, at most `max`.
    ///
    /// If nothing is ready, it lets about 100 µs pass before it looks again. So under load the
    /// batches grow and no writer has to wake this thread. `pop` has no such pause.
    ///
    /// # Errors
    ///
    /// As for `pop`.
    pub fn pop_batch(&self, max: usize) -> Result<Vec<Changes<K, T>>, Closed> {
        let mut batch = self.batch(WaiterKind::Thread, max);
        if let Progress::Done(result) = batch(None) {
            return result;
        }
        linger();
        untimed(block(&self.shared.clock, Duration::MAX, batch))
    }

    /// [`pop_batch`](Self::pop_batch) for a task. Cancel-safe, as [`pop_async`](Self::pop_async) is.
    ///
    /// # Errors
    ///
    /// As for `pop`.
    pub async fn pop_batch_async(&self, max: usize) -> Result<Vec<Changes<K, T>>, Closed> {
        untimed(suspend(&self.shared.clock, Duration::MAX, self.batch(WaiterKind::Task, max)).await)
    }

    pub(super) async fn pop_as(&self, kind: WaiterKind) -> Result<Changes<K, T>, Closed> {
        untimed(suspend(&self.shared.clock, Duration::MAX, self.one(kind)).await)
    }

    #[inline]
    fn one(&self, kind: WaiterKind) -> impl Poller<Result<Changes<K, T>, Closed>> {
        self.take(kind, FifoState::pop, |(key, deltas)| deltas.into_changes(key))
    }

    fn batch(
        &self,
        kind: WaiterKind,
        max: usize,
    ) -> impl Poller<Result<Vec<Changes<K, T>>, Closed>> {
        let take = move |queue: &mut FifoState<K, T>| {
            let batch: Vec<_> = std::iter::from_fn(|| queue.pop()).take(max.max(1)).collect();
            (!batch.is_empty()).then_some(batch)
        };
        self.take(kind, take, |batch| {
            batch.into_iter().map(|(key, deltas)| deltas.into_changes(key)).collect()
        })
    }

    /// Waits for `take` to get something under the lock, and runs `present` on it afterwards.
    #[inline]
    fn take<A, B>(
        &self,
        kind: WaiterKind,
        take: impl Fn(&mut FifoState<K, T>) -> Option<A>,
        present: impl Fn(A) -> B,
    ) -> impl Poller<Result<B, Closed>> {
        let mut taken = self.shared.monitor().poller(QueueTopic::Work, kind, move |queue| {
            if queue.is_timed() {
                queue.advance(self.shared.clock.now());
            }
            take(queue).map(Ok).or_else(|| {
                (queue.readiness(QueueTopic::Work) == Readiness::Closed).then_some(Err(Closed))
            })
        });
        move |waker: Option<&Waker>| taken(waker).map(|taken| taken.map(&present))
    }
}
