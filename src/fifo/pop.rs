//! Handing deltas over for good, one key at a time or in batches.

use std::task::Waker;
use std::time::Duration;

use super::DeltaFifo;
use crate::delta::Changes;
use crate::error::{Closed, TryError, WaitError};
use crate::fifo::state::FifoState;
use crate::util::hash::Key;
use crate::wait::topic::Topic;
use crate::wait::{Poller, block, suspend, try_once, untimed};

impl<K: Key, T, M> DeltaFifo<K, T, M> {
    /// Waits for the next key and hands its deltas over for good.
    ///
    /// Two consumers that pop may work on one key at once; leases rule that out.
    ///
    /// # Errors
    ///
    /// Once the queue is closed and drained.
    pub fn pop(&self) -> Result<Changes<K, T>, Closed> {
        untimed(block(&self.shared.monitor.clock, Duration::MAX, self.one()))
    }

    /// [`pop`](Self::pop) without waiting.
    ///
    /// # Errors
    ///
    /// If nothing can be handed out now, or ever again.
    pub fn try_pop(&self) -> Result<Changes<K, T>, TryError> {
        try_once(self.one())
    }

    /// [`pop`](Self::pop) with a time-out.
    ///
    /// # Errors
    ///
    /// If the time-out ends first, or as for `pop`.
    pub fn pop_timeout(&self, timeout: Duration) -> Result<Changes<K, T>, WaitError> {
        WaitError::flatten(block(&self.shared.monitor.clock, timeout, self.one()))
    }

    /// [`pop`](Self::pop) for a task on any runtime. Cancel-safe: a future that is dropped has
    /// taken nothing, and passes its wake-up on.
    ///
    /// # Errors
    ///
    /// As for `pop`.
    pub async fn pop_async(&self) -> Result<Changes<K, T>, Closed> {
        untimed(suspend(&self.shared.monitor.clock, Duration::MAX, self.one()).await)
    }

    /// Waits as [`pop`](Self::pop) does, then takes what is ready in one step: at least one key
    /// and, beyond that, at most `max`.
    ///
    /// # Errors
    ///
    /// As for `pop`.
    pub fn pop_batch(&self, max: usize) -> Result<Vec<Changes<K, T>>, Closed> {
        untimed(block(&self.shared.monitor.clock, Duration::MAX, self.batch(max)))
    }

    /// [`pop_batch`](Self::pop_batch) for a task. Cancel-safe, as [`pop_async`](Self::pop_async) is.
    ///
    /// # Errors
    ///
    /// As for `pop`.
    pub async fn pop_batch_async(&self, max: usize) -> Result<Vec<Changes<K, T>>, Closed> {
        untimed(suspend(&self.shared.monitor.clock, Duration::MAX, self.batch(max)).await)
    }

    #[inline]
    fn one(&self) -> impl Poller<Result<Changes<K, T>, Closed>> {
        self.take(FifoState::pop, |(key, steps)| steps.into_changes(key))
    }

    fn batch(&self, max: usize) -> impl Poller<Result<Vec<Changes<K, T>>, Closed>> {
        let take = move |queue: &mut FifoState<K, T>| {
            let batch: Vec<_> = std::iter::from_fn(|| queue.pop()).take(max.max(1)).collect();
            (!batch.is_empty()).then_some(batch)
        };
        self.take(take, |batch| {
            batch.into_iter().map(|(key, steps)| steps.into_changes(key)).collect()
        })
    }

    /// Waits for `take` to get something under the lock, and runs `present` on it afterwards.
    #[inline]
    fn take<A, B>(
        &self,
        take: impl Fn(&mut FifoState<K, T>) -> Option<A>,
        present: impl Fn(A) -> B,
    ) -> impl Poller<Result<B, Closed>> {
        let (monitor, id) = (&*self.shared.monitor, self.shared.id);
        let mut taken = monitor.poller(Topic::Work(id), move |state| {
            let Some(queue) = state.queue_mut(id) else { return Some(Err(Closed)) };
            if queue.is_timed() {
                queue.advance(monitor.clock.now());
            }
            take(queue).map(Ok).or_else(|| queue.is_finished().then_some(Err(Closed)))
        });
        move |waker: Option<&Waker>| taken(waker).map(|taken| taken.map(&present))
    }
}
