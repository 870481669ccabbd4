//! The record of one write, which indexes, queues, followers and controllers all consume.

use std::sync::Arc;

use crate::delta::{Deleted, DeletionKind};
use crate::token::Token;
use crate::util::deferred_drops::DeferredDrops;
use crate::util::hash::Hashed;

/// One state of one object.
pub(crate) struct Stored<T> {
    pub(crate) object: Arc<T>,
    pub(crate) identity: Token,
    pub(crate) version: Token,
}

impl<T> Stored<T> {
    /// Returns the deletion that has this as its last known state.
    pub(super) fn deleted(&self, kind: DeletionKind) -> Deleted<T> {
        Deleted::new(Arc::clone(&self.object), kind)
    }
}

impl<T> Clone for Stored<T> {
    #[inline]
    fn clone(&self) -> Self {
        Self { object: Arc::clone(&self.object), ..*self }
    }
}

/// What one write did to one key.
pub(crate) struct Commit<K, T> {
    pub(crate) key: Hashed<K>,
    pub(crate) change: Change<T>,
    /// Whether the commit is from a first list, or is an object that existed before subscribing.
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
        Self {
            key,
            change,
            initial: false,
            is_selected: false,
            answered: 0,
            index_values: Box::default(),
        }
    }
}

/// One value of one index.
#[derive(Clone, Copy)]
pub(crate) struct IndexValue {
    pub(crate) hash: u64,
    /// Whether the write changed the object's values in this index.
    pub(crate) moved: bool,
}

/// The old and the new state of a key, and how they are related.
pub(crate) enum Change<T> {
    Added(Stored<T>),
    /// The same object in another version.
    Updated {
        old: Stored<T>,
        new: Stored<T>,
    },
    /// An object with another identity replaced the stored object.
    Replaced {
        old: Stored<T>,
        new: Stored<T>,
    },
    Deleted {
        old: Stored<T>,
        gone: Deleted<T>,
    },
    /// A resync queued the object again, and nothing was written.
    Synced(Stored<T>),
    /// The store took another copy of the same version. Only the indexes see this change.
    Unchanged,
}

impl<T> Change<T> {
    /// Returns the key's state after the change, or `None` for `Deleted` and `Unchanged`.
    pub(crate) fn new_state(&self) -> Option<&Stored<T>> {
        match self {
            Self::Added(new) | Self::Synced(new) => Some(new),
            Self::Updated { new, .. } | Self::Replaced { new, .. } => Some(new),
            Self::Deleted { .. } | Self::Unchanged => None,
        }
    }

    /// Returns the object before the change, if there was a different state, and the object after
    /// the change, or its last known state for a deletion.
    pub(crate) fn objects(&self) -> (Option<&Arc<T>>, Option<&Arc<T>>) {
        match self {
            Self::Added(new) | Self::Synced(new) => (None, Some(&new.object)),
            Self::Updated { old, new } | Self::Replaced { old, new } => {
                (Some(&old.object), Some(&new.object))
            }
            Self::Deleted { old, gone } => (Some(&old.object), Some(gone.last_known())),
            Self::Unchanged => (None, None),
        }
    }

    /// Moves the objects to `drops`, so that none is dropped under a lock.
    pub(crate) fn defer_drop(self, drops: &mut DeferredDrops<T>) {
        match self {
            Self::Added(only) | Self::Synced(only) => drops.put(only.object),
            Self::Updated { old, new } | Self::Replaced { old, new } => {
                drops.put(old.object);
                drops.put(new.object);
            }
            Self::Deleted { old, gone } => {
                drops.put(old.object);
                drops.put(gone.into_last_known());
            }
            Self::Unchanged => {}
        }
    }
}

impl<T> Clone for Change<T> {
    fn clone(&self) -> Self {
        match self {
            Self::Added(new) => Self::Added(new.clone()),
            Self::Updated { old, new } => Self::Updated { old: old.clone(), new: new.clone() },
            Self::Replaced { old, new } => Self::Replaced { old: old.clone(), new: new.clone() },
            Self::Deleted { old, gone } => Self::Deleted { old: old.clone(), gone: gone.clone() },
            Self::Synced(same) => Self::Synced(same.clone()),
            Self::Unchanged => Self::Unchanged,
        }
    }
}

impl<K: Clone, T> Clone for Commit<K, T> {
    fn clone(&self) -> Self {
        let (key, change) = (self.key.clone(), self.change.clone());
        Self { key, change, index_values: self.index_values.clone(), ..*self }
    }
}
