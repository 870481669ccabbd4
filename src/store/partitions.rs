//! A store that is split between several sources.

use std::fmt;
use std::ops::Deref;
use std::sync::Arc;

use super::state::PartitionId;
use super::{Reader, STEP, Store, Writer};
use crate::util::hash::Key;
use crate::util::unwind::catch;

/// Determines which partition a key belongs to.
pub(super) struct Partitioner<K> {
    pub(super) name_of: Box<dyn Fn(&K) -> &str + Send + Sync>,
    /// Whether that is the key's namespace, which is the same rule for every store.
    #[cfg_attr(not(feature = "controller"), expect(dead_code))]
    pub(super) is_by_namespace: bool,
}

/// A store that is split by a function of the key, such as its namespace or cluster, so that each
/// partition can have its own source. Created by
/// [`build_partitioned`](crate::StoreBuilder::build_partitioned).
///
/// Partitions can be added and removed while the store runs. [`add`](Self::add) returns a [`Store`]
/// handle that writes to one partition, and that you can pass to an informer like any other
/// `Store`. A list through that handle deletes only within the partition, and the handle refuses
/// objects that belong elsewhere.
///
/// Reads, indexes and queues cover the whole store. They go through the [`Reader`] that this type
/// and every partition's handle dereference to. Whether a missing key is
/// [`Absent`](crate::Lookup::Absent) depends only on the key's own partition, so a failing source
/// does not affect the other partitions. The store counts as synced from the first moment at which
/// all its partitions have synced, so add all the partitions before you start any source.
///
/// ```
/// use deltafifo::{Lookup, Store};
///
/// type Name = (&'static str, &'static str);
///
/// let pods = Store::keyed_by(|pod: &Name| *pod).build_partitioned(|(namespace, _)| namespace);
/// let (shop, _billing) = (pods.add("shop"), pods.add("billing"));
///
/// let report = shop.replace([("shop", "web"), ("billing", "misplaced")])?;
/// assert_eq!(report.refused.len(), 1);
/// assert_eq!(pods.lookup(&("shop", "db")), Lookup::Absent);
/// assert_eq!(pods.lookup(&("billing", "db")), Lookup::Unknown);
///
/// pods.remove("shop");
/// assert_eq!(pods.lookup(&("shop", "web")), Lookup::Unknown);
/// # Ok::<(), Box<dyn std::error::Error>>(())
/// ```
///
/// Clones share the same store. The store is closed once every clone and every partition's handle
/// has been dropped.
pub struct Partitions<K, T> {
    pub(super) writer: Arc<Writer<K, T>>,
}

impl<K: Key, T> Partitions<K, T> {
    /// Lets a controller start, and count as ready, while this store has no partitions.
    #[cfg(any(feature = "kube", test))]
    pub(crate) fn allow_none(&self) {
        self.shared.write(|state| state.allow_no_partitions());
    }

    /// Returns a handle that writes to the partition `name`. Creates the partition if necessary.
    #[must_use = "the handle is how the partition is filled"]
    pub fn add(&self, name: &str) -> Store<K, T> {
        let name: Arc<str> = name.into();
        let partition = self.shared.write(|state| state.add_partition(&name));
        Store { writer: Arc::clone(&self.writer), partition, partition_name: Some(name) }
    }

    /// Stops watching a partition and removes it. Returns `true` if the partition existed. This
    /// takes O(the partition's objects), in short steps.
    ///
    /// The partition's handles are closed, which stops its source, and its objects are removed from
    /// the store. For each object, queues receive a `Deleted` whose
    /// [`is_unwatched`](crate::Deleted::is_unwatched) is `true`, and a lookup returns
    /// [`Unknown`](crate::Lookup::Unknown).
    pub fn remove(&self, name: &str) -> bool {
        self.id(name).is_some_and(|id| self.remove_partition(id))
    }

    /// Closes the whole store, as [`Store::close`] does for a store without partitions.
    pub fn close(&self) {
        self.writer.close();
    }

    /// Returns a read-only handle, which does not keep the store open.
    #[must_use]
    pub fn reader(&self) -> Reader<K, T> {
        self.writer.reader.clone()
    }

    fn id(&self, name: &str) -> Option<PartitionId> {
        self.shared.read(|state| state.partition_id(name))
    }

    /// Waits until the partition `name` has synced or is gone.
    #[cfg(feature = "kube")]
    pub(crate) async fn partition_synced(&self, name: &str) {
        let Some(id) = self.id(name) else { return };
        let synced = self.shared.monitor.signal(super::state::StoreTopic::PartitionSynced(id));
        let _ = crate::wait::suspend(self.clock(), std::time::Duration::MAX, synced).await;
    }
}

impl<K: Key, T> Reader<K, T> {
    pub(super) fn remove_partition(&self, id: PartitionId) -> bool {
        let shared = &self.shared;
        let partition = shared.write(|state| state.remove_partition(id));
        let removed = partition.map(drop).is_some();
        while removed && !shared.write_fairly(|state| state.scan(id, STEP)) {}
        removed
    }

    /// Returns the name of the key's partition, which is empty if the store is not split, or `None` if
    /// the user's function panics. Call it with no lock held.
    pub(super) fn locate<'a>(&self, key: &'a K) -> Option<&'a str> {
        self.shared.partitioner.as_ref().map_or(Some(""), |it| catch(|| (it.name_of)(key)).ok())
    }
}

impl<K, T> Deref for Partitions<K, T> {
    type Target = Reader<K, T>;

    fn deref(&self) -> &Reader<K, T> {
        &self.writer.reader
    }
}

impl<K, T> Clone for Partitions<K, T> {
    fn clone(&self) -> Self {
        Self { writer: Arc::clone(&self.writer) }
    }
}

impl<K, T> fmt::Debug for Partitions<K, T> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Partitions").field("name", &self.name()).finish_non_exhaustive()
    }
}
