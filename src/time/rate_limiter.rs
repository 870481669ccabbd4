//! The arithmetic of backoff and rate limits.

use std::time::Duration;

use crate::queue::options::{Backoff, Rate};
use crate::time::Time;
use crate::wait::topic::WakePolicy;

impl Backoff {
    /// The wait after this many failures in a row.
    pub(crate) fn delay(self, failures: u32) -> Duration {
        // One nanosecond doubled this often is more than any `Duration`.
        let doublings = failures.saturating_sub(1).min(96);
        (0..doublings).fold(self.first, |delay, _| delay.saturating_mul(2)).min(self.cap)
    }
}

/// A queue's idea of the time, and its token bucket.
pub(crate) struct RateLimiter {
    /// The latest time that the queue was told.
    pub(crate) now: Time,
    rate: Rate,
    /// When the bucket will be full again.
    full_at: Time,
}

impl RateLimiter {
    pub(crate) fn new(rate: Rate) -> Self {
        Self { now: Time::START, rate, full_at: Time::START }
    }

    #[inline]
    pub(crate) fn is_limited(&self) -> bool {
        !self.rate.interval.is_zero()
    }

    /// Threads read the clock before they lock, so times can arrive out of order.
    #[inline]
    pub(crate) fn advance(&mut self, now: Time) {
        self.now = self.now.max(now);
    }

    /// When ready work can be handed out.
    #[inline]
    pub(crate) fn due(&self) -> WakePolicy {
        if !self.is_limited() {
            return WakePolicy::One;
        }
        let slack = self.rate.interval.saturating_mul(self.rate.burst.saturating_sub(1));
        let token_at = self.full_at.earlier_by(slack);
        if token_at <= self.now { WakePolicy::One } else { WakePolicy::At(token_at) }
    }

    #[inline]
    pub(crate) fn take_token(&mut self) -> bool {
        let granted = self.due() == WakePolicy::One;
        if granted && self.is_limited() {
            self.full_at = self.full_at.max(self.now) + self.rate.interval;
        }
        granted
    }
}
