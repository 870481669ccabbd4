//! The inputs that both kinds of queue take, from spaces so small that operations collide.

use std::fmt;
use std::panic::{AssertUnwindSafe, catch_unwind, resume_unwind};
use std::time::Duration;

use arbitrary::{Arbitrary, Unstructured};
use deltafifo::{Lease, QueueOptions};

use crate::reference::line::Policy;
use crate::reference::{Key, Millis};

pub const KEYS: u8 = 4;

/// A number below `N`.
#[derive(Clone, Copy)]
pub struct Below<const N: u8>(pub u8);

pub type SmallKey = Below<KEYS>;

impl<const N: u8> Below<N> {
    pub fn key(self) -> Key {
        self.0.into()
    }

    pub fn millis(self) -> Millis {
        self.0.into()
    }

    /// Zero stands for none.
    pub fn optional(self) -> Option<u8> {
        (self.0 > 0).then_some(self.0)
    }

    /// A position among `len` things, if there are any.
    pub fn among(self, len: usize) -> Option<usize> {
        usize::from(self.0).checked_rem(len)
    }
}

impl<const N: u8> Arbitrary<'_> for Below<N> {
    fn arbitrary(input: &mut Unstructured<'_>) -> arbitrary::Result<Self> {
        Ok(Self(u8::arbitrary(input)? % N))
    }
}

impl<const N: u8> fmt::Debug for Below<N> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.0.fmt(f)
    }
}

#[derive(Arbitrary, Clone, Copy, Debug)]
pub struct Options {
    pub first_backoff: Below<4>,
    pub backoff_cap: Below<16>,
    pub max_attempts: Option<Below<4>>,
    /// The interval and the burst.
    pub rate: Option<(Below<4>, Below<4>)>,
    pub backoff_floor: Option<Below<8>>,
    /// The quiet time and the limit.
    pub debounce: Option<(Below<4>, Below<8>)>,
    pub aging: Option<Below<6>>,
    pub skip_existing: bool,
}

impl Options {
    pub fn policy(self) -> Policy {
        let (interval, burst) = self.rate.unwrap_or((Below(0), Below(0)));
        let (quiet, limit) = self.debounce.unwrap_or((Below(0), Below(0)));
        Policy {
            first_backoff: self.first_backoff.millis(),
            backoff_cap: self.backoff_cap.millis(),
            max_attempts: self.max_attempts.map(|max| max.0.into()),
            interval: interval.millis(),
            burst: burst.0.into(),
            backoff_floor: self.backoff_floor.map_or(0, Below::millis),
            quiet: quiet.millis(),
            debounce_limit: limit.millis(),
            aging: self.aging.map(Below::millis),
        }
    }

    pub fn library(self) -> QueueOptions {
        let (policy, span) = (self.policy(), Duration::from_millis);
        let mut options =
            QueueOptions::new().backoff(span(policy.first_backoff), span(policy.backoff_cap));
        if let Some(max) = policy.max_attempts {
            options = options.max_attempts(max);
        }
        if self.rate.is_some() {
            options = options.rate_limit(span(policy.interval), policy.burst);
        }
        if self.backoff_floor.is_some() {
            options = options.backoff_floor(span(policy.backoff_floor));
        }
        if self.debounce.is_some() {
            options = options.debounce(span(policy.quiet), span(policy.debounce_limit));
        }
        if let Some(age) = policy.aging {
            options = options.priority_aging(span(age));
        }
        if self.skip_existing { options.skip_existing() } else { options }
    }
}

/// How a lease ends.
#[derive(Arbitrary, Clone, Copy, Debug, PartialEq, Eq)]
pub enum Outcome {
    Done,
    Fail,
    Drop,
    Unwind,
}

impl Outcome {
    /// Ends the lease, and returns the error that it would be parked with.
    pub fn end<W>(self, lease: Lease<W>) -> Option<String> {
        match self {
            Self::Done => {
                lease.done();
                None
            }
            Self::Fail => {
                let error = format!("attempt {} failed", lease.attempt());
                lease.fail(&error);
                Some(error)
            }
            Self::Drop => {
                drop(lease);
                Some("the lease was dropped".to_owned())
            }
            Self::Unwind => catch_unwind(AssertUnwindSafe(|| {
                let _held = lease;
                resume_unwind(Box::new(()))
            }))
            .unwrap_or_else(|_| Some("the worker panicked".to_owned())),
        }
    }
}
