//! What can be waited for, and when a state owes its waiters a wake-up.

use crate::error::Closed;
use crate::time::Time;

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) struct QueueId(pub(crate) u64);

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Topic {
    /// Work to pop or lease, which goes to one waiter.
    Work(QueueId),
    /// A condition, which all of its waiters learn of.
    Signal(Signal),
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Signal {
    StoreSynced,
    QueueSynced(QueueId),
    Idle(QueueId),
    /// The source has served this request for a list and is connected; the queue, if any, is idle.
    CaughtUp {
        request: u64,
        queue: Option<QueueId>,
    },
    /// A list was asked for after this request. The source waits for it.
    ListWanted {
        after: u64,
    },
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum WakePolicy {
    One,
    All,
    /// Nobody, if one of them will look again by this time.
    At(Time),
}

impl WakePolicy {
    pub(crate) const NEVER: Self = Self::At(Time::NEVER);
}

pub(crate) trait Waitable {
    fn work_due(&self, queue: QueueId) -> WakePolicy;

    /// `None` while the signal may yet come.
    fn signal(&self, signal: Signal) -> Option<Result<(), Closed>>;

    fn due(&self, topic: Topic) -> WakePolicy {
        match topic {
            Topic::Work(queue) => self.work_due(queue),
            Topic::Signal(signal) => {
                self.signal(signal).map_or(WakePolicy::NEVER, |_| WakePolicy::All)
            }
        }
    }
}

/// A signal's state, from whether it has come and whether it no longer can.
pub(crate) fn outcome(come: bool, hopeless: bool) -> Option<Result<(), Closed>> {
    if come { Some(Ok(())) } else { hopeless.then_some(Err(Closed)) }
}
