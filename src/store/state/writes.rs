//! What a write, a delete or a refusal does to the stored objects. Each change becomes one commit.

use std::sync::Arc;

use super::indexes::IndexValues;
use super::partition::{Origin, Partition, PartitionId};
use super::refusals::RefusalRecord;
use super::{After, Change, Commit, StoreState, Stored};
use crate::delta::DeletionKind;
use crate::status::Written;
use crate::token::Token;
use crate::util::hash::{Hashed, Key};
use crate::util::unwind::DropGuard;

/// An object with the results of all the user's functions.
pub(crate) struct Incoming<K, T> {
    pub(crate) key: Hashed<K>,
    pub(crate) stored: Stored<T>,
    pub(crate) values: Vec<IndexValues>,
    /// Whether it is known to differ from the stored object, whatever their versions say.
    pub(crate) is_changed: bool,
}

/// Unless stated otherwise, these methods require a partition that [is open](StoreState::is_open).
impl<K: Key, T> StoreState<K, T> {
    /// Stores an object, unless it is a list's item that a live write has made out of date.
    #[inline]
    pub(crate) fn put(
        &mut self,
        id: PartitionId,
        Incoming { key, stored: new, values, is_changed }: Incoming<K, T>,
        origin: Origin,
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
            self.out.displaced.push(new.object);
            return Written::Unchanged;
        }
        let version = new.version;
        let initial = origin == Origin::List && !partition.synced;
        let was_refused =
            partition.refusals.written(&key, partition.epoch(origin), &mut self.out.notices);

        let (written, change) = if let Some((stored, mark)) = entry {
            partition.renew(mark, origin);
            // Whoever drops the old object will miss the cache on its count. Here that miss overlaps
            // with those of the look-up.
            std::hint::black_box(Arc::strong_count(&stored.object));
            let is_same_version =
                version.is_some() && stored.version == version && stored.identity == new.identity;
            if (is_same_version && !is_changed) || Arc::ptr_eq(&stored.object, &new.object) {
                self.out.displaced.push(std::mem::replace(stored, new).object);
                (Written::Unchanged, None)
            } else {
                let is_same = stored.identity.matches(new.identity);
                let written = if is_same { Written::Updated } else { Written::Replaced };
                let old = std::mem::replace(stored, new.clone());
                (written, Some(Change::new(Some(old), After::Written, new)))
            }
        } else {
            self.objects.push(key.clone(), (new.clone(), partition.enter(origin)));
            (Written::Added, Some(Change::new(None, After::Written, new)))
        };
        if let Some((position, left)) = position.zip(mark).filter(|(_, it)| it.partition != id) {
            self.objects.regroup(position, left);
        }
        if was_refused {
            self.refresh(id);
        }
        match change {
            Some(change) => {
                self.commit(id, Commit { initial, ..Commit::new(key, change) }, version, values)
            }
            // Only the indexes see another copy of the same version.
            None => drop(self.indexes.apply(&key, Some(values), &mut self.out.notices)),
        }
        written
    }

    /// Deletes the object with this identity. Returns `true` if the store held it. Without a
    /// `final_state`, consumers receive a tombstone.
    pub(crate) fn delete(
        &mut self,
        id: PartitionId,
        key: Hashed<K>,
        identity: Token,
        final_state: Option<&DropGuard<Arc<T>>>,
    ) -> bool {
        debug_assert!(self.is_open(id));
        self.totals.writes.increment();
        let Some(partition) = self.partitions.get_mut(id) else { return false };
        // If a refused object has taken over the key, the stored object was deleted before it.
        let was_successor = partition.refusals.deleted(&key, identity, &mut self.out.notices);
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
            self.refresh(id);
        }
        let Some((_, (old, _))) = removed else { return false };
        let final_state = final_state.filter(|_| is_stored).cloned();
        let kind =
            final_state.as_ref().map_or(DeletionKind::Tombstone, |_| DeletionKind::FinalState);
        let change = Change::deletion(old, kind, final_state);
        self.commit(id, Commit::new(key, change), Token::NONE, Vec::new());
        true
    }

    /// Counts a refusal, and records it unless `refusal` is `None`.
    pub(crate) fn refuse(
        &mut self,
        id: PartitionId,
        refusal: Option<RefusalRecord<K>>,
        origin: Origin,
    ) {
        self.totals.refusals.increment();
        let Some((partition, refusal)) = self.partitions.get_mut(id).zip(refusal) else {
            return;
        };
        if let Some(key) = &refusal.key {
            partition.expectations.key_changed(key, |_| false, &mut self.out.woken);

            let position = self.objects.position(key.as_ref());
            let mark = position.and_then(|position| self.objects.mark_mut(position));
            let copy = mark.as_deref().copied();
            if origin == Origin::List && partition.is_outdated(key.as_ref(), refusal.identity, copy)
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
        partition.refusals.insert(refusal, partition.epoch(origin), &mut self.out.notices);
        self.refresh(id);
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
        mut commit: Commit<K, T>,
        version: Token,
        values: Vec<IndexValues>,
    ) {
        let (key, change) = (&commit.key, &commit.change);
        let values = Some(values).filter(|_| !change.is_deletion());
        commit.index_values = self.indexes.apply(key, values, &mut self.out.notices);
        if let Some(kind) = change.departure() {
            self.totals.departures.increment();
            if kind == DeletionKind::Tombstone {
                self.totals.tombstones.increment();
            }
        }
        if let Some(Partition { source, expectations, .. }) = self.partitions.get_mut(id) {
            (commit.is_selected, commit.answered) =
                (source.traits().has_selector, source.answered_up_to());
            let stored = (!change.is_deletion()).then_some((change.identity, version));
            #[cfg(feature = "controller")]
            if self.recent.is_recording() && !source.traits().ordered_versions && stored.is_some() {
                self.recent.record(key.hash, version);
            }
            if !expectations.is_empty() {
                expectations.key_changed(key, |it| it.is_shown_by(stored), &mut self.out.woken);
            }
        }
        self.out.commits.push(commit);
    }
}
