//! Plain values that say what a write did and how a store, a queue or a source is doing.

use std::fmt;
use std::sync::Arc;
use std::time::Duration;

/// What an accepted write did.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Written {
    /// The key was new: `Added` is queued.
    Added,
    /// The same object in another version: `Updated` is queued.
    Updated,
    /// Another object held the key: its tombstone is queued, then `Added`.
    Replaced,
    /// The same object and version: the store took the incoming copy and queued nothing.
    Unchanged,
}

/// What a store knows about a key.
#[derive(Debug, PartialEq, Eq)]
#[must_use]
pub enum Lookup<T> {
    /// The store holds this object.
    Found(Arc<T>),
    /// The source had no such object when the store last heard from it.
    Absent,
    /// A miss that proves nothing: there was no complete list yet, the source is cut off, no source
    /// covers the key, or an object that could have this key was refused.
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

/// An object that the store refused and has heard nothing better of since.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Refusal<K> {
    /// Its key. The latest unkeyable object stands for all of them.
    pub key: Option<K>,
    /// What failed, with the cause.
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
    /// What the last one failed with.
    pub error: String,
}

/// A snapshot of a queue, or of a store and the sum of its queues.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct Stats {
    /// Keys that are ready to be handed out. An [`Ordered`](crate::Ordered) queue counts deltas.
    pub depth: usize,
    /// Keys that are lent.
    pub in_flight: usize,
    /// Keys that wait out a backoff or a delay.
    pub waiting: usize,
    /// Keys that are parked.
    pub parked: usize,
    /// How long the oldest ready key has been ready, at its present priority.
    pub oldest_age: Option<Duration>,
    /// Total of the updates, deletes and list items that the store accepted, or of the adds that
    /// the work queue did.
    pub writes: u64,
    /// Total of the objects that the store refused for a fault of their own.
    pub refusals: u64,
    /// Total of the tombstones that the store made.
    pub tombstones: u64,
    /// Total of the times that a key became ready.
    pub enqueued: u64,
    /// Total of the failed leases that were put back for another attempt.
    pub retries: u64,
    /// Total of the deltas, or of a work queue's adds, that merged into others or cancelled out.
    pub coalesced: u64,
    /// Total of the calls of a controller's handler that have ended. Only a controller's
    /// [`Handle`](crate::controller::Handle::stats) reports it.
    pub runs: u64,
    /// How many of those runs failed, panicked or timed out.
    pub failed_runs: u64,
}

/// How a store's source is doing. It displays as one line, for a log or a readiness probe.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct Health {
    /// What it is doing now.
    pub phase: Phase,
    /// Failures since it last made real progress: a watch brought a new version, or stayed open.
    pub failures: u32,
    /// The latest failure, until a watch is open again.
    pub last_error: Option<String>,
    /// Whether that failure was the source saying that it is too busy.
    pub throttled: bool,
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
        })?;
        if self.throttled {
            f.write_str(", throttled")?;
        }
        self.last_error.iter().try_for_each(|why| write!(f, " (failure {}: {why})", self.failures))
    }
}

/// How one of a store's [partitions](crate::Partitions) is doing.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct PartitionStatus {
    /// The name under which it was added.
    pub name: String,
    /// Whether it has had a complete list.
    pub synced: bool,
    /// How its source is doing.
    pub health: Health,
}

/// What a store's source is doing.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub enum Phase {
    /// No source was ever attached.
    #[default]
    NoSource,
    /// A list is under way.
    Listing,
    /// It is opening a watch after a list or a failure.
    Connecting,
    /// A watch is open, or is being renewed after its time ran out.
    Watching,
    /// It waits to try again.
    BackingOff,
    /// It was stopped, and another can be attached.
    Stopped,
}
