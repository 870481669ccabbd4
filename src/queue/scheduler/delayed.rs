//! The keys that wait for a deadline.

use std::borrow::Borrow;
use std::collections::BTreeMap;

use super::counters::Item;
use super::schedule::Schedule;
use crate::time::Time;
use crate::util::hash::Hashed;
use crate::util::map::OrderedMap;

struct DelayedEntry<P> {
    item: Item<P>,
    schedule: Schedule,
    /// Orders equal deadlines.
    serial: u64,
}

impl<P> DelayedEntry<P> {
    /// Returns `true` for a retry or a debounced change, which keep the queue from being idle.
    fn is_unfinished(&self) -> bool {
        self.item.failures > 0 || self.schedule.debounced
    }
}

type Removed<K, P> = (Hashed<K>, Item<P>, Schedule);

/// The keys that wait for a deadline. Each operation is O(log n).
pub(super) struct Delayed<K, P> {
    entries: OrderedMap<K, DelayedEntry<P>>,
    /// The hash of each entry's key, by deadline and serial number.
    timers: BTreeMap<(Time, u64), u64>,
    issued: u64,
    unfinished: usize,
}

impl<K: Eq, P> Delayed<K, P> {
    pub(super) fn new() -> Self {
        Self { entries: OrderedMap::default(), timers: BTreeMap::new(), issued: 0, unfinished: 0 }
    }

    pub(super) fn len(&self) -> usize {
        self.entries.len()
    }

    #[inline]
    pub(super) fn is_empty(&self) -> bool {
        self.entries.is_empty()
    }

    pub(super) fn has_unfinished(&self) -> bool {
        self.unfinished > 0
    }

    pub(super) fn contains(&self, key: Hashed<&K>) -> bool {
        self.entries.get(key).is_some()
    }

    #[inline]
    pub(super) fn get_mut(&mut self, key: Hashed<&K>) -> Option<(&mut Item<P>, Schedule)> {
        self.entries.get_mut(key).map(|entry| (&mut entry.item, entry.schedule))
    }

    /// Replaces a key's schedule by another with the same deadline.
    pub(super) fn update(&mut self, key: Hashed<&K>, schedule: Schedule) {
        let Some(entry) = self.entries.get_mut(key) else { return };
        debug_assert_eq!(entry.schedule.at, schedule.at);
        self.unfinished -= usize::from(entry.is_unfinished());
        entry.schedule = schedule;
        self.unfinished += usize::from(entry.is_unfinished());
    }

    pub(super) fn next_deadline(&self) -> Time {
        self.timers.keys().next().map_or(Time::NEVER, |&(deadline, _)| deadline)
    }

    pub(super) fn push(&mut self, key: Hashed<K>, item: Item<P>, schedule: Schedule) {
        self.issued += 1;
        let entry = DelayedEntry { item, schedule, serial: self.issued };
        self.unfinished += usize::from(entry.is_unfinished());
        self.timers.insert((schedule.at, entry.serial), key.hash);
        self.entries.push(key, entry);
    }

    /// Removes and returns the key with the earliest deadline, if that is no later than `by`.
    pub(super) fn pop_due(&mut self, by: Time) -> Option<Removed<K, P>> {
        let (&(_, serial), &hash) =
            self.timers.first_key_value().filter(|(timer, _)| timer.0 <= by)?;
        let found = self.entries.remove_where(hash, |entry| entry.serial == serial);
        debug_assert!(found.is_some(), "each timer has its entry");
        Some(self.forget(found?))
    }

    pub(super) fn remove<Q: Eq + ?Sized>(&mut self, key: Hashed<&Q>) -> Option<Removed<K, P>>
    where
        K: Borrow<Q>,
    {
        let found = self.entries.remove(key)?;
        Some(self.forget(found))
    }

    fn forget(&mut self, (key, entry): (Hashed<K>, DelayedEntry<P>)) -> Removed<K, P> {
        self.timers.remove(&(entry.schedule.at, entry.serial));
        self.unfinished -= usize::from(entry.is_unfinished());
        (key, entry.item, entry.schedule)
    }
}
