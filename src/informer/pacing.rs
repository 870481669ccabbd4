//! The delays between calls, with jitter so that replicas do not all call at the same time.

use std::time::Duration;

use crate::time::Time;
use crate::time::backoff::Backoff;

/// How long a source must run without a failure before the backoff resets. client-go's reflector
/// uses the same duration.
pub(super) const RECOVERY: Duration = Duration::from_secs(120);

pub(super) struct Pacing {
    backoff: Backoff,
    /// Failures since the source was last healthy for [`RECOVERY`].
    setbacks: u32,
    /// When the first watch after the last failure opened.
    healthy_since: Option<Time>,
    rng: fastrand::Rng,
}

impl Pacing {
    pub(super) fn new(backoff: Backoff, seed: Option<u64>) -> Self {
        let rng = seed.map_or_else(fastrand::Rng::new, fastrand::Rng::with_seed);
        Self { backoff, setbacks: 0, healthy_since: None, rng }
    }

    pub(super) fn watch_opened(&mut self, now: Time) {
        self.healthy_since.get_or_insert(now);
    }

    /// Counts a failure, and returns the delay before the next call.
    pub(super) fn after_failure(&mut self, now: Time) -> Duration {
        if self.healthy_since.take().is_some_and(|since| now - since >= RECOVERY) {
            self.setbacks = 0;
        }
        self.setbacks = self.setbacks.saturating_add(1);
        self.delay(self.setbacks)
    }

    /// Returns the delay that follows this many failures in a row, without counting a failure.
    pub(super) fn delay(&mut self, failures: u32) -> Duration {
        self.shorten(self.backoff.delay(failures), 2)
    }

    /// Returns the delay between two polls, which is at least that after any failure.
    pub(super) fn poll_interval(&mut self) -> Duration {
        self.shorten(self.backoff.cap.saturating_add(self.backoff.cap / 4), 5)
    }

    /// Shortens `span` by a random amount of less than `span / divisor`.
    pub(super) fn shorten(&mut self, span: Duration, divisor: u32) -> Duration {
        const STEPS: u32 = 4096;
        span - span / (divisor * STEPS) * self.rng.u32(..STEPS)
    }
}
