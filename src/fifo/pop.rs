//! The methods that remove deltas from a `DeltaFifo`, one key at a time or in batches.

use std::time::Duration;

use super::DeltaFifo;
use super::pending::PendingDeltas;
use super::state::FifoState;
use crate::delta::Changes;
use crate::error::{Closed, TryError, WaitError};
use crate::queue::storage::QueueTopic;
use crate::util::hash::Key;
use crate::wait::{WaiterKind, block, suspend};

type Popped<K, T> = (K, PendingDeltas<T>);

impl<K: Key, T: Send + Sync + 'static, M> DeltaFifo<K, T, M> {
    /// Waits for the next ready key, removes its deltas from the queue, and returns them.
    ///
    /// If several consumers pop, two of them may work on the same key at once. Use leases to
    /// prevent that.
    ///
    /// # Errors
    ///
    /// Returns [`Closed`] once the queue is closed and drained.
    pub fn pop(&self) -> Result<Changes<K, T>, Closed> {
        self.pop_timeout(Duration::MAX).or(Err(Closed))
    }

    /// Like [`pop`](Self::pop), but returns at once if no key is ready.
    ///
    /// # Errors
    ///
    /// Returns [`TryError::Empty`] if no key can be popped now, or [`TryError::Closed`] if the
    /// queue is closed and drained.
    #[inline]
    pub fn try_pop(&self) -> Result<Changes<K, T>, TryError> {
        self.shared.try_take(|queue| self.one(queue)).map(present)
    }

    /// Like [`pop`](Self::pop), but waits for at most `timeout`.
    ///
    /// # Errors
    ///
    /// Returns [`WaitError::TimedOut`] if `timeout` passes first, or [`WaitError::Closed`] if the
    /// queue is closed and drained.
    pub fn pop_timeout(&self, timeout: Duration) -> Result<Changes<K, T>, WaitError> {
        self.shared.take(timeout, |queue| self.one(queue)).map(present)
    }

    /// The async version of [`pop`](Self::pop), for any runtime. Cancel-safe: a dropped future
    /// takes no deltas, and passes its wake-up on to another waiter.
    ///
    /// # Errors
    ///
    /// Returns [`Closed`] once the queue is closed and drained.
    pub async fn pop_async(&self) -> Result<Changes<K, T>, Closed> {
        self.pop_as(WaiterKind::Task).await
    }

    /// Waits like [`pop`](Self::pop), and then pops up to `max` ready keys in one step. It always
    /// returns at least one key, even if `max` is zero.
    ///
    /// To trade latency for larger batches and cheaper writes, give the queue a
    /// [`batch_pause`](crate::QueueOptions::batch_pause).
    ///
    /// # Errors
    ///
    /// Returns [`Closed`] once the queue is closed and drained.
    pub fn pop_batch(&self, max: usize) -> Result<Vec<Changes<K, T>>, Closed> {
        let take = |queue: &mut FifoState<K, T>| self.batch(queue, max);
        if !self.batch_pause.is_zero() {
            if let Ok(batch) = self.shared.try_take(take) {
                return Ok(present_all(batch));
            }
            let closed = self.shared.signal(QueueTopic::Closed);
            let _ = block(&self.shared.clock, self.batch_pause, closed);
        }
        self.shared.take(Duration::MAX, take).map(present_all).or(Err(Closed))
    }

    /// The async version of [`pop_batch`](Self::pop_batch). Cancel-safe, like
    /// [`pop_async`](Self::pop_async).
    ///
    /// # Errors
    ///
    /// Returns [`Closed`] once the queue is closed and drained.
    pub async fn pop_batch_async(&self, max: usize) -> Result<Vec<Changes<K, T>>, Closed> {
        let take = |queue: &mut FifoState<K, T>| self.batch(queue, max);
        if !self.batch_pause.is_zero() {
            if let Ok(batch) = self.shared.try_take(take) {
                return Ok(present_all(batch));
            }
            let closed = self.shared.signal(QueueTopic::Closed);
            let _ = suspend(&self.shared.clock, self.batch_pause, closed).await;
        }
        self.shared.take_async(WaiterKind::Task, take).await.map(present_all)
    }

    pub(super) async fn pop_as(&self, kind: WaiterKind) -> Result<Changes<K, T>, Closed> {
        self.shared.take_async(kind, |queue| self.one(queue)).await.map(present)
    }

    #[inline(always)]
    fn one(&self, queue: &mut FifoState<K, T>) -> Option<Popped<K, T>> {
        if let Some(popped) = queue.pass_on() {
            return Some(popped);
        }
        queue.receive_for(1);
        queue.pop(|| self.shared.clock.now())
    }

    fn batch(&self, queue: &mut FifoState<K, T>, max: usize) -> Option<Vec<Popped<K, T>>> {
        queue.receive_for(max.max(1));
        let popped = std::iter::from_fn(|| queue.pop(|| self.shared.clock.now()));
        Some(Vec::from_iter(popped.take(max.max(1)))).filter(|batch| !batch.is_empty())
    }
}

/// Converts what was popped to its public form. This may drop objects, so it runs after unlocking.
#[inline(always)]
fn present<K, T>((key, deltas): Popped<K, T>) -> Changes<K, T> {
    deltas.into_changes(key)
}

fn present_all<K, T>(batch: Vec<Popped<K, T>>) -> Vec<Changes<K, T>> {
    batch.into_iter().map(present).collect()
}
