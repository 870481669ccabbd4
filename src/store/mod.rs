//! The store: its handles, its snapshots, and the steps that surround its state machine.

mod builder;
pub(crate) mod commit;
pub(crate) mod consumers;
pub(crate) mod expectation;
mod index;
mod late_index;
pub(crate) mod observer;
mod partitions;
mod pipeline;
mod prepared;
pub(crate) mod presence;
mod reader;
mod relist;
mod report;
pub(crate) mod resync;
mod shared;
mod snapshot;
pub(crate) mod source;
mod state;
pub(crate) mod subscribers;
mod undecodable;
mod write;

use std::fmt;
use std::ops::Deref;
use std::sync::Arc;

pub use builder::StoreBuilder;
pub use index::Index;
pub use partitions::Partitions;
use pipeline::Pipeline;
pub(crate) use prepared::IntoPrepared;
#[cfg(feature = "kube")]
pub(crate) use prepared::Prepared;
pub use reader::Reader;
pub use relist::Relist;
pub use report::{ListReport, Sweep};
use shared::StoreShared;
pub use snapshot::{IndexSnapshot, Snapshot};
use state::PartitionId;
#[cfg(feature = "kube")]
pub(crate) use state::compare_versions;
pub(crate) use state::{Coverage, Expected, StoreStatus};
pub(crate) use state::{Freshness, SourceState, SourceTraits};
pub use undecodable::Undecodable;

use crate::util::hash::Key;

/// How many keys a long operation deals with before it lets others have the lock.
pub(crate) const STEP: usize = 256;

/// The objects of one kind by key, and the writing end of the queues that subscribe to them.
///
/// One write compares the object with the store, updates the store and its indexes, and queues the
/// delta, all in one step. It costs O(1) for each queue and index, and never waits for a consumer.
///
/// | the store holds | [`update`](Self::update), or a list's item | [`delete`](Self::delete) |
/// |---|---|---|
/// | no such key | `Added` | nothing |
/// | the same identity in another version | `Updated` | `Deleted`, with its final state |
/// | the same identity and version | nothing; the store takes the new copy | `Deleted`, with its final state |
/// | another identity | that one's tombstone, then `Added` | nothing: it is about another object |
///
/// Clones share the store, and dropping the last one closes it. It dereferences to its [`Reader`],
/// as a `String` does to `str`, for all that does not write.
///
/// A handle from [`Partitions::add`] writes to one partition, and reads the whole store.
pub struct Store<K, T> {
    writer: Arc<Writer<K, T>>,
    partition: PartitionId,
    /// `None` if the store is not split.
    partition_name: Option<Arc<str>>,
}

/// What the writing handles share. Dropping it closes the store.
struct Writer<K, T> {
    reader: Reader<K, T>,
    pipeline: Pipeline<K, T>,
    ignore_unkeyable: bool,
    /// Closing needs bounds on `K`, which `Drop` cannot have.
    close: fn(&StoreShared<K, T>),
}

impl<K, T> Writer<K, T> {
    fn close(&self) {
        (self.close)(self.reader.shared());
    }
}

impl<K, T> Drop for Writer<K, T> {
    fn drop(&mut self) {
        self.close();
    }
}

impl<K: Key, T> Store<K, T> {
    /// Refuses further writes, stops the source and wakes every waiter. What is queued still
    /// drains, and the objects can still be read.
    ///
    /// On the handle of a partition, it [removes](Partitions::remove) that partition instead.
    pub fn close(&self) {
        match self.partition_name {
            Some(_) => _ = self.remove_partition(self.partition),
            None => self.writer.close(),
        }
    }

    /// A handle that only reads, and so does not keep the store open.
    #[must_use]
    pub fn reader(&self) -> Reader<K, T> {
        self.writer.reader.clone()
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
