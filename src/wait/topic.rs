//! What can be waited for, and when a state owes its waiters a wake-up.

use crate::time::Time;

/// Which of a topic's waiters should look at the state again.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum WakePolicy {
    One,
    All,
    /// None of them, provided that one will look by this time.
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
    /// It can no longer come about.
    Closed,
}

impl Readiness {
    pub(crate) fn when(ready: bool) -> Self {
        if ready { Self::Ready } else { Self::Pending }
    }

    /// Gives up on a condition that is still pending, if `closed` is true.
    pub(crate) fn or_closed_when(self, closed: bool) -> Self {
        if closed && self == Self::Pending { Self::Closed } else { self }
    }

    pub(crate) fn wake_policy(self) -> WakePolicy {
        if self == Self::Pending { WakePolicy::NEVER } else { WakePolicy::All }
    }
}

/// A state that threads and tasks can wait on.
pub(crate) trait Waitable {
    type Topic: Copy + Ord + Send;

    fn readiness(&self, topic: Self::Topic) -> Readiness;

    /// A condition wakes all of its waiters. A topic that only one can have overrides this.
    fn wake_policy(&self, topic: Self::Topic) -> WakePolicy {
        self.readiness(topic).wake_policy()
    }

    /// Whether any topic may have changed since the last call.
    fn take_changed(&mut self) -> bool {
        true
    }
}
