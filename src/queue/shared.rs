//! The state that a queue's handles and leases share, for both delta queues and work queues.

use std::borrow::Borrow;
use std::hash::Hash;
use std::sync::Arc;
use std::task::Waker;
use std::time::Duration;

use super::classifier::Classifier;
use super::lease::{Lease, LeaseInfo, LeaseOwner, Outcome};
use super::metrics::{Metrics, Sample};
use super::scheduler::{Leased, Scheduler};
use super::storage::{QueueStorage, QueueTopic, Upstream};
use crate::error::{Closed, TimedOut, TryError, WaitError};
use crate::status::{Parked, Stats};
use crate::time::clock::Clock;
use crate::util::hash::{Hashed, Hasher, Key};
use crate::util::log::log;
use crate::wait::topic::{Readiness, WakePolicy};
use crate::wait::{Monitor, Poller, Progress, WaiterKind, block, suspend, untimed};

/// A queue's name in logs. A queue with only a fallback name publishes no metrics.
pub(crate) enum QueueName {
    Own(Arc<str>),
    /// A controller's queue, whose metrics have the same labels as controller-runtime's.
    Controller(Arc<str>),
    Fallback(Arc<str>),
}

impl QueueName {
    pub(crate) fn new(own: Option<String>, fallback: &str) -> Self {
        own.map_or_else(|| Self::Fallback(fallback.into()), |own| Self::Own(own.into()))
    }

    pub(crate) fn text(&self) -> Arc<str> {
        let (Self::Own(name) | Self::Controller(name) | Self::Fallback(name)) = self;
        Arc::clone(name)
    }
}

/// A queue, which is dropped together with its last handle or lease.
pub(crate) struct QueueShared<S: QueueStorage> {
    monitor: Arc<Monitor<S>>,
    pub(crate) clock: Clock,
    pub(crate) hasher: Hasher,
    pub(crate) name: Arc<str>,
    metrics: Metrics,
    /// `None` for a queue without fairness.
    classifier: Option<Arc<Classifier<S>>>,
    upstream: Option<Box<dyn Upstream>>,
}

enum Interruption {
    Closed,
    /// Work is due and cannot be taken, because it has become ready since keys were last classified.
    Unclassified,
}

type SchedulerOf<S> = Scheduler<<S as QueueStorage>::Key, <S as QueueStorage>::Payload>;
type ParkedOf<S> = Parked<(<S as QueueStorage>::Key, <S as QueueStorage>::Payload)>;

impl<S: QueueStorage> QueueShared<S> {
    /// Returns the queue's monitor, after any write that is visible in another of the store's
    /// queues has reached this queue too.
    #[inline]
    pub(crate) fn monitor(&self) -> &Monitor<S> {
        if let Some(upstream) = &self.upstream {
            upstream.finish_write();
        }
        &self.monitor
    }

    pub(crate) fn close(&self) {
        let now = self.clock.now();
        self.monitor().write(|storage| storage.close(now));
    }

    pub(crate) fn is_closed(&self) -> bool {
        self.monitor().is_ready(QueueTopic::Closed)
    }

    pub(crate) fn closed(&self) -> impl Poller<Result<(), Closed>> {
        self.monitor().signal(QueueTopic::Closed)
    }

    pub(crate) fn stats(&self) -> Stats {
        let now = self.clock.now();
        let stats = self.monitor().write(|storage| storage.stats(now));
        self.upstream.as_ref().map_or(stats, |upstream| upstream.totals().fill(stats))
    }

    pub(crate) fn wait_idle(&self, timeout: Duration) -> Result<(), TimedOut> {
        block(&self.clock, timeout, self.idle()).map(drop)
    }

    pub(crate) async fn wait_idle_async(&self, timeout: Duration) -> Result<(), TimedOut> {
        suspend(&self.clock, timeout, self.idle()).await.map(drop)
    }

    pub(crate) fn idle(&self) -> impl Poller<Result<(), Closed>> {
        // A delay may have ended since the scheduler's time was last advanced.
        self.schedule(|_| ());
        self.monitor.signal(QueueTopic::Idle)
    }

    /// Advances the scheduler to the current time, and runs `step` on it.
    #[inline]
    pub(crate) fn schedule<R>(&self, step: impl FnOnce(&mut SchedulerOf<S>) -> R) -> Option<R> {
        let now = self.clock.now();
        self.monitor().write(|storage| {
            let scheduler = storage.scheduler()?;
            scheduler.advance(now);
            Some(step(scheduler))
        })
    }

    /// Advances the scheduler's time only if needed, because reading the clock costs as much as the
    /// rest of a lease.
    #[inline]
    fn keep_time(&self, scheduler: &mut SchedulerOf<S>) {
        if scheduler.is_timed() || self.metrics.is_on() {
            scheduler.advance(self.clock.now());
        }
    }
}

impl<S: QueueStorage<Key: Key>> QueueShared<S> {
    /// Finds out the tenants of the ready keys, if the queue has fairness. This runs user code.
    #[inline]
    pub(crate) fn classify(&self) {
        if let Some(classifier) = &self.classifier {
            classifier.classify();
        }
    }

    /// Returns the work that `take` finds at once.
    #[inline(always)]
    pub(crate) fn try_hand_out<R>(
        &self,
        mut take: impl FnMut(&mut S) -> Option<R>,
    ) -> Result<R, TryError> {
        loop {
            self.classify();
            let mut storage = self.monitor().lock();
            if let Some(work) = take(&mut storage) {
                storage.unlock_and_wake();
                return Ok(work);
            }
            let interruption = Self::interruption(&storage);
            storage.unlock_and_wake();
            match interruption {
                None => return Err(TryError::Empty),
                Some(Interruption::Closed) => return Err(TryError::Closed),
                Some(Interruption::Unclassified) => {}
            }
        }
    }

    /// Returns why a caller that has found no work must not wait for any.
    fn interruption(storage: &S) -> Option<Interruption> {
        if storage.readiness(QueueTopic::Work) == Readiness::Closed {
            return Some(Interruption::Closed);
        }
        let is_due = storage.wake_policy(QueueTopic::Work) == WakePolicy::One;
        is_due.then_some(Interruption::Unclassified)
    }

    /// Returns a poller that waits until `take` finds work, or the queue is finished.
    #[inline]
    pub(crate) fn hand_out<R>(
        &self,
        kind: WaiterKind,
        mut take: impl FnMut(&mut S) -> Option<R>,
    ) -> impl Poller<Result<R, Closed>> {
        let mut attempt = self.monitor().poller(QueueTopic::Work, kind, move |storage| {
            take(storage).map(Ok).or_else(|| Self::interruption(storage).map(Err))
        });
        move |waker: Option<&Waker>| {
            loop {
                self.classify();
                match attempt(waker) {
                    Progress::Done(Err(Interruption::Unclassified)) => {}
                    progress => return progress.map(|work| work.map_err(|_| Closed)),
                }
            }
        }
    }
}

impl<S: QueueStorage<Key: Key> + Send + 'static> QueueShared<S> {
    pub(crate) fn new(
        monitor: Arc<Monitor<S>>,
        clock: Clock,
        hasher: Hasher,
        name: &QueueName,
        classifier: Option<Arc<Classifier<S>>>,
        upstream: Option<Box<dyn Upstream>>,
    ) -> Arc<Self> {
        let totals = upstream.as_ref().map(|upstream| upstream.totals());
        let metrics = Metrics::start(name, &clock, &monitor, totals, |storage, now| Sample {
            stats: storage.stats(now),
            lease_ages: storage.scheduler().iter().flat_map(|queue| queue.lease_ages()).collect(),
            is_last: false,
        });
        Arc::new(Self { monitor, clock, hasher, name: name.text(), metrics, classifier, upstream })
    }

    #[inline]
    pub(crate) fn lease(self: &Arc<Self>) -> Result<Lease<S::Work>, Closed> {
        let wait = |_| untimed(block(&self.clock, Duration::MAX, self.leases(WaiterKind::Thread)));
        self.try_lease().or_else(wait)
    }

    #[inline]
    pub(crate) fn try_lease(self: &Arc<Self>) -> Result<Lease<S::Work>, TryError> {
        self.try_hand_out(|storage| self.lend(storage)).map(|leased| self.lease_of(leased))
    }

    pub(crate) fn lease_timeout(
        self: &Arc<Self>,
        timeout: Duration,
    ) -> Result<Lease<S::Work>, WaitError> {
        WaitError::flatten(block(&self.clock, timeout, self.leases(WaiterKind::Thread)))
    }

    pub(crate) async fn lease_async(self: &Arc<Self>) -> Result<Lease<S::Work>, Closed> {
        untimed(suspend(&self.clock, Duration::MAX, self.leases(WaiterKind::Task)).await)
    }

    pub(crate) fn parked(&self) -> Vec<Parked<S::Work>> {
        Self::present(self.schedule(|scheduler| scheduler.parked()).unwrap_or_default())
    }

    pub(crate) fn take_parked(&self) -> Vec<Parked<S::Work>> {
        Self::present(self.schedule(Scheduler::take_parked).unwrap_or_default())
    }

    pub(crate) fn retry_parked<Q: Hash + Eq + ?Sized>(&self, key: &Q) -> bool
    where
        S::Key: Borrow<Q>,
    {
        let key = self.hasher.hash(key);
        self.schedule(|scheduler| scheduler.retry_parked(key)) == Some(true)
    }

    fn present(parked: Vec<ParkedOf<S>>) -> Vec<Parked<S::Work>> {
        let present = |Parked { work: (key, payload), attempts, error }| Parked {
            work: S::work(key, payload),
            attempts,
            error,
        };
        parked.into_iter().map(present).collect()
    }

    #[inline]
    fn leases(self: &Arc<Self>, kind: WaiterKind) -> impl Poller<Result<Lease<S::Work>, Closed>> {
        let mut taken = self.hand_out(kind, |storage| self.lend(storage));
        move |waker: Option<&Waker>| taken(waker).map(|leased| Ok(self.lease_of(leased?)))
    }

    #[inline(always)]
    fn lend(&self, storage: &mut S) -> Option<Leased<S::Key, S::Payload>> {
        let scheduler = storage.scheduler()?;
        self.keep_time(scheduler);
        scheduler.lend()
    }

    #[inline(always)]
    fn lease_of(self: &Arc<Self>, leased: Leased<S::Key, S::Payload>) -> Lease<S::Work> {
        self.metrics.waited(leased.waited);
        let info =
            LeaseInfo { hash: leased.key.hash, attempt: leased.attempt, since: leased.since };
        Lease::new(S::work(leased.key.key, leased.payload), info, Arc::clone(self) as _)
    }
}

impl<S: QueueStorage<Key: Key> + Send> LeaseOwner<S::Work> for QueueShared<S> {
    fn end(&self, work: &S::Work, info: LeaseInfo, outcome: Outcome) {
        let key = Hashed { hash: info.hash, key: S::key(work) };
        self.metrics.worked(info.since, &self.clock);
        let (error, retry) = match outcome {
            Outcome::Done => {
                // The payload is dropped after unlocking.
                let _finished = self.monitor.write(|storage| {
                    let scheduler = storage.scheduler()?;
                    self.keep_time(scheduler);
                    scheduler.succeed(key, || self.clock.now())
                });
                return;
            }
            Outcome::Failed { error, retry } => (error, retry),
        };
        let (name, attempt, mut drops) = (key.key, info.attempt, Default::default());
        let is_parked = self
            .schedule(|scheduler| scheduler.fail(key, &error, retry, Duration::MAX, &mut drops));
        log_failure(&self.name, name, attempt, &error, is_parked == Some(true));
    }
}

pub(crate) fn log_failure(queue: &str, key: &impl Key, attempt: u32, error: &str, is_parked: bool) {
    if is_parked {
        log!(ERROR, queue, "parked {key:?} after attempt {attempt}: {error}");
    } else {
        log!(WARN, queue, "attempt {attempt} at {key:?} failed: {error}");
    }
}

impl<S: QueueStorage> Drop for QueueShared<S> {
    fn drop(&mut self) {
        self.metrics.stop(|| self.stats());
    }
}
