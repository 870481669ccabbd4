//! The store: its handles, its snapshots, and the locking and user code around its state machine.

mod builder;
pub(crate) mod expectation;
mod inbox;
mod index;
mod late_index;
#[cfg(feature = "controller")]
pub(crate) mod live_read;
#[cfg(feature = "controller")]
pub(crate) mod metadata;
#[cfg(feature = "metrics")]
pub(crate) mod metrics;
mod observer;
#[cfg(feature = "controller")]
pub(crate) mod own_writes;
mod partitions;
mod reader;
mod shared;
mod snapshot;
pub(crate) mod source;
mod state;
#[cfg(feature = "controller")]
mod tracked;
mod write;

use std::fmt;
use std::ops::Deref;
use std::sync::Arc;

pub use builder::StoreBuilder;
pub(crate) use inbox::{BURST, Message, Role, Segment, Start, Subscription};
pub use index::Index;
pub(crate) use observer::Observer;
pub use partitions::Partitions;
pub use reader::Reader;
use shared::StoreShared;
pub use snapshot::{IndexSnapshot, Snapshot};
#[cfg(feature = "kube")]
pub(crate) use state::Namespace;
use state::PartitionId;
pub(crate) use state::{
    After, Change, Demand, Freshness, Notice, Request, SourceState, SourceTraits,
};
pub(crate) use state::{Denial, Need};
use write::Pipeline;
pub(crate) use write::{BATCH, Batch, IntoPrepared, Prepared, Resync};
pub use write::{ListReport, Relist, Sweep, Undecodable, Write};
#[cfg(feature = "controller")]
pub(crate) use {
    live_read::LiveReader,
    metadata::Metadata,
    state::{Commit, Doubt, DoubtCause, Expected, Scope, compare_versions},
    tracked::{AnyStore, StoreId},
    write::key_text,
};

use crate::util::hash::Key;

/// How many keys a long operation processes before it releases the lock for other threads.
pub(crate) const STEP: usize = 256;

/// A map of objects by key, which also feeds its changes to the queues that subscribe to it.
///
/// Each write compares the object with the stored one, updates the store and its indexes, and
/// queues the delta, all atomically. It costs O(1) per queue and index, and never waits for a
/// consumer. The table shows which deltas a write queues:
///
/// | the store holds | [`update`](Self::update), or a list's item | [`delete`](Self::delete) |
/// |---|---|---|
/// | no such key | `Added` | nothing |
/// | the same identity, another version | `Updated` | `Deleted`, with its final state |
/// | the same identity and version | no delta; stores the copy | `Deleted`, with its final state |
/// | another identity | a tombstone for the old object, then `Added` | nothing; keeps the object |
///
/// Clones share the same store, and dropping the last clone closes it. A `Store` dereferences to
/// its [`Reader`], which has all the methods that do not write.
///
/// A handle from [`Partitions::add`] writes to one partition, and reads the whole store.
pub struct Store<K, T> {
    writer: Arc<Writer<K, T>>,
    partition: PartitionId,
    /// `None` if the store is not partitioned.
    partition_name: Option<Arc<str>>,
}

/// The state shared by all handles that can write. Dropping it closes the store.
struct Writer<K, T> {
    reader: Reader<K, T>,
    pipeline: Pipeline<K, T>,
    ignore_unkeyable: bool,
    /// Closing needs bounds on `K`, which `Drop` cannot have.
    close: fn(&StoreShared<K, T>),
}

impl<K, T> Writer<K, T> {
    fn close(&self) {
        (self.close)(&self.reader.shared);
    }
}

impl<K, T> Drop for Writer<K, T> {
    fn drop(&mut self) {
        self.close();
    }
}

impl<K: Key, T> Store<K, T> {
    /// Closes the store: refuses further writes, stops the source and wakes every waiter. Queues
    /// still deliver what they hold, and the objects can still be read.
    ///
    /// On a partition's handle, this [removes](Partitions::remove) that partition instead.
    pub fn close(&self) {
        match self.partition_name {
            Some(_) => _ = self.remove_partition(self.partition),
            None => self.writer.close(),
        }
    }

    /// Returns a read-only handle, which does not keep the store open.
    #[must_use]
    pub fn reader(&self) -> Reader<K, T> {
        self.writer.reader.clone()
    }

    /// Returns a function that gives this handle for as long as another one exists.
    pub(crate) fn downgrade(&self) -> impl Fn() -> Option<Self> + use<K, T> {
        let (writer, partition) = (Arc::downgrade(&self.writer), self.partition);
        let name = self.partition_name.clone();
        move || Some(Self { writer: writer.upgrade()?, partition, partition_name: name.clone() })
    }
}

impl<K, T> Deref for Store<K, T> {
    type Target = Reader<K, T>;

    #[inline]
    fn deref(&self) -> &Reader<K, T> {
        &self.writer.reader
    }
}

impl<K, T> Clone for Store<K, T> {
    fn clone(&self) -> Self {
        Self {
            writer: Arc::clone(&self.writer),
            partition_name: self.partition_name.clone(),
            ..*self
        }
    }
}

impl<K, T> fmt::Debug for Store<K, T> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Store").field("name", &self.name()).finish_non_exhaustive()
    }
}
