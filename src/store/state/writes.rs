//! What a write, a delete or a refusal does to the stored objects. Each change becomes one commit.

use std::sync::Arc;

use super::indexes::IndexValues;
use super::partition::{Origin, PartitionId};
use super::refusals::Rejection;
use super::{Change, Commit, Expected, Outbox, StoreState, Stored};
use crate::delta::{Deleted, DeletionKind};
use crate::status::Written;
use crate::token::Token;
use crate::util::hash::{Hashed, Key};

/// An object with the results of all the user's functions.
pub(crate) struct Incoming<K, T> {
    pub(crate) key: Hashed<K>,
    pub(crate) stored: Stored<T>,
    pub(crate) values: Vec<IndexValues>,
}

/// Unless stated otherwise, these methods require a partition that [is open](StoreState::is_open).
impl<K: Key, T> StoreState<K, T> {
    /// Stores an object, unless it is a list's item that a live write has made out of date.
    #[inline]
    pub(crate) fn put(
        &mut self,
        id: PartitionId,
        Incoming { key, stored: new, values }: Incoming<K, T>,
        origin: Origin,
        out: &mut Outbox<K, T>,
    ) -> Written {
        debug_assert!(self.is_open(id));
        self.totals.writes.increment();
        let Some(partition) = self.partitions.get_mut(id) else { return Written::Unchanged };
        let position = match origin {
            Origin::List => self.objects.position_in_sequence(key.as_ref()),
            Origin::Live => self.objects.position(key.as_ref()),
        };
        let entry = position.and_then(|position| self.objects.entry_mut(position));
        let mark = entry.as_ref().map(|(_, mark)| **mark);
        if origin == Origin::List && partition.is_outdated(key.as_ref(), new.identity, mark) {
            out.drops.put(new.object);
            return Written::Unchanged;
        }
        let initial = origin == Origin::List && !partition.has_synced();
        let was_refused = partition.refusals.written(&key, partition.epoch(origin), out);

        let (written, change) = if let Some((stored, mark)) = entry {
            partition.renew(mark, origin);
            let old = std::mem::replace(stored, new);
            // Whoever drops the old object will miss the cache on its count. Here that miss overlaps
            // with those of the look-up.
            std::hint::black_box(Arc::strong_count(&old.object));
            let is_same_version = old.version.is_some()
                && (old.identity, old.version) == (stored.identity, stored.version);
            if is_same_version || Arc::ptr_eq(&old.object, &stored.object) {
                out.drops.put(old.object);
                (Written::Unchanged, Change::Unchanged)
            } else if old.identity.matches(stored.identity) {
                (Written::Updated, Change::Updated { old, new: stored.clone() })
            } else {
                (Written::Replaced, Change::Replaced { old, new: stored.clone() })
            }
        } else {
            self.objects.push(key.clone(), (new.clone(), partition.enter(origin)));
            (Written::Added, Change::Added(new))
        };
        if was_refused {
            self.refresh(id, out);
        }
        self.commit(id, key, change, initial, values, out);
        written
    }

    /// Deletes the object with this identity. Returns `true` if the store held it. Consumers receive
    /// `gone`, unless that is a tombstone, for which they receive the stored object.
    pub(crate) fn delete(
        &mut self,
        id: PartitionId,
        key: Hashed<K>,
        identity: Token,
        gone: Option<&Deleted<T>>,
        out: &mut Outbox<K, T>,
    ) -> bool {
        debug_assert!(self.is_open(id));
        self.totals.writes.increment();
        let Some(partition) = self.partitions.get_mut(id) else { return false };
        // If a refused object has taken over the key, the stored object was deleted before it.
        let was_successor = partition.refusals.deleted(&key, identity, out);
        let position = self.objects.position(key.as_ref());
        let stored = position.and_then(|position| self.objects.value(position));
        let is_stored = stored.is_some_and(|stored| stored.identity.matches(identity));
        partition.note_deleted(&key, identity);

        let position = position.filter(|_| is_stored || was_successor);
        let removed = position.and_then(|position| self.objects.remove_at(position));
        if let Some((_, (old, mark))) = &removed {
            partition.leave(*mark);
            if partition.written_since_list(*mark) == Some(Origin::Live) {
                // The removed entry was what blocked the list's item, so now block every identity.
                partition.note_deleted(&key, Token::NONE);
            } else if !is_stored {
                partition.note_deleted(&key, old.identity);
            }
        }
        if was_successor {
            self.refresh(id, out);
        }
        let Some((_, (old, _))) = removed else { return false };
        let gone = match gone {
            Some(gone) if is_stored && !gone.is_tombstone() => gone.clone(),
            Some(gone) if gone.is_unwatched() => old.deleted(DeletionKind::Unwatched),
            _ => old.deleted(DeletionKind::Tombstone),
        };
        self.commit(id, key, Change::Deleted { old, gone }, false, Vec::new(), out);
        true
    }

    /// Counts a refusal, and records it unless `rejection` is `None`.
    pub(crate) fn reject(
        &mut self,
        id: PartitionId,
        rejection: Option<Rejection<K>>,
        origin: Origin,
        out: &mut Outbox<K, T>,
    ) {
        self.totals.refusals.increment();
        let Some((partition, rejection)) = self.partitions.get_mut(id).zip(rejection) else {
            return;
        };
        if let Some(key) = &rejection.key {
            let object = &rejection.object;
            partition.expectations.key_changed(key, |_| false, &mut out.woken);

            let position = self.objects.position(key.as_ref());
            let mark = position.and_then(|position| self.objects.mark_mut(position));
            let copy = mark.as_deref().copied();
            if origin == Origin::List && partition.is_outdated(key.as_ref(), object.identity, copy)
            {
                return;
            }
            // The object exists, so the open list must not sweep its last good state.
            if let Some(mark) = mark.filter(|mark| partition.is_unseen(**mark)) {
                partition.renew(mark, Origin::List);
            }
        } else if origin == Origin::List {
            partition.note_unkeyable();
        }
        partition.refusals.insert(rejection, partition.epoch(origin), &mut out.notices);
        self.refresh(id, out);
    }

    /// Commits a `Sync` for the key, if the partition holds it. The partition may be closed.
    pub(crate) fn resync(&mut self, id: PartitionId, key: &Hashed<K>, out: &mut Outbox<K, T>) {
        if let Some(position) = self.objects.position(key.as_ref())
            && self.objects.mark_mut(position).is_some_and(|mark| mark.partition == id)
            && let Some(stored) = self.objects.value(position)
        {
            let index_values = self.indexes.apply(key, Some(Vec::new()), &mut out.notices);
            let change = Change::Synced(stored.clone());
            out.commits.push(Commit { index_values, ..Commit::new(key.clone(), change) });
        }
    }

    /// Sets an object's values in a late index, unless a write has replaced the object since.
    pub(crate) fn fill_index(&mut self, key: &Hashed<K>, object: &Arc<T>, values: IndexValues) {
        if self.get(key.as_ref()).is_some_and(|stored| Arc::ptr_eq(&stored.object, object)) {
            self.indexes.set(key, values);
        }
    }

    /// Passes a change on to the indexes, totals, expectations and subscribers. Nothing else does.
    #[inline(always)]
    pub(super) fn commit(
        &mut self,
        id: PartitionId,
        key: Hashed<K>,
        change: Change<T>,
        initial: bool,
        values: Vec<IndexValues>,
        out: &mut Outbox<K, T>,
    ) {
        self.revision += 1;
        let values = Some(values).filter(|_| !matches!(change, Change::Deleted { .. }));
        let index_values = self.indexes.apply(&key, values, &mut out.notices);
        match &change {
            Change::Unchanged => return,
            Change::Replaced { .. } => self.totals.tombstones.increment(),
            Change::Deleted { gone, .. } if gone.kind() == DeletionKind::Tombstone => {
                self.totals.tombstones.increment();
            }
            _ => {}
        }
        let (mut is_selected, mut answered) = (false, 0);
        if let Some(partition) = self.partitions.get_mut(id) {
            let traits = partition.source.traits();
            (is_selected, answered) = (traits.has_selector, partition.source.answered_up_to());
            if self.recent.is_recording()
                && !traits.ordered_versions
                && let Some(stored) = change.new_state()
            {
                self.recent.record(key.hash, stored.version);
            }
            if !partition.expectations.is_empty() {
                let is_met = |expected: &Expected| expected.is_shown_by(change.new_state());
                partition.expectations.key_changed(&key, is_met, &mut out.woken);
            }
        }
        out.commits.push(Commit { key, change, initial, is_selected, answered, index_values });
    }
}
