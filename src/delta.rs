//! The values that a consumer receives: a delta, and a key with its deltas.

use std::ops::Deref;
use std::sync::Arc;
use std::{fmt, slice};

use smallvec::SmallVec;

use crate::error::Tombstone;
use crate::util::unwind::discard;

/// One change to one object.
///
/// The enum is exhaustive and will stay so, which means that a handler that forgets deletions does
/// not compile.
///
/// ```compile_fail,E0004
/// use deltafifo::Delta;
///
/// fn handle(delta: Delta<String>) {
///     match delta {
///         Delta::Added(_) | Delta::Updated { .. } | Delta::Sync(_) => {}
///     }
/// }
/// ```
#[derive(Debug, PartialEq, Eq)]
pub enum Delta<T> {
    /// The consumer does not have this object yet.
    Added(Arc<T>),
    /// The object changed, and kept its identity.
    Updated {
        /// The state before the change.
        old: Arc<T>,
        /// The state after the change.
        new: Arc<T>,
    },
    /// The object was deleted.
    Deleted(Deleted<T>),
    /// The object has not changed. [`Store::resync`](crate::Store::resync) queued it again.
    Sync(Arc<T>),
}

impl<T> Delta<T> {
    /// Returns the newest state in this delta. For a deletion, that is the last known state.
    pub fn object(&self) -> &Arc<T> {
        match self {
            Self::Added(object) | Self::Sync(object) | Self::Updated { new: object, .. } => object,
            Self::Deleted(gone) => gone.last_known(),
        }
    }

    /// Drops the objects one by one, and catches a panic from each `Drop`.
    #[inline]
    pub(crate) fn discard(self) {
        match self {
            Self::Added(object) | Self::Sync(object) => discard(object),
            Self::Updated { old, new } => {
                discard(old);
                discard(new);
            }
            Self::Deleted(gone) => discard(gone),
        }
    }
}

impl<T> Clone for Delta<T> {
    fn clone(&self) -> Self {
        match self {
            Self::Added(object) => Self::Added(Arc::clone(object)),
            Self::Updated { old, new } => {
                Self::Updated { old: Arc::clone(old), new: Arc::clone(new) }
            }
            Self::Deleted(gone) => Self::Deleted(gone.clone()),
            Self::Sync(object) => Self::Sync(Arc::clone(object)),
        }
    }
}

/// A deletion, with the object's final state or as a tombstone.
///
/// A **tombstone** is a deletion whose final state was not observed, like client-go's
/// `DeletedFinalStateUnknown`. The store makes one when a key is missing from a complete list, an
/// object is deleted by key or replaced by one with another identity, or the transform fails on a
/// delete. A `Deleted` is not a `T`, so it cannot be written to a store or passed to a key function
/// by mistake:
///
/// ```compile_fail,E0308
/// fn echo(store: &deltafifo::Store<usize, String>, gone: deltafifo::Deleted<String>) {
///     store.update(gone);
/// }
/// ```
#[derive(Debug, PartialEq, Eq)]
pub struct Deleted<T> {
    object: Arc<T>,
    kind: DeletionKind,
}

/// How much is known about a deletion.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum DeletionKind {
    FinalState,
    Tombstone,
    Unwatched,
}

impl<T> Deleted<T> {
    pub(crate) fn new(object: Arc<T>, kind: DeletionKind) -> Self {
        Self { object, kind }
    }

    /// Creates a deletion with a known final state, for example to unit-test a handler.
    pub fn with_final_state(object: Arc<T>) -> Self {
        Self::new(object, DeletionKind::FinalState)
    }

    /// Creates a tombstone from the last known state, for example to unit-test a handler.
    pub fn tombstone(last_known: Arc<T>) -> Self {
        Self::new(last_known, DeletionKind::Tombstone)
    }

    /// Returns the final state if it was observed, and otherwise the last state in the store.
    pub fn last_known(&self) -> &Arc<T> {
        &self.object
    }

    /// Returns the object as it was when it was deleted.
    ///
    /// # Errors
    ///
    /// Returns [`Tombstone`] if the final state was not observed.
    pub fn final_state(&self) -> Result<&Arc<T>, Tombstone> {
        if self.is_tombstone() { Err(Tombstone) } else { Ok(&self.object) }
    }

    /// Returns `true` if the final state is unknown.
    pub fn is_tombstone(&self) -> bool {
        self.kind != DeletionKind::FinalState
    }

    /// Returns `true` if the object left the store only because its [partition](crate::Partitions)
    /// was removed. The object may still exist, so remove it from your own caches, but do not run
    /// its clean-up.
    ///
    /// Such a deletion is also a tombstone.
    pub fn is_unwatched(&self) -> bool {
        self.kind == DeletionKind::Unwatched
    }
}

impl<T> Clone for Deleted<T> {
    fn clone(&self) -> Self {
        Self { object: Arc::clone(&self.object), kind: self.kind }
    }
}

/// A key with one or more deltas, oldest first. Dereferences to a slice of the deltas.
#[derive(PartialEq, Eq)]
pub struct Changes<K, T> {
    key: K,
    deltas: DeltaList<T>,
}

/// Drops its objects one by one. If two `Drop`s panicked in one unwind, the process would abort.
#[derive(PartialEq, Eq)]
struct DeltaList<T>(SmallVec<[Delta<T>; 1]>);

impl<T> Drop for DeltaList<T> {
    #[inline]
    fn drop(&mut self) {
        while let Some(delta) = self.0.pop() {
            delta.discard();
        }
    }
}

impl<K, T> Changes<K, T> {
    pub(crate) fn new(key: K, deltas: SmallVec<[Delta<T>; 1]>) -> Self {
        Self { key, deltas: DeltaList(deltas) }
    }

    /// Returns the key that the deltas belong to.
    pub fn key(&self) -> &K {
        &self.key
    }

    /// Returns the object's state after these deltas, or `None` if the last delta is a deletion.
    pub fn current(&self) -> Option<&Arc<T>> {
        self.last().filter(|delta| !matches!(delta, Delta::Deleted(_))).map(Delta::object)
    }
}

impl<K: Clone, T> Clone for Changes<K, T> {
    fn clone(&self) -> Self {
        Self::new(self.key.clone(), self.deltas.0.clone())
    }
}

impl<K: fmt::Debug, T: fmt::Debug> fmt::Debug for Changes<K, T> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Changes").field("key", &self.key).field("deltas", &self.deltas.0).finish()
    }
}

impl<K, T> Deref for Changes<K, T> {
    type Target = [Delta<T>];

    fn deref(&self) -> &[Delta<T>] {
        &self.deltas.0
    }
}

impl<K, T> IntoIterator for Changes<K, T> {
    type Item = Delta<T>;
    type IntoIter = Deltas<T>;

    fn into_iter(mut self) -> Deltas<T> {
        Deltas(Remaining(std::mem::take(&mut self.deltas.0).into_iter()))
    }
}

impl<'a, K, T> IntoIterator for &'a Changes<K, T> {
    type Item = &'a Delta<T>;
    type IntoIter = slice::Iter<'a, Delta<T>>;

    fn into_iter(self) -> Self::IntoIter {
        self.deltas.0.iter()
    }
}

/// An owning iterator over the deltas of a [`Changes`], oldest first.
#[derive(Debug)]
pub struct Deltas<T>(Remaining<T>);

/// Drops its objects one by one, like [`DeltaList`].
#[derive(Debug)]
struct Remaining<T>(smallvec::IntoIter<[Delta<T>; 1]>);

impl<T> Drop for Remaining<T> {
    #[inline]
    fn drop(&mut self) {
        self.0.by_ref().for_each(Delta::discard);
    }
}

impl<T> Iterator for Deltas<T> {
    type Item = Delta<T>;

    fn next(&mut self) -> Option<Delta<T>> {
        self.0.0.next()
    }

    fn size_hint(&self) -> (usize, Option<usize>) {
        self.0.0.size_hint()
    }
}

impl<T> ExactSizeIterator for Deltas<T> {}
