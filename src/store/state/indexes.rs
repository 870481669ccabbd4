//! The tables from index values to keys.

use std::any::Any;
use std::borrow::Borrow;
use std::hash::Hash;

use crate::util::hash::{Hashed, Hasher, Key};
use crate::util::ordered_map::OrderedMap;

/// What one index function made of one object: a `Vec` of that index's values.
pub(crate) type Values = Box<dyn Any + Send>;

/// A [`Table`] of any value type.
pub(crate) trait AnyIndexTable<K>: Any + Send {
    /// Gives the key these values. `None` removes it.
    fn set(&mut self, key: &Hashed<K>, values: Option<Values>);
}

pub(crate) struct IndexTable<K, V> {
    hasher: Hasher,
    /// Keys are in the order in which they gained the value.
    keys_of: OrderedMap<V, OrderedMap<K, ()>>,
    /// Kept because an index function runs only once for an object.
    values_of: OrderedMap<K, Vec<V>>,
}

impl<K: Key, V: Key> IndexTable<K, V> {
    pub(crate) fn new(hasher: Hasher) -> Self {
        Self { hasher, keys_of: OrderedMap::default(), values_of: OrderedMap::default() }
    }

    pub(crate) fn keys<Q: Hash + Eq + ?Sized>(&self, value: &Q) -> impl Iterator<Item = &Hashed<K>>
    where
        V: Borrow<Q>,
    {
        self.keys_of
            .get(self.hasher.hash(value))
            .into_iter()
            .flat_map(OrderedMap::iter)
            .map(|(key, ())| key)
    }

    pub(crate) fn values(&self) -> impl Iterator<Item = &V> {
        self.keys_of.iter().map(|(value, _)| &value.key)
    }

    fn link(&mut self, key: &Hashed<K>, value: &V) {
        let value = self.hasher.hash(value);
        if self.keys_of.get(value).is_none() {
            self.keys_of
                .push(Hashed { hash: value.hash, key: value.key.clone() }, OrderedMap::default());
        }
        if let Some(keys) = self.keys_of.get_mut(value)
            && keys.get(key.as_ref()).is_none()
        {
            keys.push(key.clone(), ());
        }
    }

    fn unlink(&mut self, key: &Hashed<K>, value: &V) {
        let value = self.hasher.hash(value);
        if let Some(keys) = self.keys_of.get_mut(value) {
            keys.remove(key.as_ref());
            if keys.is_empty() {
                self.keys_of.remove(value);
            }
        }
    }
}

impl<K: Key, V: Key> AnyIndexTable<K> for IndexTable<K, V> {
    fn set(&mut self, key: &Hashed<K>, values: Option<Values>) {
        let new: Vec<V> =
            values.and_then(|values| values.downcast().ok()).map_or_else(Vec::new, |new| *new);
        if self.values_of.get(key.as_ref()) == Some(&new) {
            return;
        }
        for value in &new {
            self.link(key, value);
        }
        if let Some((_, old)) = self.values_of.remove(key.as_ref()) {
            let kept: std::collections::HashSet<&V> = new.iter().collect();
            for value in old.iter().filter(|value| !kept.contains(value)) {
                self.unlink(key, value);
            }
        }
        if !new.is_empty() {
            self.values_of.push(key.clone(), new);
        }
    }
}
