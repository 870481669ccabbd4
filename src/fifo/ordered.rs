//! The pending deltas of an `Ordered` queue, in the order of writes.

use super::pending::PendingDeltas;
use crate::queue::storage::QueueTopic;
use crate::status::Stats;
use crate::store::{After, Change, Subscription};
use crate::time::Time;
use crate::time::rate_limiter::{Rate, RateLimiter};
use crate::util::hash::Hashed;
use crate::util::map::{ChunkedArray, OrderedMap};
use crate::wait::topic::{Readiness, Waitable, WakePolicy};

struct Entry<K, T> {
    key: Hashed<K>,
    change: Change<T>,
    since: Time,
}

pub(crate) struct OrderedQueue<K, T> {
    /// The entries numbered `popped..enqueued`. An entry's position is the low bits of its number.
    entries: ChunkedArray<Entry<K, T>>,
    popped: u64,
    enqueued: u64,
    /// How many changes went from the inbox to a consumer without becoming entries.
    passed_on: u64,
    /// The number of each key's last entry, among the entries before `indexed`. Only a resync needs
    /// this, so other writes do not update it.
    last_entries: OrderedMap<K, u64>,
    indexed: u64,
    /// The queue has synced after this many pops. `None` until the store has synced.
    synced_at: Option<u64>,
    pub(super) limiter: RateLimiter,
    pub(super) closed: bool,
}

impl<K, T> OrderedQueue<K, T> {
    pub(super) fn new(rate: Rate) -> Self {
        Self {
            entries: ChunkedArray::default(),
            popped: 0,
            enqueued: 0,
            passed_on: 0,
            last_entries: OrderedMap::default(),
            indexed: 0,
            synced_at: None,
            limiter: RateLimiter::new(rate),
            closed: false,
        }
    }

    #[inline(always)]
    pub(super) fn pop(&mut self) -> Option<(K, PendingDeltas<T>)> {
        if self.is_idle() || (self.limiter.is_limited() && !self.limiter.take_token()) {
            return None;
        }
        let number = self.popped;
        let Entry { key, change, .. } = self.entries.take(number as u32)?;
        self.popped += 1;
        self.entries.trim(self.popped as u32, self.enqueued as u32);
        if number < self.indexed {
            self.last_entries.remove_where(key.hash, |&last| last == number);
        }
        Some((key.key, PendingDeltas::one(change)))
    }

    /// Takes the next change straight from the inbox, if this queue would hand it out at once and as it is.
    #[inline(always)]
    pub(super) fn pass_on(
        &mut self,
        inbox: &mut Subscription<K, T>,
    ) -> Option<(K, PendingDeltas<T>)> {
        if !self.is_idle() || self.closed || self.limiter.is_limited() {
            return None;
        }
        let is_plain = |it: &Change<T>| it.after != After::Same && it.was.matches(it.identity);
        let commit = inbox.take_one(is_plain)?;
        self.passed_on += 1;
        Some((commit.key.key, PendingDeltas::one(commit.change)))
    }

    #[inline]
    pub(super) fn end_initial_list(&mut self) {
        self.synced_at.get_or_insert(self.enqueued);
    }

    pub(super) fn stats(&self) -> Stats {
        let front = self.entries.get(self.popped as u32);
        Stats {
            depth: self.len(),
            oldest_age: front.map(|entry| self.limiter.now() - entry.since),
            enqueued: self.adds(),
            ..Stats::default()
        }
    }

    pub(super) fn adds(&self) -> u64 {
        self.enqueued + self.passed_on
    }

    #[inline]
    pub(super) fn len(&self) -> usize {
        (self.enqueued - self.popped) as usize
    }

    #[inline]
    fn is_idle(&self) -> bool {
        self.popped == self.enqueued
    }

    #[inline(always)]
    fn push(&mut self, key: Hashed<K>, change: Change<T>, since: Time) {
        self.entries.put(self.enqueued as u32, Entry { key, change, since });
        self.enqueued += 1;
    }
}

impl<K: Eq + Clone, T> OrderedQueue<K, T> {
    #[inline(always)]
    pub(super) fn add(&mut self, key: Hashed<K>, mut change: Change<T>, time: Time) {
        if let Some(tombstone) = change.take_replaced() {
            self.push(key.clone(), tombstone, time);
        }
        self.push(key, change, time);
    }

    /// Returns `true` if the key has a queued delta. O(1), plus O(1) per entry added since the last
    /// call.
    pub(super) fn has_pending(&mut self, key: Hashed<&K>) -> bool {
        for number in self.indexed.max(self.popped)..self.enqueued {
            let Some(Entry { key, .. }) = self.entries.get(number as u32) else { continue };
            let last = self.last_entries.get_or_push(key.as_ref(), || number);
            last.into_iter().for_each(|last| *last = number);
        }
        self.indexed = self.enqueued;
        self.last_entries.get(key).is_some()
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
