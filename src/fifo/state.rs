//! One consumer's queue, in whichever mode.

use std::borrow::Cow;

use crate::error::Closed;
use crate::fifo::ordered::OrderedQueue;
use crate::fifo::pending::PendingDeltas;
use crate::queue::options::{Mode, Policy, Priority};
use crate::queue::scheduler::Scheduler;
use crate::status::Stats;
use crate::time::Time;
use crate::util::deferred_drops::DeferredDrops;
use crate::util::hash::Hashed;
use crate::wait::topic::WakePolicy;

pub(crate) enum FifoState<K, T> {
    Keyed(Box<Scheduler<K, PendingDeltas<T>>>),
    Ordered(OrderedQueue<K, T>),
}

impl<K, T> FifoState<K, T> {
    /// Without a mode, it is ordered.
    pub(crate) fn new(mode: Option<Mode>, policy: Policy) -> Self {
        let limit = match mode {
            None => return Self::Ordered(OrderedQueue::new(policy.rate)),
            Some(Mode::History) => usize::MAX,
            Some(Mode::BoundedHistory(limit)) => limit,
            Some(Mode::Coalesce) => 0,
        };
        Self::Keyed(Box::new(Scheduler::new(limit, policy)))
    }

    pub(crate) fn scheduler(&mut self) -> Option<&mut Scheduler<K, PendingDeltas<T>>> {
        match self {
            Self::Keyed(scheduler) => Some(scheduler),
            Self::Ordered(_) => None,
        }
    }

    pub(crate) fn is_timed(&self) -> bool {
        match self {
            Self::Keyed(scheduler) => scheduler.is_timed(),
            Self::Ordered(log) => log.limiter.is_limited(),
        }
    }

    #[inline]
    pub(crate) fn advance(&mut self, now: Time) {
        match self {
            Self::Keyed(scheduler) => scheduler.advance(now),
            Self::Ordered(log) => log.limiter.advance(now),
        }
    }

    #[inline]
    pub(crate) fn pop(&mut self) -> Option<(K, PendingDeltas<T>)> {
        match self {
            Self::Keyed(scheduler) => scheduler.pop(),
            Self::Ordered(log) => log.pop(),
        }
    }

    pub(crate) fn close(&mut self, now: Time) {
        match self {
            Self::Keyed(scheduler) => scheduler.close(now),
            Self::Ordered(log) => log.closed = true,
        }
    }

    pub(crate) fn is_closed(&self) -> bool {
        match self {
            Self::Keyed(scheduler) => scheduler.is_closed(),
            Self::Ordered(log) => log.closed,
        }
    }

    pub(crate) fn is_finished(&self) -> bool {
        self.is_closed() && self.is_idle()
    }

    pub(crate) fn is_idle(&self) -> bool {
        match self {
            Self::Keyed(scheduler) => scheduler.is_idle(),
            Self::Ordered(log) => log.is_idle(),
        }
    }

    pub(crate) fn end_initial_list(&mut self) {
        match self {
            Self::Keyed(scheduler) => scheduler.end_initial_list(),
            Self::Ordered(log) => log.end_initial_list(),
        }
    }

    pub(crate) fn synced(&self) -> Option<Result<(), Closed>> {
        match self {
            Self::Keyed(scheduler) => scheduler.synced(),
            Self::Ordered(log) => log.synced(),
        }
    }

    pub(crate) fn due(&self) -> WakePolicy {
        match self {
            Self::Keyed(scheduler) => scheduler.due(),
            Self::Ordered(log) => log.due(),
        }
    }

    pub(crate) fn stats(&self) -> Stats {
        match self {
            Self::Keyed(scheduler) => scheduler.stats(),
            Self::Ordered(log) => log.stats(),
        }
    }
}

impl<K: Eq + Clone, T> FifoState<K, T> {
    #[inline]
    pub(crate) fn add(
        &mut self,
        key: Cow<'_, Hashed<K>>,
        steps: PendingDeltas<T>,
        drops: &mut DeferredDrops<T>,
    ) {
        match self {
            Self::Keyed(scheduler) => {
                scheduler.add(key, steps, Time::START, Priority::Normal, drops)
            }
            Self::Ordered(log) => log.add(key, steps),
        }
    }

    /// Adds those of `syncs` whose keys have nothing pending.
    pub(crate) fn resync<'a>(
        &mut self,
        syncs: impl Iterator<Item = (&'a Hashed<K>, PendingDeltas<T>)>,
        drops: &mut DeferredDrops<T>,
    ) where
        K: 'a,
    {
        let logged = match self {
            Self::Keyed(_) => None,
            Self::Ordered(log) => Some(log.pending_keys()),
        };
        for (key, sync) in syncs {
            let pending = logged.as_ref().is_some_and(|keys| keys.get(key.as_ref()).is_some())
                || self.scheduler().is_some_and(|scheduler| scheduler.has_pending(key.as_ref()));
            // Dropping a `Sync` drops no object, since the store holds it too.
            if !pending {
                self.add(Cow::Borrowed(key), sync, drops);
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::QueueOptions;

    #[test]
    fn a_queue_with_no_rate_limit_or_delay_spares_the_clock() {
        for mode in [None, Some(Mode::History)] {
            assert!(!FifoState::<u8, ()>::new(mode, QueueOptions::new().policy).is_timed());
        }
    }
}
