//! The worker loops: N threads, or N concurrent futures.

use std::fmt::Display;
use std::panic::AssertUnwindSafe;
use std::thread;

use futures_util::{FutureExt, StreamExt, stream};

use crate::error::Closed;
use crate::queue::lease::Lease;
use crate::util::unwind::{Panic, catch, contain};
use crate::wait::yield_now;

pub(crate) fn run_threads<W: Clone, E: Display>(
    workers: usize,
    lease: impl Fn() -> Result<Lease<W>, Closed> + Sync,
    handler: impl Fn(W) -> Result<(), E> + Sync,
) {
    let work = || {
        while let Ok(lease) = lease() {
            let outcome = catch(|| handler(W::clone(&lease)));
            settle(lease, outcome);
        }
    };
    // The caller is a worker too, so the work gets done even if no thread can be started.
    thread::scope(|scope| {
        for number in 1..workers {
            let thread = thread::Builder::new().name(format!("deltafifo-worker-{number}"));
            if thread.spawn_scoped(scope, work).is_err() {
                break;
            }
        }
        work();
    });
}

pub(crate) async fn run_futures<W: Clone, E: Display, L, F>(
    workers: usize,
    lease: impl Fn() -> L,
    mut handler: impl FnMut(W) -> F,
) where
    L: Future<Output = Result<Lease<W>, Closed>>,
    F: Future<Output = Result<(), E>>,
{
    // The stream is polled only while a worker is free, so no lease waits for one.
    let leases = stream::unfold(lease, |lease| async {
        yield_now().await;
        Some((lease().await.ok()?, lease))
    });
    let work = |lease: Lease<W>| {
        let started = catch(|| handler(W::clone(&lease)));
        async move {
            let outcome = match started {
                Ok(future) => AssertUnwindSafe(future).catch_unwind().await.map_err(Panic::from),
                Err(panic) => Err(panic),
            };
            settle(lease, outcome);
        }
    };
    leases.for_each_concurrent(workers.max(1), work).await;
}

/// Ending a lease may drop the last reference to an object, whose `Drop` must not end the worker.
fn settle<W>(lease: Lease<W>, outcome: Result<Result<(), impl Display>, Panic>) {
    contain(|| match outcome {
        Ok(result) => lease.finish(result),
        Err(panic) => lease.fail(panic),
    });
}
