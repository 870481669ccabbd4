//! One run of a handler: what it was given, and when it is cancelled.

use std::any::Any;
use std::sync::{Arc, OnceLock};
use std::task::Waker;

use super::barrier::{Barrier, CatchUpId};
use super::caller::Caller;
use super::edges::KeyId;
use super::gate::ShardTerm;
use super::outcome::Unknown;
use super::report::Reason;
use crate::store::{AnyStore, DoubtCause, StoreId};
use crate::time::clock::Clock;
use crate::time::{AtomicTime, Time};
use crate::util::sync::Mutex;
use crate::wait::topic::{Readiness, Waitable, WakePolicy};
use crate::wait::{Monitor, Poller, WaiterKind};

/// What a run leaves for its key's later runs, until one of them leaves something else. Dropping it runs
/// no user code.
pub(super) type Notes = Arc<dyn Any + Send + Sync>;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum CancelCause {
    TimedOut,
    /// The run was cancelled without failing. Its key runs again when the gate lets it.
    Interrupted,
    Stopped,
}

/// When a run is cancelled, and why.
struct Deadline(Time, CancelCause);

impl Waitable for Deadline {
    type Topic = ();

    fn readiness(&self, (): ()) -> Readiness {
        Readiness::Pending
    }

    fn wake_policy(&self, (): ()) -> WakePolicy {
        WakePolicy::At(self.0)
    }
}

pub(super) struct Run<K> {
    pub(super) id: KeyId,
    pub(super) number: u64,
    pub(super) key: K,
    pub(super) reason: Reason,
    pub(super) attempt: u32,
    pub(super) began: Time,
    /// It is `None` if the controller takes part in no election.
    pub(super) term: Option<Arc<ShardTerm>>,
    pub(super) barrier: Barrier,
    /// The catch-ups that this key's reads wait for besides.
    pub(super) catch_ups: Vec<(StoreId, CatchUpId)>,
    pub(super) cancellation: Cancellation,
    /// The reads that a store could not answer.
    pub(super) unknown: Mutex<Vec<(Unknown, DoubtCause)>>,
    #[cfg_attr(not(feature = "kube"), expect(dead_code))]
    pub(super) last_notes: Option<Notes>,
    pub(super) notes: OnceLock<Notes>,
}

pub(super) struct Cancellation {
    deadline: Monitor<Deadline, ()>,
    /// A copy of the deadline's time, which spares most runs the lock.
    at: AtomicTime,
}

impl Cancellation {
    pub(super) fn after_timeout(at: Time) -> Self {
        Self {
            deadline: Monitor::new(Deadline(at, CancelCause::TimedOut)),
            at: AtomicTime::new(at),
        }
    }
}

impl<K> Run<K> {
    /// Returns `true` if this thread is inside the run's handler, or its `on_failure`.
    pub(super) fn is_calling(&self) -> bool {
        Caller::current().is_some_and(|caller| caller.address() == std::ptr::from_ref(self).addr())
    }

    /// Returns the catch-up that `store` must have finished before this run reads it.
    pub(super) fn catch_up_of(&self, store: &dyn AnyStore) -> CatchUpId {
        let own = self.catch_ups.iter().filter(|(id, _)| *id == store.id());
        own.map(|&(_, catch_up)| catch_up).fold(self.barrier.catch_up_of(store), u64::max)
    }

    /// Cancels the run at `time`, unless it already has an earlier deadline.
    pub(super) fn cancel_at(&self, time: Time, cause: CancelCause) {
        self.cancellation.deadline.write(|deadline| {
            if self.cancellation.at.bring_forward(time) {
                *deadline = Deadline(time, cause);
            }
        });
    }

    pub(super) fn deadline(&self) -> Time {
        self.cancellation.at.get()
    }

    pub(super) fn cancel_cause(&self, clock: &Clock) -> Option<CancelCause> {
        let cause = || self.cancellation.deadline.read(|deadline| deadline.1);
        let own = clock.has_reached(self.deadline()).then(cause);
        own.or_else(|| self.has_lost_shard(clock).then_some(CancelCause::Interrupted))
    }

    pub(super) fn has_lost_shard(&self, clock: &Clock) -> bool {
        self.term.as_ref().is_some_and(|term| clock.has_reached(term.deadline()))
    }

    pub(super) fn cancelled(&self, clock: &Clock, kind: WaiterKind) -> impl Poller<CancelCause> {
        let cause =
            |&mut Deadline(time, cause): &mut Deadline| clock.has_reached(time).then_some(cause);
        let mut cancelled = self.cancellation.deadline.poller((), kind, cause);
        move |waker: Option<&Waker>| cancelled(waker)
    }

    /// Returns the unanswered read of this run that an error message reports. A handler can fail
    /// for another reason after such a read, and `?` keeps nothing of an error but its message.
    pub(super) fn unknown_in(&self, message: &str) -> Option<(Unknown, DoubtCause)> {
        let unknown = self.unknown.lock();
        unknown.iter().find(|(unknown, _)| message.contains(&unknown.to_string())).cloned()
    }
}
