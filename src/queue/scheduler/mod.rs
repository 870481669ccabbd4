//! Decides which key is handed out next. A key is in one place: ready, delayed, lent or parked.

pub(crate) mod counters;
mod lanes;
mod leases;

use std::borrow::{Borrow, Cow};

use lanes::{Delayed, Ready};
use leases::{InFlight, ParkedEntry};

use crate::error::Closed;
use crate::queue::options::{Policy, Priority};
use crate::queue::scheduler::counters::Payload;
use crate::queue::scheduler::counters::{Counters, Item};
use crate::status::Stats;
use crate::time::Time;
use crate::time::rate_limiter::RateLimiter;
use crate::util::hash::Hashed;
use crate::util::ordered_map::OrderedMap;
use crate::wait::topic::outcome;
use crate::wait::topic::{QueueId, Signal, Waitable, WakePolicy};

pub(crate) struct Scheduler<K, L> {
    ready: Ready<K, L>,
    delayed: Delayed<K, L>,
    lent: OrderedMap<K, InFlight<L>>,
    parked: OrderedMap<K, ParkedEntry<L>>,
    counters: Counters,
    limiter: RateLimiter,
    policy: Policy,
    closed: bool,
    adds: u64,
    enqueued: u64,
    retries: u64,
}

impl<K, L: Payload> Scheduler<K, L> {
    /// Past `limit` deltas in all, a key's deltas coalesce as more arrive.
    pub(crate) fn new(limit: usize, policy: Policy) -> Self {
        Self {
            ready: Ready::new(),
            delayed: Delayed::new(),
            lent: OrderedMap::default(),
            parked: OrderedMap::default(),
            counters: Counters::new(limit),
            limiter: RateLimiter::new(policy.rate),
            policy,
            closed: false,
            adds: 0,
            enqueued: 0,
            retries: 0,
        }
    }

    /// Whether what is handed out next depends on the time. If not, callers can spare the clock.
    pub(crate) fn is_timed(&self) -> bool {
        self.limiter.is_limited() || !self.delayed.is_empty()
    }

    #[inline]
    pub(crate) fn advance(&mut self, now: Time) {
        self.limiter.advance(now);
        if !self.delayed.is_empty() {
            self.promote(self.limiter.now);
        }
    }

    /// Hands the next key over for good.
    #[inline]
    pub(crate) fn pop(&mut self) -> Option<(K, L)> {
        let (key, item) = self.next()?;
        Some((key.key, self.counters.release(item)))
    }

    /// Takes no more work, and waives every delay.
    pub(crate) fn close(&mut self, now: Time) {
        self.advance(now);
        self.closed = true;
        self.promote(Time::NEVER);
    }

    pub(crate) fn is_closed(&self) -> bool {
        self.closed
    }

    /// Closed, with nothing queued and no lease that could put something back.
    pub(crate) fn is_finished(&self) -> bool {
        self.closed && self.is_idle()
    }

    pub(crate) fn is_idle(&self) -> bool {
        self.ready.is_empty() && self.lent.is_empty() && self.delayed.retrying == 0
    }

    /// The store has synced: what is here now is all that the queue's own sync waits for.
    pub(crate) fn end_initial_list(&mut self) {
        self.counters.in_initial_list = false;
    }

    pub(crate) fn synced(&self) -> Option<Result<(), Closed>> {
        let Counters { in_initial_list, initial, .. } = self.counters;
        outcome(!in_initial_list && initial == 0, in_initial_list && self.closed)
    }

    pub(crate) fn due(&self) -> WakePolicy {
        if !self.ready.is_empty() {
            self.limiter.due()
        } else if self.is_finished() {
            WakePolicy::All
        } else {
            WakePolicy::At(self.delayed.next_deadline())
        }
    }

    pub(crate) fn stats(&self) -> Stats {
        Stats {
            depth: self.ready.len(),
            in_flight: self.lent.len(),
            waiting: self.delayed.len(),
            parked: self.parked.len(),
            oldest_age: self.ready.oldest().map(|since| self.limiter.now - since),
            writes: self.adds,
            enqueued: self.enqueued,
            retries: self.retries,
            coalesced: self.counters.coalesced,
            ..Stats::default()
        }
    }

    #[inline]
    fn next(&mut self) -> Option<(Hashed<K>, Item<L>)> {
        if self.ready.is_empty() || !self.limiter.take_token() { None } else { self.ready.pop() }
    }

    fn promote(&mut self, by: Time) {
        while let Some(((key, item), deadline)) = self.delayed.pop_due(by) {
            self.enqueue(key, item, deadline.min(self.limiter.now));
        }
    }

    #[inline]
    fn enqueue(&mut self, key: Hashed<K>, mut item: Item<L>, since: Time) {
        item.since = since;
        self.enqueued += 1;
        self.ready.push(key, item);
    }

    /// Finds a place for a key that has none.
    #[inline]
    fn place(&mut self, key: Hashed<K>, item: Item<L>, not_before: Time) {
        if item.is_empty() {
            self.counters.release(item);
        } else if not_before <= self.limiter.now || self.closed {
            self.enqueue(key, item, self.limiter.now);
        } else {
            self.delayed.push(key, item, not_before);
        }
    }
}

impl<K: Eq + Clone, L: Payload> Scheduler<K, L> {
    /// Adds work to an open queue. A key that has some already keeps the earlier of the two times
    /// and the higher priority.
    #[inline]
    pub(crate) fn add(
        &mut self,
        key: Cow<'_, Hashed<K>>,
        payload: L,
        not_before: Time,
        priority: Priority,
        drops: &mut L::DeferredDrops,
    ) {
        self.adds += 1;
        let newer = self.counters.enter(payload, priority);
        let wanted = Hashed::as_ref(&key);

        if let Some(item) = self.ready.get_mut(wanted) {
            let raised = priority > item.priority;
            self.counters.merge(item, newer, drops);
            if (raised || item.is_empty())
                && let Some((key, mut item)) = self.ready.remove(wanted)
            {
                if item.is_empty() {
                    self.counters.release(item);
                } else {
                    item.since = self.limiter.now;
                    self.ready.push(key, item);
                }
            }
        } else if let Some(lent) = self.lent.get_mut(wanted) {
            lent.queue_behind(newer, not_before, &mut self.counters, drops);
        } else if let Some(item) = self.delayed.due_by(wanted, not_before) {
            self.counters.merge(item, newer, drops);
        } else if let Some((key, mut item)) = self.delayed.remove(wanted) {
            self.counters.merge(&mut item, newer, drops);
            self.place(key, item, not_before);
        } else if let Some((key, ParkedEntry { mut item, .. })) = self.parked.remove(wanted) {
            // The state that kept failing must not stand in the way of the one that replaces it.
            self.counters.merge(&mut item, newer, drops);
            self.counters.coalesce(&mut item, drops);
            self.place(key, item, not_before);
        } else {
            self.place(key.into_owned(), newer, not_before);
        }
    }

    /// Whether the key will be handed out again without anyone asking.
    pub(crate) fn has_pending(&mut self, key: Hashed<&K>) -> bool {
        self.ready.get_mut(key).is_some()
            || self.delayed.contains(key)
            || self.lent.get(key).is_some_and(InFlight::has_newer)
    }
}

/// A work queue's state is its scheduler alone.
impl<K> Scheduler<K, ()> {
    /// Forgets the key's work, and says whether it had any. A lease goes on, but is not retried.
    pub(crate) fn cancel<Q: Eq + ?Sized>(&mut self, key: Hashed<&Q>) -> bool
    where
        K: Borrow<Q>,
    {
        let item = match self.lent.get_mut(key) {
            Some(lent) => lent.cancel(),
            None => (self.ready.remove(key).map(|(_, item)| item))
                .or_else(|| self.delayed.remove(key).map(|(_, item)| item))
                .or_else(|| self.parked.remove(key).map(|(_, parked)| parked.item)),
        };
        item.map(|item| self.counters.release(item)).is_some()
    }
}

impl<K> Waitable for Scheduler<K, ()> {
    fn work_due(&self, _: QueueId) -> WakePolicy {
        self.due()
    }

    /// Idleness is the only signal that a work queue offers.
    fn signal(&self, _: Signal) -> Option<Result<(), Closed>> {
        outcome(self.is_idle(), false)
    }
}
