//! Exponential backoff.

use std::time::Duration;

/// A delay that doubles with each failure in a row.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Backoff {
    pub(crate) first: Duration,
    pub(crate) cap: Duration,
}

impl Backoff {
    /// The wait after this many failures in a row.
    pub(crate) fn delay(self, failures: u32) -> Duration {
        // One nanosecond doubled this often is more than any `Duration`.
        let doublings = failures.saturating_sub(1).min(96);
        (0..doublings).fold(self.first, |delay, _| delay.saturating_mul(2)).min(self.cap)
    }
}
