//! The tables from index values to keys.

use std::any::Any;
use std::borrow::Borrow;
use std::collections::HashSet;
use std::hash::Hash;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};

use super::Notice;
use super::commit::IndexValue;
use crate::status::Refusal;
use crate::util::hash::{Hashed, Hasher, Key};
use crate::util::map::{OrderedMap, SharedMap};

/// Identifies an index. Ids increase, and are unique in the process, so that a store never mistakes
/// another store's index for its own.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub(crate) struct IndexId(pub(crate) u64);

impl IndexId {
    pub(crate) fn new() -> Self {
        static ISSUED: AtomicU64 = AtomicU64::new(0);
        Self(ISSUED.fetch_add(1, Ordering::Relaxed) + 1)
    }
}

/// Returns the hash that represents an index value in a commit.
pub(crate) fn value_hash<Q: Hash + ?Sized>(hasher: &Hasher, index: IndexId, value: &Q) -> u64 {
    hasher.hash((index.0, value)).hash
}

/// The result of one index function for one object: a type-erased `Vec` of index values.
pub(crate) type Values = Box<dyn Any + Send>;

/// One object's values for one index, or the error of a late index's function.
pub(crate) struct IndexValues {
    pub(crate) index: IndexId,
    pub(crate) values: Result<Values, String>,
}

/// The keys that have one index value, in the order in which they were added.
#[derive(Clone)]
enum KeySet<K> {
    /// Most values have few keys, for which a map would take far more memory than the keys.
    Few(Vec<Hashed<K>>),
    Many(Box<SharedMap<K, ()>>),
}

impl<K: Key> KeySet<K> {
    const FEW: usize = 16;

    fn iter(&self) -> impl Iterator<Item = &Hashed<K>> {
        let (few, many) = match self {
            Self::Few(keys) => (keys.as_slice(), None),
            Self::Many(keys) => ([].as_slice(), Some(keys.keys())),
        };
        few.iter().chain(many.into_iter().flatten())
    }

    fn insert(&mut self, key: &Hashed<K>) {
        match self {
            Self::Few(keys) if keys.iter().any(|other| other.is(key)) => {}
            Self::Few(keys) if keys.len() < Self::FEW => keys.push(key.clone()),
            Self::Few(keys) => {
                let mut many = SharedMap::default();
                keys.drain(..).chain([key.clone()]).for_each(|key| many.push(key, ()));
                *self = Self::Many(Box::new(many));
            }
            Self::Many(keys) if keys.get(key.as_ref()).is_some() => {}
            Self::Many(keys) => keys.push(key.clone(), ()),
        }
    }

    fn remove(&mut self, key: &Hashed<K>) {
        match self {
            Self::Few(keys) => keys.retain(|other| !other.is(key)),
            Self::Many(keys) => {
                keys.remove(key.as_ref());
                if keys.len() <= Self::FEW / 2 {
                    *self = Self::Few(keys.keys().cloned().collect());
                }
            }
        }
    }

    fn is_empty(&self) -> bool {
        matches!(self, Self::Few(keys) if keys.is_empty())
    }
}

/// The part of an index that a snapshot shares. Cloning it is O(1).
#[derive(Clone)]
pub(crate) struct SharedIndex<K, V> {
    hasher: Hasher,
    keys_of: SharedMap<V, KeySet<K>>,
}

impl<K: Key, V: Key> SharedIndex<K, V> {
    pub(crate) fn keys<'a, Q: Hash + Eq + ?Sized>(
        &'a self,
        value: &Q,
    ) -> impl Iterator<Item = &'a Hashed<K>> + use<'a, K, V, Q>
    where
        V: Borrow<Q>,
    {
        self.keys_of.get(self.hasher.hash(value)).into_iter().flat_map(KeySet::iter)
    }

    pub(crate) fn values(&self) -> impl Iterator<Item = &V> {
        self.keys_of.keys().map(|value| &value.key)
    }

    fn insert(&mut self, key: &Hashed<K>, value: &V) {
        let value = self.hasher.hash(value);
        match self.keys_of.get_mut(value) {
            Some(keys) => keys.insert(key),
            None => self.keys_of.push(value.cloned(), KeySet::Few(vec![key.clone()])),
        }
    }

    fn remove(&mut self, key: &Hashed<K>, value: &V) {
        let value = self.hasher.hash(value);
        // The value was already removed if the object had it twice.
        let Some(keys) = self.keys_of.get_mut(value) else { return };
        keys.remove(key);
        if keys.is_empty() {
            self.keys_of.remove(value);
        }
    }
}

/// A [`SharedIndex`] of any value type.
pub(crate) type AnySharedIndex = Arc<dyn Any + Send + Sync>;

/// An [`IndexTable`] of any value type.
pub(crate) trait AnyIndexTable<K>: Send {
    /// Replaces the key's index values. `None` removes the key from the index.
    fn set(&mut self, key: &Hashed<K>, values: Option<Values>);
    fn share(&self) -> AnySharedIndex;
    /// Returns the [`value_hash`] of each value that the key has.
    fn value_hashes(&self, key: &Hashed<K>, hasher: &Hasher, index: IndexId) -> Vec<u64>;
}

pub(crate) struct IndexTable<K, V> {
    shared: SharedIndex<K, V>,
    /// Each key's current values. They are stored because an index function runs only once per
    /// object.
    values_of: OrderedMap<K, Vec<V>>,
}

impl<K: Key, V: Key> IndexTable<K, V> {
    pub(crate) fn boxed() -> Box<dyn AnyIndexTable<K>> {
        let shared = SharedIndex { hasher: Hasher::new(), keys_of: SharedMap::default() };
        Box::new(Self { shared, values_of: OrderedMap::default() })
    }
}

impl<K: Key, V: Key> AnyIndexTable<K> for IndexTable<K, V> {
    fn set(&mut self, key: &Hashed<K>, values: Option<Values>) {
        debug_assert!(values.as_ref().is_none_or(|values| values.is::<Vec<V>>()));
        let new: Vec<V> =
            values.and_then(|values| values.downcast().ok()).map_or_else(Vec::new, |new| *new);
        if self.values_of.get(key.as_ref()) == Some(&new) {
            return;
        }
        for value in &new {
            self.shared.insert(key, value);
        }
        if let Some((_, old)) = self.values_of.remove(key.as_ref()) {
            let kept: HashSet<&V> = new.iter().collect();
            for value in old.iter().filter(|value| !kept.contains(value)) {
                self.shared.remove(key, value);
            }
        }
        if !new.is_empty() {
            self.values_of.push(key.clone(), new);
        }
    }

    fn share(&self) -> AnySharedIndex {
        Arc::new(self.shared.clone())
    }

    fn value_hashes(&self, key: &Hashed<K>, hasher: &Hasher, index: IndexId) -> Vec<u64> {
        let values = self.values_of.get(key.as_ref()).into_iter().flatten();
        values.map(|value| value_hash(hasher, index, value)).collect()
    }
}

pub(crate) struct IndexEntry<K> {
    id: IndexId,
    table: Box<dyn AnyIndexTable<K>>,
    /// The stored objects that a late index's function failed on, with the reason.
    failures: OrderedMap<K, String>,
    /// Snapshots leave a late index out until it is filled.
    filled: bool,
}

impl<K: Key> IndexEntry<K> {
    /// Sets or removes the key's values. Returns `true` if the function had failed on the key, and
    /// the index no longer lacks it.
    fn set(&mut self, key: &Hashed<K>, values: Option<Result<Values, String>>) -> bool {
        let had_failed = self.failures.remove(key.as_ref()).is_some();
        let values = values.transpose().map_err(|reason| self.failures.push(key.clone(), reason));
        let is_mended = had_failed && values.is_ok();
        self.table.set(key, values.ok().flatten());
        is_mended
    }
}

/// A store's indexes.
pub(crate) struct Indexes<K> {
    entries: Vec<IndexEntry<K>>,
    /// A writer must have run every late index up to and including this id.
    newest_late: IndexId,
    /// Once this is set, each commit lists the index values that it touches.
    reporting: Option<Hasher>,
}

impl<K: Key> Indexes<K> {
    pub(crate) fn new(declared: Vec<(IndexId, Box<dyn AnyIndexTable<K>>)>) -> Self {
        let entry =
            |(id, table)| IndexEntry { id, table, failures: OrderedMap::default(), filled: true };
        Self {
            entries: declared.into_iter().map(entry).collect(),
            newest_late: IndexId::default(),
            reporting: None,
        }
    }

    pub(crate) fn add_late(&mut self, id: IndexId, table: Box<dyn AnyIndexTable<K>>) {
        self.newest_late = self.newest_late.max(id);
        self.entries.push(IndexEntry { id, table, failures: OrderedMap::default(), filled: false });
    }

    #[cfg(feature = "controller")]
    pub(crate) fn report_values(&mut self, hasher: &Hasher) {
        self.reporting = Some(hasher.clone());
    }

    pub(crate) fn mark_filled(&mut self, id: IndexId) {
        self.entries
            .iter_mut()
            .filter(|entry| entry.id == id)
            .for_each(|entry| entry.filled = true);
    }

    /// Removes an index, and returns its entry for the caller to drop after unlocking.
    pub(crate) fn remove(&mut self, id: IndexId) -> Option<IndexEntry<K>> {
        self.entries.extract_if(.., |entry| entry.id == id).next()
    }

    #[inline]
    pub(crate) fn newest_late(&self) -> IndexId {
        self.newest_late
    }

    pub(crate) fn share(&self, id: IndexId) -> Option<AnySharedIndex> {
        self.entries.iter().find(|entry| entry.id == id).map(|entry| entry.table.share())
    }

    pub(crate) fn share_all(&self) -> Vec<(IndexId, AnySharedIndex)> {
        let filled = self.entries.iter().filter(|entry| entry.filled);
        filled.map(|entry| (entry.id, entry.table.share())).collect()
    }

    pub(crate) fn failures(&self, id: IndexId) -> Vec<Refusal<K>> {
        let failures = self
            .entries
            .iter()
            .filter(|entry| entry.id == id)
            .flat_map(|entry| entry.failures.iter());
        failures
            .map(|(key, why)| Refusal { key: Some(key.key.clone()), reason: why.clone() })
            .collect()
    }

    /// Returns a stored object that the index lacks, among the keys that `includes` accepts.
    #[cfg(feature = "controller")]
    pub(crate) fn first_failure(
        &self,
        id: IndexId,
        includes: &dyn Fn(&K) -> bool,
    ) -> Option<(Hashed<K>, String)> {
        let mut failures = self.entries.iter().find(|entry| entry.id == id)?.failures.iter();
        failures.find(|(key, _)| includes(&key.key)).map(|(key, why)| (key.clone(), why.clone()))
    }

    /// Sets the key's values in one index, unless that index has no table.
    pub(super) fn set(&mut self, key: &Hashed<K>, IndexValues { index, values }: IndexValues) {
        if let Some(entry) = self.entries.iter_mut().find(|entry| entry.id == index) {
            entry.set(key, Some(values));
        }
    }

    /// Gives the key its new `values`, or removes it from each index if that is `None`. Returns the
    /// values that it had or has now, if they are being reported.
    #[inline]
    pub(super) fn apply(
        &mut self,
        key: &Hashed<K>,
        values: Option<Vec<IndexValues>>,
        notices: &mut Vec<Notice<K>>,
    ) -> Box<[IndexValue]> {
        if self.entries.is_empty() {
            Box::default()
        } else {
            self.apply_to_all(key, values, notices)
        }
    }

    #[inline(never)]
    fn apply_to_all(
        &mut self,
        key: &Hashed<K>,
        mut values: Option<Vec<IndexValues>>,
        notices: &mut Vec<Notice<K>>,
    ) -> Box<[IndexValue]> {
        let mut touched = Vec::new();
        for entry in &mut self.entries {
            let (id, reporting) = (entry.id, self.reporting.as_ref());
            let hashes = |entry: &IndexEntry<K>| {
                reporting.map_or_else(Vec::new, |hasher| entry.table.value_hashes(key, hasher, id))
            };
            let mut before = hashes(entry);
            let new = values.as_mut().map(|all| all.extract_if(.., |new| new.index == id).next());
            let was_mended = match new {
                None => entry.set(key, None),
                Some(new) => new.is_some_and(|new| entry.set(key, Some(new.values))),
            };
            if was_mended {
                notices.push(Notice::RefusalEnded(key.hash));
            }
            let after = hashes(entry);
            let moved = before != after;
            before.extend(after.into_iter().filter(|_| moved));
            touched.extend(before.into_iter().map(|hash| IndexValue { hash, moved }));
        }
        touched.into()
    }
}
