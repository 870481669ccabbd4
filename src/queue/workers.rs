//! The worker loops: N threads, or N concurrent futures.

use std::fmt::Display;
use std::thread;

use futures_util::{StreamExt, stream};

use super::lease::Lease;
use crate::util::unwind::{Panic, catch, catch_async};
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

/// Runs a handler on a lease's work, and ends the lease as the handler says.
pub(crate) fn handle<W: Clone, E: Display>(lease: Lease<W>, handler: impl Fn(W) -> Result<(), E>) {
    let outcome = catch(|| handler(W::clone(&lease)));
    settle(lease, outcome);
}

pub(crate) fn handle_async<W: Clone, E: Display, F: Future<Output = Result<(), E>>, H>(
    lease: Lease<W>,
    handler: &mut H,
) -> impl Future<Output = ()> + use<W, E, F, H>
where
    H: FnMut(W) -> F,
{
    let started = catch(|| handler(W::clone(&lease)));
    async move {
        let outcome = async { catch_async(started?).await };
        settle(lease, outcome.await);
    }
}

fn settle<W>(lease: Lease<W>, outcome: Result<Result<(), impl Display>, Panic>) {
    match outcome {
        Ok(result) => lease.finish(result),
        Err(panic) => lease.fail(panic),
    }
}
