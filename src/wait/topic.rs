//! The conditions that can be waited for, and when a state's waiters must be woken.

use crate::error::Closed;
use crate::time::Time;

/// Which of a topic's waiters should check the state again.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum WakePolicy {
    One,
    All,
    /// None now, provided that one waiter will check again by this time.
    At(Time),
}

impl WakePolicy {
    pub(crate) const NEVER: Self = Self::At(Time::NEVER);
}

/// The state of a condition that can be waited for.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Readiness {
    Pending,
    Ready,
    /// The condition can never become true.
    Closed,
}

impl Readiness {
    pub(crate) fn when(ready: bool) -> Self {
        if ready { Self::Ready } else { Self::Pending }
    }

    /// Turns `Pending` into `Closed` if `closed` is `true`.
    pub(crate) fn or_closed_when(self, closed: bool) -> Self {
        if closed && self == Self::Pending { Self::Closed } else { self }
    }

    /// Returns how a wait ends, or `None` if it goes on.
    pub(crate) fn outcome(self) -> Option<Result<(), Closed>> {
        match self {
            Self::Pending => None,
            Self::Ready => Some(Ok(())),
            Self::Closed => Some(Err(Closed)),
        }
    }

    pub(crate) fn wake_policy(self) -> WakePolicy {
        if self == Self::Pending { WakePolicy::NEVER } else { WakePolicy::All }
    }
}

/// A state that threads and tasks can wait on.
pub(crate) trait Waitable {
    type Topic: Copy + Ord + Send;

    fn readiness(&self, topic: Self::Topic) -> Readiness;

    /// Returns which waiters to wake. By default that is all of them, once the topic is not
    /// pending. Override this for a topic that can satisfy only one waiter, such as queued work.
    fn wake_policy(&self, topic: Self::Topic) -> WakePolicy {
        self.readiness(topic).wake_policy()
    }

    /// Whether any topic may have changed since the last call.
    fn take_changed(&mut self) -> bool {
        true
    }

    /// Runs just before a waiter goes to sleep. Returns `true` if the waiter should check once more.
    fn before_sleep(&mut self, _topic: Self::Topic) -> bool {
        false
    }

    /// Returns what has to be dropped with no lock held, at the end of each critical section.
    fn take_displaced(&mut self) -> impl Sized + use<Self> {}
}
