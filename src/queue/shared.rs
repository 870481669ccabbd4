//! Hands out one queue's leases and takes them back, for delta queues and work queues alike.

use std::borrow::Borrow;
use std::hash::Hash;
use std::sync::Arc;
use std::task::Waker;

use crate::error::Closed;
use crate::queue::lease::{Lease, LeaseInfo, LeaseOwner};
use crate::queue::metrics::Metrics;
use crate::queue::scheduler::Scheduler;
use crate::queue::storage::QueueStorage;
use crate::status::{Parked, Stats};
use crate::util::hash::{Hashed, Key};
use crate::util::log::log;
use crate::util::unwind::discard;
use crate::wait::topic::{QueueId, Signal, Topic};
use crate::wait::{Monitor, Poller};

/// What the handles and the leases of one queue share. The queue goes when this does.
pub(crate) struct QueueShared<H: QueueStorage> {
    pub(crate) monitor: Arc<Monitor<H>>,
    pub(crate) id: QueueId,
    pub(crate) name: Arc<str>,
    metrics: Metrics,
}

impl<H: QueueStorage> QueueShared<H> {
    pub(crate) fn close(&self) {
        let now = self.monitor.clock.now();
        self.monitor.write(|storage| storage.close(self.id, now));
    }

    pub(crate) fn is_closed(&self) -> bool {
        self.monitor.read(|storage| storage.is_closed(self.id))
    }

    pub(crate) fn stats(&self) -> Stats {
        let now = self.monitor.clock.now();
        self.monitor.write(|storage| storage.stats(self.id, now))
    }

    pub(crate) fn idle(&self) -> impl Poller<Result<(), Closed>> {
        // A delay may have run out since the scheduler last heard the time.
        self.schedule(|_| ());
        self.monitor.signal(Signal::Idle(self.id))
    }

    /// Runs `step` on the scheduler, once that knows the time.
    pub(crate) fn schedule<R: Default>(
        &self,
        step: impl FnOnce(&mut Scheduler<H::Key, H::Payload>) -> R,
    ) -> R {
        let now = self.monitor.clock.now();
        let step = |scheduler: &mut Scheduler<H::Key, H::Payload>| {
            scheduler.advance(now);
            step(scheduler)
        };
        self.monitor.write(|storage| storage.scheduler(self.id).map(step)).unwrap_or_default()
    }

    /// Reads the clock only if it matters, since that costs as much as the rest of a lease.
    #[inline]
    fn keep_time(&self, scheduler: &mut Scheduler<H::Key, H::Payload>) {
        if scheduler.is_timed() || self.metrics.is_on() {
            scheduler.advance(self.monitor.clock.now());
        }
    }
}

impl<H: QueueStorage<Key: Key> + Send + 'static> QueueShared<H> {
    /// A queue with a name of its own is metered. Any other is logged as `fallback`.
    pub(crate) fn open(
        monitor: Arc<Monitor<H>>,
        id: QueueId,
        name: Option<String>,
        fallback: Arc<str>,
    ) -> Arc<Self> {
        let name: Option<Arc<str>> = name.map(Into::into);
        Arc::new_cyclic(|shared| {
            let metrics = Metrics::start(name.clone(), &monitor.clock, shared);
            Self { monitor, id, name: name.unwrap_or(fallback), metrics }
        })
    }

    #[inline]
    pub(crate) fn leases(self: &Arc<Self>) -> impl Poller<Result<Lease<H::Work>, Closed>> {
        let mut grants = self.monitor.poller(Topic::Work(self.id), |storage| {
            let Some(scheduler) = storage.scheduler(self.id) else { return Some(Err(Closed)) };
            self.keep_time(scheduler);
            scheduler.lend().map(Ok).or_else(|| scheduler.is_finished().then_some(Err(Closed)))
        });
        move |waker: Option<&Waker>| {
            grants(waker).map(|grant| {
                let grant = grant?;
                self.metrics.waited(grant.waited);
                let info =
                    LeaseInfo { hash: grant.key.hash, attempt: grant.attempt, since: grant.since };
                Ok(Lease::new(H::work(grant.key.key, grant.payload), info, Arc::clone(self) as _))
            })
        }
    }

    pub(crate) fn parked(&self, take: bool) -> Vec<Parked<H::Work>> {
        let parked = self
            .schedule(|scheduler| if take { scheduler.take_parked() } else { scheduler.parked() });
        let present = |Parked { work: (key, payload), attempts, error }| Parked {
            work: H::work(key, payload),
            attempts,
            error,
        };
        parked.into_iter().map(present).collect()
    }

    pub(crate) fn retry_parked<Q: Hash + Eq + ?Sized>(&self, key: &Q) -> bool
    where
        H::Key: Borrow<Q>,
    {
        let key = self.monitor.hasher.hash(key);
        self.schedule(|scheduler| scheduler.retry_parked(key))
    }
}

impl<H: QueueStorage<Key: Key> + Send> LeaseOwner<H::Work> for QueueShared<H> {
    fn end(&self, work: &H::Work, info: LeaseInfo, error: Option<String>) {
        let key = Hashed { hash: info.hash, key: H::key(work) };
        let mut drops = Default::default();
        self.metrics.worked(info.since, &self.monitor.clock);
        let Some(error) = error else {
            return self.monitor.write(|storage| {
                let Some(scheduler) = storage.scheduler(self.id) else { return };
                self.keep_time(scheduler);
                scheduler.succeed(key, || self.monitor.clock.now(), &mut drops);
            });
        };
        let (name, attempt) = (key.key, info.attempt);
        if self.schedule(|scheduler| scheduler.fail(key, &error, &mut drops)) {
            log!(ERROR, self.name, "parked {name:?} after attempt {attempt}: {error}");
        } else {
            log!(WARN, self.name, "attempt {attempt} at {name:?} failed: {error}");
        }
    }
}

impl<H: QueueStorage> Drop for QueueShared<H> {
    fn drop(&mut self) {
        self.metrics.stop(|| self.stats());
        discard(self.monitor.write(|storage| storage.leave(self.id)));
    }
}
