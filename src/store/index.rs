//! Reads a store by an index.

use std::borrow::Borrow;
use std::fmt;
use std::hash::Hash;
use std::marker::PhantomData;
use std::sync::{Arc, OnceLock};

use super::Reader;
use crate::store::state::StoreState;
use crate::store::state::indexes::IndexTable;
use crate::util::hash::Key;

/// Finds a store's objects by values of type `V`. It is cheap to clone and keeps nothing open.
///
/// ```
/// use deltafifo::Store;
///
/// struct Pod { name: String, node: Option<String> }
///
/// let mut builder = Store::keyed_by(|pod: &Pod| pod.name.clone());
/// let by_node = builder.index(|pod| pod.node.clone());
/// let pods = builder.build();
///
/// pods.update(Pod { name: "web".into(), node: Some("n1".into()) })?;
/// assert_eq!(by_node.keys("n1"), ["web"]);
/// assert!(by_node.get("n2").is_empty());
/// # Ok::<(), Box<dyn std::error::Error>>(())
/// ```
pub struct Index<K, T, V> {
    store: Arc<OnceLock<Reader<K, T>>>,
    position: usize,
    value: PhantomData<fn() -> V>,
}

impl<K: Key, T, V: Key> Index<K, T, V> {
    pub(super) fn new(store: Arc<OnceLock<Reader<K, T>>>, position: usize) -> Self {
        Self { store, position, value: PhantomData }
    }

    /// The objects that have `value`, in the order in which their keys gained it. O(matches).
    #[must_use]
    pub fn get<Q: Hash + Eq + ?Sized>(&self, value: &Q) -> Vec<Arc<T>>
    where
        V: Borrow<Q>,
    {
        self.read(|state, table| {
            let stored = table.keys(value).filter_map(|key| state.objects.get(key.as_ref()));
            stored.map(|stored| Arc::clone(&stored.object)).collect()
        })
    }

    /// The keys of the objects that [`get`](Self::get) finds.
    #[must_use]
    pub fn keys<Q: Hash + Eq + ?Sized>(&self, value: &Q) -> Vec<K>
    where
        V: Borrow<Q>,
    {
        self.read(|_, table| table.keys(value).map(|key| key.key.clone()).collect())
    }

    /// Every value that some object has. O(values).
    #[must_use]
    pub fn values(&self) -> Vec<V> {
        self.read(|_, table| table.values().cloned().collect())
    }

    /// A store that is not built yet holds nothing.
    fn read<R>(&self, read: impl FnOnce(&StoreState<K, T>, &IndexTable<K, V>) -> Vec<R>) -> Vec<R> {
        let read =
            |state: &StoreState<K, T>| state.index(self.position).map(|table| read(state, table));
        self.store.get().and_then(|store| store.monitor.read(read)).unwrap_or_default()
    }
}

impl<K, T, V> Clone for Index<K, T, V> {
    fn clone(&self) -> Self {
        Self { store: Arc::clone(&self.store), ..*self }
    }
}

impl<K, T, V> fmt::Debug for Index<K, T, V> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Index").field("store", &self.store.get()).finish_non_exhaustive()
    }
}
