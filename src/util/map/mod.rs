//! A hash map that keeps insertion order, releases unused memory, and never pauses for a full
//! rehash.
//!
//! It serves as the store, its indexes and the queues. `indexmap` cannot: its removals either cost
//! O(n) or disturb the order, and it rehashes all at once.
//!
//! Entries are stored at increasing positions, and a table finds a key's position. A removal leaves
//! a hole. Once holes outnumber entries, each further change moves a few entries down to close
//! them.

mod buckets;
mod chunked;
mod cow;
mod slots;
mod table;
#[cfg(test)]
mod tests;

use std::borrow::Borrow;

pub(crate) use chunked::ChunkedArray;
pub(crate) use slots::{MarkedMap, OrderedMap, SharedMap};
use slots::{Slots, SlotsMut};
use table::{Load, PositionTable};

use crate::util::hash::Hashed;

/// How many positions a compaction covers with each change to the map.
const COMPACTION_STEP: u32 = 8;

/// The position of an entry. It is valid until the map's next insertion or removal.
#[derive(Clone, Copy, Debug, Default)]
pub(crate) struct Position(u32);

/// The run of holes that a compaction pushes towards the end.
#[derive(Clone, Copy)]
struct Gap {
    start: u32,
    end: u32,
}

/// Puts an item into an empty slot. A map gives each entry a position of its own, so a full slot is
/// a bug in this module, which must not cost an entry unnoticed.
#[inline]
fn fill<X>(slot: &mut Option<X>, item: X) {
    assert!(slot.is_none(), "two entries have one position");
    *slot = Some(item);
}

/// The map. Unless stated otherwise, each operation is O(1), apart from a tree of a few levels.
#[derive(Clone, Default)]
pub(crate) struct Map<S> {
    slots: S,
    table: PositionTable,
    len: u32,
    /// The position of the first entry if [`SlotsMut::SLIDES`] is `true`, and otherwise zero.
    start: u32,
    /// The position of the next entry to be pushed.
    end: u32,
    gap: Option<Gap>,
    /// The scans in progress, each as its owner and its next position.
    scans: Vec<(u32, u32)>,
    /// Where `position_in_sequence` looks first.
    guess: u32,
}

impl<S: Slots> Map<S> {
    #[inline]
    pub(crate) fn len(&self) -> usize {
        self.len as usize
    }

    #[inline]
    pub(crate) fn is_empty(&self) -> bool {
        self.len == 0
    }

    #[inline]
    pub(crate) fn position<Q: Eq + ?Sized>(&self, key: Hashed<&Q>) -> Option<Position>
    where
        S::Key: Borrow<Q>,
    {
        if self.is_empty() {
            return None;
        }
        let is_match = |at| {
            self.slots.prefetch(at);
            self.slots.key(at).is_some_and(|it| it.key.borrow() == key.key)
        };
        self.table.find(key.hash, is_match).map(Position)
    }

    /// Like `position`, but faster for keys that mostly arrive in the map's own order, as in a
    /// relist. Such keys skip the table, which in a large map is not in the CPU cache.
    #[inline]
    pub(crate) fn position_in_sequence(&mut self, key: Hashed<&S::Key>) -> Option<Position>
    where
        S::Key: Eq,
    {
        let guessed = self.slots.key(self.guess);
        let is_match = guessed.is_some_and(|it| it.hash == key.hash && it.key == *key.key);
        let position = if is_match { Position(self.guess) } else { self.position(key)? };
        self.guess = position.0.wrapping_add(1);
        Some(position)
    }

    /// The next position of `owner`'s scan, which may be a hole, or `None` at the end. The map may
    /// change between calls, and still no entry is missed or seen twice.
    pub(crate) fn scan(&mut self, owner: u32) -> Option<Position> {
        debug_assert_eq!(self.start, 0, "only a map that does not slide can be scanned");
        if !self.scans.iter().any(|&(other, _)| other == owner) {
            self.scans.push((owner, 0));
        }
        let (_, next) = self.scans.iter_mut().find(|(other, _)| *other == owner)?;
        (*next < self.end).then(|| Position(std::mem::replace(next, *next + 1)))
    }

    /// Ends `owner`'s scan, so that its next one starts from the front.
    pub(crate) fn end_scan(&mut self, owner: u32) {
        self.scans.retain(|&(other, _)| other != owner);
    }

    #[inline]
    fn span(&self) -> u32 {
        self.end.wrapping_sub(self.start)
    }

    fn with_slots<U>(&self, slots: U) -> Map<U> {
        let Self { len, start, end, gap, .. } = *self;
        Map { slots, table: self.table.clone(), len, start, end, gap, scans: Vec::new(), guess: 0 }
    }
}

impl<S: SlotsMut> Map<S> {
    const LOAD: Load = if S::SLIDES { Load::Sparse } else { Load::Dense };

    /// Appends a key that the map does not hold.
    #[inline]
    pub(crate) fn push(&mut self, key: Hashed<S::Key>, value: S::Value) {
        self.table.insert(key.hash, self.end, Self::LOAD);
        self.slots.put(self.end, key, value);
        self.end = self.end.wrapping_add(1);
        self.len += 1;
        if self.gap.is_some() {
            self.compact();
        }
    }

    #[inline]
    pub(crate) fn remove<Q: Eq + ?Sized>(
        &mut self,
        key: Hashed<&Q>,
    ) -> Option<(Hashed<S::Key>, S::Value)>
    where
        S::Key: Borrow<Q>,
    {
        self.remove_at(self.position(key)?)
    }

    #[inline]
    pub(crate) fn remove_at(&mut self, position: Position) -> Option<(Hashed<S::Key>, S::Value)> {
        let (key, value) = self.slots.take(position.0)?;
        self.table.remove(key.hash, position.0);
        self.len -= 1;
        if self.is_empty() {
            // Going back to the start of the chunk keeps a short queue within one chunk.
            self.start -= self.start % chunked::CHUNK;
            self.truncate(self.start);
            return Some((key, value));
        }
        if S::SLIDES && position.0 == self.start {
            self.skip_front_holes();
        }
        if self.gap.is_some() || self.span() / 2 > self.len + COMPACTION_STEP {
            self.compact();
        }
        Some((key, value))
    }

    #[inline]
    fn skip_front_holes(&mut self) {
        while self.slots.key(self.start).is_none() {
            self.start = match self.gap.take_if(|gap| gap.start == self.start) {
                Some(gap) => gap.end,
                None => self.start.wrapping_add(1),
            };
        }
        self.slots.trim(self.start, self.end);
    }

    /// Takes one step of a compaction, and starts one if none is under way.
    fn compact(&mut self) {
        let mut gap = self.gap.unwrap_or(Gap { start: self.start, end: self.start });
        for _ in 0..COMPACTION_STEP {
            if gap.end == self.end {
                return self.truncate(gap.start);
            }
            if self.slots.key(gap.end).is_some() {
                self.shift(gap.end, gap.start);
                gap.start = gap.start.wrapping_add(1);
            }
            gap.end = gap.end.wrapping_add(1);
        }
        self.gap = Some(gap);
    }

    /// Moves an entry down over holes.
    fn shift(&mut self, from: u32, to: u32) {
        if from != to
            && let Some((key, value)) = self.slots.take(from)
        {
            self.table.remove(key.hash, from);
            self.table.insert(key.hash, to, Self::LOAD);
            self.slots.put(to, key, value);
            for (_, next) in self.scans.iter_mut().filter(|(_, next)| *next <= from) {
                *next = to.min(*next);
            }
        }
    }

    #[inline]
    fn truncate(&mut self, end: u32) {
        (self.end, self.gap) = (end, None);
        self.scans.iter_mut().for_each(|(_, next)| *next = end.min(*next));
        self.slots.trim(self.start, end);
    }
}
