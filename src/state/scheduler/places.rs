//! Where a key that is not lent or parked waits: ready in a lane, or delayed until a deadline.

use std::borrow::Borrow;
use std::collections::BTreeMap;

use crate::key::Hashed;
use crate::options::Priority;
use crate::state::ledger::Item;
use crate::state::map::SeqMap;
use crate::time::Time;

type Entry<K, L> = (Hashed<K>, Item<L>);

/// A FIFO for each priority, the highest first.
pub(super) struct Ready<K, L>([SeqMap<K, Item<L>>; 3]);

impl<K, L> Ready<K, L> {
    pub(super) fn new() -> Self {
        Self(Default::default())
    }

    pub(super) fn len(&self) -> usize {
        self.0.iter().map(SeqMap::len).sum()
    }

    pub(super) fn is_empty(&self) -> bool {
        self.len() == 0
    }

    pub(super) fn oldest(&self) -> Option<Time> {
        self.0.iter().filter_map(SeqMap::front).map(|item| item.since).min()
    }

    #[inline]
    pub(super) fn push(&mut self, key: Hashed<K>, item: Item<L>) {
        let [high, normal, low] = &mut self.0;
        let lane = match item.priority {
            Priority::High => high,
            Priority::Normal => normal,
            Priority::Low => low,
        };
        lane.push(key, item);
    }

    #[inline]
    pub(super) fn pop(&mut self) -> Option<Entry<K, L>> {
        self.0.iter_mut().find(|lane| !lane.is_empty())?.pop_front()
    }

    pub(super) fn get_mut(&mut self, key: Hashed<&K>) -> Option<&mut Item<L>>
    where
        K: Eq,
    {
        self.0.iter_mut().find_map(|lane| lane.get_mut(key))
    }

    pub(super) fn remove<Q: Eq + ?Sized>(&mut self, key: Hashed<&Q>) -> Option<Entry<K, L>>
    where
        K: Borrow<Q>,
    {
        self.0.iter_mut().find_map(|lane| lane.remove(key))
    }
}

/// A deadline, and a serial number that orders equal ones.
type Timer = (Time, u64);

/// Keys that wait for a time. Each operation is O(log n).
pub(super) struct Delayed<K, L> {
    items: SeqMap<K, (Item<L>, Timer)>,
    /// The hash of each timer's key.
    timers: BTreeMap<Timer, u64>,
    issued: u64,
    /// How many of them have failed, and so are unfinished work and not a plan.
    pub(super) retrying: usize,
}

impl<K, L> Delayed<K, L> {
    pub(super) fn new() -> Self {
        Self { items: SeqMap::default(), timers: BTreeMap::new(), issued: 0, retrying: 0 }
    }

    pub(super) fn len(&self) -> usize {
        self.items.len()
    }

    pub(super) fn is_empty(&self) -> bool {
        self.items.is_empty()
    }

    pub(super) fn contains(&self, key: Hashed<&K>) -> bool
    where
        K: Eq,
    {
        self.items.get(key).is_some()
    }

    /// The key's work, if its deadline is no later than `by`.
    pub(super) fn due_by(&mut self, key: Hashed<&K>, by: Time) -> Option<&mut Item<L>>
    where
        K: Eq,
    {
        let (item, (deadline, _)) = self.items.get_mut(key)?;
        (*deadline <= by).then_some(item)
    }

    pub(super) fn next_deadline(&self) -> Time {
        self.timers.keys().next().map_or(Time::NEVER, |&(deadline, _)| deadline)
    }

    pub(super) fn push(&mut self, key: Hashed<K>, item: Item<L>, deadline: Time) {
        self.issued += 1;
        self.retrying += usize::from(item.failures > 0);
        self.timers.insert((deadline, self.issued), key.hash);
        self.items.push(key, (item, (deadline, self.issued)));
    }

    /// The key with the earliest deadline, if that is no later than `by`.
    pub(super) fn pop_due(&mut self, by: Time) -> Option<(Entry<K, L>, Time)> {
        let (&timer, &hash) = self.timers.first_key_value().filter(|(timer, _)| timer.0 <= by)?;
        let found = self.items.remove_where(hash, |(_, other)| *other == timer)?;
        Some((self.forget(found), timer.0))
    }

    pub(super) fn remove<Q: Eq + ?Sized>(&mut self, key: Hashed<&Q>) -> Option<Entry<K, L>>
    where
        K: Borrow<Q>,
    {
        let found = self.items.remove(key)?;
        Some(self.forget(found))
    }

    fn forget(&mut self, (key, (item, timer)): (Hashed<K>, (Item<L>, Timer))) -> Entry<K, L> {
        self.timers.remove(&timer);
        self.retrying -= usize::from(item.failures > 0);
        (key, item)
    }
}
