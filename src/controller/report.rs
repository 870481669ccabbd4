//! The types in which a controller reports its state.

use std::fmt;
use std::sync::Arc;
use std::time::Duration;

use super::edges::ReadKind;
use crate::store::key_text;
use crate::util::hash::Key;

/// The reason why a key runs. If several triggers merged into one run, this is the first of them,
/// except that a first list, a resync or a requeue gives way to any other reason.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Reason {
    /// The controller started or took the key's shard over, or a store had its first list.
    FirstList,
    /// A store was resynced, or [`Handle::trigger_all`](super::Handle::trigger_all) was called.
    Resync,
    /// The key's object was added.
    Added,
    /// The key's object changed.
    Updated,
    /// The key's object was deleted, or left the source's selection.
    Deleted,
    /// This related object changed, and `watches` or `owns` maps it to the key.
    Related(Arc<Dependency>),
    /// This dependency changed, and the key's last run had read it.
    Read(Arc<Dependency>),
    /// [`Handle::trigger`](super::Handle::trigger) was called.
    Triggered,
    /// The last run failed or was cancelled.
    Retry,
    /// The last run returned an [`Action`](super::Action) that asks for another run.
    Requeued,
}

impl Reason {
    /// Returns `true` for routine work, which has a lower priority than real changes.
    pub(super) fn is_routine(&self) -> bool {
        matches!(self, Self::FirstList | Self::Resync | Self::Requeued)
    }
}

impl fmt::Display for Reason {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Self::FirstList => "the first list",
            Self::Resync => "a resync",
            Self::Added => "the object was added",
            Self::Updated => "the object changed",
            Self::Deleted => "the object is gone",
            Self::Related(related) => return write!(f, "{related} changed, and maps to it"),
            Self::Read(read) => return write!(f, "{read} changed, and was read by the last run"),
            Self::Triggered => "a trigger from outside",
            Self::Retry => "a retry",
            Self::Requeued => "the last run asked for it",
        })
    }
}

/// Something that a key depends on: an object, an index value, a whole store, or a store's source.
///
/// It displays in words, such as `"shop/theme" in ConfigMap`.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Dependency {
    store: String,
    kind: ReadKind,
    /// The key or the index value, in its `Debug` form.
    label: String,
}

impl Dependency {
    pub(super) fn new(store: &str, kind: ReadKind, label: String) -> Self {
        Self { store: store.to_owned(), kind, label }
    }

    /// Runs the key's `Debug`, so no lock may be held.
    pub(super) fn on_object(store: &str, key: &impl Key) -> Arc<Self> {
        Arc::new(Self::new(store, ReadKind::Key, key_text(key)))
    }
}

impl fmt::Display for Dependency {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self { store, label, .. } = self;
        match self.kind {
            ReadKind::Key => write!(f, "{label} in {store}"),
            ReadKind::IndexValue => write!(f, "the index value {label} in {store}"),
            ReadKind::All | ReadKind::LateIndex => write!(f, "the contents of {store}"),
            ReadKind::Source | ReadKind::Sources => write!(f, "the source of {store}"),
            ReadKind::Refusal => write!(f, "an object that {store} refused"),
        }
    }
}

/// The state of a key in a controller.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum KeyState {
    /// The key has no work until something triggers it.
    Idle,
    /// The key runs as soon as a worker is free, unless the controller is paused or still starting.
    Queued,
    /// The key is waiting for a debounce to end, or for the delay that its last run asked for.
    Delayed,
    /// The key is waiting to be retried after a failure.
    BackingOff,
    /// The handler is running for the key.
    Running,
    /// The key cannot run until the stores show what its last run wrote.
    WaitingForWrite,
    /// The key is waiting until a store can answer a read, or has caught up for a takeover.
    /// [`KeyReport::waiting`] says why.
    WaitingForStore,
    /// The key failed permanently or used up its attempts. It runs again at its next trigger.
    Parked,
    /// The key's shard belongs to another replica, or to none.
    Elsewhere,
}

/// What a controller knows about one key, from [`Handle::explain`](super::Handle::explain).
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct KeyReport {
    /// The key's state.
    pub state: KeyState,
    /// The reason for the run that is due, or else for the key's last run. It is `None` if nothing has
    /// triggered the key, or if the controller has forgotten it.
    pub reason: Option<Reason>,
    /// How many of the key's runs have failed in a row.
    pub attempts: u32,
    /// The message of the latest of those failures.
    pub last_error: Option<String>,
    /// The time until the next run is due, if the key is queued, delayed or backing off.
    pub next_run: Option<Duration>,
    /// What the key's last run read.
    pub dependencies: Vec<Dependency>,
    /// What the key is waiting for, if it needs more than a free worker or the end of a delay.
    pub waiting: Option<Wait>,
}

/// What a key is waiting for, from [`KeyReport::waiting`].
///
/// It displays in words, such as `has waited 42s: the store has not shown its write to "shop/web"
/// in Pod`.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Wait {
    /// How long the key has been waiting.
    pub waited: Duration,
    what: String,
}

impl Wait {
    pub(super) fn new(waited: Duration, what: Option<&str>) -> Option<Self> {
        Some(Self { waited, what: what?.to_owned() })
    }
}

impl fmt::Display for Wait {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "has waited {}s: {}", self.waited.as_secs(), self.what)
    }
}

/// A key that runs often, from [`Handle::hottest`](super::Handle::hottest).
#[derive(Clone, Debug, PartialEq)]
#[non_exhaustive]
pub struct HotKey<K> {
    /// The key.
    pub key: K,
    /// An estimate of the key's runs in the last minute. It is a moving average in which older runs
    /// count for less.
    pub runs_per_minute: f32,
    /// The trigger that has not led to a run yet, or else the reason for the key's last run.
    pub reason: Reason,
}

/// The work that was left when a controller was stopped.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Stopped<K> {
    /// The keys whose handlers had not finished by the deadline.
    pub unfinished: Vec<K>,
    /// How many keys were queued, delayed, backing off or waiting for a store, and did not run.
    pub pending: usize,
    /// How many keys were parked.
    pub parked: usize,
}
