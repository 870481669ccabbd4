//! The methods of a work queue that lease keys to workers and manage parked keys.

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
    /// Waits for the next ready key and returns a [`Lease`] on it.
    ///
    /// # Errors
    ///
    /// Returns [`Closed`] once the queue is closed and no key is queued or leased.
    pub fn lease(&self) -> Result<Lease<K>, Closed> {
        self.shared.lease()
    }

    /// Like [`lease`](Self::lease), but returns at once if no key is ready.
    ///
    /// # Errors
    ///
    /// Returns [`TryError::Empty`] if no key can be leased now, or [`TryError::Closed`] if the
    /// queue is closed and drained.
    pub fn try_lease(&self) -> Result<Lease<K>, TryError> {
        self.shared.try_lease()
    }

    /// Like [`lease`](Self::lease), but waits for at most `timeout`.
    ///
    /// # Errors
    ///
    /// Returns [`WaitError::TimedOut`] if `timeout` passes first, or [`WaitError::Closed`] if the
    /// queue is closed and drained.
    pub fn lease_timeout(&self, timeout: Duration) -> Result<Lease<K>, WaitError> {
        self.shared.lease_timeout(timeout)
    }

    /// The async version of [`lease`](Self::lease), for any runtime. Cancel-safe: a dropped future
    /// takes no key, and passes its wake-up on to another waiter.
    ///
    /// # Errors
    ///
    /// Returns [`Closed`] once the queue is closed and no key is queued or leased.
    pub async fn lease_async(&self) -> Result<Lease<K>, Closed> {
        self.shared.lease_async().await
    }

    /// Runs `handler` on `workers` threads until the queue is closed and drained. The calling
    /// thread is one of the workers, so there is always at least one.
    ///
    /// If `handler` returns an error or panics, that lease fails and the worker continues.
    pub fn run<E: fmt::Display>(
        &self,
        workers: usize,
        handler: impl Fn(K) -> Result<(), E> + Sync,
    ) {
        self.shared.run(workers, handler);
    }

    /// Like [`run`](Self::run), but runs up to `workers` futures concurrently on the calling task.
    ///
    /// To stop cleanly, close the queue and let this future finish. If the future is dropped
    /// instead, its current leases fail and their keys return to the queue.
    pub async fn run_async<E, F>(&self, workers: usize, handler: impl FnMut(K) -> F)
    where
        E: fmt::Display,
        F: Future<Output = Result<(), E>>,
    {
        self.shared.run_async(workers, handler).await;
    }

    /// Returns the parked keys, oldest first. A parked key is retried when it is added again.
    #[must_use]
    pub fn parked(&self) -> Vec<Parked<K>> {
        self.shared.parked()
    }

    /// Removes the parked keys from the queue and returns them. This also works after `close`.
    #[must_use = "the work is no longer in the queue"]
    pub fn take_parked(&self) -> Vec<Parked<K>> {
        self.shared.take_parked()
    }

    /// Gives a parked key one more attempt. Returns `false` if the key was not parked.
    pub fn retry_parked<Q: Hash + Eq + ?Sized>(&self, key: &Q) -> bool
    where
        K: Borrow<Q>,
    {
        self.shared.retry_parked(key)
    }
}
