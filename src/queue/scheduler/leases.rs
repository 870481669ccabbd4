//! A lease from start to end: lending, success, retry and parking.

use std::borrow::Borrow;
use std::time::Duration;

use crate::queue::scheduler::Scheduler;
use crate::queue::scheduler::counters::Payload;
use crate::queue::scheduler::counters::{Counters, Item};
use crate::status::Parked;
use crate::time::Time;
use crate::util::hash::Hashed;

pub(crate) struct InFlight<L> {
    item: Item<L>,
    /// What arrived since, and the time before which it is not wanted.
    newer: Option<(Item<L>, Time)>,
    cancelled: bool,
}

impl<L: Payload> InFlight<L> {
    pub(crate) fn has_newer(&self) -> bool {
        self.newer.is_some()
    }

    pub(crate) fn queue_behind(
        &mut self,
        newer: Item<L>,
        not_before: Time,
        counters: &mut Counters,
        drops: &mut L::DeferredDrops,
    ) {
        self.newer = match self.newer.take() {
            None => Some((newer, not_before)),
            Some((mut item, time)) => {
                counters.merge(&mut item, newer, drops);
                if item.is_empty() {
                    counters.release(item);
                    None
                } else {
                    Some((item, time.min(not_before)))
                }
            }
        };
    }

    pub(crate) fn cancel(&mut self) -> Option<Item<L>> {
        self.cancelled = true;
        self.newer.take().map(|(item, _)| item)
    }
}

pub(crate) struct ParkedEntry<L> {
    pub(crate) item: Item<L>,
    error: String,
}

/// A worker's copy of what it was lent.
pub(crate) struct Grant<K, L> {
    pub(crate) key: Hashed<K>,
    pub(crate) payload: L,
    pub(crate) attempt: u32,
    /// How long it was ready.
    pub(crate) waited: Duration,
    pub(crate) since: Time,
}

impl<K: Eq + Clone, L: Payload> Scheduler<K, L> {
    #[inline]
    pub(crate) fn lend(&mut self) -> Option<Grant<K, L>> {
        let (key, mut item) = self.next()?;
        let waited = self.limiter.now - std::mem::replace(&mut item.since, self.limiter.now);
        let attempt = item.failures.saturating_add(1);
        let grant = Grant {
            key: key.clone(),
            payload: item.payload.lend(),
            attempt,
            waited,
            since: item.since,
        };
        self.lent.push(key, InFlight { item, newer: None, cancelled: false });
        Some(grant)
    }

    /// `now` is asked for only if newer work was waiting behind the lease.
    #[inline]
    pub(crate) fn succeed(
        &mut self,
        key: Hashed<&K>,
        now: impl FnOnce() -> Time,
        drops: &mut L::DeferredDrops,
    ) {
        let Some((key, lent)) = self.lent.remove(key) else { return };
        self.counters.release(lent.item).defer_drop(drops);
        if let Some((newer, not_before)) = lent.newer {
            self.advance(now());
            self.place(key, newer, not_before);
        }
    }

    /// Puts the work back ahead of what is newer, or parks it. Says whether it parked.
    pub(crate) fn fail(
        &mut self,
        key: Hashed<&K>,
        error: &str,
        drops: &mut L::DeferredDrops,
    ) -> bool {
        if self.lent.get(key).is_some_and(|lent| lent.cancelled) {
            let now = self.limiter.now;
            self.succeed(key, || now, drops);
            return false;
        }
        let Some((key, InFlight { mut item, newer, .. })) = self.lent.remove(key) else {
            return false;
        };
        self.counters.clear_initial(&mut item);
        item.failures = item.failures.saturating_add(1);

        let mut retry_at = self.limiter.now + self.policy.backoff.delay(item.failures);
        let mut untried = false;
        if let Some((newer, not_before)) = newer {
            self.counters.merge(&mut item, newer, drops);
            retry_at = retry_at.min(not_before);
            untried = true;
        }
        let spent = self.policy.max_attempts.is_some_and(|max| item.failures >= max);
        if spent || self.closed || self.counters.is_over_limit() {
            // The net change leaves out the states in between, so it may succeed where they failed.
            untried |= self.counters.coalesce(&mut item, drops);
        }

        let parks = self.closed || (spent && !untried);
        if parks {
            self.counters.clear_initial(&mut item);
            self.parked.push(key, ParkedEntry { item, error: error.to_owned() });
        } else {
            self.retries += 1;
            self.place(key, item, retry_at);
        }
        parks
    }

    /// O(n) in the parked keys.
    pub(crate) fn parked(&self) -> Vec<Parked<(K, L)>> {
        let copy = |(key, parked): (&Hashed<K>, &ParkedEntry<L>)| Parked {
            work: (key.key.clone(), parked.item.payload.clone()),
            attempts: parked.item.failures,
            error: parked.error.clone(),
        };
        self.parked.iter().map(copy).collect()
    }

    pub(crate) fn take_parked(&mut self) -> Vec<Parked<(K, L)>> {
        std::iter::from_fn(|| self.parked.pop_front())
            .map(|(key, ParkedEntry { item, error })| Parked {
                attempts: item.failures,
                work: (key.key, self.counters.release(item)),
                error,
            })
            .collect()
    }

    pub(crate) fn retry_all_parked(&mut self) {
        while let Some((key, parked)) = self.parked.pop_front() {
            self.place(key, parked.item, Time::START);
        }
    }

    pub(crate) fn retry_parked<Q: Eq + ?Sized>(&mut self, key: Hashed<&Q>) -> bool
    where
        K: Borrow<Q>,
    {
        let parked = self.parked.remove(key);
        parked.map(|(key, parked)| self.place(key, parked.item, Time::START)).is_some()
    }
}

#[cfg(feature = "metrics")]
impl<K, L> Scheduler<K, L> {
    /// How long each lease has been out.
    pub(crate) fn lease_ages(&self) -> impl Iterator<Item = Duration> {
        self.lent.iter().map(|(_, lent)| self.limiter.now - lent.item.since)
    }
}
