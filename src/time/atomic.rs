//! A time that threads read and set without a lock.

use std::sync::atomic::{AtomicU64, Ordering::SeqCst};

use super::Time;

pub(crate) struct AtomicTime(AtomicU64);

impl AtomicTime {
    pub(crate) fn new(time: Time) -> Self {
        Self(AtomicU64::new(time.0))
    }

    pub(crate) fn get(&self) -> Time {
        Time(self.0.load(SeqCst))
    }

    /// Returns the previous time.
    pub(crate) fn replace(&self, time: Time) -> Time {
        Time(self.0.swap(time.0, SeqCst))
    }

    /// Moves it to `time` if that is earlier, and then returns `true`.
    pub(crate) fn bring_forward(&self, time: Time) -> bool {
        time.0 < self.0.fetch_min(time.0, SeqCst)
    }
}
