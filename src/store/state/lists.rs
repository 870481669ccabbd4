//! The beginning and the end of a list, and the scans that remove objects from a partition.

use super::partition::{Freshness, ListId, PartitionId};
use super::{Change, Outbox, StoreState};
use crate::delta::DeletionKind;
use crate::error::ListError;
use crate::store::Sweep;
use crate::util::hash::Key;

impl<K, T> StoreState<K, T> {
    /// Begins a list, which overtakes any open list. The list of a removed partition is never open.
    pub(crate) fn begin_list(&mut self, id: PartitionId, freshness: Freshness) -> ListId {
        let Some(partition) = self.partitions.get_mut(id) else { return ListId::default() };
        self.objects.end_scan(id.get());
        partition.begin_list(freshness, self.requests.begin_proof())
    }

    /// Checks that the partition accepts writes, and that `list` is its open list, if one is given.
    #[inline]
    pub(crate) fn check_open(
        &self,
        id: PartitionId,
        list: Option<ListId>,
    ) -> Result<(), ListError> {
        match self.partitions.get(id).filter(|_| !self.status.closed) {
            None => Err(ListError::Closed),
            Some(partition) if list.is_none_or(|list| partition.is_open(list)) => Ok(()),
            Some(_) => Err(ListError::Overtaken),
        }
    }

    pub(crate) fn abandon_list(&mut self, id: PartitionId, list: ListId) {
        if let Some(partition) =
            self.partitions.get_mut(id).filter(|partition| partition.is_open(list))
        {
            partition.abandon_list();
            self.objects.end_scan(id.get());
        }
    }
}

impl<K: Key, T> StoreState<K, T> {
    /// Sweeps up to `positions` further for the open list. Completes the list as soon as every
    /// object of the partition has been either seen or deleted.
    pub(crate) fn sweep(
        &mut self,
        id: PartitionId,
        positions: usize,
        out: &mut Outbox<K, T>,
    ) -> Option<Sweep> {
        self.scan(id, positions, out).then_some(())?;
        let sweep = self.partitions.get_mut(id)?.complete_list(&mut out.notices);
        self.refresh(id, out);
        sweep
    }

    /// Scans up to `positions` further, and removes what no longer belongs to the partition: the
    /// objects that its open list has not seen, or all of them if the partition was removed. Returns
    /// `true` when it is done.
    pub(crate) fn scan(
        &mut self,
        id: PartitionId,
        positions: usize,
        out: &mut Outbox<K, T>,
    ) -> bool {
        for _ in 0..positions {
            let partition = self.partitions.get_mut(id);
            let is_done = self.status.closed
                || partition.as_ref().is_some_and(|partition| partition.is_swept());
            let Some(position) = self.objects.scan(id.get()).filter(|_| !is_done) else {
                self.objects.end_scan(id.get());
                return true;
            };
            let kind = match (partition, self.objects.mark_mut(position).copied()) {
                (None, Some(mark)) if mark.partition == id => DeletionKind::Unwatched,
                (Some(partition), Some(mark)) if partition.is_unseen(mark) => {
                    partition.sweep(mark);
                    DeletionKind::Tombstone
                }
                _ => continue,
            };
            if let Some((key, (old, _))) = self.objects.remove_at(position) {
                let change = Change::Deleted { gone: old.deleted(kind), old };
                self.commit(id, key, change, false, Vec::new(), out);
            }
        }
        false
    }
}
