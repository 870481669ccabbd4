//! The state that a queue's handles and leases share, for both delta queues and work queues.

use std::sync::Arc;
use std::task::Waker;
use std::time::Duration;

use super::lease::{Lease, LeaseInfo, LeaseOwner};
#[cfg(feature = "metrics")]
use super::metrics::{Metrics, Sample};
use super::options::QueueOptions;
use super::scheduler::{Leased, Retry, Scheduler};
use super::storage::{QueueStorage, QueueTopic, Totals};
use super::subscriber::{Subscriber, run_observers};
use crate::error::{Closed, TryError, WaitError};
use crate::status::Stats;
use crate::time::Time;
use crate::time::clock::Clock;
use crate::util::hash::{Hashed, Hasher, Key};
use crate::util::log::log;
use crate::util::sync::OsMutex;
use crate::wait::topic::Readiness;
use crate::wait::{Monitor, Poller, WaiterKind, block, suspend, untimed, yield_now};

/// A thread that empties a queue under load sleeps for this long before it looks again.
const PAUSE: Duration = Duration::from_micros(50);
/// A task cannot sleep that briefly without its runtime's timer, so it spins, for less than a wake-up
/// takes.
const TASK_PAUSE: Duration = Duration::from_micros(10);
/// A queue is under load if it received this much work since it was last found empty.
const LOAD: u64 = 4;

/// A queue, which is dropped together with its last handle or lease.
pub(crate) struct QueueShared<S> {
    pub(crate) monitor: Arc<Monitor<S, QueueTopic>>,
    pub(crate) clock: Clock,
    pub(crate) hasher: Hasher,
    pub(crate) name: Arc<str>,
    #[cfg(feature = "metrics")]
    metrics: Option<Metrics>,
    totals: Option<Arc<Totals>>,
    /// The observer through which a store's changes come, if they need user code on their way in.
    pub(crate) feeder: Option<Arc<dyn Subscriber>>,
    /// The count of adds when the queue was last found empty, and the end of the latest pause.
    last_empty: OsMutex<(u64, Time)>,
}

type SchedulerOf<S> = Scheduler<<S as QueueStorage>::Key, <S as QueueStorage>::Payload>;
type LeasedOf<S> = Leased<<S as QueueStorage>::Key, <S as QueueStorage>::Payload>;

impl<S: QueueStorage> QueueShared<S> {
    /// A queue whose options have no name publishes no metrics, and is logged as `fallback_name`.
    pub(crate) fn new(
        monitor: Arc<Monitor<S, QueueTopic>>,
        options: QueueOptions,
        fallback_name: &str,
        hasher: Hasher,
        totals: Option<Arc<Totals>>,
    ) -> Self {
        let name: Arc<str> = options.name.as_deref().unwrap_or(fallback_name).into();
        #[cfg(feature = "metrics")]
        let metrics = options.name.and_then(|_| {
            let sample = |storage: &mut S, now| Sample {
                stats: storage.stats(now),
                lease_ages: storage.scheduler().iter().flat_map(|it| it.lease_ages()).collect(),
                is_last: false,
            };
            Metrics::start((&["name"], &name), &options.clock, &monitor, sample)
        });
        Self {
            monitor,
            clock: options.clock,
            hasher,
            name,
            #[cfg(feature = "metrics")]
            metrics,
            totals,
            feeder: None,
            last_empty: OsMutex::default(),
        }
    }

    #[inline]
    fn feed(&self) {
        if let Some(feeder) = &self.feeder {
            run_observers([Arc::clone(feeder)]);
        }
    }

    /// Runs `step` on the queue, once that has every change that is visible in its store.
    #[inline(always)]
    pub(crate) fn write<R>(&self, step: impl FnOnce(&mut S) -> R) -> R {
        self.feed();
        self.monitor.write(|storage| {
            storage.receive();
            step(storage)
        })
    }

    /// Advances the scheduler to the current time, and runs `step` on it.
    #[inline]
    pub(crate) fn schedule<R>(&self, step: impl FnOnce(&mut SchedulerOf<S>) -> R) -> Option<R> {
        let now = self.clock.now();
        self.write(|storage| {
            let scheduler = storage.scheduler()?;
            scheduler.advance(now);
            Some(step(scheduler))
        })
    }

    pub(crate) fn close(&self) {
        self.write(|storage| storage.close(self.clock.now()));
    }

    pub(crate) fn stats(&self) -> Stats {
        let stats = self.write(|storage| storage.stats(self.clock.now()));
        self.totals.as_ref().map_or(stats, |totals| totals.fill(stats))
    }

    pub(crate) fn is_ready(&self, topic: QueueTopic) -> bool {
        self.write(|storage| storage.readiness(topic)) == Readiness::Ready
    }

    /// Returns a poller that waits until `topic` is ready or closed.
    pub(crate) fn signal(&self, topic: QueueTopic) -> impl Poller<Result<(), Closed>> {
        // A delay may have ended since the scheduler's time was last advanced.
        self.schedule(|_| ());
        self.poller(topic, WaiterKind::Task, move |storage| {
            storage.receive();
            storage.readiness(topic).outcome()
        })
    }

    /// Returns the work that `take` finds at once. `take` must receive what it needs by itself.
    #[inline(always)]
    pub(crate) fn try_take<R>(
        &self,
        take: impl FnOnce(&mut S) -> Option<R>,
    ) -> Result<R, TryError> {
        self.feed();
        let taken = self.monitor.write(|storage| Self::attempt(storage, take));
        taken.ok_or(TryError::Empty)?.map_err(|Closed| TryError::Closed)
    }

    /// Blocks until `take` finds work, or the queue is finished.
    #[inline(always)]
    pub(crate) fn take<R>(
        &self,
        timeout: Duration,
        mut take: impl FnMut(&mut S) -> Option<R>,
    ) -> Result<R, WaitError> {
        self.try_take(&mut take).or_else(|_| {
            std::thread::sleep(self.pause(PAUSE).min(timeout));
            WaitError::flatten(block(&self.clock, timeout, self.work(WaiterKind::Thread, take)))
        })
    }

    pub(crate) async fn take_async<R>(
        &self,
        kind: WaiterKind,
        mut take: impl FnMut(&mut S) -> Option<R>,
    ) -> Result<R, Closed> {
        if let Ok(work) = self.try_take(&mut take) {
            return Ok(work);
        }
        let pause = self.pause(TASK_PAUSE);
        if !pause.is_zero() {
            let end = self.clock.after(pause);
            while !self.clock.has_reached(end) {
                std::hint::spin_loop();
            }
            // Otherwise a steady writer would keep other tasks from running.
            if self.is_ready(QueueTopic::Work) {
                yield_now().await;
            }
        }
        untimed(suspend(&self.clock, Duration::MAX, self.work(kind, take)).await)
    }

    fn work<R>(
        &self,
        kind: WaiterKind,
        mut take: impl FnMut(&mut S) -> Option<R>,
    ) -> impl Poller<Result<R, Closed>> {
        self.poller(QueueTopic::Work, kind, move |storage| Self::attempt(storage, &mut take))
    }

    fn poller<R>(
        &self,
        topic: QueueTopic,
        kind: WaiterKind,
        attempt: impl FnMut(&mut S) -> Option<R>,
    ) -> impl Poller<R> {
        let mut poller = self.monitor.poller(topic, kind, attempt);
        move |waker: Option<&Waker>| {
            self.feed();
            poller(waker)
        }
    }

    #[inline(always)]
    fn attempt<R>(
        storage: &mut S,
        take: impl FnOnce(&mut S) -> Option<R>,
    ) -> Option<Result<R, Closed>> {
        let work = take(storage).map(Ok);
        work.or_else(|| storage.readiness(QueueTopic::Work).outcome()?.err().map(Err))
    }

    /// Returns how long a consumer that found the queue empty should let work gather. One that took each
    /// change as it came would cost the writer a wake-up, or several cache misses, for every one.
    #[cold]
    fn pause(&self, under_load: Duration) -> Duration {
        if cfg!(deltafifo_loom) || !matches!(self.clock, Clock::Real) {
            return Duration::ZERO;
        }
        let (adds, now) = (self.monitor.read(S::adds), self.clock.now());
        let mut last_empty = self.last_empty.lock();
        if adds >= std::mem::replace(&mut last_empty.0, adds) + LOAD {
            last_empty.1 = now + under_load;
        }
        // The other consumers pause too, or the writer would wake them instead.
        (last_empty.1 - now).min(under_load)
    }

    /// Advances the scheduler's time only if needed, because reading the clock costs as much as the
    /// rest of a lease.
    #[inline]
    fn keep_time(&self, scheduler: &mut SchedulerOf<S>) {
        let is_timed = scheduler.is_timed();
        #[cfg(feature = "metrics")]
        let is_timed = is_timed || self.metrics.is_some();
        if is_timed {
            scheduler.advance(self.clock.now());
        }
    }

    #[inline(always)]
    pub(crate) fn lend(&self, storage: &mut S) -> Option<LeasedOf<S>> {
        storage.receive();
        let scheduler = storage.scheduler()?;
        self.keep_time(scheduler);
        scheduler.lend()
    }

    #[inline(always)]
    pub(crate) fn lease_of(self: &Arc<Self>, leased: LeasedOf<S>) -> Lease<S::Work> {
        let Leased { key: Hashed { hash, key }, payload, attempt, since, .. } = leased;
        #[cfg(feature = "metrics")]
        self.metrics.iter().for_each(|metrics| metrics.waited(leased.waited));
        Lease::new(S::work(key, payload), LeaseInfo { hash, attempt, since }, Arc::clone(self) as _)
    }
}

impl<S: QueueStorage> LeaseOwner<S::Work> for QueueShared<S> {
    fn end(&self, work: &S::Work, info: LeaseInfo, outcome: Result<(), String>) {
        let key = Hashed { hash: info.hash, key: S::key(work) };
        if let Err(error) = outcome {
            let fail = |scheduler: &mut SchedulerOf<S>| {
                scheduler.fail(key, &error, Retry::AFTER_BACKOFF, Duration::MAX)
            };
            let is_parked = self.schedule(fail) == Some(true);
            log_failure(&self.name, key.key, info.attempt, &error, is_parked);
        } else {
            // The payload is dropped after unlocking.
            let _finished = self.write(|storage| {
                let scheduler = storage.scheduler()?;
                self.keep_time(scheduler);
                scheduler.succeed(key, || self.clock.now())
            });
        }
        #[cfg(feature = "metrics")]
        self.metrics.iter().for_each(|metrics| metrics.worked(info.since));
    }
}

pub(crate) fn log_failure(queue: &str, key: &impl Key, attempt: u32, error: &str, is_parked: bool) {
    if is_parked {
        log!(
            ERROR,
            queue,
            "parked {key:?} after attempt {attempt}: {error}; it is not retried until it changes or is triggered"
        );
    } else {
        log!(WARN, queue, "attempt {attempt} at {key:?} failed: {error}");
    }
}
