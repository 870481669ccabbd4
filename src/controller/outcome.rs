//! The results of a handler, and the errors of the controller itself.

use std::error::Error as StdError;
use std::fmt::{self, Display};
use std::time::Duration;

use super::report::Dependency;
use crate::fifo::Behind;
use crate::queue::scheduler::Retry;
use crate::util::unwind::{describe, describe_chain};

/// Tells the controller when to run a key again after a successful run.
///
/// kube-runtime's `Action` does not convert to this type, because its delay cannot be read. With
/// kube's `finalizer` helper, discard the helper's `Action` and return one of these.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Action {
    /// Run the key again when its object changes, or when anything that this run read changes.
    Done,
    /// Like `Done`, but also run the key again after this delay. An earlier run cancels the delay.
    RequeueAfter(Duration),
    /// Like `RequeueAfter`, but each delay is up to a tenth shorter or longer, at random. Use it for
    /// periodic work, so that keys that were listed together do not run together for ever.
    RequeueSpread(Duration),
    /// Something that no store shows is not ready yet, such as a database that is starting. Run the
    /// key again after a delay that starts at the queue's backoff floor, and doubles with each such
    /// run in a row. It grows no longer than the backoff's cap, or than the key has been waiting. No
    /// failure is counted or logged.
    ///
    /// A change still runs the key at once. A clean-up that returns this is not finished, so the
    /// next run gets the same deletion.
    NotReady,
}

/// The error that a handler returns. It holds a message, and decides when the key is retried.
///
/// The `?` operator converts an error, an `anyhow::Error` or a string into a `Failure` that is retried
/// after the key's backoff. The text of the error and of its sources is kept. For anything else that can be
/// displayed, such as a `Box<dyn Error + Send + Sync>`, use [`new`](Self::new).
///
/// To allow that conversion, this type does not implement `Error`, and only a reference to it implements
/// `Display`. So print `&failure` or its [`message`](Self::message).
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
    /// Creates a failure with this message, which is retried after the key's backoff.
    pub fn new(message: impl Display) -> Self {
        Self { message: describe(message), retry: Retry::AFTER_BACKOFF }
    }

    /// Creates a failure that is retried after the key's backoff, but no sooner than `delay`. A
    /// change to the object does not shorten `delay`.
    pub fn retry_after<M>(error: impl IntoFailure<M>, delay: Duration) -> Self {
        Self { retry: Retry::NoSoonerThan(delay), ..error.into_failure() }
    }

    /// Creates a failure that is not retried. The key is parked until a change or a resync triggers
    /// it.
    pub fn permanent<M>(error: impl IntoFailure<M>) -> Self {
        Self { retry: Retry::OnChange, ..error.into_failure() }
    }

    /// Returns the error's message.
    #[must_use]
    pub fn message(&self) -> &str {
        &self.message
    }

    /// Returns `true` if the failure is [permanent](Self::permanent).
    #[must_use]
    pub fn is_permanent(&self) -> bool {
        self.retry == Retry::OnChange
    }
}

impl Display for &Failure {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(&self.message)
    }
}

impl<'a, E: Into<Box<dyn StdError + 'a>>> From<E> for Failure {
    fn from(error: E) -> Self {
        Self::new(describe_chain(&*error.into()))
    }
}

/// An error that a handler or a task can return: a [`Failure`], anything that converts into one, or a
/// `Box<dyn Error + Send + Sync>`. The compiler infers `Kind`, which only keeps those apart.
#[diagnostic::on_unimplemented(note = "implement `std::error::Error`, or use `Failure::new`")]
pub trait IntoFailure<Kind> {
    /// Returns a failure with the text of the error and of its sources.
    fn into_failure(self) -> Failure;
}

impl<E: Into<Failure>> IntoFailure<Failure> for E {
    fn into_failure(self) -> Failure {
        self.into()
    }
}

impl IntoFailure<Self> for Box<dyn StdError + Send + Sync> {
    fn into_failure(self) -> Failure {
        Failure::from(&*self)
    }
}

impl fmt::Debug for Failure {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("Failure").field(&self.message).finish()
    }
}

/// The error from a read that a store cannot answer yet, for example because its source has not
/// synced or is disconnected, or because it refused an object that the answer may need. The message
/// names the cause.
///
/// Return it from the handler with `?`. The key then waits until the store can answer, and no
/// failure is counted. You can wrap it in your own error type, as its source or within its message.
/// [`Context::is_unknown`](super::Context::is_unknown) tells it from a real failure. If you pass it to
/// [`Failure::retry_after`] or [`Failure::permanent`], it is a failure like any other.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error("{0}")]
pub struct Unknown(pub(super) Box<str>);

impl Unknown {
    pub(super) fn new(read: Dependency, why: String) -> Self {
        Self(format!("cannot read {read} until its source has caught up: {why}").into())
    }
}

/// The reason why a controller is not ready, or why it stopped by itself.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[non_exhaustive]
pub enum Error {
    /// These stores or partitions have not completed their first list.
    #[error("not synced: {}", .0.iter().map(Behind::to_string).collect::<Vec<_>>().join(", "))]
    NotSynced(Vec<Behind>),
    /// The declared store with this name was closed, so the controller would receive no more
    /// changes from it.
    #[error("the store {0} is closed")]
    StoreClosed(String),
    /// The informer or driver of this store, or of the named partitions of it, has stopped while
    /// the store is still open. The store receives no changes until a new source is attached.
    #[error("the source of {0} has stopped")]
    SourceStopped(String),
    /// The controller has not been started, has been stopped, or has had all of its workers
    /// dropped.
    #[error("the controller is not running")]
    NotRunning,
}
