//! Adds, finds and removes a store's partitions, and attaches and detaches their sources.

use std::collections::BTreeMap;
use std::hash::Hash;
use std::sync::Arc;

use super::partition::{Partition, PartitionId};
use super::sources::{SourceState, SourceTraits};
use super::{Layout, Outbox, StoreState};
use crate::error::AttachError;
use crate::status::{Health, PartitionStatus, Phase};
use crate::util::hash::leading_text;

/// How to find the partition of a key.
#[derive(Clone, Copy)]
pub(crate) enum Locator<'a> {
    /// The store is not split.
    Whole,
    Named(&'a str),
    /// The partition's name is the key's [`leading_text`].
    #[cfg_attr(not(feature = "kube"), expect(dead_code, reason = "only kube keys have one"))]
    LeadingText,
    /// The partition cannot be determined.
    Nowhere,
}

pub(super) struct PartitionSet<K> {
    layout: Layout,
    /// In order of id.
    all: Vec<Partition<K>>,
    by_name: BTreeMap<Arc<str>, PartitionId>,
    next_id: PartitionId,
}

impl<K> PartitionSet<K> {
    pub(super) fn new(layout: Layout) -> Self {
        let (all, by_name) = (Vec::new(), BTreeMap::new());
        let mut set = Self { layout, all, by_name, next_id: PartitionId::FIRST };
        if layout == Layout::Whole {
            set.add(&Arc::default());
        }
        set
    }

    pub(super) fn iter(&self) -> impl Iterator<Item = &Partition<K>> + Clone {
        self.all.iter()
    }

    pub(super) fn iter_mut(&mut self) -> impl Iterator<Item = &mut Partition<K>> {
        self.all.iter_mut()
    }

    #[inline]
    pub(super) fn get(&self, id: PartitionId) -> Option<&Partition<K>> {
        self.all.get(self.position(id)?)
    }

    #[inline]
    pub(super) fn get_mut(&mut self, id: PartitionId) -> Option<&mut Partition<K>> {
        let position = self.position(id)?;
        self.all.get_mut(position)
    }

    /// Returns the partition whose source would list this key, if there is one.
    pub(super) fn covering<Q: Hash + ?Sized>(
        &self,
        key: &Q,
        locator: Locator<'_>,
    ) -> Option<&Partition<K>> {
        let partition = match locator {
            Locator::Whole => self.all.first(),
            Locator::Named(name) => self.get(*self.by_name.get(name)?),
            Locator::LeadingText => self.get(*self.by_name.get(leading_text(key)?.as_str())?),
            Locator::Nowhere => None,
        }?;
        let namespace = partition.source.traits().namespace.as_deref();
        namespace.is_none_or(|it| leading_text(key).as_deref() == Some(it)).then_some(partition)
    }

    pub(super) fn have_all_synced(&self) -> bool {
        !self.all.is_empty() && self.all.iter().all(Partition::has_synced)
    }

    fn add(&mut self, name: &Arc<str>) -> PartitionId {
        *self.by_name.entry(Arc::clone(name)).or_insert_with(|| {
            let id = self.next_id;
            self.next_id = id.next();
            self.all.push(Partition::new(id, Arc::clone(name)));
            id
        })
    }

    #[inline]
    fn position(&self, id: PartitionId) -> Option<usize> {
        if self.all.first().is_some_and(|first| first.id == id) {
            return Some(0);
        }
        self.all.binary_search_by_key(&id, |partition| partition.id).ok()
    }
}

impl<K, T> StoreState<K, T> {
    /// Returns the id of the partition `name`, which is created if it does not exist.
    pub(crate) fn add_partition(&mut self, name: &Arc<str>) -> PartitionId {
        self.partitions.add(name)
    }

    pub(crate) fn partition_id(&self, name: &str) -> Option<PartitionId> {
        self.partitions.by_name.get(name).copied()
    }

    /// Ends writes to a partition, and returns `true` if it existed. Its objects stay in the store
    /// until they are [evicted](Self::evict).
    pub(crate) fn remove_partition(&mut self, id: PartitionId, out: &mut Outbox<'_, K, T>) -> bool {
        let Some(position) = self.partitions.position(id) else { return false };
        let mut partition = self.partitions.all.remove(position);
        self.partitions.by_name.remove(&partition.name);
        partition.expectations.wake_all(out.woken);
        self.objects.end_scan(id);
        self.partitions_changed();
        true
    }

    /// Returns `true` if the partition accepts writes.
    #[inline]
    pub(crate) fn is_open(&self, partition: PartitionId) -> bool {
        !self.status.closed && self.partitions.get(partition).is_some()
    }

    pub(crate) fn attach(
        &mut self,
        id: PartitionId,
        traits: SourceTraits,
    ) -> Result<(), AttachError> {
        self.topics_changed = true;
        let partition = self.partitions.get_mut(id).filter(|_| !self.status.closed);
        let source = &mut partition.ok_or(AttachError::Closed)?.source;
        source.attach(traits).then_some(()).ok_or(AttachError::HasSource)
    }

    pub(crate) fn detach(&mut self, id: PartitionId, out: &mut Outbox<'_, K, T>) {
        self.update_source(id, out, SourceState::detach);
        self.status.knowledge += 1;
    }

    pub(crate) fn source(&self, id: PartitionId) -> Option<&SourceState> {
        self.partitions.get(id).map(|partition| &partition.source)
    }

    /// Changes a source's state, and then updates the expectations and status that depend on it.
    /// Returns `None` if the partition was removed.
    pub(crate) fn update_source<R>(
        &mut self,
        id: PartitionId,
        out: &mut Outbox<'_, K, T>,
        update: impl FnOnce(&mut SourceState) -> R,
    ) -> Option<R> {
        let partition = self.partitions.get_mut(id)?;
        let was_current = partition.is_current();
        let result = update(&mut partition.source);
        partition.expectations.source_moved(&partition.source, out.woken);
        self.status.knowledge += u64::from(partition.is_current() && !was_current);
        self.topics_changed = true;
        Some(result)
    }

    /// Moves a source's high-water mark. The cost does not depend on the number of unrelated
    /// waiters.
    #[inline]
    pub(crate) fn source_reached(
        &mut self,
        id: PartitionId,
        version: &str,
        out: &mut Outbox<'_, K, T>,
    ) {
        let Some(partition) = self.partitions.get_mut(id) else { return };
        partition.source.reached(version);
        if !partition.expectations.is_empty() {
            partition.expectations.source_moved(&partition.source, out.woken);
        }
    }

    /// Returns each partition's status, sorted by name, or nothing if the store is not split.
    pub(crate) fn partition_statuses(&self) -> Vec<PartitionStatus> {
        let set = &self.partitions;
        let ids = set.by_name.values().filter(|_| set.layout == Layout::Partitioned);
        let status = |partition: &Partition<K>| PartitionStatus {
            name: partition.name.to_string(),
            synced: partition.has_synced(),
            health: partition.source.health().clone(),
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
            let name =
                |it: PartitionStatus| Some(format!("{}: {}", it.name, it.health.last_error?));
            let errors: Vec<String> =
                self.partition_statuses().into_iter().filter_map(name).collect();
            worst.last_error = (!errors.is_empty()).then(|| errors.join("; "));
            worst.failures = healths.map(|health| health.failures).max().unwrap_or_default();
        }
        worst
    }

    /// Updates the store's status after a partition has synced or was removed.
    pub(super) fn partitions_changed(&mut self) {
        self.status.synced =
            self.status.synced || (!self.status.closed && self.partitions.have_all_synced());
        self.status.knowledge += 1;
        self.topics_changed = true;
    }
}
