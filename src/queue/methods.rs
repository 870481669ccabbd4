//! The public methods that `DeltaFifo` and `WorkQueue` have in common.
//!
//! Each type has a field `shared`, and the methods `close` and `idle`.

/// The methods of any queue.
macro_rules! queue_methods {
    () => {
        /// Returns `true` if the queue is closed to new work.
        #[must_use]
        pub fn is_closed(&self) -> bool {
            self.shared.is_ready(QueueTopic::Closed)
        }

        /// Returns the queue's current depth and running totals.
        #[must_use]
        pub fn stats(&self) -> $crate::Stats {
            self.shared.stats()
        }

        /// Waits until no key is ready, leased, being debounced or waiting for a retry. It does not
        /// wait for keys that are parked or were added with a delay. Pass `Duration::MAX` for no
        /// time-out.
        ///
        /// # Errors
        ///
        /// Returns [`TimedOut`] if `timeout` passes first.
        pub fn wait_idle(&self, timeout: Duration) -> Result<(), TimedOut> {
            $crate::wait::block(&self.shared.clock, timeout, self.idle()).map(drop)
        }

        /// The async version of [`wait_idle`](Self::wait_idle). Cancel-safe.
        ///
        /// # Errors
        ///
        /// Returns [`TimedOut`] if `timeout` passes first.
        pub async fn wait_idle_async(&self, timeout: Duration) -> Result<(), TimedOut> {
            $crate::wait::suspend(&self.shared.clock, timeout, self.idle()).await.map(drop)
        }

        /// Closes the queue, and waits until its consumers have finished the remaining work.
        ///
        /// # Errors
        ///
        /// Returns [`TimedOut`] if `timeout` passes first. The queue stays closed.
        pub fn drain(&self, timeout: Duration) -> Result<(), TimedOut> {
            self.close();
            self.wait_idle(timeout)
        }

        /// The async version of [`drain`](Self::drain). The first poll closes the queue, which stays
        /// closed even if the future is then dropped.
        ///
        /// # Errors
        ///
        /// Returns [`TimedOut`] if `timeout` passes first.
        pub async fn drain_async(&self, timeout: Duration) -> Result<(), TimedOut> {
            self.close();
            self.wait_idle_async(timeout).await
        }
    };
}

/// The methods of a queue that leases `$work` to its workers, and that holds a `$storage`.
macro_rules! lease_methods {
    ($work:ty, $storage:ty) => {
        /// Waits for the next ready key, and returns a [`Lease`] on its work.
        ///
        /// # Errors
        ///
        /// Returns [`Closed`] once the queue is closed and no key is queued or leased.
        #[inline]
        pub fn lease(&self) -> Result<Lease<$work>, Closed> {
            self.lease_timeout(Duration::MAX).or(Err(Closed))
        }

        /// Like [`lease`](Self::lease), but returns at once if no key is ready.
        ///
        /// # Errors
        ///
        /// Returns [`TryError::Empty`] if no key can be leased now, or [`TryError::Closed`] if the
        /// queue is closed and drained.
        pub fn try_lease(&self) -> Result<Lease<$work>, TryError> {
            Ok(self.shared.lease_of(self.shared.try_take(|queue| self.shared.lend(queue))?))
        }

        /// Like [`lease`](Self::lease), but waits for at most `timeout`.
        ///
        /// # Errors
        ///
        /// Returns [`WaitError::TimedOut`] if `timeout` passes first, or [`WaitError::Closed`] if the
        /// queue is closed and drained.
        #[inline]
        pub fn lease_timeout(&self, timeout: Duration) -> Result<Lease<$work>, WaitError> {
            Ok(self.shared.lease_of(self.shared.take(timeout, |queue| self.shared.lend(queue))?))
        }

        /// The async version of [`lease`](Self::lease), for any runtime. Cancel-safe: a dropped future
        /// takes no key, and passes its wake-up on to another waiter.
        ///
        /// # Errors
        ///
        /// Returns [`Closed`] once the queue is closed and no key is queued or leased.
        pub async fn lease_async(&self) -> Result<Lease<$work>, Closed> {
            let leased = self.shared.take_async(WaiterKind::Task, |queue| self.shared.lend(queue));
            Ok(self.shared.lease_of(leased.await?))
        }

        /// Runs `handler` on `workers` threads until the queue is closed and drained. The calling
        /// thread is one of the workers, so there is always at least one.
        ///
        /// If `handler` returns an error or panics, that lease fails and the worker continues.
        pub fn run<E: fmt::Display>(
            &self,
            workers: usize,
            handler: impl Fn($work) -> Result<(), E> + Sync,
        ) {
            workers::on_threads(workers, || {
                while let Ok(lease) = self.lease() {
                    workers::handle(lease, &handler);
                }
            });
        }

        /// Like [`run`](Self::run), but runs up to `workers` futures concurrently on the calling task.
        ///
        /// To stop cleanly, close the queue and let this future finish. If the future is dropped
        /// instead, its current leases fail and their work returns to the queue.
        pub async fn run_async<E, F>(&self, workers: usize, mut handler: impl FnMut($work) -> F)
        where
            E: fmt::Display,
            F: Future<Output = Result<(), E>>,
        {
            let handle = |lease| workers::handle_async(lease, &mut handler);
            workers::concurrently(workers, || async { self.lease_async().await.ok() }, handle)
                .await;
        }

        /// Returns the parked keys with their work, oldest first. A parked key is retried when new
        /// work arrives for it.
        #[must_use]
        pub fn parked(&self) -> Vec<Parked<$work>> {
            let parked = self.shared.schedule(|scheduler| scheduler.parked());
            parked.into_iter().flatten().map(<$storage>::present).collect()
        }

        /// Removes the parked keys from the queue and returns them with their work. This also works
        /// after `close`.
        #[must_use = "the work is no longer in the queue"]
        pub fn take_parked(&self) -> Vec<Parked<$work>> {
            let parked = self.shared.schedule(|scheduler| scheduler.take_parked());
            parked.into_iter().flatten().map(<$storage>::present).collect()
        }

        /// Gives a parked key one more attempt. Returns `false` if the key was not parked.
        pub fn retry_parked<Q: std::hash::Hash + Eq + ?Sized>(&self, key: &Q) -> bool
        where
            K: std::borrow::Borrow<Q>,
        {
            let key = self.shared.hasher.hash(key);
            self.shared.schedule(|scheduler| scheduler.retry_parked(key)) == Some(true)
        }
    };
}

pub(crate) use {lease_methods, queue_methods};
