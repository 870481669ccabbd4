//! A token bucket.

use std::time::Duration;

use super::Time;

#[derive(Clone, Copy, Debug, Default)]
pub(crate) struct Rate {
    pub(crate) interval: Duration,
    pub(crate) burst: u32,
}

/// A queue's token bucket. It also holds the latest time that was passed to the queue.
pub(crate) struct RateLimiter {
    now: Time,
    /// What a token costs, in nanoseconds. Zero means no limit.
    interval: u128,
    capacity: u128,
    /// The accumulated time, in nanoseconds. A `u128` holds any burst of any interval.
    credit: u128,
}

impl RateLimiter {
    pub(crate) fn new(rate: Rate) -> Self {
        let interval = rate.interval.as_nanos();
        let capacity = interval * u128::from(rate.burst.max(1));
        Self { now: Time::START, interval, capacity, credit: capacity }
    }

    #[inline]
    pub(crate) fn now(&self) -> Time {
        self.now
    }

    #[inline]
    pub(crate) fn is_limited(&self) -> bool {
        self.interval != 0
    }

    /// Refills the bucket up to `now`. Threads read the clock before they lock, so `now` may be
    /// earlier than in the previous call.
    #[inline]
    pub(crate) fn advance(&mut self, now: Time) {
        if self.is_limited() {
            self.credit = self.capacity.min(self.credit + (now - self.now).as_nanos());
        }
        self.now = self.now.max(now);
    }

    /// Returns when the next token will be available, or `None` if one is available now.
    #[inline]
    pub(crate) fn next_token(&self) -> Option<Time> {
        let missing = self.interval.checked_sub(self.credit).filter(|&missing| missing > 0)?;
        Some(self.now + Duration::from_nanos(u64::try_from(missing).unwrap_or(u64::MAX)))
    }

    #[inline]
    pub(crate) fn take_token(&mut self) -> bool {
        self.credit.checked_sub(self.interval).map(|left| self.credit = left).is_some()
    }
}
