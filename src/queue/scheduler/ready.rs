//! The keys that wait only for a worker, in a lane for each priority, and the choice of the next.

use std::borrow::Borrow;
use std::time::Duration;

use super::counters::Item;
use super::tenants::Tenants;
use crate::queue::options::{Policy, Priority};
use crate::time::Time;
use crate::util::hash::Hashed;
use crate::util::map::OrderedMap;

/// Every priority, the highest first.
pub(super) const PRIORITIES: [Priority; 3] = [Priority::High, Priority::Normal, Priority::Low];

pub(super) struct Ready<K, P> {
    /// The keys of each priority, in the order in which they became ready.
    lanes: [OrderedMap<K, Item<P>>; 3],
    /// With fairness, this decides which key of a lane goes next. Otherwise the oldest does.
    pub(super) tenants: Option<Box<Tenants<K>>>,
    /// After this long, a key takes turns with those of a higher priority.
    aging: Option<Duration>,
    /// Whether the last choice passed over an aged key, in which case the aged key goes next.
    passed_over: bool,
}

#[expect(clippy::indexing_slicing, reason = "each priority has a lane")]
impl<K: Eq + Clone, P> Ready<K, P> {
    pub(super) fn new(policy: &Policy) -> Self {
        let tenants = policy.workers_per_tenant.map(|limit| Box::new(Tenants::new(limit)));
        Self { lanes: Default::default(), tenants, aging: policy.aging, passed_over: false }
    }

    #[inline]
    pub(super) fn len(&self) -> usize {
        self.lanes.iter().map(OrderedMap::len).sum()
    }

    /// Returns `true` if the choice of the next key depends on the time.
    #[inline]
    pub(super) fn is_timed(&self) -> bool {
        self.aging.is_some() && self.lanes.iter().filter(|lane| !lane.is_empty()).count() > 1
    }

    pub(super) fn oldest(&self) -> Option<Time> {
        self.lanes.iter().filter_map(OrderedMap::front).map(|item| item.since).min()
    }

    /// Returns `true` if [`pop`](Self::pop) would return a key.
    #[inline]
    pub(super) fn can_pop(&self) -> bool {
        self.open_lanes().next().is_some()
    }

    #[inline(always)]
    fn open_lanes(&self) -> impl Iterator<Item = Priority> {
        PRIORITIES.into_iter().filter(|&lane| match &self.tenants {
            None => !self.lanes[lane as usize].is_empty(),
            Some(tenants) => tenants.has_next(lane),
        })
    }

    #[inline(never)]
    fn choose_with_aging(&mut self, now: Time, aging: Duration) -> Option<Priority> {
        let mut open = self.open_lanes();
        let highest = open.next()?;
        let since = |&lane: &Priority| self.lanes[lane as usize].front().map_or(now, |it| it.since);
        let aged = open.min_by_key(since).filter(|lane| now - since(lane) >= aging);
        self.passed_over = aged.is_some() && !self.passed_over;
        Some(aged.filter(|_| !self.passed_over).unwrap_or(highest))
    }

    pub(super) fn contains(&self, key: Hashed<&K>) -> bool {
        self.lanes.iter().any(|lane| lane.get(key).is_some())
    }

    #[inline(always)]
    pub(super) fn get_mut(&mut self, key: Hashed<&K>) -> Option<&mut Item<P>> {
        self.lanes.iter_mut().filter(|lane| !lane.is_empty()).find_map(|lane| lane.get_mut(key))
    }

    #[inline(always)]
    pub(super) fn push(&mut self, key: Hashed<K>, item: Item<P>) {
        if let Some(tenants) = &mut self.tenants {
            tenants.push(&key, item.tenant, item.priority);
        }
        self.lanes[item.priority as usize].push(key, item);
    }

    #[inline(always)]
    pub(super) fn pop(&mut self, now: Time) -> Option<(Hashed<K>, Item<P>)> {
        let priority = match self.aging {
            None => self.open_lanes().next()?,
            Some(aging) => self.choose_with_aging(now, aging)?,
        };
        let lane = &mut self.lanes[priority as usize];
        match &mut self.tenants {
            None => lane.pop_front(),
            Some(tenants) => lane.remove(tenants.pop(priority)?.as_ref()),
        }
    }

    pub(super) fn remove<Q: Eq + ?Sized>(&mut self, key: Hashed<&Q>) -> Option<(Hashed<K>, Item<P>)>
    where
        K: Borrow<Q>,
    {
        let in_lane = |lane: Priority| Some((lane, self.lanes[lane as usize].remove(key)?));
        let (lane, (key, item)) = PRIORITIES.into_iter().find_map(in_lane)?;
        if let Some(tenants) = &mut self.tenants {
            tenants.remove(&key, item.tenant, lane);
        }
        Some((key, item))
    }
}
