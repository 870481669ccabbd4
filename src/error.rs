//! Errors. Each lists only what its calls can produce, and none prints an object.

use std::error::Error;
use std::fmt;

use thiserror::Error;

use crate::util::unwind::discard;

pub(crate) type Cause = Box<dyn Error + Send + Sync>;

/// A write that changed nothing, with the object that it was given.
///
/// The calls return it under the names [`WriteError`], [`DeleteError`], [`PushError`] and
/// [`ReplaceError`], which differ in their kinds. The error or panic of the function that failed is
/// the [`source`](Error::source). Neither `Display` nor `Debug` prints the object, which may be a
/// secret.
#[derive(Error)]
pub struct Refused<K, T, Kind> {
    kind: Kind,
    key: Option<K>,
    #[source]
    cause: Option<Cause>,
    object: HandedBack<T>,
}

/// An object whose `Drop` may panic. Errors come in lists, and a second panic during the first
/// would abort the process.
///
/// It is boxed, so that a large object does not make every `Result` large, and `None` once taken.
struct HandedBack<T>(Option<Box<T>>);

impl<T> Drop for HandedBack<T> {
    fn drop(&mut self) {
        discard(self.0.take());
    }
}

/// From [`Store::update`](crate::Store::update) and [`Store::forward`](crate::Store::forward).
pub type WriteError<K, T> = Refused<K, T, WriteErrorKind>;

/// From [`Store::delete`](crate::Store::delete).
pub type DeleteError<K, T> = Refused<K, T, DeleteErrorKind>;

/// From [`Relist::push`](crate::Relist::push).
pub type PushError<K, T> = Refused<K, T, ListError>;

/// From [`Store::replace`](crate::Store::replace). It hands back the whole list.
pub type ReplaceError<K, T> = Refused<K, Vec<T>, Closed>;

impl<K, T, Kind: Copy> Refused<K, T, Kind> {
    pub(crate) fn new(kind: Kind, key: Option<K>, cause: Option<Cause>, object: T) -> Self {
        Self { kind, key, cause, object: HandedBack(Some(Box::new(object))) }
    }

    /// Why the write was refused.
    pub fn kind(&self) -> Kind {
        self.kind
    }

    /// The object's key, if it has one.
    pub fn key(&self) -> Option<&K> {
        self.key.as_ref()
    }

    /// The object. A transform that ran has left its changes on it.
    pub fn object(&self) -> &T {
        held(self.object.0.as_deref())
    }

    /// Takes the object back.
    pub fn into_object(mut self) -> T {
        *held(self.object.0.take())
    }
}

#[expect(clippy::expect_used, reason = "taking the object consumes the error")]
fn held<T>(object: Option<T>) -> T {
    object.expect("an error holds its object")
}

impl<K: fmt::Debug, T, Kind: fmt::Debug> fmt::Debug for Refused<K, T, Kind> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Refused")
            .field("kind", &self.kind)
            .field("key", &self.key)
            .field("cause", &self.cause)
            .finish_non_exhaustive()
    }
}

impl<K: fmt::Debug, T, Kind: fmt::Display> fmt::Display for Refused<K, T, Kind> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match &self.key {
            Some(key) => write!(f, "cannot write {key:?}: {}", self.kind),
            None => write!(f, "cannot write to the store: {}", self.kind),
        }
    }
}

/// Why an update was refused. A function fails by returning an error or by panicking.
#[derive(Clone, Copy, Debug, Error, PartialEq, Eq)]
#[non_exhaustive]
pub enum WriteErrorKind {
    /// The key function failed.
    #[error("the object has no key")]
    Unkeyable,
    /// The identity function failed.
    #[error("the identity function failed")]
    Identity,
    /// The version function failed.
    #[error("the version function failed")]
    Version,
    /// The transform failed.
    #[error("the transform failed")]
    Transform,
    /// An index function failed.
    #[error("an index function failed")]
    Index,
    /// The store is closed.
    #[error("the store is closed")]
    Closed,
    /// The object's key belongs to another [partition](crate::Partitions) than this handle's.
    #[error("the object is outside this partition")]
    OutsidePartition,
}

/// Why a delete was refused. A failing transform refuses none: it makes a tombstone.
#[derive(Clone, Copy, Debug, Error, PartialEq, Eq)]
#[non_exhaustive]
pub enum DeleteErrorKind {
    /// The key function failed.
    #[error("{}", WriteErrorKind::Unkeyable)]
    Unkeyable,
    /// The identity function failed, so there is no telling which object is meant.
    #[error("{}", WriteErrorKind::Identity)]
    Identity,
    /// The store is closed.
    #[error("{}", WriteErrorKind::Closed)]
    Closed,
    /// The object's key belongs to another [partition](crate::Partitions) than this handle's.
    #[error("{}", WriteErrorKind::OutsidePartition)]
    OutsidePartition,
}

/// Why a relist cannot go on.
#[derive(Clone, Copy, Debug, Error, PartialEq, Eq)]
#[non_exhaustive]
pub enum ListError {
    /// A newer list has begun.
    #[error("a newer list has overtaken this one")]
    Overtaken,
    /// The store is closed.
    #[error("{}", WriteErrorKind::Closed)]
    Closed,
}

/// The store or queue is closed. From a pop or a lease, it also means that no work is left.
#[derive(Clone, Copy, Debug, Error, PartialEq, Eq)]
#[error("the store or queue is closed")]
pub struct Closed;

/// The time-out ended first.
#[derive(Clone, Copy, Debug, Error, PartialEq, Eq)]
#[error("the wait timed out")]
pub struct TimedOut;

/// The deletion is a tombstone, so its final state is unknown.
#[derive(Clone, Copy, Debug, Error, PartialEq, Eq)]
#[error("the deletion is a tombstone, so its final state is unknown")]
pub struct Tombstone;

/// Why a call that does not wait got nothing.
#[derive(Clone, Copy, Debug, Error, PartialEq, Eq)]
pub enum TryError {
    /// Nothing can be handed out now.
    #[error("no work is ready")]
    Empty,
    /// The queue is closed and no work is left.
    #[error("{}", Closed)]
    Closed,
}

/// Why a wait with a time-out ended without what it waited for.
#[derive(Clone, Copy, Debug, Error, PartialEq, Eq)]
pub enum WaitError {
    /// The time-out ended first.
    #[error("{}", TimedOut)]
    TimedOut,
    /// It can no longer happen, since the store or queue is closed.
    #[error("{}", Closed)]
    Closed,
}

impl WaitError {
    pub(crate) fn flatten<R>(result: Result<Result<R, Closed>, TimedOut>) -> Result<R, Self> {
        result.map_err(|TimedOut| Self::TimedOut)?.map_err(|Closed| Self::Closed)
    }
}

/// Why a source could not be attached to a store.
#[derive(Debug, Error)]
#[non_exhaustive]
pub enum AttachError {
    /// A second source's lists would delete the first one's objects. Use a store or a
    /// [partition](crate::Partitions) for each.
    #[error("the store already has a source")]
    HasSource,
    /// The store is closed.
    #[error("{}", WriteErrorKind::Closed)]
    Closed,
    /// The informer's thread could not be started.
    #[error("cannot start the informer's thread")]
    Thread(#[source] std::io::Error),
}
