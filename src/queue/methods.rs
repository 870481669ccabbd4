//! The methods that `DeltaFifo` and `WorkQueue` have in common, written once so that they agree.

/// For a type with a field `desk`.
macro_rules! queue_methods {
    () => {
        /// Takes no new work and wakes every waiter. What is queued still drains, with backoff and
        /// delays waived, and a lease that fails from now on is parked.
        pub fn close(&self) {
            self.shared.close();
        }

        /// Whether it takes no new work.
        #[must_use]
        pub fn is_closed(&self) -> bool {
            self.shared.is_closed()
        }

        /// A snapshot of its depth and totals. O(1).
        #[must_use]
        pub fn stats(&self) -> $crate::Stats {
            self.shared.stats()
        }

        /// Waits until nothing is ready, lent or waiting for a retry. Keys that are parked, or
        /// merely delayed, do not count. `Duration::MAX` waits without end.
        ///
        /// # Errors
        ///
        /// If the time-out ends first.
        pub fn wait_idle(&self, timeout: std::time::Duration) -> Result<(), $crate::TimedOut> {
            $crate::wait::block(&self.shared.monitor.clock, timeout, self.shared.idle()).map(drop)
        }

        /// [`wait_idle`](Self::wait_idle) for a task. Cancel-safe.
        ///
        /// # Errors
        ///
        /// If the time-out ends first.
        pub async fn wait_idle_async(
            &self,
            timeout: std::time::Duration,
        ) -> Result<(), $crate::TimedOut> {
            $crate::wait::suspend(&self.shared.monitor.clock, timeout, self.shared.idle())
                .await
                .map(drop)
        }

        /// Closes the queue and waits until its consumers have finished what it holds.
        ///
        /// # Errors
        ///
        /// If the time-out ends first. The queue stays closed.
        pub fn drain(&self, timeout: std::time::Duration) -> Result<(), $crate::TimedOut> {
            self.close();
            self.wait_idle(timeout)
        }

        /// [`drain`](Self::drain) for a task. Once it has been polled the queue is closed, even if
        /// it is then cancelled.
        ///
        /// # Errors
        ///
        /// If the time-out ends first.
        pub async fn drain_async(
            &self,
            timeout: std::time::Duration,
        ) -> Result<(), $crate::TimedOut> {
            self.close();
            self.wait_idle_async(timeout).await
        }
    };
}

/// For a type with a field `desk` and a key type `K`, which lends `$work`.
macro_rules! lease_methods {
    ($work:ty) => {
        /// Waits for the next key and lends its work. See [`Lease`](crate::Lease).
        ///
        /// # Errors
        ///
        /// Once the queue is closed and nothing is queued or lent.
        pub fn lease(&self) -> Result<$crate::Lease<$work>, $crate::Closed> {
            let clock = &self.shared.monitor.clock;
            $crate::wait::untimed($crate::wait::block(
                clock,
                std::time::Duration::MAX,
                self.shared.leases(),
            ))
        }

        /// [`lease`](Self::lease) without waiting.
        ///
        /// # Errors
        ///
        /// If nothing can be handed out now, or ever again.
        pub fn try_lease(&self) -> Result<$crate::Lease<$work>, $crate::TryError> {
            $crate::wait::try_once(self.shared.leases())
        }

        /// [`lease`](Self::lease) with a time-out.
        ///
        /// # Errors
        ///
        /// If the time-out ends first, or as for `lease`.
        pub fn lease_timeout(
            &self,
            timeout: std::time::Duration,
        ) -> Result<$crate::Lease<$work>, $crate::WaitError> {
            $crate::WaitError::flatten($crate::wait::block(
                &self.shared.monitor.clock,
                timeout,
                self.shared.leases(),
            ))
        }

        /// [`lease`](Self::lease) for a task on any runtime. Cancel-safe: a future that is dropped
        /// has taken nothing, and passes its wake-up on.
        ///
        /// # Errors
        ///
        /// As for `lease`.
        pub async fn lease_async(&self) -> Result<$crate::Lease<$work>, $crate::Closed> {
            let clock = &self.shared.monitor.clock;
            $crate::wait::untimed(
                $crate::wait::suspend(clock, std::time::Duration::MAX, self.shared.leases()).await,
            )
        }

        /// Runs `handler` on `workers` threads until the queue is closed and drained. The calling
        /// thread is one of them, so there is always at least one.
        ///
        /// An error or a panic fails that lease, and the worker goes on.
        pub fn run<E: std::fmt::Display>(
            &self,
            workers: usize,
            handler: impl Fn($work) -> Result<(), E> + Sync,
        ) {
            $crate::queue::workers::run_threads(workers, || self.lease(), handler);
        }

        /// [`run`](Self::run) with up to `workers` concurrent futures, all on the calling task.
        ///
        /// To stop cleanly, close the queue and let this finish. If it is cancelled instead, the
        /// leases in hand fail and their work goes back to the queue.
        pub async fn run_async<E, F>(&self, workers: usize, handler: impl FnMut($work) -> F)
        where
            E: std::fmt::Display,
            F: Future<Output = Result<(), E>>,
        {
            $crate::queue::workers::run_futures(workers, || self.lease_async(), handler).await;
        }

        /// The parked keys, the oldest first. Each is tried again when new work arrives for it.
        #[must_use]
        pub fn parked(&self) -> Vec<$crate::Parked<$work>> {
            self.shared.parked(false)
        }

        /// Removes the parked keys and hands their work over for good, even after `close`.
        #[must_use = "the work is no longer in the queue"]
        pub fn take_parked(&self) -> Vec<$crate::Parked<$work>> {
            self.shared.parked(true)
        }

        /// Gives a parked key one more attempt. Returns whether it was parked.
        pub fn retry_parked<Q: std::hash::Hash + Eq + ?Sized>(&self, key: &Q) -> bool
        where
            K: std::borrow::Borrow<Q>,
        {
            self.shared.retry_parked(key)
        }
    };
}

pub(crate) use {lease_methods, queue_methods};
