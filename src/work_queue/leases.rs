//! Lending keys to workers, and the keys that were parked.

use std::borrow::Borrow;
use std::fmt;
use std::hash::Hash;
use std::time::Duration;

use super::WorkQueue;
use crate::error::{Closed, TryError, WaitError};
use crate::queue::lease::Lease;
use crate::status::Parked;
use crate::util::hash::Key;

impl<K: Key> WorkQueue<K> {
    /// Waits for the next key and lends its work. See [`Lease`].
    ///
    /// # Errors
    ///
    /// Once the queue is closed and nothing is queued or lent.
    pub fn lease(&self) -> Result<Lease<K>, Closed> {
        self.shared.lease()
    }

    /// [`lease`](Self::lease) without waiting.
    ///
    /// # Errors
    ///
    /// If nothing can be handed out now, or ever again.
    pub fn try_lease(&self) -> Result<Lease<K>, TryError> {
        self.shared.try_lease()
    }

    /// [`lease`](Self::lease) with a time-out.
    ///
    /// # Errors
    ///
    /// If the time-out ends first, or as for `lease`.
    pub fn lease_timeout(&self, timeout: Duration) -> Result<Lease<K>, WaitError> {
        self.shared.lease_timeout(timeout)
    }

    /// [`lease`](Self::lease) for a task on any runtime. Cancel-safe: a future that is dropped
    /// has taken nothing, and passes its wake-up on.
    ///
    /// # Errors
    ///
    /// As for `lease`.
    pub async fn lease_async(&self) -> Result<Lease<K>, Closed> {
        self.shared.lease_async().await
    }

    /// Runs `handler` on `workers` threads until the queue is closed and drained. The calling
    /// thread is one of them, so there is always at least one.
    ///
    /// An error or a panic fails that lease, and the worker goes on.
    pub fn run<E: fmt::Display>(
        &self,
        workers: usize,
        handler: impl Fn(K) -> Result<(), E> + Sync,
    ) {
        self.shared.run(workers, handler);
    }

    /// [`run`](Self::run) with up to `workers` concurrent futures, all on the calling task.
    ///
    /// To stop cleanly, close the queue and let this finish. If it is cancelled instead, the
    /// leases in hand fail and their work goes back to the queue.
    pub async fn run_async<E, F>(&self, workers: usize, handler: impl FnMut(K) -> F)
    where
        E: fmt::Display,
        F: Future<Output = Result<(), E>>,
    {
        self.shared.run_async(workers, handler).await;
    }

    /// The parked keys, the oldest first. Each is tried again when new work arrives for it.
    #[must_use]
    pub fn parked(&self) -> Vec<Parked<K>> {
        self.shared.parked()
    }

    /// Removes the parked keys and hands their work over for good, even after `close`.
    #[must_use = "the work is no longer in the queue"]
    pub fn take_parked(&self) -> Vec<Parked<K>> {
        self.shared.take_parked()
    }

    /// Gives a parked key one more attempt. Returns whether it was parked.
    pub fn retry_parked<Q: Hash + Eq + ?Sized>(&self, key: &Q) -> bool
    where
        K: Borrow<Q>,
    {
        self.shared.retry_parked(key)
    }
}
