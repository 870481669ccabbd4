//! Waits for several stores and queues of different types to sync.

use std::fmt;
use std::time::Duration;

use super::DeltaFifo;
use crate::error::{Closed, WaitError};
use crate::queue::storage::QueueTopic;
use crate::store::{Reader, Store};
use crate::time::clock::Clock;
use crate::util::hash::Key;
use crate::wait::{self, Poller, Progress, block, suspend};

/// A [`Store`], [`Reader`] or [`DeltaFifo`] that can be passed to [`wait_all_synced`], whatever its
/// key and object types.
pub trait Syncing: sealed::Syncing {}

#[expect(unnameable_types, reason = "it seals the trait")]
mod sealed {
    pub trait Syncing: Sync {
        fn member(&self) -> super::Member<'_>;
    }
}

/// Public only to appear in the sealed trait; it cannot be named from outside.
#[expect(unnameable_types, missing_debug_implementations)]
pub struct Member<'a> {
    name: &'a str,
    clock: &'a Clock,
    synced: Box<dyn Poller<Result<(), Closed>> + Send + 'a>,
    last_error: Box<dyn Fn() -> Option<String> + 'a>,
}

impl<K: Key, T: Send + Sync + 'static> Syncing for Reader<K, T> {}
impl<K: Key, T: Send + Sync + 'static> Syncing for Store<K, T> {}
impl<K: Key, T: Send + Sync + 'static, M: Sync> Syncing for DeltaFifo<K, T, M> {}

impl<K: Key, T: Send + Sync + 'static> sealed::Syncing for Reader<K, T> {
    fn member(&self) -> Member<'_> {
        Member {
            name: self.name(),
            clock: self.clock(),
            synced: Box::new(self.synced()),
            last_error: Box::new(|| self.health().last_error),
        }
    }
}

impl<K: Key, T: Send + Sync + 'static> sealed::Syncing for Store<K, T> {
    fn member(&self) -> Member<'_> {
        Reader::member(self)
    }
}

impl<K: Key, T: Send + Sync + 'static, M: Sync> sealed::Syncing for DeltaFifo<K, T, M> {
    fn member(&self) -> Member<'_> {
        let synced = Box::new(self.shared.signal(QueueTopic::Synced));
        Member { name: &self.shared.name, synced, ..self.store.member() }
    }
}

/// Why [`wait_all_synced`] failed, and which stores and queues had not synced.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error("{kind}; not synced: {}", .behind.iter().map(Behind::to_string).collect::<Vec<_>>().join(", "))]
#[non_exhaustive]
pub struct SyncError {
    /// Whether the wait timed out, or a store or queue was closed.
    pub kind: WaitError,
    /// The stores and queues that had not synced.
    pub behind: Vec<Behind>,
}

/// A store or queue that has not synced.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Behind {
    /// The name of the store or queue.
    pub name: String,
    /// The latest error from the store's source.
    pub last_error: Option<String>,
}

impl fmt::Display for Behind {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.name)?;
        self.last_error.iter().try_for_each(|error| write!(f, " ({error})"))
    }
}

/// Waits until every store and queue in `all` has synced. The time-out is measured on the clock of
/// the first element.
///
/// ```
/// use std::time::Duration;
/// use deltafifo::{Store, wait_all_synced};
///
/// let ports = Store::keyed_by(|port: &u16| *port).name("ports").build();
/// let hosts = Store::keyed_by(|host: &String| host.clone()).name("hosts").build();
/// let _report = ports.replace([80, 443])?;
///
/// let error = wait_all_synced(&[&ports, &hosts], Duration::ZERO).unwrap_err();
/// assert_eq!(error.to_string(), "the wait timed out; not synced: hosts");
/// # Ok::<(), Box<dyn std::error::Error>>(())
/// ```
///
/// # Errors
///
/// Fails if `timeout` passes first, or as soon as a store or queue can no longer sync. The error
/// names each one that has not synced, with the last error from its source.
pub fn wait_all_synced(all: &[&dyn Syncing], timeout: Duration) -> Result<(), SyncError> {
    let Some(first) = all.first() else { return Ok(()) };
    explain(all, WaitError::flatten(block(first.member().clock, timeout, poller(all))))
}

/// The async version of [`wait_all_synced`]. Cancel-safe.
///
/// # Errors
///
/// Returns the same errors as `wait_all_synced`.
pub async fn wait_all_synced_async(
    all: &[&dyn Syncing],
    timeout: Duration,
) -> Result<(), SyncError> {
    let Some(first) = all.first() else { return Ok(()) };
    let clock = first.member().clock;
    explain(all, WaitError::flatten(suspend(clock, timeout, poller(all)).await))
}

fn poller(all: &[&dyn Syncing]) -> impl Poller<Result<(), Closed>> + Send {
    wait::all(all.iter().map(|one| one.member().synced))
}

fn explain(all: &[&dyn Syncing], result: Result<(), WaitError>) -> Result<(), SyncError> {
    let Err(kind) = result else { return Ok(()) };
    let behind = |one: &&dyn Syncing| {
        let Member { name, mut synced, last_error, .. } = one.member();
        let has_synced = matches!(synced(None), Progress::Done(Ok(())));
        (!has_synced).then(|| Behind { name: name.to_owned(), last_error: last_error() })
    };
    let behind: Vec<Behind> = all.iter().filter_map(behind).collect();
    // The last store or queue may have synced just after the time-out.
    if behind.is_empty() { Ok(()) } else { Err(SyncError { kind, behind }) }
}
