//! The error types. Each has only the variants that its calls can return, and none prints an
//! object.

use std::error::Error;
use std::fmt;

use thiserror::Error;

use crate::util::unwind::DropGuard;

pub(crate) type Cause = Box<dyn Error + Send + Sync>;

/// The error of a write that the store refused. The store is unchanged, and the error holds the
/// object that was passed in.
///
/// Methods return this type under the aliases [`WriteError`], [`PushError`] and
/// [`ReplaceError`], which differ in the type of their [`kind`](Self::kind). If one of your
/// functions failed, its error or panic is the [`source`](Error::source). Neither `Display` nor
/// `Debug` prints the object, because it may be a secret.
#[derive(Error)]
pub struct Refused<K, T, Kind> {
    kind: Kind,
    key: Option<K>,
    #[source]
    cause: Option<Cause>,
    /// It is boxed so that it does not make every `Result` large.
    object: DropGuard<Box<T>>,
}

/// The error of [`Store::update`](crate::Store::update) and [`Store::delete`](crate::Store::delete), and
/// of each write in a [batch](crate::Store::write_batch).
pub type WriteError<K, T> = Refused<K, T, WriteErrorKind>;

/// The error of [`Relist::push`](crate::Relist::push).
pub type PushError<K, T> = Refused<K, T, ListError>;

/// The error of [`Store::replace`](crate::Store::replace). It holds the whole list.
pub type ReplaceError<K, T> = Refused<K, Vec<T>, Closed>;

impl<K, T, Kind: Copy> Refused<K, T, Kind> {
    pub(crate) fn new(kind: Kind, key: Option<K>, cause: Option<Cause>, object: T) -> Self {
        Self { kind, key, cause, object: DropGuard::new(Box::new(object)) }
    }

    /// Returns the same error with another kind, and with its object converted.
    pub(crate) fn convert<U, Other: Copy>(
        self,
        kind: Other,
        convert: impl FnOnce(T) -> U,
    ) -> Refused<K, U, Other> {
        Refused::new(kind, self.key, self.cause, convert(*self.object.into_inner()))
    }

    /// Returns the reason why the write was refused.
    pub fn kind(&self) -> Kind {
        self.kind
    }

    /// Returns the object's key, if the key is known.
    pub fn key(&self) -> Option<&K> {
        self.key.as_ref()
    }

    /// Returns the refused object, including any changes that the transform made to it.
    pub fn object(&self) -> &T {
        &self.object
    }

    /// Consumes the error and returns the refused object.
    pub fn into_object(self) -> T {
        *self.object.into_inner()
    }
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

/// Why a write was refused. A function fails by returning an error or by panicking.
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
    /// The key belongs to a [partition](crate::Partitions) that this handle does not write to.
    #[error("the object is outside this partition")]
    OutsidePartition,
}

/// Why a relist cannot continue.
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

/// The store or queue is closed. A pop or a lease returns this only once no work is left.
#[derive(Clone, Copy, Debug, Error, PartialEq, Eq)]
#[error("the store or queue is closed")]
pub struct Closed;

/// The wait timed out.
#[derive(Clone, Copy, Debug, Error, PartialEq, Eq)]
#[error("the wait timed out")]
pub struct TimedOut;

/// The deletion is a tombstone, so its final state is unknown.
#[derive(Clone, Copy, Debug, Error, PartialEq, Eq)]
#[error("the deletion is a tombstone, so its final state is unknown")]
pub struct Tombstone;

/// Why a non-blocking call returned no work.
#[derive(Clone, Copy, Debug, Error, PartialEq, Eq)]
pub enum TryError {
    /// No work is ready now.
    #[error("no work is ready")]
    Empty,
    /// The queue is closed and no work is left.
    #[error("{}", Closed)]
    Closed,
}

/// Why a wait with a time-out failed.
#[derive(Clone, Copy, Debug, Error, PartialEq, Eq)]
pub enum WaitError {
    /// The wait timed out.
    #[error("{}", TimedOut)]
    TimedOut,
    /// The store or queue is closed, so the wait can never succeed.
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
    /// The store already has a source, whose objects a second source's lists would delete. Give
    /// each source its own store or [partition](crate::Partitions).
    #[error("the store already has a source")]
    HasSource,
    /// The store is closed.
    #[error("{}", WriteErrorKind::Closed)]
    Closed,
    /// The informer's thread could not be started.
    #[error("cannot start the informer's thread")]
    Thread(#[source] std::io::Error),
}
