//! The reads of a controller, which say why the store cannot answer instead of guessing.

use std::any::Any;
use std::collections::BTreeMap;
use std::hash::Hash;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};

use super::state::{
    Doubt, DoubtCause, IndexId, Request, Scope, SourceCounts, SourceState, Stored, value_hash,
};
use super::{Need, Reader, Role, Snapshot, key_text};
use crate::queue::subscriber::run_observers;
use crate::status::{Health, PartitionStatus};
use crate::util::hash::{Hashed, Key};

/// Identifies a store within the process.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub(crate) struct StoreId(u64);

impl StoreId {
    /// Returns an id that is greater than all earlier ones.
    pub(crate) fn new() -> Self {
        static ISSUED: AtomicU64 = AtomicU64::new(0);
        Self(ISSUED.fetch_add(1, Ordering::Relaxed))
    }
}

/// The state of a store's sources, whatever the types of its keys and objects.
pub(crate) trait AnyStore: Send + Sync {
    fn id(&self) -> StoreId;
    fn name(&self) -> &str;
    fn is_closed(&self) -> bool;
    fn health(&self) -> Health;
    fn partitions(&self) -> Vec<PartitionStatus>;
    fn request(&self, request: Request) -> u64;
    fn counts(&self) -> SourceCounts;
    /// Describes each object that it refuses now.
    #[cfg(feature = "testing")]
    fn refusals(&self) -> Vec<String>;
    /// Returns how many partitions have not synced, are failing, or owe an urgent catch-up.
    #[cfg(feature = "manager")]
    fn count_troubled(&self) -> usize;
    /// Returns the denial that every source has met at least `times` in a row, if there is one.
    #[cfg(feature = "manager")]
    fn denial(&self, times: u32) -> Option<super::Denial>;
    /// Returns `true` if the store's resource is not served, and only optional controllers have declared it.
    #[cfg(any(feature = "manager", feature = "testing"))]
    fn is_not_installed(&self) -> bool;
    /// Records that a controller has declared the store.
    fn declare(&self, need: Need);
    /// Returns once each observer has received all that the store shows.
    fn flush(&self);
    /// Waits until every source has synced and has answered the request `since`, or the store is
    /// closed.
    #[cfg(feature = "manager")]
    fn caught_up(&self, since: u64) -> futures_util::future::BoxFuture<'_, ()>;
    /// Returns `true` if any partition has synced, and has answered the request `since`.
    fn has_any_caught_up(&self, since: u64) -> bool;
    /// Returns how many objects the lists that are open have brought so far. O(partitions).
    fn listed(&self) -> usize;
    /// Returns the name of each source, and the version of its latest change if it has finished the
    /// catch-up `since`.
    fn latest_changes(&self, since: u64) -> Vec<(String, Option<String>)>;
    /// Returns `true` if each source is named in `versions`, and has reached that version.
    fn has_reached(&self, versions: &BTreeMap<String, String>) -> bool;
}

impl<K: Key, T: Send + Sync> AnyStore for Reader<K, T> {
    fn id(&self) -> StoreId {
        self.id()
    }

    fn name(&self) -> &str {
        self.name()
    }

    fn is_closed(&self) -> bool {
        self.is_closed()
    }

    fn health(&self) -> Health {
        self.health()
    }

    fn partitions(&self) -> Vec<PartitionStatus> {
        self.partitions()
    }

    fn request(&self, request: Request) -> u64 {
        self.request(request)
    }

    fn counts(&self) -> SourceCounts {
        self.shared.read(|state| state.source_counts())
    }

    #[cfg(feature = "manager")]
    fn count_troubled(&self) -> usize {
        self.shared.read(|state| state.count_troubled())
    }

    #[cfg(feature = "testing")]
    fn refusals(&self) -> Vec<String> {
        let name = |key: Option<&K>| key.map_or_else(|| "an object".to_owned(), super::key_text);
        let all = self.refusals().into_iter();
        all.map(|it| format!("{}: {}", name(it.key.as_ref()), it.reason)).collect()
    }

    #[cfg(feature = "manager")]
    fn denial(&self, times: u32) -> Option<super::Denial> {
        self.shared.read(|state| state.denial(times))
    }

    #[cfg(any(feature = "manager", feature = "testing"))]
    fn is_not_installed(&self) -> bool {
        self.shared
            .read(|it| it.need == Need::Optional && it.denial(1) == Some(super::Denial::NotServed))
    }

    fn declare(&self, need: Need) {
        self.shared.write(|state| state.need = state.need.max(need));
    }

    fn flush(&self) {
        let all = self.shared.inboxes.subscribers().into_iter();
        run_observers(
            all.filter(|&(role, _)| role == Role::Observer).map(|(_, observer)| observer),
        );
    }

    #[cfg(feature = "manager")]
    fn caught_up(&self, since: u64) -> futures_util::future::BoxFuture<'_, ()> {
        let caught_up = self.shared.monitor.signal(super::state::StoreTopic::CaughtUp(since));
        Box::pin(async {
            _ = crate::wait::suspend(self.clock(), std::time::Duration::MAX, caught_up).await
        })
    }

    fn has_any_caught_up(&self, since: u64) -> bool {
        self.shared.read(|state| state.has_any_caught_up(since))
    }

    fn listed(&self) -> usize {
        self.shared.read(|state| state.items_listed())
    }

    fn latest_changes(&self, since: u64) -> Vec<(String, Option<String>)> {
        let latest = |(partition, source): (&str, &SourceState)| {
            (source_name(self.name(), partition), source.latest_change(since).map(str::to_owned))
        };
        self.shared.read(|state| state.sources().map(latest).collect())
    }

    fn has_reached(&self, versions: &BTreeMap<String, String>) -> bool {
        let has_reached = |(partition, source): (&str, &SourceState)| {
            let version = versions.get(&source_name(self.name(), partition));
            version.is_some_and(|version| source.has_reached(version))
        };
        self.shared.read(|state| state.sources().all(has_reached))
    }
}

fn source_name(store: &str, partition: &str) -> String {
    if partition.is_empty() { store.to_owned() } else { format!("{store} in {partition}") }
}

/// In these methods, `since` is the number of a request to catch up that must have been answered,
/// or zero.
impl<K: Key, T> Reader<K, T> {
    pub(crate) fn id(&self) -> StoreId {
        self.shared.id
    }

    /// Returns the state stored under `key`, and the reason to doubt that state or its absence.
    pub(crate) fn read_key(
        &self,
        key: Hashed<&K>,
        since: u64,
    ) -> (Option<Stored<T>>, Option<Doubt>) {
        let name = self.locate(key.key);
        self.shared
            .read(|state| (state.get_in_sequence(key).cloned(), state.key_doubt(key, name, since)))
    }

    /// Returns a snapshot that holds all of `scope`, and in which `index` lacks none of it.
    pub(crate) fn read_all(
        &self,
        scope: &Scope<'_, K>,
        index: Option<IndexId>,
        since: u64,
    ) -> Result<Snapshot<K, T>, Doubt> {
        let name = scope.near.and_then(|key| self.locate(key));
        let (snapshot, failure) = self.shared.read(|state| {
            if let Some(doubt) = state.scope_doubt(scope, name, since) {
                return Err(doubt);
            }
            let failure = index.and_then(|id| state.indexes.first_failure(id, scope.includes));
            Ok((Snapshot::new(state, self.hasher()), failure))
        })?;
        let Some((key, reason)) = failure else { return Ok(snapshot) };
        let detail = format!("{} in an index: {reason}", key_text(&key.key));
        let cause = DoubtCause::Refused(key.hash);
        Err(Doubt { cause, partition: Arc::default(), detail: Some(detail.into()) })
    }

    /// Returns the doubt if the source's latest state of `key` was refused.
    pub(crate) fn refusal_of(&self, key: &K) -> Option<Doubt> {
        let (name, key) = (self.locate(key), self.hasher().hash(key));
        let doubt = self.shared.read(|state| state.key_doubt(key, name, 0));
        doubt.filter(|doubt| matches!(doubt.cause, DoubtCause::Refused(_)))
    }

    pub(crate) fn sources_doubt(&self, since: u64) -> Option<Doubt> {
        self.shared.read(|state| state.sources_doubt(since))
    }

    /// Makes each commit list the index values that it touches.
    pub(crate) fn report_index_values(&self) {
        self.shared.write(|state| state.indexes.report_values(self.hasher()));
    }

    /// Returns the hash that represents this value of this index in a commit.
    pub(crate) fn index_value_hash<Q: Hash + ?Sized>(&self, index: IndexId, value: &Q) -> u64 {
        value_hash(self.hasher(), index, value)
    }

    /// Returns the name of the key's partition, or `None` if the store is not split.
    pub(crate) fn partition_name<'a>(&self, key: &'a K) -> Option<&'a str> {
        self.locate(key).filter(|_| self.shared.partitioner.is_some())
    }

    /// Returns the partition in which another store's key would be, if this store is split by a
    /// rule that holds for every key of that type.
    pub(crate) fn partition_name_of_foreign<'a>(&self, key: &'a dyn Any) -> Option<&'a str> {
        let partitioner = self.shared.partitioner.as_ref()?;
        self.partition_name(key.downcast_ref().filter(|_| partitioner.is_by_namespace)?)
    }
}
