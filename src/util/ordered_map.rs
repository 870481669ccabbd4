//! A hash map that keeps the order of insertion, pops from the front and gives memory back.
//!
//! It serves as the store and as the queues. `indexmap` cannot: its removals either cost O(n) or
//! disturb the order.

use std::borrow::Borrow;
use std::collections::VecDeque;

use hashbrown::HashTable;

use crate::util::hash::Hashed;

/// Below this many slots, memory is kept: a queue that fills and drains should not allocate.
const KEPT: usize = 2048;

/// Whether a buffer has so much room to spare that it should shrink.
#[inline]
pub(crate) fn is_oversized(len: usize, capacity: usize) -> bool {
    capacity > KEPT && len < capacity / 8
}

struct Slot<K, V> {
    key: Hashed<K>,
    value: V,
}

/// Every operation is O(1), amortised, unless it says otherwise.
pub(crate) struct OrderedMap<K, V> {
    /// In order of insertion. A removal leaves a hole, but the first slot is never one.
    slots: VecDeque<Option<Slot<K, V>>>,
    /// Positions of slots: `first` plus the offset, wrapping.
    table: HashTable<u32>,
    first: u32,
    /// The offset at which `scan` goes on.
    cursor: usize,
    /// The offset at which `get_mut_in_sequence` looks first. It is only a guess.
    guess: usize,
}

impl<K, V> Default for OrderedMap<K, V> {
    fn default() -> Self {
        Self { slots: VecDeque::new(), table: HashTable::new(), first: 0, cursor: 0, guess: 0 }
    }
}

fn slot_at<K, V>(
    slots: &VecDeque<Option<Slot<K, V>>>,
    first: u32,
    position: u32,
) -> Option<&Slot<K, V>> {
    slots.get(position.wrapping_sub(first) as usize)?.as_ref()
}

impl<K, V> OrderedMap<K, V> {
    pub(crate) fn len(&self) -> usize {
        self.table.len()
    }

    pub(crate) fn is_empty(&self) -> bool {
        self.table.is_empty()
    }

    pub(crate) fn iter(&self) -> impl Iterator<Item = (&Hashed<K>, &V)> {
        self.slots.iter().flatten().map(|slot| (&slot.key, &slot.value))
    }

    pub(crate) fn front(&self) -> Option<&V> {
        self.iter().next().map(|(_, value)| value)
    }

    #[inline]
    pub(crate) fn get<Q: Eq + ?Sized>(&self, key: Hashed<&Q>) -> Option<&V>
    where
        K: Borrow<Q>,
    {
        let slot = self.slots.get(self.offset_of(key)?)?.as_ref()?;
        Some(&slot.value)
    }

    #[inline]
    pub(crate) fn get_mut<Q: Eq + ?Sized>(&mut self, key: Hashed<&Q>) -> Option<&mut V>
    where
        K: Borrow<Q>,
    {
        let offset = self.offset_of(key)?;
        Some(&mut self.slots.get_mut(offset)?.as_mut()?.value)
    }

    /// `get_mut` for keys that mostly come in the map's own order, as those of a relist do. That
    /// spares them the table, which in a large map is not in the cache.
    #[inline]
    pub(crate) fn get_mut_in_sequence(&mut self, key: Hashed<&K>) -> Option<&mut V>
    where
        K: Eq,
    {
        let guessed = self.slots.get(self.guess).and_then(Option::as_ref);
        let is_it =
            guessed.is_some_and(|slot| slot.key.hash == key.hash && slot.key.key == *key.key);
        let offset = if is_it { self.guess } else { self.offset_of(key)? };
        self.guess = offset + 1;
        Some(&mut self.slots.get_mut(offset)?.as_mut()?.value)
    }

    /// Appends a key that the map does not hold.
    #[inline]
    pub(crate) fn push(&mut self, key: Hashed<K>, value: V) {
        let Self { slots, table, first, .. } = self;
        if slots.len() == slots.capacity() {
            // Doubling would leave up to half of a large store's slots unused.
            slots.reserve_exact(slots.len() / 8 + 1);
        }
        let position = first.wrapping_add(slots.len() as u32);
        table.insert_unique(key.hash, position, |&position| {
            slot_at(slots, *first, position).map_or(0, |slot| slot.key.hash)
        });
        slots.push_back(Some(Slot { key, value }));
    }

    #[inline]
    pub(crate) fn remove<Q: Eq + ?Sized>(&mut self, key: Hashed<&Q>) -> Option<(Hashed<K>, V)>
    where
        K: Borrow<Q>,
    {
        self.remove_at(self.offset_of(key)?)
    }

    /// Removes an entry by its key's hash and its value, for callers that keep no copy of the key.
    pub(crate) fn remove_where(
        &mut self,
        hash: u64,
        is_it: impl Fn(&V) -> bool,
    ) -> Option<(Hashed<K>, V)> {
        self.remove_at(self.find(hash, |slot| is_it(&slot.value))?)
    }

    #[inline]
    pub(crate) fn pop_front(&mut self) -> Option<(Hashed<K>, V)> {
        self.remove_at(0)
    }

    /// Starts `scan` over.
    pub(crate) fn rewind(&mut self) {
        self.cursor = 0;
    }

    /// Looks at the next slot, and removes and returns its entry if that is `doomed`. `None` at the
    /// end. The map may change between calls: no entry is missed or seen twice.
    pub(crate) fn scan(
        &mut self,
        should_remove: impl FnOnce(&V) -> bool,
    ) -> Option<Option<(Hashed<K>, V)>> {
        let offset = self.cursor;
        let should_remove =
            self.slots.get(offset)?.as_ref().is_some_and(|slot| should_remove(&slot.value));
        self.cursor += 1;
        Some(if should_remove { self.remove_at(offset) } else { None })
    }

    #[inline]
    fn offset_of<Q: Eq + ?Sized>(&self, key: Hashed<&Q>) -> Option<usize>
    where
        K: Borrow<Q>,
    {
        self.find(key.hash, |slot| slot.key.key.borrow() == key.key)
    }

    #[inline]
    fn find(&self, hash: u64, is_it: impl Fn(&Slot<K, V>) -> bool) -> Option<usize> {
        if self.is_empty() {
            return None;
        }
        let is_it =
            |&position: &u32| slot_at(&self.slots, self.first, position).is_some_and(&is_it);
        self.table.find(hash, is_it).map(|position| position.wrapping_sub(self.first) as usize)
    }

    #[inline]
    fn remove_at(&mut self, offset: usize) -> Option<(Hashed<K>, V)> {
        let slot = self.slots.get_mut(offset)?.take()?;
        let position = self.first.wrapping_add(offset as u32);
        if let Ok(entry) = self.table.find_entry(slot.key.hash, |&other| other == position) {
            entry.remove();
        }
        while let Some(None) = self.slots.front() {
            self.slots.pop_front();
            self.first = self.first.wrapping_add(1);
            self.cursor = self.cursor.saturating_sub(1);
        }
        let mostly_holes = self.slots.len() > 2 * self.len() + 8;
        if mostly_holes || is_oversized(self.len(), self.slots.capacity()) {
            self.compact();
        }
        Some((slot.key, slot.value))
    }

    /// Rebuilds the map without holes or room to spare. O(n), after at least n removals.
    #[cold]
    fn compact(&mut self) {
        let compact = Self {
            slots: VecDeque::with_capacity(self.len()),
            table: HashTable::with_capacity(self.len()),
            first: self.first,
            cursor: self.slots.iter().take(self.cursor).flatten().count(),
            guess: 0,
        };
        for slot in std::mem::replace(self, compact).slots.into_iter().flatten() {
            self.push(slot.key, slot.value);
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Few distinct hashes, so that keys collide.
    fn hashed(key: u32) -> Hashed<u32> {
        Hashed { hash: u64::from(key % 64).wrapping_mul(0x9E37_79B9_7F4A_7C15), key }
    }

    #[test]
    fn agrees_with_a_vector_while_positions_wrap() {
        for seed in 0..40 {
            let mut rng = fastrand::Rng::with_seed(seed);
            let mut map = OrderedMap { first: u32::MAX - 50, ..OrderedMap::default() };
            // Each key, and whether the scan has passed it.
            let mut plain: Vec<(u32, bool)> = Vec::new();
            for step in 0..1500 {
                let key = rng.u32(..400);
                let at = plain.iter().position(|&(other, _)| other == key);
                assert_eq!(map.get(hashed(key).as_ref()), at.map(|_| &key), "seed {seed}");
                match (rng.u32(..if step < 600 { 12 } else { 7 }), at) {
                    (0, _) => {
                        let first = (!plain.is_empty()).then(|| plain.remove(0).0);
                        assert_eq!(map.pop_front().map(|(_, key)| key), first, "seed {seed}");
                    }
                    (1, _) => {
                        let mut seen = None;
                        let scanned = map.scan(|&key| *seen.insert(key) % 2 == 0);
                        let next = plain.iter().position(|&(_, passed)| !passed);
                        if let Some(key) = seen {
                            assert_eq!(plain[next.unwrap()].0, key, "seed {seed}");
                            assert_eq!(scanned.unwrap().is_some(), key % 2 == 0);
                            plain[next.unwrap()].1 = true;
                            plain.retain(|&(other, _)| other != key || key % 2 == 1);
                        } else if scanned.is_none() {
                            assert_eq!(next, None, "seed {seed}");
                            map.rewind();
                            plain.iter_mut().for_each(|entry| entry.1 = false);
                        }
                    }
                    (2..=5, _) if !plain.is_empty() => {
                        let (key, _) = plain.remove(rng.usize(..plain.len()));
                        assert_eq!(map.remove(hashed(key).as_ref()).unwrap().1, key);
                    }
                    (_, None) => {
                        map.push(hashed(key), key);
                        plain.push((key, false));
                    }
                    (_, Some(_)) => {}
                }
                assert!(map.iter().map(|(_, key)| key).eq(plain.iter().map(|(key, _)| key)));
                assert_eq!(map.len(), plain.len());
            }
        }
    }

    #[test]
    fn holes_are_closed_once_they_outnumber_the_entries_by_eight() {
        let mut map = OrderedMap::default();
        (0..40).for_each(|key| map.push(hashed(key), ()));
        for key in 1..=24 {
            map.remove(hashed(key).as_ref());
        }
        assert_eq!((map.len(), map.slots.len()), (16, 40));
        map.remove(hashed(25).as_ref());
        assert_eq!((map.len(), map.slots.len()), (15, 15));
    }

    #[test]
    fn room_grows_by_an_eighth() {
        let mut map = OrderedMap::default();
        let mut capacities = vec![];
        for key in 0..30 {
            map.push(hashed(key), ());
            capacities.push(map.slots.capacity());
        }
        capacities.dedup();
        assert_eq!(capacities, [1, 2, 3, 4, 5, 6, 7, 8, 10, 12, 14, 16, 19, 22, 25, 29, 33]);
    }

    #[test]
    fn only_large_and_nearly_empty_buffers_shrink() {
        assert!(!is_oversized(0, KEPT));
        assert!(is_oversized(0, KEPT + 1));
        assert!(is_oversized(999, 8000));
        assert!(!is_oversized(1000, 8000));
    }

    #[test]
    fn keys_in_sequence_are_found_without_the_table_and_a_wrong_guess_is_harmless() {
        let mut map = OrderedMap::default();
        [7, 8, 9, 7 + 64].into_iter().for_each(|key| map.push(hashed(key), key));
        for mut key in [7 + 64, 8, 9, 7] {
            assert_eq!(map.get_mut_in_sequence(hashed(key).as_ref()), Some(&mut key));
        }
        map.table.clear();
        assert_eq!(map.get_mut_in_sequence(hashed(8).as_ref()), Some(&mut 8));
    }
}
