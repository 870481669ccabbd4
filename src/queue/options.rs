//! What can be chosen about a queue: its mode, retries and rate, and a key's priority.

use std::time::Duration;

use crate::time::backoff::Backoff;
use crate::time::clock::Clock;
use crate::time::rate_limiter::Rate;

/// How a queue that hands out whole keys treats several changes to one key.
///
/// Keys come in the order of their first pending change. For the order of writes across keys, see
/// [`Ordered`].
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum Mode {
    /// Every pending delta of the key. Memory grows with the events that are not consumed.
    History,
    /// `History` while the whole queue holds no more than this many deltas. Past that, a write
    /// coalesces its key, and [`Stats::coalesced`](crate::Stats::coalesced) counts it.
    BoundedHistory(usize),
    /// The net change between what the consumer was last given and now. Memory is bounded by keys.
    ///
    /// An object that comes and goes before it is handed out leaves no trace, so a warm start needs
    /// [`QueueOptions::skip_existing`].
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

/// Which keys of a [`WorkQueue`](crate::WorkQueue) go first. Within a priority, the oldest does.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
#[non_exhaustive]
pub enum Priority {
    /// Only when nothing else is ready, as suits a periodic check.
    Low,
    /// What [`add`](crate::WorkQueue::add) uses.
    #[default]
    Normal,
    /// Before all others.
    High,
}

/// How long a changed key waits for further changes, and how long it waits at most.
#[derive(Clone, Copy, Debug, Default)]
pub(crate) struct Debounce {
    pub(crate) quiet: Duration,
    pub(crate) limit: Duration,
}

/// The part of the options that the scheduler works by.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Policy {
    pub(crate) backoff: Backoff,
    pub(crate) max_attempts: Option<u32>,
    pub(crate) rate: Rate,
    pub(crate) backoff_floor: Duration,
    pub(crate) debounce: Debounce,
    pub(crate) aging: Option<Duration>,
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
    /// For a work queue. A store's queues follow the store's clock.
    pub(crate) clock: Clock,
}

impl QueueOptions {
    /// No name, no rate limit, and retries without end after 5 ms, doubling up to 1,000 s.
    pub fn new() -> Self {
        let backoff = Backoff { first: Duration::from_millis(5), cap: Duration::from_secs(1000) };
        let policy = Policy {
            backoff,
            max_attempts: None,
            rate: Rate::default(),
            backoff_floor: Duration::ZERO,
            debounce: Debounce::default(),
            aging: None,
        };
        Self { name: None, policy, skip_existing: false, clock: Clock::Real }
    }

    /// Names the queue in logs. With the `metrics` feature, a named queue publishes its metrics;
    /// give each its own name.
    pub fn name(mut self, name: impl Into<String>) -> Self {
        self.name = Some(name.into());
        self
    }

    /// A key waits `first` after a failed lease, and twice as long after each further one, up to
    /// `cap`. Success starts it over.
    pub fn backoff(mut self, first: Duration, cap: Duration) -> Self {
        self.policy.backoff = Backoff { first, cap };
        self
    }

    /// A change shortens a failing key's backoff to no less than `floor` after the failure. The
    /// default is zero, so that a change ends the backoff.
    ///
    /// Set it if a handler that fails also changes what it watches, such as a status. Otherwise
    /// each failure ends its own backoff.
    pub fn backoff_floor(mut self, floor: Duration) -> Self {
        self.policy.backoff_floor = floor;
        self
    }

    /// A changed key waits until it has not changed for `quiet`, so that a burst is handed out
    /// once. A key that keeps changing is still handed out `limit` after its first change.
    ///
    /// It has no effect on an [`Ordered`] queue, a resync, a delayed add or a key that is failing.
    pub fn debounce(mut self, quiet: Duration, limit: Duration) -> Self {
        self.policy.debounce = Debounce { quiet: quiet.min(limit), limit };
        self
    }

    /// Once a key has been ready for `age`, it takes turns with the keys of a higher [`Priority`],
    /// so that it cannot starve. By default it waits until none of those is ready.
    pub fn priority_aging(mut self, age: Duration) -> Self {
        self.policy.aging = Some(age);
        self
    }

    /// Parks a key once this many leases in a row have failed. Zero counts as one.
    ///
    /// A change that arrived during the last attempt earns one more. An add whose delay has not
    /// ended does not, and is dropped when the key is parked.
    ///
    /// A history of several deltas first gets one more attempt as its net change, since the state
    /// that failed may have been corrected since.
    pub fn max_attempts(mut self, attempts: u32) -> Self {
        self.policy.max_attempts = Some(attempts);
        self
    }

    /// Hands out one piece of work each `interval`, and up to `burst` at once after a pause. A
    /// burst of zero counts as one.
    ///
    /// Work stays in the queue until its turn, so a worker gets the newest state and never holds
    /// an ageing one.
    pub fn rate_limit(mut self, interval: Duration, burst: u32) -> Self {
        self.policy.rate = Rate { interval, burst };
        self
    }

    /// The consumer already has what the store holds, so the queue starts empty and brings only
    /// what changes from there. It means nothing to a work queue.
    ///
    /// This is the **warm start**: load what you programmed before a restart, subscribe, and let
    /// the first list say what differs. Without it the loaded objects are queued as `Added`, and
    /// in a coalescing queue a stale one would cancel out against its own tombstone.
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
