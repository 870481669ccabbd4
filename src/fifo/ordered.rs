//! The pending deltas of an `Ordered` queue, in the order of writes.

use super::pending::PendingDeltas;
use crate::queue::scheduler::counters::Payload;
use crate::queue::storage::QueueTopic;
use crate::status::Stats;
use crate::time::Time;
use crate::time::rate_limiter::{Rate, RateLimiter};
use crate::util::hash::Hashed;
use crate::util::map::{ChunkedArray, OrderedMap};
use crate::wait::topic::{Readiness, Waitable, WakePolicy};

struct Entry<K, T> {
    key: Hashed<K>,
    delta: PendingDeltas<T>,
    since: Time,
}

pub(crate) struct OrderedQueue<K, T> {
    /// The entries numbered `popped..enqueued`. An entry's position is the low bits of its number.
    entries: ChunkedArray<Entry<K, T>>,
    popped: u64,
    enqueued: u64,
    /// The number of each key's last entry, among the entries before `indexed`. Only a resync needs
    /// this, so other writes do not update it.
    last_entries: OrderedMap<K, u64>,
    indexed: u64,
    /// The queue has synced after this many pops. `None` until the store has synced.
    synced_at: Option<u64>,
    limiter: RateLimiter,
    closed: bool,
}

impl<K, T> OrderedQueue<K, T> {
    pub(super) fn new(rate: Rate) -> Self {
        Self {
            entries: ChunkedArray::default(),
            popped: 0,
            enqueued: 0,
            last_entries: OrderedMap::default(),
            indexed: 0,
            synced_at: None,
            limiter: RateLimiter::new(rate),
            closed: false,
        }
    }

    #[inline]
    pub(super) fn is_timed(&self) -> bool {
        self.limiter.is_limited()
    }

    #[inline]
    pub(super) fn advance(&mut self, now: Time) {
        self.limiter.advance(now);
    }

    #[inline(always)]
    pub(super) fn pop(&mut self) -> Option<(K, PendingDeltas<T>)> {
        if self.is_idle() || (self.limiter.is_limited() && !self.limiter.take_token()) {
            return None;
        }
        let number = self.popped;
        let Entry { key, delta, .. } = self.entries.take(number as u32)?;
        self.popped += 1;
        self.entries.trim(self.popped as u32, self.enqueued as u32);
        if number < self.indexed {
            self.last_entries.remove_where(key.hash, |&last| last == number);
        }
        Some((key.key, delta))
    }

    #[inline]
    pub(super) fn is_closed(&self) -> bool {
        self.closed
    }

    pub(super) fn close(&mut self) {
        self.closed = true;
    }

    #[inline]
    pub(super) fn end_initial_list(&mut self) {
        self.synced_at.get_or_insert(self.enqueued);
    }

    pub(super) fn stats(&self) -> Stats {
        let front = self.entries.get(self.popped as u32);
        Stats {
            depth: (self.enqueued - self.popped) as usize,
            oldest_age: front.map(|entry| self.limiter.now() - entry.since),
            enqueued: self.enqueued,
            ..Stats::default()
        }
    }

    #[inline]
    fn is_idle(&self) -> bool {
        self.popped == self.enqueued
    }

    #[inline(always)]
    fn push(&mut self, key: Hashed<K>, delta: PendingDeltas<T>) {
        self.entries.put(self.enqueued as u32, Entry { key, delta, since: self.limiter.now() });
        self.enqueued += 1;
    }
}

impl<K: Eq + Clone, T> OrderedQueue<K, T> {
    /// Adds the deltas of one commit. There are at most two.
    #[inline(always)]
    pub(super) fn add(&mut self, key: Hashed<K>, deltas: PendingDeltas<T>) {
        if deltas.len() == 1 { self.push(key, deltas) } else { self.add_each(&key, deltas) }
    }

    #[cold]
    fn add_each(&mut self, key: &Hashed<K>, deltas: PendingDeltas<T>) {
        deltas.split(|delta| self.push(key.clone(), delta));
    }

    /// Returns `true` if the key has a queued delta. O(1), plus O(1) per entry added since the last
    /// call.
    pub(super) fn has_pending(&mut self, key: Hashed<&K>) -> bool {
        self.index_entries(usize::MAX);
        self.last_entries.get(key).is_some()
    }

    /// Does some of `has_pending`'s work ahead of time. Returns how many entries it covered.
    pub(super) fn index_entries(&mut self, limit: usize) -> usize {
        let numbers = (self.indexed.max(self.popped)..self.enqueued).take(limit);
        let entries = numbers.filter_map(|number| Some((number, self.entries.get(number as u32)?)));
        let mut covered = 0;
        for (number, Entry { key, .. }) in entries {
            match self.last_entries.get_mut(key.as_ref()) {
                Some(last) => *last = number,
                None => self.last_entries.push(key.clone(), number),
            }
            (self.indexed, covered) = (number + 1, covered + 1);
        }
        covered
    }
}

impl<K, T> Waitable for OrderedQueue<K, T> {
    type Topic = QueueTopic;

    #[inline]
    fn readiness(&self, topic: QueueTopic) -> Readiness {
        match topic {
            QueueTopic::Work => Readiness::Pending.or_closed_when(self.closed && self.is_idle()),
            QueueTopic::Synced => match self.synced_at {
                Some(pops) => Readiness::when(self.popped >= pops),
                None => Readiness::Pending.or_closed_when(self.closed),
            },
            QueueTopic::Idle => Readiness::when(self.is_idle()),
            QueueTopic::Closed => Readiness::when(self.closed),
        }
    }

    fn wake_policy(&self, topic: QueueTopic) -> WakePolicy {
        if topic == QueueTopic::Work && !self.is_idle() {
            self.limiter.next_token().map_or(WakePolicy::One, WakePolicy::At)
        } else {
            self.readiness(topic).wake_policy()
        }
    }
}
