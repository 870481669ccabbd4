//! How a map stores its entries, alone or shared with clones, and the methods that each way adds.

use std::borrow::Borrow;

use super::chunked::ChunkedArray;
use super::cow::CowArray;
use super::{Map, Position};
use crate::util::hash::Hashed;

/// Entries by position.
pub(crate) trait Slots {
    type Key;

    fn key(&self, position: u32) -> Option<&Hashed<Self::Key>>;
}

/// Slots that can be written to.
pub(crate) trait SlotsMut: Slots {
    type Value;

    /// Whether the first position moves up as entries leave the front, or always stays zero.
    const SLIDES: bool;

    fn put(&mut self, position: u32, key: Hashed<Self::Key>, value: Self::Value);
    fn take(&mut self, position: u32) -> Option<(Hashed<Self::Key>, Self::Value)>;
    /// Frees what lies outside `start..=end`.
    fn trim(&mut self, start: u32, end: u32);
}

/// A map with one owner, which can serve as a queue.
pub(crate) type OrderedMap<K, V> = Map<ChunkedArray<(Hashed<K>, V)>>;

impl<K, V> Slots for ChunkedArray<(Hashed<K>, V)> {
    type Key = K;

    #[inline(always)]
    fn key(&self, position: u32) -> Option<&Hashed<K>> {
        self.get(position).map(|(key, _)| key)
    }
}

impl<K, V> SlotsMut for ChunkedArray<(Hashed<K>, V)> {
    type Value = V;
    const SLIDES: bool = true;

    #[inline(always)]
    fn put(&mut self, position: u32, key: Hashed<K>, value: V) {
        self.put(position, (key, value));
    }

    #[inline(always)]
    fn take(&mut self, position: u32) -> Option<(Hashed<K>, V)> {
        self.take(position)
    }

    #[inline]
    fn trim(&mut self, start: u32, end: u32) {
        self.trim(start, end);
    }
}

impl<K, V> OrderedMap<K, V> {
    pub(crate) fn iter(&self) -> impl Iterator<Item = (&Hashed<K>, &V)> {
        self.positions().filter_map(|at| self.slots.get(at)).map(|(key, value)| (key, value))
    }

    #[inline]
    pub(crate) fn front(&self) -> Option<&V> {
        self.slots.get(self.start).map(|(_, value)| value)
    }

    #[inline(always)]
    pub(crate) fn pop_front(&mut self) -> Option<(Hashed<K>, V)> {
        self.remove_at(Position(self.start))
    }

    #[inline]
    pub(crate) fn get<Q: Eq + ?Sized>(&self, key: Hashed<&Q>) -> Option<&V>
    where
        K: Borrow<Q>,
    {
        self.slots.get(self.position(key)?.0).map(|(_, value)| value)
    }

    #[inline]
    pub(crate) fn get_mut<Q: Eq + ?Sized>(&mut self, key: Hashed<&Q>) -> Option<&mut V>
    where
        K: Borrow<Q>,
    {
        self.slots.get_mut(self.position(key)?.0).map(|(_, value)| value)
    }

    /// Returns the key's value, after appending the key with a new one if the map lacks it.
    #[inline]
    pub(crate) fn get_or_push(&mut self, key: Hashed<&K>, new: impl FnOnce() -> V) -> Option<&mut V>
    where
        K: Eq + Clone,
    {
        let position = self.position(key).or_else(|| {
            self.push(key.cloned(), new());
            self.position(key)
        });
        self.guess = position?.0;
        self.slots.get_mut(self.guess).map(|(_, value)| value)
    }

    /// Finds an entry by its key's hash and its value, for callers that keep no copy of the key.
    #[cfg(feature = "controller")]
    pub(crate) fn find_mut(
        &mut self,
        hash: u64,
        is_match: impl Fn(&V) -> bool,
    ) -> Option<(&Hashed<K>, &mut V)> {
        // Callers mostly ask for the same entry again, or for the next, and then skip the table.
        let is_at = |at: &u32| {
            self.slots.get(*at).is_some_and(|(key, value)| key.hash == hash && is_match(value))
        };
        let guessed = [self.guess, self.guess.wrapping_add(1)].into_iter().find(is_at);
        self.guess = guessed.or_else(|| Some(self.find(hash, &is_match)?.0))?;
        self.slots.get_mut(self.guess).map(|(key, value)| (&*key, value))
    }

    fn find(&self, hash: u64, is_match: impl Fn(&V) -> bool) -> Option<Position> {
        self.search(hash, |position| {
            self.slots.get(position).is_some_and(|(key, value)| key.hash == hash && is_match(value))
        })
    }

    /// Removes the entry that `find_mut` finds.
    pub(crate) fn remove_where(
        &mut self,
        hash: u64,
        is_match: impl Fn(&V) -> bool,
    ) -> Option<(Hashed<K>, V)> {
        self.remove_at(self.find(hash, is_match)?)
    }

    /// Keeps the entries that `keep` accepts, in their order. O(n).
    pub(crate) fn retain(&mut self, keep: impl Fn(&V) -> bool) {
        let mut all = std::mem::take(self);
        let kept = std::iter::from_fn(|| all.pop_front()).filter(|(_, value)| keep(value));
        kept.for_each(|(key, value)| self.push(key, value));
    }
}

/// A map that is cloned in O(1), because clones share what neither has changed.
pub(crate) type SharedMap<K, V> = Map<SharedSlots<K, V>>;

/// Stores keys and values separately, so that overwriting a value never has to clone a key.
pub(crate) struct SharedSlots<K, V> {
    keys: CowArray<Hashed<K>, 16>,
    pub(super) values: CowArray<V, 8>,
}

impl<K, V> Default for SharedSlots<K, V> {
    fn default() -> Self {
        Self { keys: CowArray::default(), values: CowArray::default() }
    }
}

impl<K, V> Clone for SharedSlots<K, V> {
    fn clone(&self) -> Self {
        Self { keys: self.keys.clone(), values: self.values.clone() }
    }
}

impl<K, V> Slots for SharedSlots<K, V> {
    type Key = K;

    #[inline(always)]
    fn key(&self, position: u32) -> Option<&Hashed<K>> {
        self.keys.get(position)
    }
}

impl<K: Clone, V: Clone> SlotsMut for SharedSlots<K, V> {
    type Value = V;
    const SLIDES: bool = false;

    #[inline(always)]
    fn put(&mut self, position: u32, key: Hashed<K>, value: V) {
        self.keys.put(position, key);
        self.values.put(position, value);
    }

    fn take(&mut self, position: u32) -> Option<(Hashed<K>, V)> {
        self.keys.take(position).zip(self.values.take(position))
    }

    fn trim(&mut self, _: u32, end: u32) {
        self.keys.trim(end);
        self.values.trim(end);
    }
}

impl<K, V> SharedMap<K, V> {
    pub(crate) fn keys(&self) -> impl Iterator<Item = &Hashed<K>> {
        self.slots.keys.iter(self.end)
    }

    pub(crate) fn values(&self) -> impl Iterator<Item = &V> {
        self.slots.values.iter(self.end)
    }

    pub(crate) fn iter(&self) -> impl Iterator<Item = (&Hashed<K>, &V)> {
        self.keys().zip(self.values())
    }

    #[inline]
    pub(crate) fn get<Q: Eq + ?Sized>(&self, key: Hashed<&Q>) -> Option<&V>
    where
        K: Borrow<Q>,
    {
        self.slots.values.get(self.position(key)?.0)
    }

    pub(crate) fn get_mut<Q: Eq + ?Sized>(&mut self, key: Hashed<&Q>) -> Option<&mut V>
    where
        K: Borrow<Q>,
        V: Clone,
    {
        self.slots.values.get_mut(self.position(key)?.0)
    }
}
