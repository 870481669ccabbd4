//! The types that report the result of a write, and the state of a store, a queue or a source.

use std::fmt;
use std::sync::Arc;
use std::time::Duration;

/// The effect of a write that the store accepted.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Written {
    /// The key was new, so `Added` is queued.
    Added,
    /// The store had another version of the same object, so `Updated` is queued.
    Updated,
    /// Another object had the key, so a tombstone for that object is queued, followed by `Added`.
    Replaced,
    /// The store already had this version of the object. It keeps the new copy and queues nothing.
    Unchanged,
}

/// What a store knows about a key.
#[derive(Debug, PartialEq, Eq)]
#[must_use]
pub enum Lookup<T> {
    /// The store holds this object.
    Found(Arc<T>),
    /// The source had no such object when it last reported to the store.
    Absent,
    /// The store has no such object, but the source may have one. That is the case before the first
    /// complete list, while the source is disconnected, when no source covers the key, and when an
    /// object that could have this key was refused.
    Unknown,
}

impl<T> Clone for Lookup<T> {
    fn clone(&self) -> Self {
        match self {
            Self::Found(object) => Self::Found(Arc::clone(object)),
            Self::Absent => Self::Absent,
            Self::Unknown => Self::Unknown,
        }
    }
}

/// An object that the store refused. The refusal is listed until a valid write, a delete or a
/// complete list replaces it.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Refusal<K> {
    /// The object's key, or `None` if it had no valid key. Only the latest refusal without a key is
    /// listed.
    pub key: Option<K>,
    /// The error, with its causes.
    pub reason: String,
}

/// Work that used up its attempts, or failed after its queue was closed.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Parked<W> {
    /// The key of a work queue, or the net [`Changes`](crate::Changes) of a delta queue.
    pub work: W,
    /// How many leases in a row failed.
    pub attempts: u32,
    /// The error of the last of those leases.
    pub error: String,
}

/// The current sizes and running totals of a queue or a controller, or of a store and all its
/// queues.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct Stats {
    /// The number of keys that are ready to be handed out. An [`Ordered`](crate::Ordered) queue
    /// counts deltas instead.
    pub depth: usize,
    /// The number of keys that have an open lease.
    pub in_flight: usize,
    /// The number of keys that are waiting for a backoff or a delay to end.
    pub waiting: usize,
    /// The number of keys that are parked.
    pub parked: usize,
    /// How long the oldest ready key has been ready, at its present priority.
    pub oldest_age: Option<Duration>,
    /// The total number of updates, deletes and list items that the store accepted. For a work
    /// queue, it is the total number of adds.
    pub writes: u64,
    /// The total number of objects that the store refused because the object itself was invalid.
    pub refusals: u64,
    /// The total number of tombstones that the store made.
    pub tombstones: u64,
    /// The total number of times that a key became ready.
    pub enqueued: u64,
    /// The total number of failed leases that were queued for another attempt.
    pub retries: u64,
    /// The total number of deltas that were merged into others or cancelled out. For a work queue,
    /// it counts merged adds.
    pub coalesced: u64,
    /// The total number of finished calls of a controller's handler. Only
    /// [`Handle::stats`](crate::controller::Handle::stats) reports it, and it is zero elsewhere.
    pub runs: u64,
    /// How many of those runs failed, panicked or timed out.
    pub failed_runs: u64,
}

/// The state of a store's source. It displays as one line, for a log or a readiness probe.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct Health {
    /// What the source is doing now.
    pub phase: Phase,
    /// The number of failures since a watch last reported a new version or stayed open.
    pub failures: u32,
    /// The latest error. It is cleared when a watch opens.
    pub last_error: Option<String>,
    /// Whether that error was the source reporting that it is too busy.
    pub throttled: bool,
    /// The number of objects that exist at the source but are [refused](crate::Reader::refusals).
    pub refused: usize,
    /// The key of one of those objects, and the reason why it was refused.
    pub refusal: Option<String>,
}

impl fmt::Display for Health {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self.phase {
            Phase::NoSource => "no source",
            Phase::Listing => "listing",
            Phase::Connecting => "connecting",
            Phase::Watching => "watching",
            Phase::BackingOff => "backing off",
            Phase::Stopped => "stopped",
            Phase::Polling => "polling, as the source cannot be watched",
        })?;
        if self.throttled {
            f.write_str(", throttled")?;
        }
        if let Some(why) = &self.last_error {
            write!(f, " (failure {}: {why})", self.failures)?;
        }
        match (&self.refusal, self.refused) {
            (Some(refusal), 1) => write!(f, "; refused {refusal}"),
            (Some(refusal), count) => write!(f, "; refused {count} objects, such as {refusal}"),
            (None, _) => Ok(()),
        }
    }
}

/// The state of one of a store's [partitions](crate::Partitions).
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct PartitionStatus {
    /// The name under which the partition was added.
    pub name: String,
    /// Whether the partition has completed its first list.
    pub synced: bool,
    /// The state of the partition's source.
    pub health: Health,
}

/// What a store's source is doing.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub enum Phase {
    /// No source was ever attached.
    #[default]
    NoSource,
    /// A list is in progress.
    Listing,
    /// The source is opening a watch after a list or a failure.
    Connecting,
    /// A watch is open, or is being renewed after its time ran out.
    Watching,
    /// The source is waiting to retry after a failure.
    BackingOff,
    /// The source was stopped, and another one can be attached.
    Stopped,
    /// The source has no watch or [refuses one](crate::informer::SourceError::unwatchable), so it is listed
    /// at intervals. The store is as new as the latest of those lists.
    Polling,
}
