//! What is known about one run: its deadline, its unanswered reads, and its writes.

use std::cell::Cell;
use std::task::Waker;

use futures_util::future::BoxFuture;

use crate::controller::outcome::Unknown;
use crate::controller::report::Reason;
use crate::controller::shards::gates::Right;
use crate::controller::tracking::keys::CatchUps;
use crate::store::{DoubtCause, StoreId};
use crate::time::Time;
use crate::time::clock::Clock;
use crate::util::sync::{Mutex, thread_local};
use crate::util::unwind::{Panic, catch};
use crate::wait::topic::{Readiness, Waitable, WakePolicy};
use crate::wait::{Monitor, Poller, WaiterKind};

thread_local! {
    /// The address of the run whose handler or `on_failure` this thread is calling, or zero.
    #[allow(clippy::missing_const_for_thread_local, reason = "loom's macro has no such form")]
    static CALLING: Cell<usize> = Cell::new(0);
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum CancelCause {
    TimedOut,
    /// The run was cancelled without failing. Its key runs again when the controller lets it.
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

/// A write whose result has been reported.
pub(crate) struct Write {
    /// The store and the hash of the key, or `None` if the object is not known.
    pub(crate) object: Option<(StoreId, u64)>,
    /// Returns the wait until the store shows the write. Its argument tells whether this is the
    /// run's last write to the object.
    pub(crate) shown: Box<dyn FnOnce(bool) -> BoxFuture<'static, ()> + Send>,
}

#[derive(Default)]
pub(crate) struct Writes {
    /// How many writes have begun and have no result yet.
    pub(crate) open: usize,
    pub(crate) reported: Vec<Write>,
    /// Whether the key no longer waits for this run's writes.
    pub(crate) is_over: bool,
}

impl Writes {
    /// Ends the key's wait for these writes if none is left. Returns `true` if it has ended.
    pub(crate) fn end_if_none_left(&mut self) -> bool {
        self.is_over = self.open == 0 && self.reported.is_empty();
        self.is_over
    }
}

impl Waitable for Writes {
    type Topic = ();

    fn readiness(&self, (): ()) -> Readiness {
        Readiness::when(self.open == 0)
    }
}

pub(crate) struct Run<K> {
    pub(crate) number: u64,
    pub(crate) key: K,
    pub(crate) reason: Reason,
    pub(crate) attempt: u32,
    pub(crate) clock: Clock,
    pub(crate) writes: Monitor<Writes>,
    pub(super) catch_ups: CatchUps,
    /// The right to the key's shard, if the controller has shards.
    pub(crate) right: Option<Right>,
    deadline: Monitor<Deadline>,
    /// The reads that a store could not answer.
    unknown: Mutex<Vec<(Unknown, DoubtCause)>>,
}

impl<K> Run<K> {
    pub(super) fn new(clock: Clock, number: u64, key: K, reason: Reason, deadline: Time) -> Self {
        Self {
            number,
            key,
            reason,
            attempt: 1,
            clock,
            writes: Monitor::new(Writes::default()),
            catch_ups: CatchUps::new(),
            right: None,
            deadline: Monitor::new(Deadline(deadline, CancelCause::TimedOut)),
            unknown: Mutex::new(Vec::new()),
        }
    }

    /// Calls the user's code for this run.
    pub(super) fn call<R>(&self, code: impl FnOnce() -> R) -> Result<R, Panic> {
        let enter = |address: usize| CALLING.try_with(|calling| calling.replace(address));
        let outer = enter(std::ptr::from_ref(self).addr());
        let result = catch(code);
        let _ = enter(outer.unwrap_or_default());
        result
    }

    /// Returns `true` if this thread is inside the run's handler, or its `on_failure`.
    pub(crate) fn is_calling(&self) -> bool {
        CALLING.try_with(Cell::get).is_ok_and(|address| address == std::ptr::from_ref(self).addr())
    }

    /// Cancels the run at `time`, unless it already has an earlier deadline.
    pub(crate) fn cancel_at(&self, time: Time, cause: CancelCause) {
        self.deadline.write(|deadline| {
            if time < deadline.0 {
                *deadline = Deadline(time, cause);
            }
        });
    }

    pub(crate) fn deadline(&self) -> Time {
        self.deadline.read(|deadline| deadline.0)
    }

    pub(crate) fn cancellation(&self) -> Option<CancelCause> {
        let cause = self.deadline.read(|deadline| self.cause(deadline));
        cause.or_else(|| self.has_lost_shard().then_some(CancelCause::Interrupted))
    }

    pub(crate) fn has_lost_shard(&self) -> bool {
        self.right.as_ref().is_some_and(|right| right.current().is_none())
    }

    pub(crate) fn cancelled(&self, kind: WaiterKind) -> impl Poller<CancelCause> {
        let mut cancelled = self.deadline.poller((), kind, |deadline| self.cause(deadline));
        move |waker: Option<&Waker>| cancelled(waker)
    }

    pub(crate) fn catch_up_for(&self, store: StoreId) -> u64 {
        self.catch_ups.get(&store).copied().unwrap_or_default()
    }

    pub(crate) fn note_unknown(&self, unknown: &Unknown, cause: DoubtCause) {
        self.unknown.lock().push((unknown.clone(), cause));
    }

    /// Returns the unanswered read of this run that an error message reports. A handler can fail
    /// for another reason after such a read, and `?` keeps nothing of an error but its message.
    pub(super) fn unknown_in(&self, message: &str) -> Option<(Unknown, DoubtCause)> {
        self.unknown
            .lock()
            .iter()
            .find(|(unknown, _)| message.contains(&unknown.to_string()))
            .cloned()
    }

    fn cause(&self, &Deadline(time, cause): &Deadline) -> Option<CancelCause> {
        self.clock.has_reached(time).then_some(cause)
    }
}
