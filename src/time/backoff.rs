//! Exponential backoff.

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
