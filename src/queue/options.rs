//! The options of a queue (its mode, retries and rate limit), and the priority of a key.

use std::time::Duration;

use crate::time::backoff::Backoff;
use crate::time::clock::Clock;
use crate::time::rate_limiter::Rate;

/// How a queue that delivers a key's deltas together treats several changes to that key.
///
/// Keys are delivered in the order of their first pending change. To receive the changes of all
/// keys in the order in which they were written, use [`Ordered`].
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum Mode {
    /// Keeps every pending delta of each key. Memory grows with the number of unconsumed events.
    History,
    /// Acts like `History` while the whole queue holds at most this many deltas. Above that limit,
    /// each write coalesces the deltas of its key, which
    /// [`Stats::coalesced`](crate::Stats::coalesced) counts.
    BoundedHistory(usize),
    /// Keeps only the net change between the state that the consumer last received and the current
    /// state. Memory is bounded by the number of keys.
    ///
    /// An object that is added and deleted before it is delivered produces no delta at all, so a
    /// warm start needs [`QueueOptions::skip_existing`].
    Coalesce,
}

/// The mode that hands out one delta at a time, in the order of writes across all keys.
///
/// A retry would break that order, so such a queue has no leases:
///
/// ```compile_fail,E0599
/// let store = deltafifo::Store::keyed_by(|n: &u32| *n).build();
/// store.subscribe(deltafifo::Ordered).lease();
/// ```
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Ordered;

/// Decides which keys of a [`WorkQueue`](crate::WorkQueue) are handed out first. Among keys of the
/// same priority, the oldest goes first, unless the queue has [`Fairness`](crate::Fairness).
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
#[non_exhaustive]
pub enum Priority {
    /// Handed out only when no other key is ready, which suits a periodic check.
    Low,
    /// The priority that [`add`](crate::WorkQueue::add) uses.
    #[default]
    Normal,
    /// Handed out before all other keys.
    High,
}

/// How long a changed key waits for further changes, and how long it waits at most.
#[derive(Clone, Copy, Debug, Default)]
pub(crate) struct Debounce {
    pub(crate) quiet: Duration,
    pub(crate) limit: Duration,
}

/// The options that the scheduler uses.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Policy {
    pub(crate) backoff: Backoff,
    pub(crate) jitter: f64,
    pub(crate) max_attempts: Option<u32>,
    pub(crate) rate: Rate,
    pub(crate) backoff_floor: Duration,
    pub(crate) debounce: Debounce,
    pub(crate) aging: Option<Duration>,
    /// `None` for a queue without fairness.
    pub(crate) workers_per_tenant: Option<usize>,
}

/// Options for a [`DeltaFifo`](crate::DeltaFifo) or a [`WorkQueue`](crate::WorkQueue).
///
/// ```
/// use std::time::Duration;
/// use deltafifo::{QueueOptions, WorkQueue};
///
/// let options = QueueOptions::new()
///     .name("routes")
///     .backoff(Duration::from_millis(100), Duration::from_secs(60))
///     .max_attempts(10)
///     .rate_limit(Duration::from_millis(20), 100);
/// let routes: WorkQueue<String> = WorkQueue::with_options(options);
/// ```
#[derive(Clone, Debug)]
#[must_use]
pub struct QueueOptions {
    pub(crate) name: Option<String>,
    pub(crate) policy: Policy,
    pub(crate) skip_existing: bool,
    pub(crate) batch_pause: Duration,
    /// Used only by a work queue. A store's queues use the store's clock.
    pub(crate) clock: Clock,
}

impl QueueOptions {
    /// Returns the default options: no name, no rate limit, and unlimited retries with a backoff
    /// that starts at 5 ms and doubles up to 1,000 s, with no jitter.
    pub fn new() -> Self {
        let backoff = Backoff { first: Duration::from_millis(5), cap: Duration::from_secs(1000) };
        let policy = Policy {
            backoff,
            jitter: 0.0,
            max_attempts: None,
            rate: Rate::default(),
            backoff_floor: Duration::ZERO,
            debounce: Debounce::default(),
            aging: None,
            workers_per_tenant: None,
        };
        let (batch_pause, clock) = (Duration::ZERO, Clock::current());
        Self { name: None, policy, skip_existing: false, batch_pause, clock }
    }

    /// Sets the queue's name in logs. With the `metrics` feature, a named queue also publishes
    /// metrics, so give each queue a different name.
    pub fn name(mut self, name: impl Into<String>) -> Self {
        self.name = Some(name.into());
        self
    }

    /// Sets the retry backoff. A key waits for `first` after a failed lease, and twice as long
    /// after each further failure, up to `cap`. A success resets the delay.
    pub fn backoff(mut self, first: Duration, cap: Duration) -> Self {
        self.policy.backoff = Backoff { first, cap };
        self
    }

    /// Shortens each [backoff](Self::backoff) by a random part of up to `fraction` of it, so that
    /// keys that fail together are not retried together. With 0.2, a backoff of 10 s lasts between
    /// 8 s and 10 s. Delays that you ask for yourself stay exact.
    ///
    /// Zero turns jitter off. That is the default for a queue, while a
    /// [controller](crate::controller::Controller::queue) starts with 0.2. A fraction above one
    /// counts as one, and one that is negative or NaN counts as zero. On a manual clock, the delays
    /// are the same in each run of a test.
    pub fn jitter(mut self, fraction: f64) -> Self {
        self.policy.jitter = if fraction > 0.0 { fraction.min(1.0) } else { 0.0 };
        self
    }

    /// Sets the minimum time between a key's failure and a retry that is caused by a change. The
    /// default is zero, so a change ends the backoff at once.
    ///
    /// Set this if a failing handler also changes an object that it watches, for example by writing
    /// a status. Otherwise that write ends the backoff after every failure.
    pub fn backoff_floor(mut self, floor: Duration) -> Self {
        self.policy.backoff_floor = floor;
        self
    }

    /// Holds a changed key back until it has not changed for `quiet`, so that a burst of changes is
    /// handed out once. A key that keeps changing is still handed out `limit` after its first
    /// change.
    ///
    /// It has no effect on an [`Ordered`] queue, a resync, a delayed add or a key that is failing.
    pub fn debounce(mut self, quiet: Duration, limit: Duration) -> Self {
        self.policy.debounce = Debounce { quiet: quiet.min(limit), limit };
        self
    }

    /// Lets a key that has been ready for `age` take turns with keys of a higher [`Priority`], so
    /// that it cannot starve. By default, a key waits until no key of a higher priority is ready.
    pub fn priority_aging(mut self, age: Duration) -> Self {
        self.policy.aging = Some(age);
        self
    }

    /// Parks a key once this many of its leases in a row have failed. A parked key is not retried
    /// until new work arrives for it or you call `retry_parked`. Zero is treated as one.
    ///
    /// If a change arrived during the last attempt, the key gets one more attempt. An add whose
    /// delay has not yet passed gives no extra attempt, and is dropped when the key is parked.
    ///
    /// Before a key with several deltas is parked, they are coalesced and attempted once more,
    /// because a later delta may have corrected the state that failed.
    pub fn max_attempts(mut self, attempts: u32) -> Self {
        self.policy.max_attempts = Some(attempts);
        self
    }

    /// Limits the queue to handing out one item per `interval`, with bursts of up to `burst` items
    /// after a pause. A burst of zero is treated as one.
    ///
    /// Work waits in the queue, and not in a worker, until the limit allows it. A worker therefore
    /// receives the newest state, and never holds one that grows stale while it waits.
    pub fn rate_limit(mut self, interval: Duration, burst: u32) -> Self {
        self.policy.rate = Rate { interval, burst };
        self
    }

    /// Makes [`pop_batch`](crate::DeltaFifo::pop_batch) pause for this long when no key is ready,
    /// before it starts to wait for one. By default there is no pause.
    ///
    /// Writers do not wake a consumer that pauses. Under load, a pause of about 100 µs therefore
    /// spares them most system calls, and makes the batches larger. In return, a change can reach
    /// the consumer up to `pause` later. Closing the queue ends the pause.
    pub fn batch_pause(mut self, pause: Duration) -> Self {
        self.batch_pause = pause;
        self
    }

    /// Starts the queue empty, so that it delivers only later changes. Use this when the consumer
    /// already has the store's current contents. It has no effect on a work queue.
    ///
    /// This allows a **warm start**: fill the store with the state that you applied before a
    /// restart, subscribe, and let the first list produce the differences. Without this option, the
    /// loaded objects are queued as `Added`. In a coalescing queue, the `Added` of a stale object
    /// would then cancel out against its tombstone, and the consumer would miss the deletion.
    ///
    /// ```
    /// use deltafifo::{Mode, QueueOptions, Store};
    ///
    /// let rows = Store::keyed_by(|row: &&str| *row).version(|_| 1).build();
    /// rows.update("kept")?;
    /// rows.update("stale")?;
    /// let fifo = rows.subscribe_with(Mode::Coalesce, QueueOptions::new().skip_existing());
    ///
    /// assert!(rows.replace(["kept"])?.refused.is_empty());
    /// let changes = fifo.try_pop()?;
    /// assert_eq!((*changes.key(), changes.current()), ("stale", None));
    /// assert!(fifo.try_pop().is_err());
    /// # Ok::<(), Box<dyn std::error::Error>>(())
    /// ```
    pub fn skip_existing(mut self) -> Self {
        self.skip_existing = true;
        self
    }
}

impl Default for QueueOptions {
    fn default() -> Self {
        Self::new()
    }
}
