//! What a controller asks of a store, beyond its objects: how far each source has come.

use super::partition::{Partition, PartitionId};
use super::{ExpectationId, Expected, SourceCounts, SourceState, StoreState, Stored};
use crate::store::LiveReader;
use crate::util::hash::{Hashed, Key};

impl<K: Key, T> StoreState<K, T> {
    /// Like `get`, but faster while the keys come in the store's order, as a first list's runs do.
    #[inline]
    pub(crate) fn get_in_sequence(&self, key: Hashed<&K>) -> Option<&Stored<T>> {
        let mut guess = self.next_read.get();
        let position = self.objects.position_after(&mut guess, key)?;
        self.next_read.set(guess);
        self.objects.value(position)
    }

    /// Returns each source, with the name of its partition.
    pub(crate) fn sources(&self) -> impl Iterator<Item = (&str, &SourceState)> {
        self.partitions.iter().map(|partition| (&*partition.name, &partition.source))
    }

    pub(crate) fn source_counts(&self) -> SourceCounts {
        self.partitions.counts
    }

    pub(crate) fn has_any_caught_up(&self, since: u64) -> bool {
        let mut unsettled = self.partitions.unsettled();
        self.partitions.counts.synced > 0
            && (since == 0
                || self.partitions.unsettled.len() < self.partitions.counts.all
                || unsettled
                    .any(|partition| partition.synced && partition.source.has_answered(since)))
    }

    pub(crate) fn items_listed(&self) -> usize {
        self.partitions.iter().map(Partition::items_listed).sum()
    }

    #[cfg(any(feature = "kube", test))]
    pub(crate) fn allow_no_partitions(&mut self) {
        self.partitions.counts.may_be_empty = true;
    }

    #[cfg(any(feature = "kube", feature = "testing"))]
    pub(crate) fn replace_live_reader(
        &mut self,
        id: PartitionId,
        reader: LiveReader<K>,
    ) -> Option<LiveReader<K>> {
        self.partitions.get_mut(id)?.live_reader.replace(reader)
    }

    pub(crate) fn live_reader(&self, key: &K, name: Option<&str>) -> Option<LiveReader<K>> {
        self.partitions.covering(key, name)?.live_reader.clone()
    }

    /// Returns the partitions that have not answered `request`. Each comes with whether it has
    /// synced, and whether its source is failing.
    pub(crate) fn behind(&self, request: u64) -> impl Iterator<Item = (PartitionId, bool, bool)> {
        let behind = self.partitions.unsettled().filter(move |it| !it.source.has_answered(request));
        behind.map(|partition| (partition.id, partition.synced, partition.source.is_cut_off()))
    }

    /// Returns how many partitions have not synced, are failing, or owe an urgent catch-up.
    #[cfg(feature = "manager")]
    pub(crate) fn count_troubled(&self) -> usize {
        let is_troubled = |partition: &&Partition<K>| {
            let source = &partition.source;
            let is_behind =
                !partition.is_current() || !source.has_answered(source.demand().catch_up);
            is_behind && !source.is_not_installed(self.need)
        };
        self.partitions.unsettled().filter(is_troubled).count()
    }

    /// Returns the denial that every source has met at least `times` in a row, if there is one.
    #[cfg(any(feature = "manager", feature = "testing"))]
    pub(crate) fn denial(&self, times: u32) -> Option<super::Denial> {
        let of =
            |it: &Partition<K>| it.source.denial.filter(|_| it.source.health().failures >= times);
        let first = of(self.partitions.iter().next()?)?;
        self.partitions.iter().all(|partition| of(partition).is_some()).then_some(first)
    }

    /// Starts a wait for the partition to answer `request`, unless it has.
    pub(crate) fn expect_answer(&mut self, id: PartitionId, request: u64) -> Option<ExpectationId> {
        let partition = self
            .partitions
            .get_mut(id)
            .filter(|partition| !partition.source.has_answered(request))?;
        self.serial += 1;
        let entry = (request, self.serial);
        partition.expectations.insert(entry, None, Expected::CatchUp);
        Some(ExpectationId { partition: id, entry })
    }

    pub(crate) fn partition_of(&self, key: &K, name: Option<&str>) -> Option<PartitionId> {
        self.partitions.covering(key, name).map(|partition| partition.id)
    }

    /// Returns `true` if the key's latest state was refused, and has `version`. If the version could
    /// not be read and there is no source to report it, any refusal counts.
    pub(crate) fn has_refused(&self, key: Hashed<&K>, at: Option<&str>, version: &str) -> bool {
        self.partitions.covering(key.key, at).is_some_and(|partition| {
            partition.refusals.version_of(key).is_some_and(|refused| {
                Expected::Version(version.into()).is_version(refused)
                    || (!refused.is_some() && partition.source.is_absent())
            })
        })
    }
}
