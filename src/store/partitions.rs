//! A store that is split between several sources.

use std::fmt;
use std::ops::Deref;
use std::sync::Arc;
use std::task::Waker;
use std::time::Duration;

use super::state::{Locator, PartitionId, StoreTopic};
use super::{Reader, STEP, Store, Writer};
use crate::error::{Closed, WaitError};
use crate::util::hash::Key;
use crate::util::unwind::catch;
use crate::wait::{Poller, Progress, Unlock, block, suspend};

/// Says which partition a key belongs to.
pub(super) struct Partitioner<K> {
    pub(super) name_of: Box<dyn Fn(&K) -> &str + Send + Sync>,
    /// How to find the partition of a key that is given only in a borrowed form.
    pub(super) borrowed: Locator<'static>,
}

impl<K> Partitioner<K> {
    /// A key on which the function panics is in no partition.
    pub(super) fn name<'a>(&self, key: &'a K) -> Option<&'a str> {
        catch(|| (self.name_of)(key)).ok()
    }
}

/// A store that is split by a function of the key, such as its namespace or cluster, so that each
/// part can have a source of its own. It comes from
/// [`build_partitioned`](crate::StoreBuilder::build_partitioned).
///
/// Partitions come and go while the store runs. [`add`](Self::add) returns a [`Store`] handle that
/// writes to just one, and that is given to an informer like any other. Its lists delete only
/// within the partition, and it refuses an object from outside.
///
/// Reads, indexes and queues cover the whole store, through the [`Reader`] that this and each of
/// those handles dereference to. Whether a miss is [`Absent`](crate::Lookup::Absent) depends only
/// on the key's own partition, so a source that fails holds up no other. The store has synced from
/// the first moment at which all of its partitions have, so add them all before you start a source.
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
/// assert_eq!(pods.lookup_key(&("shop", "db")), Lookup::Absent);
/// assert_eq!(pods.lookup_key(&("billing", "db")), Lookup::Unknown);
///
/// pods.remove("shop");
/// assert_eq!(pods.lookup_key(&("shop", "web")), Lookup::Unknown);
/// # Ok::<(), Box<dyn std::error::Error>>(())
/// ```
///
/// Clones share the store. It is closed when they and all handles of its partitions are dropped.
pub struct Partitions<K, T> {
    pub(super) writer: Arc<Writer<K, T>>,
}

impl<K: Key, T> Partitions<K, T> {
    /// The handle that writes to the partition `name`, which is added if it is not there yet.
    #[must_use = "the handle is how the partition is filled"]
    pub fn add(&self, name: &str) -> Store<K, T> {
        let name: Arc<str> = name.into();
        let partition = self.shared().write(Unlock::Fast, |state, _| state.add_partition(&name));
        Store { writer: Arc::clone(&self.writer), partition, partition_name: Some(name) }
    }

    /// Stops watching a partition, and says whether it was there. O(store), in short steps.
    ///
    /// Its handles are closed, which stops its source, and its objects leave the store. Queues get
    /// a `Deleted` for each that [`is_unwatched`](crate::Deleted::is_unwatched), and a look-up
    /// gives [`Unknown`](crate::Lookup::Unknown).
    pub fn remove(&self, name: &str) -> bool {
        self.id(name).is_some_and(|id| self.remove_partition(id))
    }

    /// Waits until the partition `name` has had its first complete list.
    ///
    /// # Errors
    ///
    /// [`WaitError::TimedOut`], or [`WaitError::Closed`] if there is no such partition or the store
    /// was closed first.
    pub fn wait_partition_synced(&self, name: &str, timeout: Duration) -> Result<(), WaitError> {
        WaitError::flatten(block(self.clock(), timeout, self.partition_synced(name)))
    }

    /// [`wait_partition_synced`](Self::wait_partition_synced) for a task. Cancel-safe.
    ///
    /// # Errors
    ///
    /// As for `wait_partition_synced`.
    pub async fn wait_partition_synced_async(
        &self,
        name: &str,
        timeout: Duration,
    ) -> Result<(), WaitError> {
        WaitError::flatten(suspend(self.clock(), timeout, self.partition_synced(name)).await)
    }

    /// Closes the whole store, as [`Store::close`] does one that is not split.
    pub fn close(&self) {
        self.writer.close();
    }

    /// A handle that only reads, and so does not keep the store open.
    #[must_use]
    pub fn reader(&self) -> Reader<K, T> {
        self.writer.reader.clone()
    }

    fn id(&self, name: &str) -> Option<PartitionId> {
        self.shared().read(|state| state.partition_id(name))
    }

    fn partition_synced(&self, name: &str) -> impl Poller<Result<(), Closed>> {
        let topic = self.id(name).map(StoreTopic::PartitionSynced);
        let mut synced = topic.map(|topic| self.shared().monitor.signal(topic));
        move |waker: Option<&Waker>| {
            synced.as_mut().map_or(Progress::Done(Err(Closed)), |synced| synced(waker))
        }
    }
}

impl<K: Key, T> Reader<K, T> {
    pub(super) fn remove_partition(&self, id: PartitionId) -> bool {
        let shared = self.shared();
        let removed = shared.write(Unlock::Fast, |state, out| state.remove_partition(id, out));
        while removed && !shared.write(Unlock::Fair, |state, out| state.evict(id, STEP, out)) {}
        removed
    }

    /// How to find the partition of `key`. It runs user code, so no lock may be held.
    pub(super) fn locate<'a>(&self, key: &'a K) -> Locator<'a> {
        let Some(partitioner) = &self.shared().partitioner else { return Locator::Whole };
        partitioner.name(key).map_or(Locator::Nowhere, Locator::Named)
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
