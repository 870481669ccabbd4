//! Exponential backoff, and jitter for its delays.

use std::time::Duration;

/// A delay that doubles with each failure in a row.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Backoff {
    pub(crate) first: Duration,
    pub(crate) cap: Duration,
}

impl Backoff {
    /// Returns the delay after this many consecutive failures.
    pub(crate) fn delay(self, failures: u32) -> Duration {
        // Even one nanosecond exceeds `Duration::MAX` after 96 doublings.
        let doublings = failures.saturating_sub(1).min(96);
        (0..doublings).fold(self.first, |delay, _| delay.saturating_mul(2)).min(self.cap)
    }
}

/// Shortens delays at random, so that keys that failed together are not retried together.
pub(crate) struct Jitter {
    /// The largest part of a delay that is taken off, from zero to one.
    fraction: f64,
    rng: fastrand::Rng,
}

impl Jitter {
    pub(crate) fn new(fraction: f64, rng: fastrand::Rng) -> Self {
        Self { fraction, rng }
    }

    pub(crate) fn shorten(&mut self, delay: Duration) -> Duration {
        let cut = Duration::try_from_secs_f64(delay.as_secs_f64() * self.fraction * self.rng.f64());
        delay.saturating_sub(cut.unwrap_or_default())
    }
}
