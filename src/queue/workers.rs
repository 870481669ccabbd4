//! The worker loops: N threads, or N concurrent futures.

use std::fmt::Display;
use std::panic::AssertUnwindSafe;
use std::sync::Arc;
use std::thread;

use futures_util::{FutureExt, StreamExt, stream};

use super::lease::Lease;
use super::shared::QueueShared;
use super::storage::QueueStorage;
use crate::util::hash::Key;
use crate::util::unwind::{Panic, catch, contain};
use crate::wait::yield_now;

impl<S: QueueStorage<Key: Key, Work: Clone> + Send + 'static> QueueShared<S> {
    /// Passes each lease to `work`, on `workers` threads, until the queue is finished.
    pub(crate) fn for_each_on_threads(
        self: &Arc<Self>,
        workers: usize,
        work: impl Fn(Lease<S::Work>) + Sync,
    ) {
        let worker = || {
            while let Ok(lease) = self.lease() {
                // Ending a lease may drop an object, and a panic in its `Drop` must not end the
                // worker.
                contain(|| work(lease));
            }
        };
        // The caller is a worker too, so the work gets done even if no thread can be started.
        thread::scope(|scope| {
            for number in 1..workers {
                let thread = thread::Builder::new().name(format!("deltafifo-worker-{number}"));
                if thread.spawn_scoped(scope, worker).is_err() {
                    break;
                }
            }
            worker();
        });
    }

    /// Passes each lease to `work`, and runs up to `workers` of the returned futures at once.
    pub(crate) async fn for_each_concurrently<F: Future<Output = ()>>(
        self: &Arc<Self>,
        workers: usize,
        work: impl FnMut(Lease<S::Work>) -> F,
    ) {
        // The stream is polled only while a worker is free, so a lease never waits for a worker.
        let leases = stream::unfold((), |()| async {
            yield_now().await;
            Some((self.lease_async().await.ok()?, ()))
        });
        leases.for_each_concurrent(workers.max(1), work).await;
    }

    pub(crate) fn run<E: Display>(
        self: &Arc<Self>,
        workers: usize,
        handler: impl Fn(S::Work) -> Result<(), E> + Sync,
    ) {
        self.for_each_on_threads(workers, |lease| {
            let outcome = catch(|| handler(S::Work::clone(&lease)));
            settle(lease, outcome);
        });
    }

    pub(crate) async fn run_async<E: Display, F: Future<Output = Result<(), E>>>(
        self: &Arc<Self>,
        workers: usize,
        mut handler: impl FnMut(S::Work) -> F,
    ) {
        let work = |lease: Lease<S::Work>| {
            let started = catch(|| handler(S::Work::clone(&lease)));
            async move {
                let outcome = match started {
                    Ok(future) => {
                        AssertUnwindSafe(future).catch_unwind().await.map_err(Panic::from)
                    }
                    Err(panic) => Err(panic),
                };
                contain(|| settle(lease, outcome));
            }
        };
        self.for_each_concurrently(workers, work).await;
    }
}

fn settle<W>(lease: Lease<W>, outcome: Result<Result<(), impl Display>, Panic>) {
    match outcome {
        Ok(result) => lease.finish(result),
        Err(panic) => lease.fail(panic),
    }
}
