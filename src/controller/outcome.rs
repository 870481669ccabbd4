//! What a handler returns, and what can go wrong with a controller itself.

use std::fmt::{self, Display};
use std::time::Duration;

use super::report::{Dependency, Target};
use crate::fifo::Behind;
use crate::queue::scheduler::Retry;
use crate::util::unwind::describe;

/// What a handler that succeeded wants next.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Action {
    /// Run again when the object changes, or anything that this run read.
    Done,
    /// The same, and in any case after this delay. The next run cancels the delay.
    RequeueAfter(Duration),
}

/// Why a handler failed, and when its key is tried again.
///
/// `?` makes one from any error, and that is retried after the key's backoff. To allow that, this
/// type is not an error itself, and does not implement `Display`.
///
/// ```
/// use std::time::Duration;
/// use deltafifo::controller::{Action, Failure};
///
/// fn reconcile(replicas: &str, throttled: bool) -> Result<Action, Failure> {
///     if throttled {
///         return Err(Failure::retry_after("the registry is busy", Duration::from_secs(30)));
///     }
///     let _replicas: u32 = replicas.parse().map_err(Failure::permanent)?;
///     std::env::current_dir()?;
///     Ok(Action::Done)
/// }
/// # assert!(reconcile("x", false).is_err());
/// ```
#[derive(Clone, PartialEq, Eq)]
pub struct Failure {
    pub(super) message: String,
    pub(super) retry: Retry,
}

impl Failure {
    /// A failure that is retried after its backoff, but no sooner than `delay`, whatever changes.
    pub fn retry_after(error: impl Display, delay: Duration) -> Self {
        Self { message: describe(error), retry: Retry::NoSoonerThan(delay) }
    }

    /// A failure that a retry cannot mend. The key is parked until a change or a resync triggers it.
    pub fn permanent(error: impl Display) -> Self {
        Self { message: describe(error), retry: Retry::OnChange }
    }

    /// What the error said.
    #[must_use]
    pub fn message(&self) -> &str {
        &self.message
    }
}

impl<E: Display> From<E> for Failure {
    fn from(error: E) -> Self {
        Self { message: describe(error), retry: Retry::AFTER_BACKOFF }
    }
}

impl fmt::Debug for Failure {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("Failure").field(&self.message).finish()
    }
}

/// A store cannot answer a handler's read yet, because it has not synced or is cut off.
///
/// Pass it on with `?`. The key then waits until the store knows, and no failure is counted. That
/// also holds if you wrap it in an error of your own whose message includes this one's.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error("cannot read {0} until its source has caught up")]
pub struct Unknown(pub(super) Box<Dependency>);

impl Unknown {
    /// For an index whose store has not been built.
    pub(super) fn unbuilt(value: String) -> Self {
        let store = "a store that was never built".to_owned();
        Self(Box::new(Dependency { store, target: Target::IndexValue(value) }))
    }
}

/// Why a controller is not ready, or has ended without being asked to.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[non_exhaustive]
pub enum Error {
    /// These stores or partitions have not had a complete list.
    #[error("not synced: {}", .0.iter().map(Behind::to_string).collect::<Vec<_>>().join(", "))]
    NotSynced(Vec<Behind>),
    /// A store that the controller needs was closed, so it would never hear of another change.
    #[error("the store {0} is closed")]
    StoreClosed(String),
    /// The informer or driver of this store, or of the named partitions of it, has stopped while
    /// the store is still open. The store receives no changes until a new source is attached.
    #[error("the source of {0} has stopped")]
    SourceStopped(String),
    /// It has not been started or has been stopped, or all of its workers were dropped.
    #[error("the controller is not running")]
    NotRunning,
}
