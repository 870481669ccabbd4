//! An immutable view of a store.

use std::borrow::Borrow;
use std::fmt;
use std::hash::Hash;
use std::sync::Arc;

use super::state::{AnySharedIndex, IndexId, SharedIndex, SharedObjects, StoreState};
use super::{Index, Reader};
use crate::util::hash::{Hasher, Key};

/// An immutable view of a store's objects and indexes, created by [`Reader::snapshot`].
///
/// Taking or cloning a snapshot costs the same for any number of objects. Reading it takes no lock,
/// so it never blocks a writer. A snapshot shares memory with the store, which copies each shared
/// chunk the first time that it changes that chunk. So a snapshot costs at most one extra copy of
/// the store's table, and it keeps its objects alive until it is dropped.
///
/// ```
/// use deltafifo::Store;
///
/// struct Pod { name: &'static str, node: &'static str }
///
/// let mut builder = Store::keyed_by(|pod: &Pod| pod.name);
/// let by_node = builder.index(|pod| [pod.node]);
/// let pods = builder.build();
///
/// pods.update(Pod { name: "web", node: "n1" })?;
/// let before = pods.snapshot();
/// pods.update(Pod { name: "web", node: "n2" })?;
///
/// assert_eq!(before.get("web").map(|pod| pod.node), Some("n1"));
/// assert_eq!(before.index(&by_node).map(|index| index.get("n1").count()), Some(1));
/// # Ok::<(), Box<dyn std::error::Error>>(())
/// ```
pub struct Snapshot<K, T>(Arc<Contents<K, T>>);

struct Contents<K, T> {
    hasher: Hasher,
    objects: SharedObjects<K, T>,
    indexes: Vec<(IndexId, AnySharedIndex)>,
}

impl<K: Key, T> Reader<K, T> {
    /// Returns a snapshot of the current objects and indexes. O(indexes).
    ///
    /// A snapshot taken during a [`relist`](crate::Store::relist) includes the items applied so
    /// far.
    #[must_use]
    pub fn snapshot(&self) -> Snapshot<K, T> {
        self.shared.read(|state| Snapshot::new(state, self.hasher()))
    }
}

impl<K: Key, T> Snapshot<K, T> {
    pub(super) fn new(state: &StoreState<K, T>, hasher: &Hasher) -> Self {
        Self(Arc::new(Contents {
            hasher: hasher.clone(),
            objects: state.share_objects(),
            indexes: state.indexes.share_all(),
        }))
    }

    /// Returns the object under `key`. O(1).
    #[must_use]
    pub fn get<Q: Hash + Eq + ?Sized>(&self, key: &Q) -> Option<&Arc<T>>
    where
        K: Borrow<Q>,
    {
        self.0.objects.get(self.0.hasher.hash(key)).map(|stored| &*stored.object)
    }

    /// Iterates over the keys and objects, in the order in which the keys were first stored.
    pub fn iter(&self) -> impl Iterator<Item = (&K, &Arc<T>)> {
        self.0.objects.iter().map(|(key, stored)| (&key.key, &*stored.object))
    }

    /// Returns the number of objects.
    #[must_use]
    pub fn len(&self) -> usize {
        self.0.objects.len()
    }

    /// Returns `true` if the snapshot holds no objects.
    #[must_use]
    pub fn is_empty(&self) -> bool {
        self.0.objects.is_empty()
    }

    /// Returns one of the store's indexes, as it was when the snapshot was taken.
    ///
    /// Returns `None` if the index belongs to another store, or was added after the snapshot.
    #[must_use]
    pub fn index<V: Key>(&self, index: &Index<K, T, V>) -> Option<IndexSnapshot<'_, K, T, V>> {
        let (_, table) = self.0.indexes.iter().find(|(id, _)| *id == index.id())?;
        IndexSnapshot::new(&self.0.objects, table)
    }
}

impl<K, T> Clone for Snapshot<K, T> {
    fn clone(&self) -> Self {
        Self(Arc::clone(&self.0))
    }
}

impl<K, T> fmt::Debug for Snapshot<K, T> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Snapshot").field("len", &self.0.objects.len()).finish()
    }
}

/// One index of a [`Snapshot`].
pub struct IndexSnapshot<'a, K, T, V> {
    objects: &'a SharedObjects<K, T>,
    table: &'a SharedIndex<K, V>,
}

impl<'a, K: Key, T, V: Key> IndexSnapshot<'a, K, T, V> {
    pub(super) fn new(objects: &'a SharedObjects<K, T>, table: &'a AnySharedIndex) -> Option<Self> {
        Some(Self { objects, table: table.downcast_ref()? })
    }

    /// Iterates over the keys and objects that are indexed under `value`, in the order in which the
    /// keys were indexed under it.
    pub fn get<Q: Hash + Eq + ?Sized>(
        &self,
        value: &Q,
    ) -> impl Iterator<Item = (&'a K, &'a Arc<T>)> + use<'a, K, T, V, Q>
    where
        V: Borrow<Q>,
    {
        let objects = self.objects;
        self.table.keys(value).filter_map(move |key| {
            let stored = objects.get(key.as_ref());
            debug_assert!(stored.is_some(), "an index holds only stored keys");
            Some((&key.key, &*stored?.object))
        })
    }

    pub(super) fn keys<Q: Hash + Eq + ?Sized>(&self, value: &Q) -> impl Iterator<Item = &K>
    where
        V: Borrow<Q>,
    {
        self.table.keys(value).map(|key| &key.key)
    }

    /// Iterates over every index value that at least one object has.
    pub fn values(&self) -> impl Iterator<Item = &'a V> + use<'a, K, T, V> {
        self.table.values()
    }
}

impl<K, T, V> fmt::Debug for IndexSnapshot<'_, K, T, V> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("IndexSnapshot").finish_non_exhaustive()
    }
}
