//! The user's handle to a manual clock.

use std::sync::Arc;
use std::task::Waker;
use std::time::Duration;

use crate::error::TimedOut;
use crate::queue::options::QueueOptions;
use crate::store::StoreBuilder;
use crate::time::Time;
use crate::time::clock::Clock;
use crate::time::manual::Manual;
use crate::wait::{Progress, block};

/// A clock that moves only when you call [`advance`](Self::advance). Clones share the same time.
///
/// Give it to a store or a work queue, and it controls all of their time-outs, backoffs, delays and
/// rate limits, for both threads and tasks.
///
/// ```
/// use std::time::Duration;
/// use deltafifo::testing::ManualClock;
/// use deltafifo::{QueueOptions, WorkQueue};
///
/// let clock = ManualClock::new();
/// let work = WorkQueue::with_options(QueueOptions::new().clock(&clock));
/// work.add_after("report", Duration::from_secs(3600))?;
/// assert!(work.try_lease().is_err());
///
/// clock.advance(Duration::from_secs(3600));
/// work.try_lease()?.done();
/// # Ok::<(), Box<dyn std::error::Error>>(())
/// ```
#[derive(Clone, Debug)]
pub struct ManualClock(Arc<Manual>);

impl ManualClock {
    /// Creates a clock on which no time has passed.
    #[must_use]
    pub fn new() -> Self {
        Self(Arc::new(Manual::new()))
    }

    /// Returns how far the clock has been advanced in total.
    #[must_use]
    pub fn elapsed(&self) -> Duration {
        self.0.now() - Time::START
    }

    /// Moves the clock forward, and wakes each thread and task whose deadline has now passed.
    pub fn advance(&self, span: Duration) {
        self.0.advance(span);
    }

    /// Blocks until a thread or task is waiting for a deadline on this clock, and returns the time
    /// until the nearest deadline. Call it before `advance`, so that advancing cannot race with the
    /// waiter reading the time.
    ///
    /// # Errors
    ///
    /// Returns an error if nothing waits on the clock within `timeout` of real time.
    pub fn wait_for_sleeper(&self, timeout: Duration) -> Result<Duration, TimedOut> {
        block(&Clock::Real, timeout, |waker: Option<&Waker>| {
            self.0.next_alarm(waker.cloned()).map_or(Progress::Until(Time::NEVER), Progress::Done)
        })
    }

    pub(super) fn simulated(seed: u64) -> Self {
        Self(Arc::new(Manual::simulated(seed)))
    }

    /// Makes this the clock of all that this thread creates, until the result is dropped.
    #[cfg(feature = "kube-testing")]
    pub(super) fn make_current(&self) -> impl Sized + use<> {
        self.clock().make_current()
    }

    pub(super) fn now(&self) -> Time {
        self.0.now()
    }

    /// Returns the time at which the next alarm is due.
    pub(super) fn next_deadline(&self) -> Time {
        self.0.next_alarm(None).map_or(Time::NEVER, |left| self.now() + left)
    }

    fn clock(&self) -> Clock {
        Clock::Manual(Arc::clone(&self.0))
    }
}

impl Default for ManualClock {
    fn default() -> Self {
        Self::new()
    }
}

impl<K, T> StoreBuilder<K, T> {
    /// Runs the store, its queues and its source on a manual clock.
    pub fn clock(mut self, clock: &ManualClock) -> Self {
        self.clock = clock.clock();
        self
    }
}

impl QueueOptions {
    /// Runs a [`WorkQueue`](crate::WorkQueue) on a manual clock. A store's queues always run on
    /// [the store's](StoreBuilder::clock).
    pub fn clock(mut self, clock: &ManualClock) -> Self {
        self.clock = clock.clock();
        self
    }
}
