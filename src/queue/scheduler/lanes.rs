//! Ready keys in a lane for each priority, and the choice of the lane that goes next.

use std::borrow::Borrow;
use std::ops::{Index, IndexMut};
use std::time::Duration;

use super::counters::Item;
use crate::queue::options::Priority;
use crate::time::Time;
use crate::util::hash::Hashed;
use crate::util::map::OrderedMap;

type Entry<K, P, X> = (Hashed<K>, (Item<P>, X));

/// Every priority, the highest first.
pub(super) const PRIORITIES: [Priority; 3] = [Priority::High, Priority::Normal, Priority::Low];

/// One value for each priority, the highest first.
#[derive(Default)]
pub(super) struct ByPriority<X>([X; 3]);

impl<X> Index<Priority> for ByPriority<X> {
    type Output = X;

    #[inline]
    fn index(&self, priority: Priority) -> &X {
        let [high, normal, low] = &self.0;
        match priority {
            Priority::High => high,
            Priority::Normal => normal,
            Priority::Low => low,
        }
    }
}

impl<X> IndexMut<Priority> for ByPriority<X> {
    #[inline]
    fn index_mut(&mut self, priority: Priority) -> &mut X {
        let [high, normal, low] = &mut self.0;
        match priority {
            Priority::High => high,
            Priority::Normal => normal,
            Priority::Low => low,
        }
    }
}

/// The keys of one priority in the order in which they became ready, each with extra data `X`.
type Lane<K, P, X> = OrderedMap<K, (Item<P>, X)>;

pub(super) struct Lanes<K, P, X = ()> {
    lanes: ByPriority<Lane<K, P, X>>,
    /// After this long, a key takes turns with those of a higher priority.
    aging: Option<Duration>,
    /// Whether the last choice passed over an aged key, in which case the aged key goes next.
    passed_over: bool,
}

impl<K, P, X> Lanes<K, P, X> {
    pub(super) fn new(aging: Option<Duration>) -> Self {
        Self { lanes: ByPriority::default(), aging, passed_over: false }
    }

    #[inline]
    pub(super) fn lane(&mut self, priority: Priority) -> &mut Lane<K, P, X> {
        &mut self.lanes[priority]
    }

    #[inline]
    pub(super) fn len(&self) -> usize {
        self.lanes.0.iter().map(OrderedMap::len).sum()
    }

    /// Returns `true` if the choice of the next lane depends on the time.
    #[inline]
    pub(super) fn is_timed(&self) -> bool {
        self.aging.is_some() && self.lanes.0.iter().filter(|lane| !lane.is_empty()).count() > 1
    }

    pub(super) fn oldest(&self) -> Option<Time> {
        self.lanes.0.iter().filter_map(OrderedMap::front).map(|(item, _)| item.since).min()
    }

    /// Chooses the lane that goes next, among those that have a key and that `is_open` accepts.
    #[inline(always)]
    pub(super) fn choose(
        &mut self,
        now: Time,
        is_open: impl Fn(Priority) -> bool,
    ) -> Option<Priority> {
        let can_go = |&lane: &Priority| !self.lanes[lane].is_empty() && is_open(lane);
        match self.aging {
            None => PRIORITIES.iter().copied().find(can_go),
            Some(aging) => self.choose_with_aging(now, aging, is_open),
        }
    }

    #[inline(never)]
    fn choose_with_aging(
        &mut self,
        now: Time,
        aging: Duration,
        is_open: impl Fn(Priority) -> bool,
    ) -> Option<Priority> {
        let lanes = &self.lanes;
        let mut open =
            PRIORITIES.into_iter().filter(|&lane| !lanes[lane].is_empty() && is_open(lane));
        let highest = open.next()?;
        let since = |&lane: &Priority| lanes[lane].front().map_or(now, |(item, _)| item.since);
        let aged = open.min_by_key(since).filter(|lane| now - since(lane) >= aging);
        self.passed_over = aged.is_some() && !self.passed_over;
        Some(aged.filter(|_| !self.passed_over).unwrap_or(highest))
    }

    pub(super) fn contains(&self, key: Hashed<&K>) -> bool
    where
        K: Eq,
    {
        self.lanes.0.iter().any(|lane| lane.get(key).is_some())
    }

    #[inline(always)]
    pub(super) fn get_mut(&mut self, key: Hashed<&K>) -> Option<&mut Item<P>>
    where
        K: Eq,
    {
        for lane in &mut self.lanes.0 {
            if !lane.is_empty()
                && let Some((item, _)) = lane.get_mut(key)
            {
                return Some(item);
            }
        }
        None
    }

    pub(super) fn remove<Q: Eq + ?Sized>(&mut self, key: Hashed<&Q>) -> Option<Entry<K, P, X>>
    where
        K: Borrow<Q>,
    {
        self.lanes.0.iter_mut().find_map(|lane| lane.remove(key))
    }
}
