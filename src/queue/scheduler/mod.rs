//! Decides which key is handed out next. Each key is either ready, delayed, in flight or parked.
//!
//! It holds no lock, reads no clock and calls no user code. Time comes in through `advance`.

pub(crate) mod counters;
mod delayed;
mod leases;
mod ready;
mod schedule;
mod tenants;

use std::borrow::Borrow;

use counters::{Counters, Item, Payload};
use delayed::Delayed;
use leases::{InFlight, ParkedEntry};
pub(crate) use leases::{Leased, Retry};
use ready::Ready;
use schedule::Schedule;
pub(crate) use schedule::Trigger;
pub(crate) use tenants::TenantId;

use super::options::{Policy, Priority};
use super::storage::QueueTopic;
use crate::status::Stats;
use crate::time::Time;
use crate::time::backoff::Jitter;
use crate::time::rate_limiter::RateLimiter;
use crate::util::hash::{Hashed, Key};
use crate::util::map::OrderedMap;
use crate::wait::topic::{Readiness, Waitable, WakePolicy};

/// Where a key is.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[cfg(feature = "controller")]
pub(crate) enum Place {
    Ready,
    /// Delayed, with the remaining time.
    Delayed(std::time::Duration),
    InFlight,
    Parked,
}

pub(crate) struct Scheduler<K, P: Payload> {
    ready: Ready<K, P>,
    delayed: Delayed<K, P>,
    in_flight: OrderedMap<K, InFlight<P>>,
    parked: OrderedMap<K, ParkedEntry<P>>,
    counters: Counters<P>,
    limiter: RateLimiter,
    jitter: Jitter,
    policy: Policy,
    closed: bool,
    pub(crate) adds: u64,
    enqueued: u64,
    retries: u64,
}

impl<K: Key, P: Payload> Scheduler<K, P> {
    /// Creates a scheduler. While it holds more than `limit` deltas, each add coalesces its key.
    pub(crate) fn new(limit: usize, policy: Policy, rng: fastrand::Rng) -> Self {
        Self {
            ready: Ready::new(&policy),
            delayed: Delayed::new(),
            in_flight: OrderedMap::default(),
            parked: OrderedMap::default(),
            counters: Counters::new(limit),
            limiter: RateLimiter::new(policy.rate),
            jitter: Jitter::new(policy.jitter, rng),
            policy,
            closed: false,
            adds: 0,
            enqueued: 0,
            retries: 0,
        }
    }

    /// Returns `true` if the next key depends on the time. If not, callers need not read the clock.
    #[inline]
    pub(crate) fn is_timed(&self) -> bool {
        self.limiter.is_limited() || !self.delayed.is_empty() || self.ready.is_timed()
    }

    #[inline]
    pub(crate) fn advance(&mut self, now: Time) {
        self.limiter.advance(now);
        if !self.delayed.is_empty() {
            self.promote(self.now());
        }
    }

    /// Closes the queue to new work, and makes every delayed key ready.
    pub(crate) fn close(&mut self, now: Time) {
        self.advance(now);
        self.closed = true;
        self.promote(Time::NEVER);
    }

    #[inline]
    pub(crate) fn is_closed(&self) -> bool {
        self.closed
    }

    /// Returns what has to be dropped after unlocking.
    #[inline]
    pub(crate) fn displaced(&mut self) -> &mut P::Displaced {
        &mut self.counters.displaced
    }

    /// Returns `true` if the queue is closed with nothing queued or leased.
    #[inline]
    pub(crate) fn is_finished(&self) -> bool {
        self.closed && self.is_idle()
    }

    fn is_idle(&self) -> bool {
        self.ready.len() == 0 && self.in_flight.is_empty() && !self.delayed.has_unfinished()
    }

    /// Records that the store has synced. The queue's own sync waits only for the work it holds
    /// now.
    #[inline]
    pub(crate) fn end_initial_list(&mut self) {
        self.counters.end_initial_list();
    }

    pub(crate) fn stats(&self) -> Stats {
        Stats {
            depth: self.ready.len(),
            in_flight: self.in_flight.len(),
            waiting: self.delayed.len(),
            parked: self.parked.len(),
            oldest_age: self.ready.oldest().map(|since| self.now() - since),
            writes: self.adds,
            enqueued: self.enqueued,
            retries: self.retries,
            coalesced: self.counters.coalesced(),
            ..Stats::default()
        }
    }

    #[inline]
    fn now(&self) -> Time {
        self.limiter.now()
    }

    fn promote(&mut self, by: Time) {
        while let Some((key, item, schedule)) = self.delayed.pop_due(by) {
            self.enqueue(key, item, schedule.at.min(self.now()));
        }
    }

    #[inline(always)]
    fn enqueue(&mut self, key: Hashed<K>, mut item: Item<P>, since: Time) {
        item.since = since;
        self.enqueued += 1;
        self.ready.push(key, item);
    }

    /// Puts a key that is in no collection into `ready` or `delayed`, or drops it if it has no
    /// work.
    fn place(&mut self, key: Hashed<K>, item: Item<P>, schedule: Schedule) {
        if item.is_empty() {
            self.counters.release(item);
        } else if schedule.at <= self.now() || self.closed {
            self.enqueue(key, item, self.now());
        } else {
            self.delayed.push(key, item, schedule);
        }
    }

    /// Removes and returns the next key, without a lease.
    #[inline(always)]
    pub(crate) fn pop(&mut self) -> Option<(K, P)> {
        let (key, item) = self.next()?;
        Some((key.key, self.counters.release(item)))
    }

    #[inline(always)]
    fn next(&mut self) -> Option<(Hashed<K>, Item<P>)> {
        if self.limiter.is_limited() && !(self.ready.can_pop() && self.limiter.take_token()) {
            return None;
        }
        self.ready.pop(self.limiter.now())
    }

    /// Adds work to an open queue. If the key already has work, the earlier time and the higher
    /// priority apply.
    #[inline(always)]
    pub(crate) fn add(
        &mut self,
        key: Hashed<K>,
        payload: P,
        trigger: Trigger,
        priority: Priority,
        tenant: TenantId,
    ) {
        debug_assert!(!self.closed && payload.len() > 0);
        self.adds += 1;
        let newer = self.counters.enter(payload, priority, tenant);
        let wanted = key.as_ref();
        if let Some(item) = self.ready.get_mut(wanted) {
            let raised = priority > item.priority;
            self.counters.merge(item, newer);
            if raised || item.is_empty() {
                self.requeue(wanted);
            }
        } else if trigger.is_immediate(self.policy.debounce) && !self.may_hold_back(wanted) {
            self.enqueue(key, newer, self.now());
        } else {
            self.add_unready(key, newer, trigger);
        }
    }

    /// Returns `false` if the key is certainly neither in flight, delayed nor parked.
    #[inline(always)]
    fn may_hold_back(&self, key: Hashed<&K>) -> bool {
        !self.delayed.is_empty() || !self.parked.is_empty() || self.in_flight.get(key).is_some()
    }

    /// Moves a ready key to the back of the lane of its priority, or drops it if it has no work.
    #[cold]
    fn requeue(&mut self, key: Hashed<&K>) {
        let Some((key, mut item)) = self.ready.remove(key) else { return };
        if item.is_empty() {
            self.counters.release(item);
        } else {
            item.since = self.now();
            self.ready.push(key, item);
        }
    }

    /// Adds work for a key that is not ready.
    #[inline(never)]
    fn add_unready(&mut self, key: Hashed<K>, newer: Item<P>, trigger: Trigger) {
        let schedule = Schedule::new(trigger, self.policy.debounce, self.now());
        let wanted = key.as_ref();
        if let Some(in_flight) = self.in_flight.get_mut(wanted) {
            in_flight.queue_behind(newer, schedule, &mut self.counters);
        } else if let Some((item, old)) = self.delayed.get_mut(wanted) {
            self.counters.merge(item, newer);
            let merged = match item.failures {
                0 => old.merge(schedule),
                _ => Schedule::at(old.at.min(schedule.retry_at.max(item.since))),
            };
            // If the deadline is unchanged, the key keeps its order among keys with that deadline.
            let stays = merged.at == old.at && !item.is_empty();
            if stays {
                self.delayed.update(wanted, merged);
            } else if let Some((key, item, _)) = self.delayed.remove(wanted) {
                self.place(key, item, merged);
            }
        } else if let Some((key, ParkedEntry { mut item, .. })) = self.parked.remove(wanted) {
            // Coalesce, so that the state that kept failing does not block the newer state.
            self.counters.merge(&mut item, newer);
            self.counters.coalesce(&mut item);
            let schedule = Schedule::at(schedule.at.min(schedule.retry_at).max(item.since));
            self.place(key, item, schedule);
        } else {
            self.place(key, newer, schedule);
        }
    }

    #[cfg(feature = "controller")]
    pub(crate) fn place_of(&mut self, key: Hashed<&K>) -> Option<Place> {
        let now = self.now();
        (self.ready.contains(key).then_some(Place::Ready))
            .or_else(|| self.delayed.get_mut(key).map(|(_, due)| Place::Delayed(due.at - now)))
            .or_else(|| self.in_flight.get(key).map(|_| Place::InFlight))
            .or_else(|| self.parked.get(key).map(|_| Place::Parked))
    }

    /// Returns `true` if the key will be handed out again without a further add.
    pub(crate) fn has_pending(&self, key: Hashed<&K>) -> bool {
        self.ready.contains(key)
            || self.delayed.contains(key)
            || self.in_flight.get(key).is_some_and(InFlight::has_newer)
    }
}

impl<K: Key> Scheduler<K, ()> {
    /// Removes the key's work, and returns `true` if it had any. A current lease continues, but is
    /// not retried.
    pub(crate) fn cancel<Q: Eq + ?Sized>(&mut self, key: Hashed<&Q>) -> bool
    where
        K: Borrow<Q>,
    {
        let item = match self.in_flight.get_mut(key) {
            Some(in_flight) => in_flight.cancel(),
            None => (self.ready.remove(key).map(|(_, item)| item))
                .or_else(|| self.delayed.remove(key).map(|(_, item, _)| item))
                .or_else(|| self.parked.remove(key).map(|(_, parked)| parked.item)),
        };
        item.map(|item| self.counters.release(item)).is_some()
    }
}

impl<K: Key, P: Payload> Waitable for Scheduler<K, P> {
    type Topic = QueueTopic;

    fn readiness(&self, topic: QueueTopic) -> Readiness {
        match topic {
            QueueTopic::Work => Readiness::Pending.or_closed_when(self.is_finished()),
            QueueTopic::Synced => Readiness::when(self.counters.has_synced())
                .or_closed_when(self.closed && self.counters.is_in_initial_list()),
            QueueTopic::Idle => Readiness::when(self.is_idle()),
            QueueTopic::Closed => Readiness::when(self.closed),
        }
    }

    fn wake_policy(&self, topic: QueueTopic) -> WakePolicy {
        if topic != QueueTopic::Work || self.is_finished() {
            self.readiness(topic).wake_policy()
        } else if !self.ready.can_pop() {
            WakePolicy::At(self.delayed.next_deadline())
        } else {
            self.limiter.next_token().map_or(WakePolicy::One, WakePolicy::At)
        }
    }
}
