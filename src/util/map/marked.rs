//! The map of a store: it can be shared, has a mark on each entry, and can be scanned in steps.

use std::collections::BTreeMap;
use std::hint::black_box;

use smallvec::SmallVec;

use super::chunked::ChunkedArray;
use super::slots::{SharedSlots, Slots, SlotsMut};
use super::{Map, Position, SharedMap};
use crate::util::hash::Hashed;

/// A map that has fewer entries than this stays in the CPU's cache by itself.
const CACHED: usize = 2048;

/// Marks are not shared, so setting one copies nothing.
pub(crate) type MarkedMap<K, V, M> = Map<MarkedSlots<K, V, M>>;

/// A mark that puts its entry into a group, which can be scanned without visiting any other.
pub(crate) trait Grouped: Copy {
    fn group(&self) -> u64;
}

pub(crate) struct MarkedSlots<K, V, M> {
    shared: SharedSlots<K, V>,
    marks: ChunkedArray<M, 64>,
    /// For each group and each run of 64 positions, a bit for each position that belongs to the group.
    /// It is `None` if there is only one group.
    groups: Option<BTreeMap<(u64, u32), u64>>,
}

impl<K, V, M: Grouped> MarkedSlots<K, V, M> {
    /// Adds a position to a mark's group, or removes it if it is in there.
    #[inline]
    fn toggle(&mut self, position: u32, mark: M) {
        let Some(groups) = &mut self.groups else { return };
        let run = (mark.group(), position / 64);
        let bits = groups.entry(run).or_default();
        *bits ^= 1 << (position % 64);
        if *bits == 0 {
            groups.remove(&run);
        }
    }
}

impl<K, V, M> Slots for MarkedSlots<K, V, M> {
    type Key = K;

    #[inline(always)]
    fn key(&self, position: u32) -> Option<&Hashed<K>> {
        self.shared.key(position)
    }
}

impl<K: Clone, V: Clone, M: Grouped> SlotsMut for MarkedSlots<K, V, M> {
    type Value = (V, M);
    const SLIDES: bool = false;

    #[inline(always)]
    fn put(&mut self, position: u32, key: Hashed<K>, (value, mark): (V, M)) {
        self.shared.put(position, key, value);
        self.marks.put(position, mark);
        self.toggle(position, mark);
    }

    fn take(&mut self, position: u32) -> Option<(Hashed<K>, (V, M))> {
        let ((key, value), mark) = self.shared.take(position).zip(self.marks.take(position))?;
        self.toggle(position, mark);
        Some((key, (value, mark)))
    }

    fn trim(&mut self, start: u32, end: u32) {
        self.shared.trim(start, end);
        self.marks.trim(start, end);
    }
}

impl<K, V, M: Grouped> MarkedMap<K, V, M> {
    pub(crate) fn new(has_groups: bool) -> Self {
        let (shared, marks) = Default::default();
        let slots = MarkedSlots { shared, marks, groups: has_groups.then(BTreeMap::new) };
        SharedMap::<K, V>::default().with_slots(slots)
    }

    /// The entries as they are now, without their marks. O(1).
    pub(crate) fn share(&self) -> SharedMap<K, V> {
        self.with_slots(self.slots.shared.clone())
    }

    #[inline]
    pub(crate) fn value(&self, position: Position) -> Option<&V> {
        self.slots.shared.values.get(position.0)
    }

    pub(crate) fn entry(&self, position: Position) -> Option<(&Hashed<K>, &V)> {
        self.slots.key(position.0).zip(self.value(position))
    }

    /// If the caller changes the mark's group, it must call [`regroup`](Self::regroup).
    #[inline(always)]
    pub(crate) fn entry_mut(&mut self, position: Position) -> Option<(&mut V, &mut M)>
    where
        V: Clone,
    {
        self.slots.shared.values.get_mut(position.0).zip(self.slots.marks.get_mut(position.0))
    }

    #[inline]
    pub(crate) fn mark_mut(&mut self, position: Position) -> Option<&mut M> {
        self.slots.marks.get_mut(position.0)
    }

    /// Moves an entry from the group of its `earlier` mark to that of its present one.
    #[cold]
    pub(crate) fn regroup(&mut self, position: Position, earlier: M) {
        for mark in self.mark_mut(position).copied().into_iter().chain([earlier]) {
            self.slots.toggle(position.0, mark);
        }
    }

    /// The next position of `owner`'s scan of `group`, which may be a hole, or `None` at the end. The
    /// map may change between calls, and still no entry is missed or seen twice.
    pub(crate) fn scan(&mut self, owner: u64, group: u64) -> Option<Position> {
        if !self.scans.iter().any(|&(other, _)| other == owner) {
            self.scans.push((owner, 0));
        }
        let (_, next) = self.scans.iter_mut().find(|(other, _)| *other == owner)?;
        if let Some(groups) = &self.slots.groups {
            let mut runs = groups.range((group, *next / 64)..=(group, u32::MAX));
            *next = runs.find_map(|(&(_, run), bits)| {
                let first = (*next).max(run * 64);
                Some(bits >> (first % 64))
                    .filter(|&rest| rest != 0)
                    .map(|rest| first + rest.trailing_zeros())
            })?;
        }
        (*next < self.end).then(|| Position(std::mem::replace(next, *next + 1)))
    }

    /// Reads what a look-up of each key will read, and passes each value to `touch`. A look-up misses
    /// the cache three times in a row. Here each step is taken for all keys, so their misses overlap.
    #[inline]
    pub(crate) fn prefetch<'a>(
        &self,
        keys: impl Iterator<Item = &'a Hashed<K>>,
        touch: impl Fn(&V) -> usize,
    ) where
        K: Eq + 'a,
    {
        if self.len() < CACHED {
            return;
        }
        let keys: SmallVec<[_; 64]> = keys.collect();
        keys.iter().for_each(|key| self.table.touch(key.hash));
        let find = |key: &'a Hashed<K>| {
            let at = self.table.find(key.hash, |_| true)?;
            black_box(self.slots.marks.get(at).copied());
            Some((key, self.entry(Position(at))?))
        };
        let found: SmallVec<[_; 64]> = keys.into_iter().filter_map(find).collect();
        black_box(found.iter().fold(0, |sum, (_, (_, value))| sum ^ touch(value)));
        black_box(found.iter().filter(|(key, (held, _))| key.key == held.key).count());
    }
}
