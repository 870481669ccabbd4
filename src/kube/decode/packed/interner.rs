//! A map whose entries last just as long as their values are in use.

use std::collections::HashMap;
use std::ops::Deref;
use std::sync::{Arc, Weak};

use foldhash::fast::RandomState;
use parking_lot::Mutex;

type Table<K, V> = Mutex<HashMap<K, Weak<Interned<K, V>>, RandomState>>;

pub(super) trait Digest: Copy + Eq + std::hash::Hash {}

impl<K: Copy + Eq + std::hash::Hash> Digest for K {}

pub(super) struct Interner<K: Digest, V>(Arc<Table<K, V>>);

/// A value that removes its own entry when it is dropped.
pub(super) struct Interned<K: Digest, V> {
    value: V,
    entry: Option<(K, Weak<Table<K, V>>)>,
}

impl<K: Digest, V> Interner<K, V> {
    pub(super) fn get(&self, key: K) -> Option<Arc<Interned<K, V>>> {
        self.0.lock().get(&key)?.upgrade()
    }

    /// Makes `value` the one that `key` finds from now on.
    pub(super) fn insert(&self, key: K, value: V) -> Arc<Interned<K, V>> {
        let interned = Arc::new(Interned { value, entry: Some((key, Arc::downgrade(&self.0))) });
        self.0.lock().insert(key, Arc::downgrade(&interned));
        interned
    }
}

impl<K: Digest, V> Default for Interner<K, V> {
    fn default() -> Self {
        Self(Arc::default())
    }
}

impl<K: Digest, V> Interned<K, V> {
    /// Returns a value that no map has.
    pub(super) fn alone(value: V) -> Arc<Self> {
        Arc::new(Self { value, entry: None })
    }
}

impl<K: Digest, V> Deref for Interned<K, V> {
    type Target = V;

    fn deref(&self) -> &V {
        &self.value
    }
}

impl<K: Digest, V> Drop for Interned<K, V> {
    fn drop(&mut self) {
        let Some((key, table)) = &self.entry else { return };
        let Some(table) = table.upgrade() else { return };
        let mut table = table.lock();
        // The key may have a newer value by now.
        if table.get(key).is_some_and(|value| value.strong_count() == 0) {
            table.remove(key);
        }
        if table.len() < table.capacity() / 4 {
            let room = 2 * table.len();
            table.shrink_to(room);
        }
    }
}
