//! The three ways to run a controller.

use std::fmt;
use std::future::{poll_fn, ready};
use std::pin::pin;
use std::sync::Arc;
use std::task::{Poll, Waker};
use std::time::Duration;

use futures_util::future::{Either, select};

use super::attempt::{Attempt, Ending, Runner};
use super::builder::{Controller, Launch};
use super::caller::Caller;
use super::context::Context;
use super::finalizer;
use super::machine::{Topic, Work};
use super::outcome::{Action, Error, Failure};
use super::run::CancelCause;
use super::shared::Shared;
use crate::queue::workers::{concurrently, on_threads};
use crate::time::Time;
use crate::util::hash::Key;
use crate::util::unwind::{catch, contain};
use crate::wait::{Poller, Progress, WaiterKind, block, polling, suspend, yield_now};

/// How long a thread rests after [`Work::StepBack`].
const STEP_BACK: Duration = Duration::from_millis(1);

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
        self.start(None).run(handler)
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
        self.start(None).run_async(handler).await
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
        spawn: impl FnMut(Worker<K, T, H>) -> R,
    ) -> Result<(), Error>
    where
        H: AsyncFn(K, Context<K, T>) -> Result<Action, Failure>,
    {
        self.start(None).run_spawned(handler, spawn).await
    }
}

impl<K: Key, T: Send + Sync + 'static> Launch<K, T> {
    pub(super) fn run(
        self,
        handler: impl Fn(K, Context<K, T>) -> Result<Action, Failure> + Sync,
    ) -> Result<(), Error> {
        let Self { runner, workers, stop: _stop } = self;
        on_threads(workers, || {
            let wait =
                || block(&runner.shared.clock, Duration::MAX, runner.work(WaiterKind::Thread));
            while let Ok(Some(first)) = wait() {
                // A panic in an object's `Drop` must not end the worker.
                let work = |work| catch(|| work_on_thread(&runner, &handler, work)).ok().flatten();
                let (mut next, mut count) = (Some(first), 0);
                while let Some(taken) = next {
                    (next, count) = (work(taken), count + 1);
                }
                let until = runner.gather_until(count);
                while !runner.shared.clock.has_reached(until) {
                    std::thread::yield_now();
                }
            }
        });
        runner.shared.result()
    }

    pub(super) async fn run_async(
        self,
        handler: impl AsyncFn(K, Context<K, T>) -> Result<Action, Failure>,
    ) -> Result<(), Error> {
        let Self { runner, workers, stop } = self;
        let work = |work| take_turn(&runner, &handler, work);
        let running = pin!(concurrently(workers, || runner.next_work(), work));
        // This guard is dropped before the handlers, so that their unanswered writes request no
        // catch-up.
        let _stop = stop;
        running.await;
        runner.shared.result()
    }

    pub(crate) async fn run_spawned<H, R>(
        self,
        handler: H,
        mut spawn: impl FnMut(Worker<K, T, H>) -> R,
    ) -> Result<(), Error> {
        let Self { runner, workers, stop: _stop } = self;
        let (shared, handler) = (&runner.shared, Arc::new(handler));
        for _ in 0..workers {
            shared.machine.write(|machine| machine.spawned_workers += 1);
            spawn(Worker { runner: Arc::clone(&runner), handler: Arc::clone(&handler) });
        }
        let _ =
            suspend(&shared.clock, Duration::MAX, shared.machine.signal(Topic::NoWorkers)).await;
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
        while let Some(work) = self.runner.next_work().await {
            take_turn(&self.runner, &*self.handler, work).await;
            yield_now().await;
        }
    }
}

impl<K: Key, T, H> Drop for Worker<K, T, H> {
    fn drop(&mut self) {
        self.runner.shared.machine.write(|machine| machine.spawned_workers -= 1);
    }
}

impl<K: Key, T, H> fmt::Debug for Worker<K, T, H> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Worker").field("controller", &self.runner.shared.name()).finish()
    }
}

impl<K: Key, T: Send + Sync + 'static> Runner<K, T> {
    /// Returns a poller that waits for work. It ends with `None` once the controller has stopped.
    fn work(&self, kind: WaiterKind) -> impl Poller<Option<Work<K>>> {
        let Shared { machine, inbox, clock, .. } = &*self.shared;
        let mut work = machine.poller(Topic::Work, kind, |machine| {
            let now = clock.now();
            machine.advance(now, Duration::ZERO);
            machine.begin(now).map(Some).or(machine.is_stopped().then_some(None))
        });
        let mut arrival = inbox.poller((), kind, |inbox| inbox.is_due().then_some(()));
        move |waker: Option<&Waker>| match work(waker) {
            Progress::Until(_) if matches!(arrival(waker), Progress::Done(())) => {
                Progress::Done(Some(Work::LookAgain))
            }
            progress => progress,
        }
    }

    /// Returns until when a worker that has just done `count` pieces of work lets more gather. After a
    /// single one there is no sign of load, so it does not.
    fn gather_until(&self, count: usize) -> Time {
        if count > 1 { self.shared.clock.after(self.batch_time) } else { Time::START }
    }

    async fn next_work(&self) -> Option<Work<K>> {
        suspend(&self.shared.clock, Duration::MAX, self.work(WaiterKind::Task)).await.ok()?
    }

    async fn list_known_keys_until_stopped(&self) {
        let stopped =
            suspend(&self.shared.clock, Duration::MAX, self.shared.machine.signal(Topic::Stopped));
        select(pin!(self.list_known_keys()), pin!(stopped)).await;
    }
}

/// Does one piece of work, and returns the next if there is one.
#[inline]
fn work_on_thread<K: Key, T: Send + Sync + 'static>(
    runner: &Arc<Runner<K, T>>,
    handler: impl Fn(K, Context<K, T>) -> Result<Action, Failure>,
    work: Work<K>,
) -> Option<Work<K>> {
    let clock = &runner.shared.clock;
    let begun = match work {
        Work::Run(begun) => begun,
        Work::LookAgain => return None,
        Work::StepBack => {
            return block(clock, STEP_BACK, runner.shared.machine.signal(Topic::Stopped))
                .ok()
                .and(None);
        }
        Work::ListKnownKeys => {
            let listed = pin!(runner.list_known_keys_until_stopped());
            return block(clock, Duration::MAX, polling(listed)).ok().and(None);
        }
    };
    let (mut attempt, subject) = Attempt::new(runner, begun);
    if let Some(subject) = subject {
        let run = &attempt.run;
        let cx = Context { run: Arc::clone(run), runner: Arc::clone(runner), subject };
        let call = || match runner.finalizer {
            None => handler(run.key.clone(), cx),
            // The finalizer's requests are futures, which end with the run.
            Some(_) => {
                let call = pin!(finalizer::call(cx, |key, cx| ready(handler(key, cx))));
                let cancelled = run.cancelled(clock, WaiterKind::Stream);
                let cancelled = pin!(suspend(clock, Duration::MAX, cancelled));
                match block(clock, Duration::MAX, polling(select(call, cancelled))) {
                    Ok(Either::Left((result, _))) => result,
                    _ => Ok(Action::Done),
                }
            }
        };
        let call = || Caller::new(&runner.shared, run).enter(|| attempt.span().in_scope(call));
        let ending = match run.cancel_cause(clock) {
            Some(cause) => Ending::Cancelled(cause),
            None => match (catch(call), run.cancel_cause(clock)) {
                (Err(panic), _) => Ending::Panicked(panic),
                (Ok(_), Some(cause)) => Ending::Cancelled(cause),
                (Ok(result), None) => Ending::Returned(result),
            },
        };
        attempt.judge(ending);
    }
    attempt.end(|_| true)
}

/// Does `first`, and then more work for as long as there is some and the turn lasts. On a manual clock
/// a turn is one run, so that a test can act between any two.
async fn take_turn<K: Key, T: Send + Sync + 'static, H>(
    runner: &Arc<Runner<K, T>>,
    handler: &H,
    first: Work<K>,
) where
    H: AsyncFn(K, Context<K, T>) -> Result<Action, Failure>,
{
    let (clock, mut next, mut count, mut began) = (&runner.shared.clock, Some(first), 0, None);
    let mut has_time = true;
    while let Some(work) = next {
        let begun = match work {
            Work::Run(begun) => begun,
            Work::LookAgain | Work::StepBack => return,
            Work::ListKnownKeys => return runner.list_known_keys_until_stopped().await,
        };
        let (mut attempt, subject) = Attempt::new(runner, begun);
        if let Some(subject) = subject {
            let (run, span) = (&attempt.run, attempt.span());
            let caller = Caller::new(&runner.shared, run);
            let cx = Context { run: Arc::clone(run), runner: Arc::clone(runner), subject };
            let ending = {
                let mut call = pin!(Some(finalizer::call(cx, |key, cx| handler(key, cx))));
                // This is polled only if the handler returns `Pending`, so a handler that never waits
                // does not pay for it.
                let mut cancelled =
                    pin!(suspend(clock, Duration::MAX, run.cancelled(clock, WaiterKind::Stream)));
                let ending = poll_fn(|task| {
                    if let Some(cause) = run.cancel_cause(clock) {
                        return Poll::Ready(Ending::Cancelled(cause));
                    }
                    let poll =
                        || call.as_mut().as_pin_mut().map_or(Poll::Pending, |call| call.poll(task));
                    match catch(|| caller.enter(|| span.in_scope(poll))) {
                        Ok(Poll::Ready(result)) => Poll::Ready(Ending::Returned(result)),
                        Err(panic) => Poll::Ready(Ending::Panicked(panic)),
                        Ok(Poll::Pending) => cancelled
                            .as_mut()
                            .poll(task)
                            .map(|cause| Ending::Cancelled(cause.unwrap_or(CancelCause::TimedOut))),
                    }
                })
                .await;
                // The handler goes before the lease ends, so that its pending writes count as lost.
                contain(|| call.set(None));
                ending
            };
            attempt.judge(ending);
        }
        let ends = *began.get_or_insert(attempt.run.began) + 4 * runner.batch_time;
        next = attempt.end(|now| {
            has_time = now < ends;
            has_time
        });
        count += 1;
    }
    let until = runner.gather_until(if has_time { count } else { 0 });
    while !clock.has_reached(until) {
        yield_now().await;
    }
}
