//! The life cycle of a lease: its start, success, retry and parking.

use std::borrow::Borrow;
use std::time::Duration;

use super::Scheduler;
use super::counters::{Counters, Item, Payload};
use super::schedule::Schedule;
use crate::status::Parked;
use crate::time::Time;
use crate::util::hash::{Hashed, Key};

pub(super) struct InFlight<P> {
    item: Item<P>,
    /// The work that arrived for the key since the lease began.
    newer: Option<(Item<P>, Schedule)>,
    cancelled: bool,
    /// Whether it counts against its tenant's limit.
    holds_worker: bool,
}

impl<P: Payload> InFlight<P> {
    pub(super) fn has_newer(&self) -> bool {
        self.newer.is_some()
    }

    pub(super) fn queue_behind(
        &mut self,
        newer: Item<P>,
        schedule: Schedule,
        counters: &mut Counters<P>,
    ) {
        self.newer = match self.newer.take() {
            None => Some((newer, schedule)),
            Some((mut item, earlier)) => {
                counters.merge(&mut item, newer);
                if item.is_empty() {
                    counters.release(item);
                    None
                } else {
                    Some((item, earlier.merge(schedule)))
                }
            }
        };
    }

    pub(super) fn cancel(&mut self) -> Option<Item<P>> {
        self.cancelled = true;
        self.newer.take().map(|(item, _)| item)
    }
}

pub(super) struct ParkedEntry<P> {
    pub(super) item: Item<P>,
    error: String,
}

/// What a worker is given with a lease.
pub(crate) struct Leased<K, P> {
    pub(crate) key: Hashed<K>,
    pub(crate) payload: P,
    pub(crate) attempt: u32,
    /// How long the key was ready before it was leased.
    #[cfg_attr(not(any(feature = "controller", feature = "metrics")), expect(dead_code))]
    pub(crate) waited: Duration,
    pub(crate) since: Time,
}

/// When a failed lease is tried again.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Retry {
    /// After the backoff, but no sooner than this, even if the key changes.
    NoSoonerThan(Duration),
    /// Only when there is new work for its key.
    #[cfg(feature = "controller")]
    OnChange,
}

impl Retry {
    pub(crate) const AFTER_BACKOFF: Self = Self::NoSoonerThan(Duration::ZERO);
}

impl<K: Key, P: Payload> Scheduler<K, P> {
    #[inline]
    pub(crate) fn lend(&mut self) -> Option<Leased<K, P>> {
        let (key, mut item) = self.next()?;
        if let Some(tenants) = &mut self.ready.tenants {
            tenants.count_worker(item.tenant, true);
        }
        let since = self.now();
        let waited = since - std::mem::replace(&mut item.since, since);
        let attempt = item.failures.saturating_add(1);
        let leased =
            Leased { key: key.clone(), payload: item.payload.lend(), attempt, waited, since };
        self.in_flight
            .push(key, InFlight { item, newer: None, cancelled: false, holds_worker: true });
        Some(leased)
    }

    /// Ends a lease as a success, and returns its payload. Calls `now` only if the key has newer
    /// work.
    #[inline]
    pub(crate) fn succeed(&mut self, key: Hashed<&K>, now: impl FnOnce() -> Time) -> Option<P> {
        let (key, InFlight { item, newer, .. }) = self.end_lease(key)?;
        let finished = self.counters.release(item);
        if let Some((newer, schedule)) = newer {
            self.advance(now());
            self.place(key, newer, schedule);
        }
        Some(finished)
    }

    /// Ends a lease as a failure. Requeues its work ahead of the key's newer work, or parks it and
    /// returns `true`. Its backoff is no longer than `longest`.
    pub(crate) fn fail(
        &mut self,
        key: Hashed<&K>,
        error: &str,
        retry: Retry,
        longest: Duration,
    ) -> bool {
        let now = self.now();
        if self.in_flight.get(key).is_some_and(|in_flight| in_flight.cancelled) {
            // Only a work queue cancels, and its payload holds nothing to drop.
            self.succeed(key, || now);
            return false;
        }
        let Some((key, InFlight { mut item, newer, .. })) = self.end_lease(key) else {
            return false;
        };
        self.counters.clear_initial(&mut item);
        item.failures = item.failures.saturating_add(1);

        let used_up = self.policy.max_attempts.is_some_and(|max| item.failures >= max);
        let (least, used_up) = match retry {
            Retry::NoSoonerThan(least) => (least, used_up),
            #[cfg(feature = "controller")]
            Retry::OnChange => (Duration::ZERO, true),
        };
        item.since = now + least.max(self.policy.backoff_floor);
        let backoff = self.jitter.shorten(self.policy.backoff.delay(item.failures)).min(longest);
        let mut retry_at = now + least.max(backoff);
        let (tried, mut untried) = (item.payload.len(), false);
        if let Some((newer, schedule)) = newer {
            self.counters.merge(&mut item, newer);
            untried = schedule.retry_at <= now;
            // With no attempts left, only the change causes a retry, so the backoff does not apply.
            let backoff = if used_up && untried { Time::NEVER } else { retry_at };
            retry_at = backoff.min(schedule.retry_at.max(item.since));
        }
        if used_up || self.closed || self.counters.is_over_limit() {
            self.counters.coalesce(&mut item);
            // The net change skips the intermediate states, so it may succeed where they failed.
            untried |= item.payload.len() < tried;
        }

        let parks = self.closed || (used_up && !untried);
        if parks {
            self.counters.clear_initial(&mut item);
            self.parked.push(key, ParkedEntry { item, error: error.to_owned() });
        } else {
            self.retries += 1;
            self.place(key, item, Schedule::at(retry_at));
        }
        parks
    }

    /// Sets how many leases failed in a row before the one that is in flight.
    #[cfg(feature = "controller")]
    pub(crate) fn set_failures(&mut self, key: Hashed<&K>, failures: u32) {
        if let Some(in_flight) = self.in_flight.get_mut(key) {
            in_flight.item.failures = failures;
        }
    }

    /// Stops counting a lease against its tenant's limit, because no worker is busy with it.
    #[inline]
    pub(crate) fn release_worker(&mut self, key: Hashed<&K>) {
        if let Some(tenants) = &mut self.ready.tenants
            && let Some(lease) = self.in_flight.get_mut(key)
            && std::mem::take(&mut lease.holds_worker)
        {
            tenants.count_worker(lease.item.tenant, false);
        }
    }

    /// Ends a lease without a failure, and makes its work ready again together with any newer work.
    #[cfg(feature = "controller")]
    pub(crate) fn give_back(&mut self, key: Hashed<&K>) {
        let now = self.now();
        if self.in_flight.get(key).is_some_and(|in_flight| in_flight.cancelled) {
            self.succeed(key, || now);
        } else if let Some((key, InFlight { mut item, newer, .. })) = self.end_lease(key) {
            if let Some((newer, _)) = newer {
                self.counters.merge(&mut item, newer);
            }
            self.place(key, item, Schedule::at(now));
        }
    }

    /// Returns copies of the parked keys and their work. O(parked keys).
    pub(crate) fn parked(&self) -> Vec<Parked<(K, P)>> {
        let copy = |(key, parked): (&Hashed<K>, &ParkedEntry<P>)| Parked {
            work: (key.key.clone(), parked.item.payload.clone()),
            attempts: parked.item.failures,
            error: parked.error.clone(),
        };
        self.parked.iter().map(copy).collect()
    }

    pub(crate) fn take_parked(&mut self) -> Vec<Parked<(K, P)>> {
        std::iter::from_fn(|| self.parked.pop_front())
            .map(|(key, ParkedEntry { item, error })| Parked {
                attempts: item.failures,
                work: (key.key, self.counters.release(item)),
                error,
            })
            .collect()
    }

    /// Gives each parked key another attempt, the oldest first.
    pub(crate) fn retry_all_parked(&mut self) {
        while let Some((key, parked)) = self.parked.pop_front() {
            self.place(key, parked.item, Schedule::at(Time::START));
        }
    }

    pub(crate) fn retry_parked<Q: Eq + ?Sized>(&mut self, key: Hashed<&Q>) -> bool
    where
        K: Borrow<Q>,
    {
        let parked = self.parked.remove(key);
        parked
            .map(|(key, parked)| self.place(key, parked.item, Schedule::at(Time::START)))
            .is_some()
    }

    #[inline]
    fn end_lease(&mut self, key: Hashed<&K>) -> Option<(Hashed<K>, InFlight<P>)> {
        self.release_worker(key);
        let ended = self.in_flight.remove(key);
        debug_assert!(ended.is_some(), "a key is in flight until its lease ends");
        ended
    }

    /// Returns how long each current lease has been held.
    #[cfg(feature = "metrics")]
    pub(crate) fn lease_ages(&self) -> impl Iterator<Item = Duration> {
        self.in_flight.iter().map(|(_, in_flight)| self.limiter.now() - in_flight.item.since)
    }
}
