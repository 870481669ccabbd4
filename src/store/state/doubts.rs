//! Why a store cannot answer a read.

use std::fmt;
use std::sync::Arc;

use super::partition::Partition;
use super::{Denial, StoreState};
use crate::token::Token;
use crate::util::hash::{Hashed, Key};

/// The reason why the store may differ from its source in a way that matters to a read.
#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) struct Doubt {
    pub(crate) cause: DoubtCause,
    /// The partition's name, which is empty if the store is not split.
    pub(crate) partition: Arc<str>,
    /// The source's latest error, the refusal, or the name that is not watched.
    pub(crate) detail: Option<Arc<str>>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum DoubtCause {
    /// No source covers the key.
    Unwatched,
    /// The partition was watched, and has been removed.
    Removed,
    /// The source has not yet caught up with the writes that the reader must see.
    Behind,
    /// The partition's first list is not complete.
    Unsynced,
    Disconnected,
    /// The source no longer has the collection, or not yet, so nothing in the store can be written.
    NotServed,
    /// The source's latest state of the key with this hash is missing from the store or an index.
    Refused(u64),
    /// An object without a key was refused, and it could be any object.
    Unkeyable,
}

impl Doubt {
    /// Returns `true` if an object that the store does hold can still be used.
    pub(crate) fn spares_stored_objects(&self) -> bool {
        use DoubtCause::{Disconnected, Unkeyable, Unsynced};
        matches!(self.cause, Unsynced | Disconnected | Unkeyable)
    }

    fn unwatched(cause: DoubtCause, name: Option<&str>) -> Self {
        Self { cause, partition: name.unwrap_or_default().into(), detail: name.map(Into::into) }
    }
}

impl fmt::Display for Doubt {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let state = match (self.cause, self.detail.as_deref()) {
            (DoubtCause::Unwatched | DoubtCause::Removed, None) => {
                return f.write_str("no source covers it");
            }
            (DoubtCause::Unwatched, Some(name)) => return write!(f, "{name:?} is not watched"),
            (DoubtCause::Removed, Some(name)) => return write!(f, "{name:?} is no longer watched"),
            (DoubtCause::Refused(_) | DoubtCause::Unkeyable, refusal) => {
                return write!(f, "the store refused {}", refusal.unwrap_or_default());
            }
            (DoubtCause::Behind, _) => "is catching up",
            (DoubtCause::Unsynced, _) => "has not synced",
            (DoubtCause::NotServed, _) => "is not served",
            (DoubtCause::Disconnected, _) => "is disconnected",
        };
        match &*self.partition {
            "" => write!(f, "the source {state}")?,
            partition => write!(f, "the source of {partition:?} {state}")?,
        }
        self.detail.iter().try_for_each(|error| write!(f, " ({error})"))
    }
}

/// The objects of which a read claims to return all.
pub(crate) struct Scope<'a, K> {
    /// The partition that the reader itself belongs to, whose removal must not look like emptiness.
    pub(crate) home: Option<&'a str>,
    /// If set, only objects in the partition of this key.
    pub(crate) near: Option<&'a K>,
    /// If set, only objects with this owner.
    pub(crate) owner: Option<Token>,
    /// Only objects whose keys this accepts. It runs under the store's lock.
    pub(crate) includes: &'a dyn Fn(&K) -> bool,
}

impl<K> Scope<'_, K> {
    pub(crate) fn everything() -> Self {
        Self { home: None, near: None, owner: None, includes: &|_| true }
    }
}

impl<K> Partition<K> {
    fn source_doubt(&self, since: u64) -> Option<Doubt> {
        let cause = if self.source.denial == Some(Denial::NotServed) {
            DoubtCause::NotServed
        } else if !self.source.has_answered(since) {
            DoubtCause::Behind
        } else if !self.synced {
            DoubtCause::Unsynced
        } else if !self.is_current() {
            DoubtCause::Disconnected
        } else {
            return None;
        };
        let detail = self.source.health().last_error.as_deref().map(Into::into);
        Some(Doubt { cause, partition: Arc::clone(&self.name), detail })
    }

    fn refusal_doubt(&self, (key, description): (Option<u64>, &Arc<str>)) -> Doubt {
        Doubt {
            cause: key.map_or(DoubtCause::Unkeyable, DoubtCause::Refused),
            partition: Arc::clone(&self.name),
            detail: Some(Arc::clone(description)),
        }
    }
}

/// In these methods, `since` is the number of a request to catch up that must have been answered,
/// or zero. Their cost does not depend on the number of partitions that are in good order.
impl<K: Key, T> StoreState<K, T> {
    /// Returns the doubt about one key. One that spares no stored object comes before one that does.
    pub(crate) fn key_doubt(&self, key: Hashed<&K>, at: Option<&str>, since: u64) -> Option<Doubt> {
        let partition = match self.covering(key.key, at) {
            Ok(partition) => partition,
            Err(doubt) => return Some(doubt),
        };
        let source = partition.source_doubt(since);
        let refusal = partition.refusals.of_key(key).map(|found| partition.refusal_doubt(found));
        match refusal {
            Some(refusal) if source.is_none() || !refusal.spares_stored_objects() => Some(refusal),
            _ => source,
        }
    }

    /// Returns the doubt about whether the store holds all of `scope`. `at` locates `scope.near`.
    pub(crate) fn scope_doubt(
        &self,
        scope: &Scope<'_, K>,
        at: Option<&str>,
        since: u64,
    ) -> Option<Doubt> {
        let refusal = |partition: &Partition<K>| {
            let found = partition.refusals.first_in(scope.owner, scope.includes)?;
            Some(partition.refusal_doubt(found))
        };
        match scope.near.map(|key| self.covering(key, at)) {
            Some(Ok(partition)) => partition.source_doubt(since).or_else(|| refusal(partition)),
            Some(Err(doubt)) => Some(doubt),
            None if scope.home.is_some_and(|home| self.partitions.removed.contains(home)) => {
                Some(Doubt::unwatched(DoubtCause::Removed, scope.home))
            }
            None => {
                self.sources_doubt(since).or_else(|| self.partitions.unsettled().find_map(refusal))
            }
        }
    }

    /// Returns the doubt about the first source that has one.
    pub(crate) fn sources_doubt(&self, since: u64) -> Option<Doubt> {
        if self.partitions.is_empty() {
            return Some(Doubt::unwatched(DoubtCause::Unwatched, None));
        }
        self.partitions.unsettled().find_map(|partition| partition.source_doubt(since))
    }

    fn covering(&self, key: &K, at: Option<&str>) -> Result<&Partition<K>, Doubt> {
        self.partitions.covering(key, at).ok_or_else(|| {
            let was_removed = at.is_some_and(|name| self.partitions.removed.contains(name));
            let cause = if was_removed { DoubtCause::Removed } else { DoubtCause::Unwatched };
            // If the partition exists, its source is limited to another namespace.
            let source = at.and_then(|name| self.source(self.partition_id(name)?));
            let detail = source.map_or(at, |source| source.excluded_namespace(key)).map(Into::into);
            Doubt { detail, ..Doubt::unwatched(cause, at) }
        })
    }
}
