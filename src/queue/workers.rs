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

/// Runs `worker` on this many threads. The caller is one of them, so the work gets done even if no
/// thread can be started.
pub(crate) fn on_threads(workers: usize, worker: impl Fn() + Sync) {
    thread::scope(|scope| {
        for number in 1..workers {
            let thread = thread::Builder::new().name(format!("deltafifo-worker-{number}"));
            if thread.spawn_scoped(scope, &worker).is_err() {
                break;
            }
        }
        worker();
    });
}

/// Passes what `next` returns to `work`, and runs up to `workers` of the returned futures at once.
pub(crate) async fn concurrently<W, N: Future<Output = Option<W>>, F: Future<Output = ()>>(
    workers: usize,
    next: impl Fn() -> N,
    work: impl FnMut(W) -> F,
) {
    // The stream is polled only while a worker is free, so nothing is taken that has to wait for one.
    let taken = stream::unfold(next, |next| async move {
        yield_now().await;
        Some((next().await?, next))
    });
    taken.for_each_concurrent(workers.max(1), work).await;
}

impl<S: QueueStorage<Key: Key, Work: Clone> + Send + 'static> QueueShared<S> {
    pub(crate) fn run<E: Display>(
        self: &Arc<Self>,
        workers: usize,
        handler: impl Fn(S::Work) -> Result<(), E> + Sync,
    ) {
        on_threads(workers, || {
            while let Ok(lease) = self.lease() {
                let outcome = catch(|| handler(S::Work::clone(&lease)));
                // Ending a lease may drop an object, and a panic in its `Drop` must not end the
                // worker.
                contain(|| settle(lease, outcome));
            }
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
        concurrently(workers, || self.lease_async().map(Result::ok), work).await;
    }
}

fn settle<W>(lease: Lease<W>, outcome: Result<Result<(), impl Display>, Panic>) {
    match outcome {
        Ok(result) => lease.finish(result),
        Err(panic) => lease.fail(panic),
    }
}
