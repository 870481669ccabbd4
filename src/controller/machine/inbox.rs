//! The triggers that writers have left for the machine.
//!
//! A writer only appends. The machine takes all that has gathered before an event, though a busy worker
//! lets it gather for a moment. So a worker rather than the writer does the work for each key.

use super::record::Home;
use crate::controller::report::Reason;
use crate::time::Time;
use crate::util::hash::Hashed;
use crate::wait::topic::{Readiness, Waitable, WakePolicy};

pub(crate) struct Arrival<K> {
    pub(crate) key: Hashed<K>,
    pub(crate) home: Home,
    pub(crate) reason: Reason,
    pub(crate) time: Time,
    /// Whether the primary store has an object under the key.
    pub(crate) is_stored: bool,
}

pub(crate) struct Inbox<K> {
    pub(crate) arrivals: Vec<Arrival<K>>,
    /// Whether a key that arrives may be able to run. If not, a worker comes only for a batch.
    pub(crate) is_awaited: bool,
}

impl<K> Inbox<K> {
    /// With this many arrivals no worker is free, so the writer takes them in.
    pub(crate) const LIMIT: usize = 2048;
    const BATCH: usize = 512;

    pub(crate) fn new() -> Self {
        Self { arrivals: Vec::new(), is_awaited: true }
    }

    pub(crate) fn is_due(&self) -> bool {
        self.arrivals.len() >= if self.is_awaited { 1 } else { Self::BATCH }
    }
}

impl<K> Waitable for Inbox<K> {
    type Topic = ();

    fn readiness(&self, (): ()) -> Readiness {
        Readiness::when(self.is_due())
    }

    fn wake_policy(&self, (): ()) -> WakePolicy {
        if self.is_due() { WakePolicy::One } else { WakePolicy::NEVER }
    }
}
