//! The pending deltas of an `Ordered` queue, in the order of writes.

use std::borrow::Cow;
use std::collections::VecDeque;

use crate::error::Closed;
use crate::fifo::pending::PendingDelta;
use crate::fifo::pending::PendingDeltas;
use crate::queue::options::Rate;
use crate::status::Stats;
use crate::time::Time;
use crate::time::rate_limiter::RateLimiter;
use crate::util::hash::Hashed;
use crate::util::ordered_map::{OrderedMap, is_oversized};
use crate::wait::topic::WakePolicy;
use crate::wait::topic::outcome;

pub(crate) struct OrderedQueue<K, T> {
    entries: VecDeque<(Hashed<K>, PendingDelta<T>, Time)>,
    pub(crate) limiter: RateLimiter,
    pub(crate) closed: bool,
    /// How many more pops until the queue has synced; `None` until the store has.
    initial: Option<usize>,
    enqueued: u64,
}

impl<K, T> OrderedQueue<K, T> {
    pub(crate) fn new(rate: Rate) -> Self {
        Self {
            entries: VecDeque::new(),
            limiter: RateLimiter::new(rate),
            closed: false,
            initial: None,
            enqueued: 0,
        }
    }

    #[inline]
    pub(crate) fn pop(&mut self) -> Option<(K, PendingDeltas<T>)> {
        if self.is_idle() || !self.limiter.take_token() {
            return None;
        }
        let (key, step, _) = self.entries.pop_front()?;
        self.initial = self.initial.map(|left| left.saturating_sub(1));
        if is_oversized(self.entries.len(), self.entries.capacity()) {
            self.entries.shrink_to_fit();
        }
        Some((key.key, PendingDeltas::one(step)))
    }

    pub(crate) fn is_idle(&self) -> bool {
        self.entries.is_empty()
    }

    pub(crate) fn end_initial_list(&mut self) {
        self.initial.get_or_insert(self.entries.len());
    }

    pub(crate) fn synced(&self) -> Option<Result<(), Closed>> {
        outcome(self.initial == Some(0), self.initial.is_none() && self.closed)
    }

    pub(crate) fn due(&self) -> WakePolicy {
        match (self.is_idle(), self.closed) {
            (false, _) => self.limiter.due(),
            (true, true) => WakePolicy::All,
            (true, false) => WakePolicy::NEVER,
        }
    }

    pub(crate) fn stats(&self) -> Stats {
        let oldest_age = self.entries.front().map(|&(_, _, since)| self.limiter.now - since);
        Stats { depth: self.entries.len(), oldest_age, enqueued: self.enqueued, ..Stats::default() }
    }
}

impl<K: Eq + Clone, T> OrderedQueue<K, T> {
    #[inline]
    pub(crate) fn add(&mut self, key: Cow<'_, Hashed<K>>, steps: PendingDeltas<T>) {
        let steps = steps.into_steps();
        let keys = std::iter::repeat_n(key.into_owned(), steps.len());
        for (key, step) in keys.zip(steps) {
            self.enqueued += 1;
            self.entries.push_back((key, step, self.limiter.now));
        }
    }

    /// O(n). Only a resync asks, so writes keep no such set.
    pub(crate) fn pending_keys(&self) -> OrderedMap<K, ()> {
        let mut keys = OrderedMap::default();
        for (key, ..) in &self.entries {
            if keys.get(key.as_ref()).is_none() {
                keys.push(key.clone(), ());
            }
        }
        keys
    }
}
