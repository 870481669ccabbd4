//! Reads a store by an index.

use std::borrow::Borrow;
use std::fmt;
use std::hash::Hash;
use std::marker::PhantomData;
use std::sync::{Arc, OnceLock};

use super::state::IndexId;
use super::{IndexSnapshot, Reader};
use crate::status::Refusal;
use crate::util::hash::Key;

/// Finds a store's objects by values of type `V`. It is cheap to clone and keeps nothing open.
///
/// It comes from [`StoreBuilder::index`](crate::StoreBuilder::index), or from
/// [`Reader::add_index`] once the store runs. No query holds up a writer while it collects its
/// result. To ask several questions of one moment, use a [`Snapshot`](crate::Snapshot).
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
    /// Keeps a late index in its store.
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

    /// `None` until the store is built.
    pub(crate) fn store(&self) -> Option<&Reader<K, T>> {
        self.store.get()
    }

    pub(crate) fn id(&self) -> IndexId {
        self.id
    }

    /// The objects that have `value`, in the order in which their keys gained it. O(matches).
    #[must_use]
    pub fn get<Q: Hash + Eq + ?Sized>(&self, value: &Q) -> Vec<Arc<T>>
    where
        V: Borrow<Q>,
    {
        self.read(|index| index.get(value).map(|(_, object)| Arc::clone(object)).collect())
    }

    /// The keys of the objects that [`get`](Self::get) finds.
    #[must_use]
    pub fn keys<Q: Hash + Eq + ?Sized>(&self, value: &Q) -> Vec<K>
    where
        V: Borrow<Q>,
    {
        self.read(|index| index.keys(value).cloned().collect())
    }

    /// Every value that some object has. O(values).
    #[must_use]
    pub fn values(&self) -> Vec<V> {
        self.read(|index| index.values().cloned().collect())
    }

    /// The stored objects that a [late index](Reader::add_index) leaves out, because its function
    /// failed on them. An index that was declared beforehand has none, since it refuses the write.
    #[must_use]
    pub fn refusals(&self) -> Vec<Refusal<K>> {
        let failures =
            |store: &Reader<K, T>| store.shared().read(|it| it.indexes().failures(self.id));
        self.store.get().map(failures).unwrap_or_default()
    }

    /// A store that is not built yet holds nothing.
    fn read<R>(&self, read: impl FnOnce(IndexSnapshot<'_, K, T, V>) -> Vec<R>) -> Vec<R> {
        let Some(store) = self.store.get() else { return Vec::new() };
        let (objects, table) =
            store.shared().read(|it| (it.share_objects(), it.indexes().share(self.id)));
        table.as_ref().and_then(|it| IndexSnapshot::new(&objects, it)).map(read).unwrap_or_default()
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
