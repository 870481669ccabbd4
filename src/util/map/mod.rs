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
mod marked;
mod slots;
mod table;
#[cfg(test)]
mod tests;

use std::borrow::Borrow;

pub(crate) use chunked::ChunkedArray;
pub(crate) use marked::{Grouped, MarkedMap};
pub(crate) use slots::{OrderedMap, SharedMap};
use slots::{Slots, SlotsMut};
use table::{Load, PositionTable};

use crate::util::hash::Hashed;

/// How many positions a compaction covers with each change to the map.
const COMPACTION_STEP: u32 = 8;

/// A map that spans no more positions than this is searched without its table. That is the usual
/// state of a queue whose consumer keeps up.
const SHORT: u32 = 4;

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
#[inline(always)]
fn fill<X>(slot: &mut Option<X>, item: X) {
    assert!(slot.is_none(), "two entries have one position");
    *slot = Some(item);
}

/// The map. Unless stated otherwise, each operation is O(1), apart from a tree of a few levels.
#[derive(Clone, Default)]
pub(crate) struct Map<S> {
    slots: S,
    table: PositionTable,
    /// Whether the entries are in the table. They are from when the map outgrows [`SHORT`] until it
    /// is empty again.
    is_indexed: bool,
    len: u32,
    /// The position of the first entry if [`SlotsMut::SLIDES`] is `true`, and otherwise zero.
    start: u32,
    /// The position of the next entry to be pushed.
    end: u32,
    gap: Option<Gap>,
    /// The scans in progress, each as its owner and its next position.
    scans: Vec<(u64, u32)>,
    /// Where a search that expects some order looks first.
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

    #[inline(always)]
    pub(crate) fn position<Q: Eq + ?Sized>(&self, key: Hashed<&Q>) -> Option<Position>
    where
        S::Key: Borrow<Q>,
    {
        if self.is_empty() {
            return None;
        }
        self.search(key.hash, |at| {
            self.slots
                .key(at)
                .is_some_and(|held| held.hash == key.hash && held.key.borrow() == key.key)
        })
    }

    /// Returns the position that `is_match` accepts. Only one with this hash may match.
    #[inline]
    fn search(&self, hash: u64, is_match: impl Fn(u32) -> bool) -> Option<Position> {
        if self.is_indexed {
            return self.table.find(hash, is_match).map(Position);
        }
        self.positions().find(|&position| is_match(position)).map(Position)
    }

    #[inline]
    fn positions(&self) -> impl Iterator<Item = u32> + use<S> {
        let start = self.start;
        (0..self.span()).map(move |offset| start.wrapping_add(offset))
    }

    /// Like `position`, but faster for keys that mostly arrive in the map's own order, as in a
    /// relist. Such keys skip the table, which in a large map is not in the CPU cache.
    #[inline]
    pub(crate) fn position_in_sequence(&mut self, key: Hashed<&S::Key>) -> Option<Position>
    where
        S::Key: Eq,
    {
        let mut guess = self.guess;
        let position = self.position_after(&mut guess, key);
        self.guess = guess;
        position
    }

    /// The same, for a caller that keeps its own `guess`. Any number will do for that.
    #[inline]
    pub(crate) fn position_after(&self, guess: &mut u32, key: Hashed<&S::Key>) -> Option<Position>
    where
        S::Key: Eq,
    {
        let guessed = self.slots.key(*guess);
        let is_match = guessed.is_some_and(|held| held.hash == key.hash && held.key == *key.key);
        let position = if is_match { Position(*guess) } else { self.position(key)? };
        *guess = position.0.wrapping_add(1);
        Some(position)
    }

    /// Ends `owner`'s scan, so that its next one starts from the front.
    pub(crate) fn end_scan(&mut self, owner: u64) {
        self.scans.retain(|&(other, _)| other != owner);
    }

    #[inline]
    fn span(&self) -> u32 {
        self.end.wrapping_sub(self.start)
    }

    fn with_slots<U>(&self, slots: U) -> Map<U> {
        let Self { is_indexed, len, start, end, gap, .. } = *self;
        let table = self.table.clone();
        Map { slots, table, is_indexed, len, start, end, gap, scans: Vec::new(), guess: 0 }
    }
}

impl<S: SlotsMut> Map<S> {
    const LOAD: Load = if S::SLIDES { Load::Sparse } else { Load::Dense };

    /// Appends a key that the map does not hold.
    #[inline(always)]
    pub(crate) fn push(&mut self, key: Hashed<S::Key>, value: S::Value) {
        let (hash, position) = (key.hash, self.end);
        self.slots.put(position, key, value);
        self.end = position.wrapping_add(1);
        self.len += 1;
        if self.is_indexed || self.span() > SHORT {
            self.index(hash, position);
        }
    }

    /// Adds the newest entry to the table, and all the others if they are not there yet.
    #[inline(never)]
    fn index(&mut self, hash: u64, position: u32) {
        if std::mem::replace(&mut self.is_indexed, true) {
            self.table.insert(hash, position, Self::LOAD);
        } else {
            for position in self.positions() {
                if let Some(key) = self.slots.key(position) {
                    self.table.insert(key.hash, position, Self::LOAD);
                }
            }
        }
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

    #[inline(always)]
    pub(crate) fn remove_at(&mut self, position: Position) -> Option<(Hashed<S::Key>, S::Value)> {
        let (key, value) = self.slots.take(position.0)?;
        self.close_hole(key.hash, position.0);
        Some((key, value))
    }

    /// Does the rest of a removal, once the entry has left its slot.
    #[inline(never)]
    fn close_hole(&mut self, hash: u64, position: u32) {
        if self.is_indexed {
            self.table.remove(hash, position);
        }
        self.len -= 1;
        if self.is_empty() {
            // Going back to the start of the chunk keeps a short queue within one chunk.
            self.start -= self.start % chunked::CHUNK as u32;
            self.is_indexed = false;
            return self.truncate(self.start);
        }
        if S::SLIDES && position == self.start {
            self.skip_front_holes();
        }
        if self.gap.is_some() || self.span() / 2 > self.len + COMPACTION_STEP {
            self.compact();
        }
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
        debug_assert!(self.is_indexed, "a short map has too few holes to be compacted");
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
