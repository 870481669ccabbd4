//! Where a key that is not lent or parked waits: ready in a lane, or delayed until a deadline.

use std::borrow::Borrow;
use std::collections::BTreeMap;

use crate::queue::options::Priority;
use crate::queue::scheduler::counters::Item;
use crate::time::Time;
use crate::util::hash::Hashed;
use crate::util::ordered_map::OrderedMap;

type Entry<K, L> = (Hashed<K>, Item<L>);

/// A FIFO for each priority, the highest first.
pub(crate) struct Ready<K, L>([OrderedMap<K, Item<L>>; 3]);

impl<K, L> Ready<K, L> {
    pub(crate) fn new() -> Self {
        Self(Default::default())
    }

    pub(crate) fn len(&self) -> usize {
        self.0.iter().map(OrderedMap::len).sum()
    }

    pub(crate) fn is_empty(&self) -> bool {
        self.len() == 0
    }

    pub(crate) fn oldest(&self) -> Option<Time> {
        self.0.iter().filter_map(OrderedMap::front).map(|item| item.since).min()
    }

    #[inline]
    pub(crate) fn push(&mut self, key: Hashed<K>, item: Item<L>) {
        let [high, normal, low] = &mut self.0;
        let lane = match item.priority {
            Priority::High => high,
            Priority::Normal => normal,
            Priority::Low => low,
        };
        lane.push(key, item);
    }

    #[inline]
    pub(crate) fn pop(&mut self) -> Option<Entry<K, L>> {
        self.0.iter_mut().find(|lane| !lane.is_empty())?.pop_front()
    }

    pub(crate) fn get_mut(&mut self, key: Hashed<&K>) -> Option<&mut Item<L>>
    where
        K: Eq,
    {
        self.0.iter_mut().find_map(|lane| lane.get_mut(key))
    }

    pub(crate) fn remove<Q: Eq + ?Sized>(&mut self, key: Hashed<&Q>) -> Option<Entry<K, L>>
    where
        K: Borrow<Q>,
    {
        self.0.iter_mut().find_map(|lane| lane.remove(key))
    }
}

/// A deadline, and a serial number that orders equal ones.
type Timer = (Time, u64);

/// Keys that wait for a time. Each operation is O(log n).
pub(crate) struct Delayed<K, L> {
    items: OrderedMap<K, (Item<L>, Timer)>,
    /// The hash of each timer's key.
    timers: BTreeMap<Timer, u64>,
    issued: u64,
    /// How many of them have failed, and so are unfinished work and not a plan.
    pub(crate) retrying: usize,
}

impl<K, L> Delayed<K, L> {
    pub(crate) fn new() -> Self {
        Self { items: OrderedMap::default(), timers: BTreeMap::new(), issued: 0, retrying: 0 }
    }

    pub(crate) fn len(&self) -> usize {
        self.items.len()
    }

    pub(crate) fn is_empty(&self) -> bool {
        self.items.is_empty()
    }

    pub(crate) fn contains(&self, key: Hashed<&K>) -> bool
    where
        K: Eq,
    {
        self.items.get(key).is_some()
    }

    /// The key's work, if its deadline is no later than `by`.
    pub(crate) fn due_by(&mut self, key: Hashed<&K>, by: Time) -> Option<&mut Item<L>>
    where
        K: Eq,
    {
        let (item, (deadline, _)) = self.items.get_mut(key)?;
        (*deadline <= by).then_some(item)
    }

    pub(crate) fn next_deadline(&self) -> Time {
        self.timers.keys().next().map_or(Time::NEVER, |&(deadline, _)| deadline)
    }

    pub(crate) fn push(&mut self, key: Hashed<K>, item: Item<L>, deadline: Time) {
        self.issued += 1;
        self.retrying += usize::from(item.failures > 0);
        self.timers.insert((deadline, self.issued), key.hash);
        self.items.push(key, (item, (deadline, self.issued)));
    }

    /// The key with the earliest deadline, if that is no later than `by`.
    pub(crate) fn pop_due(&mut self, by: Time) -> Option<(Entry<K, L>, Time)> {
        let (&timer, &hash) = self.timers.first_key_value().filter(|(timer, _)| timer.0 <= by)?;
        let found = self.items.remove_where(hash, |(_, other)| *other == timer)?;
        Some((self.forget(found), timer.0))
    }

    pub(crate) fn remove<Q: Eq + ?Sized>(&mut self, key: Hashed<&Q>) -> Option<Entry<K, L>>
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
