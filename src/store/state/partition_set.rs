//! Adds, finds and removes a store's partitions, and attaches and detaches their sources.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use super::partition::{Partition, PartitionId, Summary};
#[cfg(feature = "controller")]
use super::removed_names::RemovedNames;
use super::sources::{SourceState, SourceTraits};
use super::{Layout, Notice, StoreState};
use crate::error::AttachError;
use crate::status::{Health, PartitionStatus, Phase};
use crate::util::hash::Key;

/// How many partitions a store has, and in which states.
#[derive(Clone, Copy, Default)]
pub(crate) struct SourceCounts {
    pub(crate) all: usize,
    pub(crate) synced: usize,
    pub(crate) stopped: usize,
    /// Whether it is normal for the store to have no partitions, as when they follow the shards.
    #[cfg(feature = "controller")]
    pub(crate) may_be_empty: bool,
}

#[cfg(feature = "controller")]
impl SourceCounts {
    /// Returns `true` if a controller need not wait for the store.
    pub(crate) fn has_synced(self) -> bool {
        self.synced > 0 || self.may_be_empty
    }
}

pub(super) struct PartitionSet<K> {
    layout: Layout,
    all: BTreeMap<PartitionId, Box<Partition<K>>>,
    by_name: BTreeMap<Arc<str>, PartitionId>,
    next_id: PartitionId,
    pub(super) counts: SourceCounts,
    /// The partitions about which a read could have a doubt. Reads of all partitions visit only
    /// these.
    pub(super) unsettled: BTreeSet<PartitionId>,
    #[cfg(feature = "controller")]
    pub(super) removed: RemovedNames,
}

impl<K> PartitionSet<K> {
    pub(super) fn new(layout: Layout) -> Self {
        let mut set = Self {
            layout,
            all: BTreeMap::new(),
            by_name: BTreeMap::new(),
            next_id: PartitionId::FIRST,
            counts: SourceCounts::default(),
            unsettled: BTreeSet::new(),
            #[cfg(feature = "controller")]
            removed: RemovedNames::new(),
        };
        if layout == Layout::Whole {
            set.add(&Arc::default());
        }
        set
    }

    pub(super) fn iter(&self) -> impl Iterator<Item = &Partition<K>> + Clone {
        self.all.values().map(Box::as_ref)
    }

    pub(super) fn iter_mut(&mut self) -> impl Iterator<Item = &mut Partition<K>> {
        self.all.values_mut().map(Box::as_mut)
    }

    #[inline]
    pub(super) fn get(&self, id: PartitionId) -> Option<&Partition<K>> {
        self.all.get(&id).map(Box::as_ref)
    }

    #[inline]
    pub(super) fn get_mut(&mut self, id: PartitionId) -> Option<&mut Partition<K>> {
        self.all.get_mut(&id).map(Box::as_mut)
    }

    /// Returns the partition of this name, if its source would list `key`.
    pub(super) fn covering(&self, key: &K, name: Option<&str>) -> Option<&Partition<K>>
    where
        K: Key,
    {
        let partition = self.get(*self.by_name.get(name?)?)?;
        partition.source.excluded_namespace(key).is_none().then_some(partition)
    }

    pub(super) fn have_all_synced(&self) -> bool {
        !self.is_empty() && self.counts.synced == self.counts.all
    }

    pub(super) fn is_empty(&self) -> bool {
        self.all.is_empty()
    }

    pub(super) fn unsettled(&self) -> impl Iterator<Item = &Partition<K>> {
        self.unsettled.iter().filter_map(|&id| self.get(id))
    }

    fn recount(&mut self, id: PartitionId, before: Summary, after: Summary) {
        let SourceCounts { synced, stopped, .. } = &mut self.counts;
        *synced = *synced + usize::from(after.is_synced) - usize::from(before.is_synced);
        *stopped = *stopped + usize::from(after.is_stopped) - usize::from(before.is_stopped);
        if after.is_settled {
            self.unsettled.remove(&id);
        } else {
            self.unsettled.insert(id);
        }
    }

    fn add(&mut self, name: &Arc<str>) -> PartitionId {
        *self.by_name.entry(Arc::clone(name)).or_insert_with(|| {
            let id = self.next_id;
            self.next_id = id.next();
            self.all.insert(id, Box::new(Partition::new(id, Arc::clone(name))));
            self.counts.all += 1;
            self.unsettled.insert(id);
            #[cfg(feature = "controller")]
            self.removed.remove(name);
            id
        })
    }
}

impl<K, T> StoreState<K, T> {
    /// Returns the id of the partition `name`, which is created if it does not exist.
    pub(crate) fn add_partition(&mut self, name: &Arc<str>) -> PartitionId {
        self.requests.partition_added();
        self.partitions.add(name)
    }

    pub(crate) fn partition_id(&self, name: &str) -> Option<PartitionId> {
        self.partitions.by_name.get(name).copied()
    }

    /// Ends writes to a partition, and returns it to be dropped after unlocking. Its objects stay in
    /// the store until a [scan](Self::scan) removes them.
    pub(crate) fn remove_partition(&mut self, id: PartitionId) -> Option<impl Sized + use<K, T>>
    where
        K: Key,
    {
        let set = &mut self.partitions;
        let mut partition = set.all.remove(&id)?;
        set.by_name.remove(&partition.name);
        set.recount(id, partition.counted, Summary::default());
        set.unsettled.remove(&id);
        #[cfg(feature = "controller")]
        set.removed.insert(Arc::clone(&partition.name), set.counts.all);
        set.counts.all -= 1;

        partition.expectations.wake_all(&mut self.out.woken);
        partition.source.wake_driver(&mut self.out.woken);
        partition.refusals.end_all(&mut self.out.notices);
        self.out.notices.push(Notice::Partition(Arc::clone(&partition.name)));
        self.objects.end_scan(id.get());
        self.update_status();
        Some(partition)
    }

    /// Returns `true` if the partition accepts writes.
    #[inline]
    pub(crate) fn is_open(&self, partition: PartitionId) -> bool {
        self.check_open(partition, None).is_ok()
    }

    pub(crate) fn attach(
        &mut self,
        id: PartitionId,
        traits: SourceTraits,
    ) -> Result<(), AttachError> {
        let attach = |source: &mut SourceState| source.attach(traits);
        match self.is_open(id).then(|| self.update_source(id, attach)).flatten() {
            Some(true) => Ok(()),
            Some(false) => Err(AttachError::HasSource),
            None => Err(AttachError::Closed),
        }
    }

    pub(crate) fn source(&self, id: PartitionId) -> Option<&SourceState> {
        self.partitions.get(id).map(|partition| &partition.source)
    }

    /// Changes a source's state, and then updates the expectations and status that depend on it.
    /// Returns `None` if the partition was removed.
    pub(crate) fn update_source<R>(
        &mut self,
        id: PartitionId,
        update: impl FnOnce(&mut SourceState) -> R,
    ) -> Option<R> {
        let result = update(&mut self.partitions.get_mut(id)?.source);
        self.refresh(id);
        Some(result)
    }

    /// Moves a source's high-water mark. The cost does not depend on the number of unrelated
    /// waiters.
    #[inline]
    pub(crate) fn source_reached(&mut self, id: PartitionId, version: &str) {
        let Some(partition) = self.partitions.get_mut(id) else { return };
        partition.source.reached(version);
        if partition.source.has_target() {
            self.refresh(id);
        } else if !partition.expectations.is_empty() {
            partition.expectations.source_moved(&partition.source, &mut self.out.woken);
        }
    }

    /// Returns each partition's status, sorted by name, or nothing if the store is not split.
    pub(crate) fn partition_statuses(&self) -> Vec<PartitionStatus> {
        let set = &self.partitions;
        let ids = set.by_name.values().filter(|_| set.layout == Layout::Partitioned);
        let status = |partition: &Partition<K>| PartitionStatus {
            name: partition.name.to_string(),
            synced: partition.synced,
            health: Health {
                refused: partition.refusals.len(),
                refusal: partition.refusals.oldest().map(ToString::to_string),
                ..partition.source.health().clone()
            },
        };
        ids.filter_map(|&id| set.get(id)).map(status).collect()
    }

    /// Returns the source's health. With partitions, returns the worst health, with an error that
    /// names each failing partition.
    pub(crate) fn health(&self) -> Health {
        let healths = self.partitions.iter().map(|partition| partition.source.health());
        let rank =
            |health: &&Health| (health.last_error.is_some(), health.phase != Phase::Watching);
        let mut worst = healths.clone().max_by_key(rank).cloned().unwrap_or_default();
        if self.partitions.layout == Layout::Partitioned {
            let name = |status: PartitionStatus| {
                Some(format!("{}: {}", status.name, status.health.last_error?))
            };
            let errors: Vec<String> =
                self.partition_statuses().into_iter().filter_map(name).collect();
            worst.last_error = (!errors.is_empty()).then(|| errors.join("; "));
            worst.failures = healths.map(|health| health.failures).max().unwrap_or_default();
        }
        let refusals = || self.partitions.unsettled().map(|partition| &partition.refusals);
        worst.refused = refusals().map(|refusals| refusals.len()).sum();
        worst.refusal = refusals().find_map(|refusals| refusals.oldest()).map(ToString::to_string);
        worst
    }

    /// Brings everything that is derived from a partition's state up to date, and tells those who
    /// wait for it. Each change to a partition other than to its objects must end with this.
    pub(super) fn refresh(&mut self, id: PartitionId) {
        let Some(partition) = self.partitions.get_mut(id) else { return };
        partition.source.settle(&mut self.out.woken);
        partition.expectations.source_moved(&partition.source, &mut self.out.woken);
        let after = partition.summary();
        let before = std::mem::replace(&mut partition.counted, after);
        if after.is_better_than(before) {
            self.out.notices.push(Notice::Partition(Arc::clone(&partition.name)));
        }
        if before.is_current && !after.is_current {
            // A wait may give up on a partition that has begun to fail.
            partition.expectations.wake_catch_ups(&mut self.out.woken);
        }
        if after.is_stopped && !before.is_stopped {
            self.out.notices.push(Notice::SourceStopped(Arc::clone(&partition.name)));
        }
        self.partitions.recount(id, before, after);
        self.update_status();
    }

    fn update_status(&mut self) {
        if !self.status.synced && !self.status.closed && self.partitions.have_all_synced() {
            self.status.synced = true;
            self.out.notices.push(Notice::Synced);
        }
        self.topics_changed = true;
    }
}
