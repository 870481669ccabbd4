//! A map that does not keep its values alive.

use std::collections::HashMap;
use std::hash::Hash;
use std::sync::{Arc, Weak};

use foldhash::fast::RandomState;

pub(super) struct WeakMap<K, V>(HashMap<K, Weak<V>, RandomState>);

impl<K: Hash + Eq, V> WeakMap<K, V> {
    pub(super) fn get(&self, key: &K) -> Option<Arc<V>> {
        self.0.get(key)?.upgrade()
    }

    /// Before the map grows, it drops the entries whose values are gone.
    pub(super) fn insert(&mut self, key: K, value: &Arc<V>) {
        if self.0.len() == self.0.capacity() {
            self.0.retain(|_, value| value.strong_count() > 0);
            self.0.reserve(self.0.len() / 2);
        }
        self.0.insert(key, Arc::downgrade(value));
    }
}

impl<K, V> Default for WeakMap<K, V> {
    fn default() -> Self {
        Self(HashMap::default())
    }
}
