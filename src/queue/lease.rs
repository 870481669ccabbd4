//! Work that is lent, and comes back unless it is marked as done.

use std::fmt;
use std::ops::Deref;
use std::sync::Arc;

use super::scheduler::Retry;
use crate::time::Time;
use crate::util::unwind::describe;

#[derive(Clone, Copy)]
pub(crate) struct LeaseInfo {
    pub(crate) hash: u64,
    pub(crate) attempt: u32,
    pub(crate) since: Time,
}

pub(crate) enum Outcome {
    Done,
    /// The work was not attempted, or was interrupted. It is ready again, and no failure counts.
    GivenBack,
    Failed {
        error: String,
        retry: Retry,
    },
}

/// The queue that a lease goes back to.
pub(crate) trait LeaseOwner<W>: Send + Sync {
    fn end(&self, work: &W, info: LeaseInfo, outcome: Outcome);
}

/// One key's work, lent to one worker. It dereferences to that work: [`Changes`](crate::Changes)
/// from a [`DeltaFifo`](crate::DeltaFifo), or the key from a [`WorkQueue`](crate::WorkQueue).
///
/// No other worker gets the key until the lease ends. Call [`done`](Self::done) on success.
/// A lease that is failed, dropped or unwound puts its work back ahead of
/// what is newer, after a backoff that any new change ends. So delivery is **at least once**, and
/// handlers should be idempotent.
///
/// A failed handler may have done half its work, so an object that was ever lent always gets its
/// `Deleted`, even if no `Added` for it ever succeeded.
///
/// Work cannot be finished twice, or without having been taken:
///
/// ```compile_fail,E0382
/// fn twice(lease: deltafifo::Lease<String>) {
///     lease.done();
///     lease.done();
/// }
/// ```
///
/// ```compile_fail,E0599
/// deltafifo::WorkQueue::<u32>::new().done(7);
/// ```
#[must_use = "a lease that is dropped counts as failed; call `done` on success"]
pub struct Lease<W> {
    work: W,
    info: LeaseInfo,
    /// `None` once it has ended.
    owner: Option<Arc<dyn LeaseOwner<W>>>,
}

impl<W> Lease<W> {
    pub(crate) fn new(work: W, info: LeaseInfo, owner: Arc<dyn LeaseOwner<W>>) -> Self {
        Self { work, info, owner: Some(owner) }
    }

    /// One, plus how many leases of this key have failed in a row.
    #[must_use]
    pub fn attempt(&self) -> u32 {
        self.info.attempt
    }

    /// The work succeeded.
    pub fn done(mut self) {
        self.end(Outcome::Done);
    }

    /// The work failed, and is retried or parked. If it is parked, `error` is listed with it.
    pub fn fail(mut self, error: impl fmt::Display) {
        self.end(Outcome::Failed { error: describe(error), retry: Retry::AFTER_BACKOFF });
    }

    /// [`done`](Self::done) or [`fail`](Self::fail), as `result` says.
    pub fn finish(self, result: Result<(), impl fmt::Display>) {
        match result {
            Ok(()) => self.done(),
            Err(error) => self.fail(error),
        }
    }

    /// Call it together with the scheduler's `set_failures`.
    pub(crate) fn set_attempt(&mut self, attempt: u32) {
        self.info.attempt = attempt;
    }

    pub(crate) fn end(&mut self, outcome: Outcome) {
        if let Some(owner) = self.owner.take() {
            owner.end(&self.work, self.info, outcome);
        }
    }
}

impl<W> Deref for Lease<W> {
    type Target = W;

    fn deref(&self) -> &W {
        &self.work
    }
}

impl<W> Drop for Lease<W> {
    fn drop(&mut self) {
        if self.owner.is_some() {
            let why = if std::thread::panicking() {
                "the worker panicked"
            } else {
                "the lease was dropped"
            };
            self.end(Outcome::Failed { error: why.to_owned(), retry: Retry::AFTER_BACKOFF });
        }
    }
}

impl<W> fmt::Debug for Lease<W> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Lease").field("attempt", &self.attempt()).finish_non_exhaustive()
    }
}
