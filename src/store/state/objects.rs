//! The stored objects, and what a write, a delete or a sweep does to them.

use std::borrow::Borrow;
use std::sync::Arc;

use super::Notice;
use super::partition::{Mark, Origin, Partition, PartitionId};
use super::refusals::Rejection;
use crate::delta::{Deleted, DeletionKind};
use crate::store::commit::{Change, Stored};
use crate::token::Token;
use crate::util::deferred_drops::DeferredDrops;
use crate::util::hash::Hashed;
use crate::util::map::{MarkedMap, SharedMap};

/// The objects as they were at one moment.
pub(crate) type SharedObjects<K, T> = SharedMap<K, Stored<T>>;

/// What a scan found at one position.
pub(super) enum Scanned<K, T> {
    Kept,
    Removed(Hashed<K>, Stored<T>, Mark),
    End,
}

/// The stored objects, in the order in which their keys were first stored. Every scan uses that
/// order.
pub(super) struct Objects<K, T>(MarkedMap<K, Stored<T>, Mark>);

impl<K, T> Objects<K, T> {
    pub(super) fn new() -> Self {
        Self(MarkedMap::default())
    }

    pub(super) fn len(&self) -> usize {
        self.0.len()
    }

    pub(super) fn share(&self) -> SharedObjects<K, T> {
        self.0.share()
    }

    #[inline]
    pub(super) fn get<Q: Eq + ?Sized>(&self, key: Hashed<&Q>) -> Option<&Stored<T>>
    where
        K: Borrow<Q>,
    {
        self.0.value(self.0.position(key)?)
    }

    pub(super) fn get_in(&mut self, partition: PartitionId, key: Hashed<&K>) -> Option<&Stored<T>>
    where
        K: Eq,
    {
        let position = self.0.position(key)?;
        self.0.mark_mut(position).filter(|mark| mark.partition == partition)?;
        self.0.value(position)
    }

    /// Makes the partition's next scan start from the front.
    pub(super) fn end_scan(&mut self, partition: PartitionId) {
        self.0.end_scan(partition.get());
    }
}

impl<K: Eq + Clone, T> Objects<K, T> {
    /// Stores an object. Returns `None` for a list's item that a live write has made out of date.
    #[inline]
    pub(super) fn put(
        &mut self,
        partition: &mut Partition<K>,
        key: &Hashed<K>,
        new: Stored<T>,
        origin: Origin,
        drops: &mut DeferredDrops<T>,
        notices: &mut Vec<Notice<K>>,
    ) -> Option<Change<T>> {
        let position = match origin {
            Origin::List => self.0.position_in_sequence(key.as_ref()),
            Origin::Live => self.0.position(key.as_ref()),
        };
        let mark = position.and_then(|position| self.0.mark_mut(position));
        if origin == Origin::List
            && (partition.was_deleted(key.as_ref(), new.identity)
                || mark.as_ref().is_some_and(|it| partition.heard_of(**it) == Some(Origin::Live)))
        {
            drops.put(new.object);
            return None;
        }
        partition.refusals.written(key.as_ref(), partition.epoch(origin), notices);

        let Some((position, mark)) = position.zip(mark) else {
            self.0.push(key.clone(), (new.clone(), partition.enter(origin)));
            return Some(Change::Added(new));
        };
        partition.renew(mark, origin);
        let stored = self.0.value_mut(position)?;
        let old = std::mem::replace(stored, new);
        let is_same_version = old.version.is_some()
            && (old.identity, old.version) == (stored.identity, stored.version);
        Some(if is_same_version || Arc::ptr_eq(&old.object, &stored.object) {
            drops.put(old.object);
            Change::Unchanged
        } else if old.identity.matches(stored.identity) {
            Change::Updated { old, new: stored.clone() }
        } else {
            Change::Replaced { old, new: stored.clone() }
        })
    }

    /// Deletes the object with this identity, if the store holds it.
    pub(super) fn delete(
        &mut self,
        partition: &mut Partition<K>,
        key: &Hashed<K>,
        identity: Token,
        deletion: Deletion<'_, T>,
        notices: &mut Vec<Notice<K>>,
    ) -> Option<Change<T>> {
        // If a refused object has taken over the key, the stored object was deleted before it.
        let was_successor = partition.refusals.deleted(key.as_ref(), identity, notices);
        let position = self.0.position(key.as_ref());
        let stored = position.and_then(|position| self.0.value(position));
        let is_stored = stored.is_some_and(|stored| stored.identity.matches(identity));
        partition.note_deleted(key, identity);

        let (_, (old, mark)) =
            self.0.remove_at(position.filter(|_| is_stored || was_successor)?)?;
        partition.leave(mark);
        if partition.heard_of(mark) == Some(Origin::Live) {
            // The removed entry was what blocked the list's item, so now block every identity.
            partition.note_deleted(key, Token::NONE);
        } else if !is_stored {
            partition.note_deleted(key, old.identity);
        }
        let last_known = |kind| Deleted::new(Arc::clone(&old.object), kind);
        let gone = match deletion {
            Deletion::FinalState(object) if is_stored => {
                Deleted::with_final_state(Arc::clone(object))
            }
            Deletion::FinalState(_) | Deletion::Tombstone => last_known(DeletionKind::Tombstone),
            Deletion::Unwatched => last_known(DeletionKind::Unwatched),
        };
        Some(Change::Deleted { old, gone })
    }

    /// Records a refusal. The object exists, so the open list must not sweep its last good state.
    pub(super) fn reject(
        &mut self,
        partition: &mut Partition<K>,
        rejection: Rejection<K>,
        origin: Origin,
        notices: &mut Vec<Notice<K>>,
    ) {
        if let Some(key) = &rejection.key {
            let identity = rejection.object.identity;
            if origin == Origin::List && partition.was_deleted(key.as_ref(), identity) {
                return;
            }
            let mark = self.0.position(key.as_ref()).and_then(|it| self.0.mark_mut(it));
            if let Some(mark) = mark.filter(|mark| mark.partition == partition.id) {
                match partition.heard_of(*mark) {
                    Some(Origin::Live) if origin == Origin::List => return,
                    Some(_) => {}
                    None => partition.renew(mark, Origin::List),
                }
            }
        }
        partition.refusals.insert(rejection, partition.epoch(origin), notices);
    }

    /// Advances a partition's scan by one position. Removes the object there if it belongs to the
    /// partition and `should_remove` returns `true`.
    pub(super) fn scan(
        &mut self,
        partition: PartitionId,
        should_remove: impl FnOnce(Mark) -> bool,
    ) -> Scanned<K, T> {
        let Some(position) = self.0.scan(partition.get()) else { return Scanned::End };
        let mark = self.0.mark_mut(position).copied();
        mark.filter(|&mark| mark.partition == partition && should_remove(mark))
            .and_then(|_| self.0.remove_at(position))
            .map_or(Scanned::Kept, |(key, (stored, mark))| Scanned::Removed(key, stored, mark))
    }
}

/// What a writer knows of a deletion.
pub(crate) enum Deletion<'a, T> {
    FinalState(&'a Arc<T>),
    Tombstone,
    Unwatched,
}
