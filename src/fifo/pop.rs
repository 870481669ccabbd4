//! The methods that remove deltas from a `DeltaFifo`, one key at a time or in batches.

use std::task::Waker;
use std::time::Duration;

use super::DeltaFifo;
use super::state::FifoState;
use crate::delta::Changes;
use crate::error::{Closed, TryError, WaitError};
use crate::util::hash::Key;
use crate::wait::{Poller, Progress, WaiterKind, block, suspend, try_once, untimed};

impl<K: Key, T, M> DeltaFifo<K, T, M> {
    /// Waits for the next ready key, removes its deltas from the queue, and returns them.
    ///
    /// If several consumers pop, two of them may work on the same key at once. Use leases to
    /// prevent that.
    ///
    /// # Errors
    ///
    /// Returns [`Closed`] once the queue is closed and drained.
    pub fn pop(&self) -> Result<Changes<K, T>, Closed> {
        untimed(block(&self.shared.clock, Duration::MAX, self.one(WaiterKind::Thread)))
    }

    /// Like [`pop`](Self::pop), but returns at once if no key is ready.
    ///
    /// # Errors
    ///
    /// Returns [`TryError::Empty`] if no key can be popped now, or [`TryError::Closed`] if the
    /// queue is closed and drained.
    pub fn try_pop(&self) -> Result<Changes<K, T>, TryError> {
        try_once(self.one(WaiterKind::Thread))
    }

    /// Like [`pop`](Self::pop), but waits for at most `timeout`.
    ///
    /// # Errors
    ///
    /// Returns [`WaitError::TimedOut`] if `timeout` passes first, or [`WaitError::Closed`] if the
    /// queue is closed and drained.
    pub fn pop_timeout(&self, timeout: Duration) -> Result<Changes<K, T>, WaitError> {
        WaitError::flatten(block(&self.shared.clock, timeout, self.one(WaiterKind::Thread)))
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
        let mut batch = self.batch(WaiterKind::Thread, max);
        if !self.batch_pause.is_zero() {
            if let Progress::Done(result) = batch(None) {
                return result;
            }
            let _ = block(&self.shared.clock, self.batch_pause, self.shared.closed());
        }
        untimed(block(&self.shared.clock, Duration::MAX, batch))
    }

    /// The async version of [`pop_batch`](Self::pop_batch). Cancel-safe, like
    /// [`pop_async`](Self::pop_async).
    ///
    /// # Errors
    ///
    /// Returns [`Closed`] once the queue is closed and drained.
    pub async fn pop_batch_async(&self, max: usize) -> Result<Vec<Changes<K, T>>, Closed> {
        let mut batch = self.batch(WaiterKind::Task, max);
        if !self.batch_pause.is_zero() {
            if let Progress::Done(result) = batch(None) {
                return result;
            }
            let _ = suspend(&self.shared.clock, self.batch_pause, self.shared.closed()).await;
        }
        untimed(suspend(&self.shared.clock, Duration::MAX, batch).await)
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

    /// Waits until `take` returns a value under the lock, and passes it to `present` after
    /// unlocking.
    #[inline]
    fn take<A, B>(
        &self,
        kind: WaiterKind,
        take: impl Fn(&mut FifoState<K, T>) -> Option<A>,
        present: impl Fn(A) -> B,
    ) -> impl Poller<Result<B, Closed>> {
        let mut taken = self.shared.hand_out(kind, move |queue| {
            if queue.is_timed() {
                queue.advance(self.shared.clock.now());
            }
            take(queue)
        });
        move |waker: Option<&Waker>| taken(waker).map(|taken| taken.map(&present))
    }
}
