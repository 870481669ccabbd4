//! The beginning and the end of a list, and the scans of a partition's objects.

use super::partition::{Freshness, ListId, PartitionId};
use super::{After, Change, Commit, Notice, StoreState};
use crate::delta::DeletionKind;
use crate::error::{Closed, ListError};
use crate::store::{STEP, Sweep};
use crate::token::Token;
use crate::util::hash::Key;

/// The place of a resync among its partition's objects.
pub(crate) struct ResyncScan {
    partition: PartitionId,
    id: u64,
    /// How many more objects it may visit, so that it ends even if objects keep coming.
    left: usize,
}

impl<K, T> StoreState<K, T> {
    pub(crate) fn begin_resync(&mut self, partition: PartitionId) -> ResyncScan {
        self.serial += 1;
        let left = self.partitions.get(partition).map_or(0, |partition| partition.len);
        // The scan of a sweep has the number of its partition, which is lower.
        ResyncScan { partition, id: u64::MAX - self.serial, left }
    }

    pub(crate) fn end_resync(&mut self, scan: &ResyncScan) {
        self.objects.end_scan(scan.id);
    }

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
    /// Commits a `Sync` for each of the next few objects. Returns `true` once the resync is complete.
    pub(crate) fn resync(&mut self, scan: &mut ResyncScan) -> Result<bool, Closed> {
        if self.status.closed {
            return Err(Closed);
        }
        for _ in 0..STEP {
            let next = self.objects.scan(scan.id, scan.partition.get()).filter(|_| scan.left > 0);
            let Some(position) = next else {
                self.out.notices.push(Notice::Resynced);
                return Ok(true);
            };
            let Some((key, stored)) = self.objects.entry(position) else { continue };
            let index_values = self.indexes.apply(key, Some(Vec::new()), &mut self.out.notices);
            let commit = Commit::new(
                key.clone(),
                Change::new(Some(stored.clone()), After::Same, stored.clone()),
            );
            self.out.commits.push(Commit { index_values, ..commit });
            scan.left -= 1;
        }
        Ok(false)
    }

    /// Sweeps up to `positions` further for the open list. Completes the list as soon as every
    /// object of the partition has been either seen or deleted.
    pub(crate) fn sweep(&mut self, id: PartitionId, positions: usize) -> Option<Sweep> {
        self.scan(id, positions).then_some(())?;
        let sweep = self.partitions.get_mut(id)?.complete_list(&mut self.out.notices);
        self.refresh(id);
        sweep
    }

    /// Scans up to `positions` further, and removes what no longer belongs to the partition: the
    /// objects that its open list has not seen, or all of them if the partition was removed. Returns
    /// `true` when it is done.
    pub(crate) fn scan(&mut self, id: PartitionId, positions: usize) -> bool {
        for _ in 0..positions {
            let partition = self.partitions.get_mut(id);
            let is_done = self.status.closed
                || partition.as_ref().is_some_and(|partition| partition.is_swept());
            let Some(position) = self.objects.scan(id.get(), id.get()).filter(|_| !is_done) else {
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
                let commit = Commit::new(key, Change::deletion(old, kind, None));
                self.commit(id, commit, Token::NONE, Vec::new());
            }
        }
        false
    }
}
