//! The record of one write, which queues, followers and controllers all consume, and the other notices.

use std::sync::Arc;

use super::IndexId;
use crate::delta::DeletionKind;
use crate::token::Token;
use crate::util::hash::Hashed;
use crate::util::unwind::{Displaced, DropGuard};

/// One state of one object.
pub(crate) struct Stored<T> {
    pub(crate) object: DropGuard<Arc<T>>,
    pub(crate) identity: Token,
    pub(crate) version: Token,
}

impl<T> Clone for Stored<T> {
    #[inline]
    fn clone(&self) -> Self {
        Self { object: self.object.clone(), ..*self }
    }
}

/// What one write did to one key.
pub(crate) struct Commit<K, T> {
    pub(crate) key: Hashed<K>,
    pub(crate) change: Change<T>,
    /// Whether the commit is from a first list, or is an object that existed before subscribing.
    #[cfg_attr(not(feature = "controller"), expect(dead_code))]
    pub(crate) initial: bool,
    /// Whether the source has a selector, so that an object which left the store may still exist.
    pub(crate) is_selected: bool,
    /// The latest request to catch up that the source had answered before this commit.
    pub(crate) answered: u64,
    /// The index values of the old and the new state. Empty unless the store has an observer.
    pub(crate) index_values: Box<[IndexValue]>,
}

impl<K, T> Commit<K, T> {
    #[inline]
    pub(crate) fn new(key: Hashed<K>, change: Change<T>) -> Self {
        let (initial, is_selected, answered, index_values) = Default::default();
        Self { key, change, initial, is_selected, answered, index_values }
    }
}

/// A change to a store that is not a change to an object. Observers receive these among the
/// commits.
#[derive(Clone)]
#[cfg_attr(not(feature = "controller"), expect(dead_code))]
pub(crate) enum Notice<K> {
    /// This partition has synced, reconnected, caught up or been removed, or its refusal without a
    /// key has ended.
    Partition(Arc<str>),
    SourceStopped(Arc<str>),
    Refused(Hashed<K>),
    /// The refusal of the key with this hash was cleared, or replaced by a different one.
    RefusalEnded(u64),
    IndexRemoved(IndexId),
    /// The store has synced.
    Synced,
    /// A resync is complete.
    Resynced,
    Closed,
}

/// One value of one index.
#[derive(Clone, Copy)]
#[cfg_attr(not(feature = "controller"), expect(dead_code))]
pub(crate) struct IndexValue {
    pub(crate) hash: u64,
    /// Whether the write changed the object's values in this index.
    pub(crate) moved: bool,
}

/// A key's states before and after a change. Two consecutive changes coalesce into the first one's state
/// before and the second one's state after.
pub(crate) struct Change<T> {
    pub(crate) before: Option<DropGuard<Arc<T>>>,
    /// The identity of `before`, or else that of `object`.
    pub(crate) was: Token,
    pub(crate) after: After,
    /// The state after the change. For a deletion that is the final state, or else the last known one.
    pub(crate) object: DropGuard<Arc<T>>,
    pub(crate) identity: Token,
    /// Whether a queue has ever leased it, in which case a failed handler may have applied part of it.
    pub(crate) lent: bool,
}

/// What a change does to its key.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum After {
    Written,
    /// A resync queued the object again, and nothing was written.
    Same,
    Deleted(DeletionKind),
}

impl<T> Change<T> {
    #[inline]
    pub(crate) fn new(before: Option<Stored<T>>, after: After, new: Stored<T>) -> Self {
        let Stored { object, identity, .. } = new;
        let was = before.as_ref().map_or(identity, |before| before.identity);
        let before = before.map(|before| before.object);
        Self { before, was, after, object, identity, lent: false }
    }

    /// Without a `final_state`, the deletion has the stored object as its last known state.
    pub(super) fn deletion(
        old: Stored<T>,
        kind: DeletionKind,
        final_state: Option<DropGuard<Arc<T>>>,
    ) -> Self {
        let last = Stored { object: final_state.unwrap_or_else(|| old.object.clone()), ..old };
        Self::new(Some(old), After::Deleted(kind), last)
    }

    #[inline]
    pub(crate) fn is_deletion(&self) -> bool {
        matches!(self.after, After::Deleted(_))
    }

    /// Discards the change, but leaves its objects to be dropped after unlocking.
    pub(crate) fn displace(self, displaced: &mut Displaced<T>) {
        displaced.extend(self.before.into_iter().chain([self.object]));
    }

    /// Returns how much is known of an object that was deleted or replaced, other than with its partition.
    #[inline]
    pub(crate) fn departure(&self) -> Option<DeletionKind> {
        match self.after {
            After::Deleted(kind) => Some(kind).filter(|&kind| kind != DeletionKind::Unwatched),
            _ => (!self.was.matches(self.identity)).then_some(DeletionKind::Tombstone),
        }
    }

    /// If an object with another identity takes the place of the one before, removes and returns the
    /// tombstone of that one. What is left is an addition.
    #[inline]
    pub(crate) fn take_replaced(&mut self) -> Option<Self> {
        let old = self.before.take_if(|_| !self.was.matches(self.identity))?;
        let (before, after) = (Some(old.clone()), After::Deleted(DeletionKind::Tombstone));
        let identity = std::mem::replace(&mut self.was, self.identity);
        Some(Self { before, was: identity, after, object: old, identity, lent: self.lent })
    }
}

impl<T> Clone for Change<T> {
    fn clone(&self) -> Self {
        Self { before: self.before.clone(), object: self.object.clone(), ..*self }
    }
}

impl<K: Clone, T> Clone for Commit<K, T> {
    fn clone(&self) -> Self {
        let (key, change) = (self.key.clone(), self.change.clone());
        Self { key, change, index_values: self.index_values.clone(), ..*self }
    }
}
