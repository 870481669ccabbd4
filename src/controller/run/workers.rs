//! The three ways to run a controller. All of them use the work queue's worker loops.

use std::fmt;
use std::future::poll_fn;
use std::pin::pin;
use std::sync::Arc;
use std::task::Poll;
use std::time::Duration;

use super::attempt::{Attempt, Ending};
use super::runner::Runner;
use super::state::CancelCause;
use crate::controller::builder::{Controller, Launch};
use crate::controller::context::Context;
use crate::controller::outcome::{Action, Error, Failure};
use crate::controller::shared::Topic;
use crate::queue::lease::Lease;
use crate::util::hash::Key;
use crate::util::unwind::contain;
use crate::wait::{WaiterKind, suspend};

impl<K: Key, T: Send + Sync + 'static> Controller<K, T> {
    /// Runs `handler` on threads until the controller is [stopped](crate::controller::Handle::stop). The
    /// calling thread is one of the [workers](Self::workers).
    ///
    /// A thread cannot be interrupted, so this returns only after every handler has returned.
    /// `stop` returns at its deadline regardless, so a program can exit from the thread that called
    /// `stop`.
    ///
    /// # Errors
    ///
    /// Returns an error if a declared store does not sync [in time](Self::sync_timeout), is closed,
    /// or has had no running source for that same time.
    pub fn run(
        self,
        handler: impl Fn(K, Context<K, T>) -> Result<Action, Failure> + Sync,
    ) -> Result<(), Error> {
        let Launch { runner, queue, workers, stop: _stop } = self.start();
        queue.shared.for_each_on_threads(workers, |lease| {
            let Some((attempt, cx)) = begin(&runner, lease) else { return };
            if let Some(cause) = attempt.run().cancellation() {
                return attempt.finish(Ending::Cancelled(cause));
            }
            let outcome =
                attempt.run().call(|| attempt.span().in_scope(|| handler(cx.key().clone(), cx)));
            let ending = match (attempt.run().cancellation(), outcome) {
                (_, Err(panic)) => Ending::Panicked(panic),
                (Some(cause), _) => Ending::Cancelled(cause),
                (None, Ok(result)) => Ending::Returned(result),
            };
            attempt.finish(ending);
        });
        runner.shared.result()
    }

    /// Like [`run`](Self::run), but for an async handler on any runtime. Up to
    /// [`workers`](Self::workers) runs are in progress at once, all on the calling task. To use
    /// several cores, see [`run_spawned`](Self::run_spawned).
    ///
    /// Dropping the future stops the controller and cancels its handlers.
    ///
    /// # Errors
    ///
    /// Returns the same errors as [`run`](Self::run).
    pub async fn run_async<H>(self, handler: H) -> Result<(), Error>
    where
        H: AsyncFn(K, Context<K, T>) -> Result<Action, Failure>,
    {
        let Launch { runner, queue, workers, stop } = self.start();
        let work = |lease| work(&runner, &handler, lease);
        let running = pin!(queue.shared.for_each_concurrently(workers, work));
        // This guard is dropped before the handlers, so that their unanswered writes request no
        // catch-up.
        let _stop = stop;
        running.await;
        runner.shared.result()
    }

    /// Like [`run_async`](Self::run_async), but each [`Worker`] is a separate task, so that
    /// handlers can use every core of a multi-threaded runtime. `spawn` is called once for each
    /// worker.
    ///
    /// ```no_run
    /// use deltafifo::controller::{Action, Controller};
    ///
    /// # async fn example(apps: deltafifo::Reader<String, String>) -> anyhow::Result<()> {
    /// Controller::new(&apps)
    ///     .workers(8)
    ///     .run_spawned(async |_key, _cx| Ok(Action::Done), |worker| tokio::spawn(worker.run()))
    ///     .await?;
    /// # Ok(())
    /// # }
    /// ```
    ///
    /// # Errors
    ///
    /// Returns the same errors as [`run`](Self::run). Returns [`Error::NotRunning`] if all workers
    /// are dropped before the controller is stopped.
    pub async fn run_spawned<H, R>(
        self,
        handler: H,
        mut spawn: impl FnMut(Worker<K, T, H>) -> R,
    ) -> Result<(), Error>
    where
        H: AsyncFn(K, Context<K, T>) -> Result<Action, Failure>,
    {
        let Launch { runner, workers, stop: _stop, .. } = self.start();
        let (shared, handler) = (&runner.shared, Arc::new(handler));
        for _ in 0..workers {
            shared.state.write(|state| state.lifecycle.spawned_workers += 1);
            spawn(Worker { runner: Arc::clone(&runner), handler: Arc::clone(&handler) });
        }
        let _ = suspend(&shared.clock, Duration::MAX, shared.state.signal(Topic::NoWorkers)).await;
        shared.fail(Error::NotRunning);
        shared.result()
    }
}

/// One of a controller's workers, from [`Controller::run_spawned`].
#[must_use = "a worker does nothing until the future of its `run` is spawned"]
pub struct Worker<K: Key, T, H> {
    runner: Arc<Runner<K, T>>,
    handler: Arc<H>,
}

impl<K: Key, T: Send + Sync + 'static, H> Worker<K, T, H>
where
    H: AsyncFn(K, Context<K, T>) -> Result<Action, Failure>,
{
    /// Handles one key at a time, until the controller is stopped.
    pub async fn run(self) {
        let Some(started) = self.runner.shared.started.get() else { return };
        let work = |lease| work(&self.runner, &*self.handler, lease);
        started.queue.shared.for_each_concurrently(1, work).await;
    }
}

impl<K: Key, T, H> Drop for Worker<K, T, H> {
    fn drop(&mut self) {
        self.runner.shared.state.write(|state| state.lifecycle.spawned_workers -= 1);
    }
}

impl<K: Key, T, H> fmt::Debug for Worker<K, T, H> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Worker").field("controller", &self.runner.shared.name()).finish()
    }
}

/// Returns the attempt and its context, unless the lease needs no call of the handler.
fn begin<K: Key, T: Send + Sync + 'static>(
    runner: &Arc<Runner<K, T>>,
    lease: Lease<K>,
) -> Option<(Attempt<K, T>, Context<K, T>)> {
    let (attempt, subject) = runner.begin(lease)?;
    let cx = Context { run: Arc::clone(attempt.run()), runner: Arc::clone(runner), subject };
    Some((attempt, cx))
}

/// Polls the handler until it ends or its run is cancelled.
async fn work<K: Key, T: Send + Sync + 'static, H>(
    runner: &Arc<Runner<K, T>>,
    handler: &H,
    lease: Lease<K>,
) where
    H: AsyncFn(K, Context<K, T>) -> Result<Action, Failure>,
{
    let Some((attempt, cx)) = begin(runner, lease) else { return };
    let (run, span) = (Arc::clone(attempt.run()), attempt.span());
    let mut call = pin!(Some(async move { handler(cx.key().clone(), cx).await }));
    // This is polled only if the handler returns `Pending`, so a handler that never waits does not
    // pay for it.
    let mut cancelled = pin!(suspend(&run.clock, Duration::MAX, run.cancelled(WaiterKind::Stream)));
    let ending = poll_fn(|task| {
        if let Some(cause) = run.cancellation() {
            return Poll::Ready(Ending::Cancelled(cause));
        }
        let poll = || call.as_mut().as_pin_mut().map_or(Poll::Pending, |call| call.poll(task));
        match run.call(|| span.in_scope(poll)) {
            Ok(Poll::Ready(result)) => Poll::Ready(Ending::Returned(result)),
            Err(panic) => Poll::Ready(Ending::Panicked(panic)),
            Ok(Poll::Pending) => cancelled
                .as_mut()
                .poll(task)
                .map(|cause| Ending::Cancelled(cause.unwrap_or(CancelCause::TimedOut))),
        }
    })
    .await;
    // Drop the handler before the lease ends, so that its pending writes are recorded as lost.
    contain(|| call.set(None));
    attempt.finish(ending);
}
