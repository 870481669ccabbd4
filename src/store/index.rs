//! Looks up a store's objects by index value.

use std::borrow::Borrow;
use std::fmt;
use std::hash::Hash;
use std::marker::PhantomData;
use std::sync::{Arc, OnceLock};

use super::state::IndexId;
use super::{IndexSnapshot, Reader};
use crate::status::Refusal;
use crate::util::hash::Key;

/// Finds a store's objects by values of type `V`. It is cheap to clone, and does not keep the store
/// open.
///
/// Create an index with [`StoreBuilder::index`](crate::StoreBuilder::index), or with
/// [`Reader::add_index`] on a running store. A query does not block writers while it collects its
/// result. To run several queries against the same state, use a [`Snapshot`](crate::Snapshot).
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
    id: IndexId,
    /// For an index that was added to a running store, keeps the index registered there.
    registration: Option<Arc<dyn Send + Sync>>,
    value: PhantomData<fn() -> V>,
}

impl<K: Key, T, V: Key> Index<K, T, V> {
    pub(super) fn new(
        store: Arc<OnceLock<Reader<K, T>>>,
        id: IndexId,
        registration: Option<Arc<dyn Send + Sync>>,
    ) -> Self {
        Self { store, id, registration, value: PhantomData }
    }

    /// Returns the store, or `None` if it has not been built yet.
    #[cfg(feature = "controller")]
    pub(crate) fn store(&self) -> Option<&Reader<K, T>> {
        self.store.get()
    }

    /// Returns `true` if the index is removed from its store when its last handle is dropped.
    #[cfg(feature = "controller")]
    pub(crate) fn is_late(&self) -> bool {
        self.registration.is_some()
    }

    pub(crate) fn id(&self) -> IndexId {
        self.id
    }

    /// Returns the objects that are indexed under `value`, in the order in which their keys were
    /// indexed under it. O(matches).
    #[must_use]
    pub fn get<Q: Hash + Eq + ?Sized>(&self, value: &Q) -> Vec<Arc<T>>
    where
        V: Borrow<Q>,
    {
        self.read(|index| index.get(value).map(|(_, object)| Arc::clone(object)).collect())
    }

    /// Returns the keys of the objects that [`get`](Self::get) returns.
    #[must_use]
    pub fn keys<Q: Hash + Eq + ?Sized>(&self, value: &Q) -> Vec<K>
    where
        V: Borrow<Q>,
    {
        self.read(|index| index.keys(value).cloned().collect())
    }

    /// Returns every index value that at least one object has. O(values).
    #[must_use]
    pub fn values(&self) -> Vec<V> {
        self.read(|index| index.values().cloned().collect())
    }

    /// Returns the stored objects that are missing from this index because its function failed on
    /// them. This can only happen to an index from [`Reader::add_index`]. If the function of an
    /// index from the builder fails, the store refuses the whole write.
    #[must_use]
    pub fn refusals(&self) -> Vec<Refusal<K>> {
        let failures =
            |store: &Reader<K, T>| store.shared.read(|state| state.indexes.failures(self.id));
        self.store.get().map(failures).unwrap_or_default()
    }

    /// Runs `read` on a snapshot of the index. Returns nothing if the store is not built yet.
    fn read<R>(&self, read: impl FnOnce(IndexSnapshot<'_, K, T, V>) -> Vec<R>) -> Vec<R> {
        let Some(store) = self.store.get() else { return Vec::new() };
        let (objects, table) =
            store.shared.read(|state| (state.share_objects(), state.indexes.share(self.id)));
        table
            .as_ref()
            .and_then(|table| IndexSnapshot::new(&objects, table))
            .map(read)
            .unwrap_or_default()
    }
}

impl<K, T, V> Clone for Index<K, T, V> {
    fn clone(&self) -> Self {
        Self { store: Arc::clone(&self.store), registration: self.registration.clone(), ..*self }
    }
}

impl<K, T, V> fmt::Debug for Index<K, T, V> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Index").field("store", &self.store.get()).finish_non_exhaustive()
    }
}
