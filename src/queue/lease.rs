//! A lease on a key's work. The work returns to the queue unless it is marked as done.

use std::fmt;
use std::ops::Deref;
use std::sync::Arc;

use crate::time::Time;
use crate::util::unwind::describe;

#[derive(Clone, Copy)]
pub(crate) struct LeaseInfo {
    pub(crate) hash: u64,
    pub(crate) attempt: u32,
    #[cfg_attr(not(feature = "metrics"), expect(dead_code))]
    pub(crate) since: Time,
}

/// The queue that is told when a lease ends.
pub(crate) trait LeaseOwner<W>: Send + Sync {
    fn end(&self, work: &W, info: LeaseInfo, outcome: Result<(), String>);
}

/// One worker's exclusive claim on a key's work. It dereferences to that work:
/// [`Changes`](crate::Changes) from a [`DeltaFifo`](crate::DeltaFifo), or the key from a
/// [`WorkQueue`](crate::WorkQueue).
///
/// No other worker gets the key until the lease ends. Call [`done`](Self::done) on success. Calling
/// [`fail`](Self::fail), dropping the lease or panicking counts as a failure: the work returns to
/// the queue, ahead of the key's newer deltas, and is retried after a backoff. By default, a new
/// change to the key ends that backoff. Delivery is therefore **at least once**, and handlers
/// should be idempotent.
///
/// A failed handler may have done part of its work. So once an object has been leased, its
/// `Deleted` is always delivered, even if its `Added` was never handled successfully.
///
/// Finishing work twice, or without a lease, does not compile:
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
    /// `None` once the lease has ended.
    owner: Option<Arc<dyn LeaseOwner<W>>>,
}

impl<W> Lease<W> {
    pub(crate) fn new(work: W, info: LeaseInfo, owner: Arc<dyn LeaseOwner<W>>) -> Self {
        Self { work, info, owner: Some(owner) }
    }

    /// Returns the number of this attempt: one more than the key's consecutive failures.
    #[must_use]
    pub fn attempt(&self) -> u32 {
        self.info.attempt
    }

    /// Ends the lease as a success.
    pub fn done(mut self) {
        self.end(Ok(()));
    }

    /// Ends the lease as a failure. The work is retried or parked, and parked work records `error`.
    pub fn fail(mut self, error: impl fmt::Display) {
        self.end(Err(describe(error)));
    }

    /// Calls [`done`](Self::done) if `result` is `Ok`, and [`fail`](Self::fail) otherwise.
    pub fn finish(mut self, result: Result<(), impl fmt::Display>) {
        self.end(result.map_err(describe));
    }

    fn end(&mut self, outcome: Result<(), String>) {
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
            let is_panic = std::thread::panicking();
            self.end(Err(
                if is_panic { "the worker panicked" } else { "the lease was dropped" }.into()
            ));
        }
    }
}

impl<W> fmt::Debug for Lease<W> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Lease").field("attempt", &self.attempt()).finish_non_exhaustive()
    }
}
