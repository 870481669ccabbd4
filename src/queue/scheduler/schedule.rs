//! Why work is added for a key, and when that makes it due.

use std::time::Duration;

use crate::queue::options::Debounce;
use crate::time::Time;

/// Why work is added for a key.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Trigger {
    /// Something changed. It is debounced, and shortens a backoff.
    Change,
    /// The work is due after a delay. This shortens a backoff that would end later.
    After(Duration),
    /// Nothing changed, so it never shortens a backoff.
    Resync,
}

impl Trigger {
    /// Returns `true` if this makes a key that has no other work ready at once.
    #[inline]
    pub(super) fn is_immediate(self, debounce: Debounce) -> bool {
        match self {
            Self::Change => debounce.quiet.is_zero(),
            Self::After(delay) => delay.is_zero(),
            Self::Resync => true,
        }
    }
}

/// When a key's work is due.
#[derive(Clone, Copy, Debug)]
pub(super) struct Schedule {
    pub(super) at: Time,
    /// The latest time to which further changes can postpone `at`.
    limit: Time,
    /// The time from which this work justifies retrying a failing key.
    pub(super) retry_at: Time,
    /// Whether the work is waiting for a burst to end. If so, the queue is not idle.
    pub(super) debounced: bool,
}

impl Schedule {
    #[inline]
    pub(super) fn at(at: Time) -> Self {
        Self { at, limit: at, retry_at: at, debounced: false }
    }

    #[inline]
    pub(super) fn new(trigger: Trigger, debounce: Debounce, now: Time) -> Self {
        match trigger {
            Trigger::Change if debounce.quiet.is_zero() => Self::at(now),
            Trigger::Change => Self {
                at: now + debounce.quiet,
                limit: now + debounce.limit,
                retry_at: now,
                debounced: true,
            },
            Trigger::After(delay) => Self::at(now + delay),
            Trigger::Resync => Self { retry_at: Time::NEVER, ..Self::at(now) },
        }
    }

    /// Merges two schedules. The earlier time applies, except that a debounced change postpones the
    /// previous change.
    pub(super) fn merge(self, newer: Self) -> Self {
        let limit = self.limit.min(newer.limit);
        Self {
            at: limit.min(if newer.debounced { newer.at } else { self.at }),
            limit,
            retry_at: self.retry_at.min(newer.retry_at),
            debounced: self.debounced || newer.debounced,
        }
    }
}
