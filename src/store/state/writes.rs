//! Writes, lists and sweeps. Each produces one commit for each key that it changes.

use std::sync::Arc;

use super::indexes::IndexValues;
use super::objects::{Deletion, Scanned};
use super::partition::{Freshness, ListId, Origin, PartitionId};
use super::refusals::Rejection;
use super::{Expected, Notice, Outbox, StoreState};
use crate::delta::{Deleted, DeletionKind};
use crate::error::ListError;
use crate::status::Written;
use crate::store::commit::{Change, Commit, Stored};
use crate::token::Token;
use crate::util::hash::{Hashed, Key};

/// An object with the results of all the user's functions.
pub(crate) struct Incoming<K, T> {
    pub(crate) key: Hashed<K>,
    pub(crate) stored: Stored<T>,
    pub(crate) values: Vec<IndexValues>,
}

impl<K, T> StoreState<K, T> {
    /// Begins a list, which overtakes any open list. Returns `None` if the partition was removed.
    pub(crate) fn begin_list(
        &mut self,
        partition: PartitionId,
        freshness: Freshness,
    ) -> Option<ListId> {
        let list =
            self.partitions.get_mut(partition)?.begin_list(freshness, self.requests.begin_proof());
        self.objects.end_scan(partition);
        Some(list)
    }

    #[inline]
    pub(crate) fn check_list(&self, list: ListId) -> Result<(), ListError> {
        let partition = self.partitions.get(list.partition).filter(|_| !self.status.closed);
        partition.ok_or(ListError::Closed)?.is_open(list).then_some(()).ok_or(ListError::Overtaken)
    }

    pub(crate) fn abandon_list(&mut self, list: ListId) {
        if let Some(partition) =
            self.partitions.get_mut(list.partition).filter(|it| it.is_open(list))
        {
            partition.abandon_list();
            self.objects.end_scan(list.partition);
        }
    }

    pub(crate) fn complete_list(&mut self, id: PartitionId, out: &mut Outbox<'_, K, T>) {
        if let Some(partition) = self.partitions.get_mut(id) {
            partition.complete_list(&mut self.notices);
        }
        self.objects.end_scan(id);
        self.refresh(id, out);
    }
}

/// Unless stated otherwise, these methods require a partition that [is open](StoreState::is_open).
impl<K: Key, T> StoreState<K, T> {
    #[inline]
    pub(crate) fn put(
        &mut self,
        id: PartitionId,
        Incoming { key, stored, values }: Incoming<K, T>,
        origin: Origin,
        out: &mut Outbox<'_, K, T>,
    ) -> Written {
        debug_assert!(self.is_open(id));
        self.totals.writes.increment();
        let partition = self.partitions.get_mut(id);
        let initial =
            origin == Origin::List && partition.as_ref().is_some_and(|it| !it.has_synced());
        let (earlier, notices) = (self.notices.len(), &mut self.notices);
        let change =
            partition.and_then(|it| self.objects.put(it, &key, stored, origin, out.drops, notices));
        if self.notices.len() > earlier {
            self.refresh(id, out);
        }
        let Some(change) = change else { return Written::Unchanged };
        let written = match change {
            Change::Added(_) => Written::Added,
            Change::Updated { .. } => Written::Updated,
            Change::Replaced { .. } => Written::Replaced,
            _ if values.is_empty() => {
                // No index needs updating, and subscribers are never told of unchanged objects.
                self.revision += 1;
                return Written::Unchanged;
            }
            _ => Written::Unchanged,
        };
        self.commit(id, Commit { initial, ..Commit::new(key, change) }, values, out);
        written
    }

    /// Deletes an object. Returns `true` if the store held it.
    pub(crate) fn delete(
        &mut self,
        id: PartitionId,
        key: Hashed<K>,
        identity: Token,
        deletion: Deletion<'_, T>,
        out: &mut Outbox<'_, K, T>,
    ) -> bool {
        debug_assert!(self.is_open(id));
        self.totals.writes.increment();
        let Some(partition) = self.partitions.get_mut(id) else { return false };
        let change = self.objects.delete(partition, &key, identity, deletion, &mut self.notices);
        if !self.notices.is_empty() {
            self.refresh(id, out);
        }
        change.map(|change| self.commit(id, Commit::new(key, change), Vec::new(), out)).is_some()
    }

    /// Counts a refusal, and records it unless `rejection` is `None`.
    pub(crate) fn reject(
        &mut self,
        id: PartitionId,
        rejection: Option<Rejection<K>>,
        origin: Origin,
        out: &mut Outbox<'_, K, T>,
    ) {
        self.totals.refusals.increment();
        let Some((partition, rejection)) = self.partitions.get_mut(id).zip(rejection) else {
            return;
        };
        if let Some(key) = &rejection.key {
            let (version, source) = (rejection.object.version, &partition.source);
            let is_met = |expected: &Expected| expected.is_refused_as(version, source);
            partition.expectations.key_changed(key, is_met, out.woken);
        }
        self.objects.reject(partition, rejection, origin, &mut self.notices);
        self.refresh(id, out);
    }

    /// Sweeps up to `positions` further for the open list, and counts deletions in `tombstones`.
    /// Returns `true` as soon as every object of the partition has been either seen or deleted.
    pub(crate) fn sweep(
        &mut self,
        id: PartitionId,
        positions: usize,
        tombstones: &mut usize,
        out: &mut Outbox<'_, K, T>,
    ) -> bool {
        for _ in 0..positions {
            let Some(partition) = self.partitions.get_mut(id).filter(|it| it.has_unseen()) else {
                return true;
            };
            match self.objects.scan(id, |mark| partition.heard_of(mark).is_none()) {
                Scanned::Kept => {}
                Scanned::Removed(key, old, mark) => {
                    partition.leave(mark);
                    *tombstones += 1;
                    self.commit_removal(id, key, old, DeletionKind::Tombstone, out);
                }
                Scanned::End => {
                    debug_assert!(false, "a sweep finds every object that was not seen");
                    return true;
                }
            }
        }
        false
    }

    /// Scans up to `positions` further, and removes the objects of a removed partition. Returns
    /// `true` when it is done.
    pub(crate) fn evict(
        &mut self,
        id: PartitionId,
        positions: usize,
        out: &mut Outbox<'_, K, T>,
    ) -> bool {
        for _ in 0..if self.status.closed { 0 } else { positions } {
            match self.objects.scan(id, |_| true) {
                Scanned::Kept => {}
                Scanned::Removed(key, old, _) => {
                    self.commit_removal(id, key, old, DeletionKind::Unwatched, out);
                }
                Scanned::End => {
                    self.objects.end_scan(id);
                    return true;
                }
            }
        }
        self.status.closed
    }

    /// Commits a `Sync` for the key, if the partition holds it. The partition may be closed.
    pub(crate) fn resync(&mut self, id: PartitionId, key: &Hashed<K>, out: &mut Outbox<'_, K, T>) {
        if let Some(stored) = self.objects.get_in(id, key.as_ref()) {
            let mut commit = Commit::new(key.clone(), Change::Synced(stored.clone()));
            self.indexes.apply(&mut commit, Vec::new());
            out.commits.push(commit);
        }
    }

    /// Sets an object's values in a late index, unless a write has replaced the object since.
    pub(crate) fn fill_index(&mut self, key: &Hashed<K>, object: &Arc<T>, values: IndexValues) {
        if self.objects.get(key.as_ref()).is_some_and(|it| Arc::ptr_eq(&it.object, object)) {
            self.indexes.set(key, [values]);
        }
    }

    fn commit_removal(
        &mut self,
        id: PartitionId,
        key: Hashed<K>,
        old: Stored<T>,
        kind: DeletionKind,
        out: &mut Outbox<'_, K, T>,
    ) {
        let gone = Deleted::new(Arc::clone(&old.object), kind);
        self.commit(id, Commit::new(key, Change::Deleted { old, gone }), Vec::new(), out);
    }

    /// Passes a change on to the indexes, totals, expectations and subscribers. Nothing else does.
    #[inline]
    fn commit(
        &mut self,
        id: PartitionId,
        mut commit: Commit<K, T>,
        values: Vec<IndexValues>,
        out: &mut Outbox<'_, K, T>,
    ) {
        self.revision += 1;
        if self.indexes.apply(&mut commit, values) {
            self.notices.push(Notice::RefusalEnded(commit.key.hash));
        }
        match &commit.change {
            Change::Unchanged => return,
            Change::Replaced { .. } => self.totals.tombstones.increment(),
            Change::Deleted { gone, .. } if gone.kind() == DeletionKind::Tombstone => {
                self.totals.tombstones.increment();
            }
            _ => {}
        }
        if let Some(partition) = self.partitions.get_mut(id) {
            let (traits, stored) = (partition.source.traits(), commit.change.new_state());
            commit.is_selected = traits.has_selector;
            if self.recent.is_recording()
                && !traits.ordered_versions
                && let Some(stored) = stored
            {
                self.recent.record(commit.key.hash, stored.version);
            }
            if !partition.expectations.is_empty() {
                let is_met = |expected: &Expected| expected.is_shown_by(stored);
                partition.expectations.key_changed(&commit.key, is_met, out.woken);
            }
        }
        out.commits.push(commit);
    }
}
