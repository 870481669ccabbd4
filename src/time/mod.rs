//! A point in time as a plain value, so that the state machines never have to read a clock.

#[cfg(feature = "controller")]
mod atomic;
pub(crate) mod backoff;
pub(crate) mod clock;
#[cfg(feature = "testing")]
pub(crate) mod manual;
pub(crate) mod rate_limiter;

use std::ops::{Add, Sub};
use std::time::Duration;

#[cfg(feature = "controller")]
pub(crate) use atomic::AtomicTime;

/// Nanoseconds since the clock started. Arithmetic saturates, so a huge delay means never.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) struct Time(u64);

impl Time {
    pub(crate) const START: Self = Self(0);
    pub(crate) const NEVER: Self = Self(u64::MAX);
    /// The latest time that a clock can show.
    #[cfg(feature = "controller")]
    pub(crate) const LATEST: Self = Self(u64::MAX - 1);
}

#[inline]
fn nanos(span: Duration) -> u64 {
    u64::try_from(span.as_nanos()).unwrap_or(u64::MAX)
}

impl Add<Duration> for Time {
    type Output = Self;

    #[inline]
    fn add(self, span: Duration) -> Self {
        Self(self.0.saturating_add(nanos(span)))
    }
}

impl Sub for Time {
    type Output = Duration;

    #[inline]
    fn sub(self, earlier: Self) -> Duration {
        Duration::from_nanos(self.0.saturating_sub(earlier.0))
    }
}
