//! The consumers' side of a delta queue, in any mode, and how it takes in what writers have left.
//!
//! Each call on the queue sees its inbox first, and each commit comes with the time of its write. So
//! the queue behaves just as if the writer had added each change itself.

use std::sync::Arc;

use super::ordered::OrderedQueue;
use super::pending::PendingDeltas;
use crate::delta::Changes;
use crate::queue::fairness::Fairness;
use crate::queue::options::{Mode, Policy, Priority};
use crate::queue::scheduler::{Scheduler, TenantId, Trigger};
use crate::queue::storage::{QueueStorage, QueueTopic};
use crate::queue::subscriber::Subscriber;
use crate::status::Stats;
use crate::store::{After, Message, Notice, Observer, Role, Segment, Subscription};
use crate::time::Time;
use crate::util::hash::Key;
use crate::util::unwind::Displaced;
use crate::wait::Monitor;
use crate::wait::topic::{Readiness, Waitable, WakePolicy};

pub(crate) struct FifoState<K, T> {
    pub(super) deltas: Deltas<K, T>,
    /// `None` for a queue with fairness, which a [`FairFeeder`] fills.
    pub(super) inbox: Option<Subscription<K, T>>,
}

pub(super) enum Deltas<K, T> {
    Keyed(Box<Scheduler<K, PendingDeltas<T>>>),
    Ordered(Box<OrderedQueue<K, T>>, Displaced<T>),
}

impl<K: Key, T> Deltas<K, T> {
    /// Creates a keyed queue, or an ordered one if `mode` is `None`.
    pub(super) fn new(mode: Option<Mode>, policy: Policy, rng: fastrand::Rng) -> Self {
        let limit = match mode {
            None => return Self::Ordered(OrderedQueue::new(policy.rate).into(), Displaced::new()),
            Some(Mode::History) => usize::MAX,
            Some(Mode::BoundedHistory(limit)) => limit,
            Some(Mode::Coalesce) => 0,
        };
        Self::Keyed(Box::new(Scheduler::new(limit, policy, rng)))
    }

    #[inline]
    fn advance(&mut self, now: Time) {
        match self {
            Self::Keyed(scheduler) => scheduler.advance(now),
            Self::Ordered(queue, _) => queue.limiter.advance(now),
        }
    }

    fn close(&mut self, now: Time) {
        match self {
            Self::Keyed(scheduler) => scheduler.close(now),
            Self::Ordered(queue, _) => queue.closed = true,
        }
    }

    /// Takes in a segment. `tenant` is called for each of its messages in turn.
    #[inline(always)]
    pub(super) fn absorb(
        &mut self,
        segment: &mut Segment<K, T>,
        mut tenant: impl FnMut() -> TenantId,
    ) {
        for (time, message) in segment.drain(..) {
            let tenant = tenant();
            self.advance(time);
            let commit = match message {
                Message::Commit(commit) => commit,
                Message::Notice(notice) => {
                    self.notified(&notice, time);
                    continue;
                }
            };
            let (key, is_sync) = (commit.key, commit.change.after == After::Same);
            match self {
                Self::Keyed(queue)
                    if queue.is_closed() || (is_sync && queue.has_pending(key.as_ref())) =>
                {
                    commit.change.displace(queue.displaced());
                }
                Self::Keyed(queue) => {
                    let trigger = if is_sync { Trigger::Resync } else { Trigger::Change };
                    queue.add(
                        key,
                        PendingDeltas::new(commit.change),
                        trigger,
                        Priority::Normal,
                        tenant,
                    );
                }
                Self::Ordered(queue, displaced) => {
                    match queue.closed || (is_sync && queue.has_pending(key.as_ref())) {
                        true => commit.change.displace(displaced),
                        false => queue.add(key, commit.change, time),
                    }
                }
            }
        }
    }

    #[cold]
    fn notified(&mut self, notice: &Notice<K>, time: Time) {
        match (notice, &mut *self) {
            (_, Self::Keyed(queue)) if queue.is_closed() => {}
            (_, Self::Ordered(queue, _)) if queue.closed => {}
            (Notice::Closed, _) => self.close(time),
            (Notice::Synced, Self::Keyed(queue)) => queue.end_initial_list(),
            (Notice::Synced, Self::Ordered(queue, _)) => queue.end_initial_list(),
            (Notice::Resynced, Self::Keyed(queue)) => queue.retry_all_parked(),
            _ => {}
        }
    }
}

impl<K: Key, T: Send + Sync + 'static> FifoState<K, T> {
    #[inline(always)]
    pub(super) fn pop(&mut self, now: impl FnOnce() -> Time) -> Option<(K, PendingDeltas<T>)> {
        match &mut self.deltas {
            Deltas::Keyed(scheduler) => {
                if scheduler.is_timed() {
                    scheduler.advance(now());
                }
                scheduler.pop()
            }
            Deltas::Ordered(queue, _) => {
                if queue.limiter.is_limited() {
                    queue.limiter.advance(now());
                }
                queue.pop()
            }
        }
    }

    #[inline(always)]
    pub(super) fn pass_on(&mut self) -> Option<(K, PendingDeltas<T>)> {
        let Deltas::Ordered(queue, _) = &mut self.deltas else { return None };
        queue.pass_on(self.inbox.as_mut()?)
    }

    /// Takes in the inbox, unless nothing in it could change what the next `count` pops return.
    #[inline(always)]
    pub(super) fn receive_for(&mut self, count: usize) {
        if !matches!(&self.deltas, Deltas::Ordered(queue, _) if queue.len() >= count) {
            self.receive();
        }
    }

    /// Takes in the inbox, and sets whether each writer has to make the queue do that from now on.
    #[inline]
    fn exchange(&mut self, is_eager: Option<bool>) {
        if let Some(inbox) = &mut self.inbox {
            inbox.take(is_eager, |segment| self.deltas.absorb(segment, TenantId::default));
        }
    }
}

impl<K: Key, T: Send + Sync + 'static> Subscriber for Monitor<FifoState<K, T>, QueueTopic> {
    fn catch_up(&self, is_urgent: bool) {
        let Some(mut queue) = (if is_urgent { Some(self.lock()) } else { self.try_lock() }) else {
            return;
        };
        // A closed queue must not keep objects alive.
        let is_eager =
            queue.has_waiters() || queue.readiness(QueueTopic::Closed) == Readiness::Ready;
        queue.exchange(Some(is_eager));
        queue.finish();
    }

    fn stats(&self, now: Time) -> Stats {
        self.write(|queue| queue.stats(now))
    }
}

/// Runs the tenant function on each change, and only then locks the queue.
pub(super) struct FairFeeder<K, T> {
    pub(super) fairness: Fairness<K>,
    pub(super) queue: Arc<Monitor<FifoState<K, T>, QueueTopic>>,
    pub(super) name: Arc<str>,
}

impl<K: Key, T: Send + Sync + 'static> Observer<K, T> for FairFeeder<K, T> {
    const ROLE: Role = Role::Feeder;

    fn observe(&self, segment: &mut Segment<K, T>) {
        let tenant = |(_, message): &(Time, Message<K, T>)| match message {
            Message::Commit(commit) => self.fairness.tenant(&commit.key.key, &self.name),
            Message::Notice(_) => TenantId::default(),
        };
        let mut tenants = Vec::from_iter(segment.iter().map(tenant)).into_iter();
        self.queue
            .write(|queue| queue.deltas.absorb(segment, || tenants.next().unwrap_or_default()));
    }

    fn stats(&self, now: Time) -> Stats {
        self.queue.stats(now)
    }
}

impl<K: Key, T: Send + Sync + 'static> Waitable for FifoState<K, T> {
    type Topic = QueueTopic;

    #[inline]
    fn readiness(&self, topic: QueueTopic) -> Readiness {
        match &self.deltas {
            Deltas::Keyed(scheduler) => scheduler.readiness(topic),
            Deltas::Ordered(queue, _) => queue.readiness(topic),
        }
    }

    fn wake_policy(&self, topic: QueueTopic) -> WakePolicy {
        match &self.deltas {
            Deltas::Keyed(scheduler) => scheduler.wake_policy(topic),
            Deltas::Ordered(queue, _) => queue.wake_policy(topic),
        }
    }

    /// Writers bring the notice of a close at once anyway.
    fn before_sleep(&mut self, topic: QueueTopic) -> bool {
        self.exchange((topic != QueueTopic::Closed).then_some(true));
        true
    }

    #[inline(always)]
    fn take_displaced(&mut self) -> impl Sized + use<K, T> {
        let displaced = match &mut self.deltas {
            Deltas::Keyed(scheduler) => scheduler.displaced(),
            Deltas::Ordered(_, displaced) => displaced,
        };
        (!displaced.is_empty()).then(|| std::mem::take(displaced))
    }
}

impl<K: Key, T: Send + Sync + 'static> QueueStorage for FifoState<K, T> {
    type Key = K;
    type Payload = PendingDeltas<T>;
    type Work = Changes<K, T>;

    #[inline]
    fn work(key: K, deltas: PendingDeltas<T>) -> Changes<K, T> {
        deltas.into_changes(key)
    }

    fn key(changes: &Changes<K, T>) -> &K {
        changes.key()
    }

    #[inline]
    fn receive(&mut self) {
        self.exchange(None);
    }

    #[inline]
    fn scheduler(&mut self) -> Option<&mut Scheduler<K, PendingDeltas<T>>> {
        if let Deltas::Keyed(scheduler) = &mut self.deltas { Some(scheduler) } else { None }
    }

    fn close(&mut self, now: Time) {
        self.exchange(Some(true));
        self.deltas.close(now);
    }

    fn stats(&mut self, now: Time) -> Stats {
        self.receive();
        self.deltas.advance(now);
        match &self.deltas {
            Deltas::Keyed(scheduler) => scheduler.stats(),
            Deltas::Ordered(queue, _) => queue.stats(),
        }
    }

    fn adds(&self) -> u64 {
        match &self.deltas {
            Deltas::Keyed(scheduler) => scheduler.adds,
            Deltas::Ordered(queue, _) => queue.adds(),
        }
    }
}
