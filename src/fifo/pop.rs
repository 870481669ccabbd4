//! The methods that remove deltas from a `DeltaFifo`, one key at a time or in batches.

use std::task::Waker;
use std::time::Duration;

use super::DeltaFifo;
use super::pending::PendingDeltas;
use crate::delta::Changes;
use crate::error::{Closed, TryError, WaitError};
use crate::util::hash::Key;
use crate::wait::{Poller, Progress, WaiterKind, block, suspend, untimed};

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
        let wait = || block(&self.shared.clock, Duration::MAX, self.one(WaiterKind::Thread));
        self.try_pop().or_else(|_| untimed(wait()))
    }

    /// Like [`pop`](Self::pop), but returns at once if no key is ready.
    ///
    /// # Errors
    ///
    /// Returns [`TryError::Empty`] if no key can be popped now, or [`TryError::Closed`] if the
    /// queue is closed and drained.
    pub fn try_pop(&self) -> Result<Changes<K, T>, TryError> {
        self.shared.try_hand_out(|queue| queue.pop(|| self.shared.clock.now())).map(present)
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
        let mut taken = self.shared.hand_out(kind, |queue| queue.pop(|| self.shared.clock.now()));
        move |waker: Option<&Waker>| taken(waker).map(|taken| taken.map(present))
    }

    fn batch(
        &self,
        kind: WaiterKind,
        max: usize,
    ) -> impl Poller<Result<Vec<Changes<K, T>>, Closed>> {
        let mut taken = self.shared.hand_out(kind, move |queue| {
            let popped = std::iter::from_fn(|| queue.pop(|| self.shared.clock.now()));
            Some(popped.take(max.max(1)).collect::<Vec<_>>()).filter(|batch| !batch.is_empty())
        });
        move |waker: Option<&Waker>| {
            taken(waker).map(|batch| Ok(batch?.into_iter().map(present).collect()))
        }
    }
}

/// Converts what was popped to its public form. This may drop objects, so it runs after unlocking.
#[inline(always)]
fn present<K, T>((key, deltas): (K, PendingDeltas<T>)) -> Changes<K, T> {
    deltas.into_changes(key)
}
