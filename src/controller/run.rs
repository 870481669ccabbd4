//! The state of one run: its reads, its cancellation, and the holds that keep its key from running
//! again.

use std::sync::Arc;
use std::task::Waker;

use super::keys::{Edge, Fingerprint, ReadKind};
use super::report::Target;
use super::shared::Shared;
use super::stores::WatchedStore;
use super::{Dependency, Reason, Unknown};
use crate::queue::lease::{Lease, Outcome};
use crate::time::Time;
use crate::util::hash::Key;
use crate::util::sync::Mutex;
use crate::wait::topic::{Readiness, Waitable, WakePolicy};
use crate::wait::{Monitor, Poller, WaiterKind};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum CancelCause {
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

/// A key's lease ends when its handler has returned and the last of its holds is released.
struct Holds<K> {
    count: usize,
    ending: Option<(Lease<K>, Outcome)>,
}

pub(super) struct Run<K: Key> {
    pub(super) shared: Arc<Shared<K>>,
    pub(super) number: u64,
    pub(super) key: K,
    pub(super) reason: Reason,
    pub(super) attempt: u32,
    deadline: Monitor<Deadline>,
    holds: Mutex<Holds<K>>,
    /// The reads that a store could not answer.
    unknown: Mutex<Vec<Unknown>>,
}

impl<K: Key> Run<K> {
    pub(super) fn new(
        shared: Arc<Shared<K>>,
        number: u64,
        lease: &Lease<K>,
        reason: Reason,
        deadline: Time,
    ) -> Self {
        Self {
            shared,
            number,
            key: K::clone(lease),
            reason,
            attempt: lease.attempt(),
            deadline: Monitor::new(Deadline(deadline, CancelCause::TimedOut)),
            holds: Mutex::new(Holds { count: 0, ending: None }),
            unknown: Mutex::new(Vec::new()),
        }
    }

    /// Cancels the run at `time`, unless it already has an earlier deadline.
    pub(super) fn cancel_at(&self, time: Time, cause: CancelCause) {
        self.deadline.write(|deadline| {
            if time < deadline.0 {
                *deadline = Deadline(time, cause);
            }
        });
    }

    pub(super) fn deadline(&self) -> Time {
        self.deadline.read(|deadline| deadline.0)
    }

    pub(super) fn cancellation(&self) -> Option<CancelCause> {
        self.deadline.read(|deadline| self.cause(deadline))
    }

    pub(super) fn cancelled(&self, kind: WaiterKind) -> impl Poller<CancelCause> {
        let mut cancelled = self.deadline.poller((), kind, |deadline| self.cause(deadline));
        move |waker: Option<&Waker>| cancelled(waker)
    }

    fn cause(&self, &Deadline(time, cause): &Deadline) -> Option<CancelCause> {
        self.shared.clock.has_reached(time).then_some(cause)
    }

    /// Makes a tracked read with `read`, which returns `None` if the store cannot answer.
    ///
    /// The edge is recorded before the store is read. So a commit is either seen by the read, or
    /// finds the edge and triggers the key again.
    pub(super) fn read<R>(
        &self,
        store: &WatchedStore,
        (kind, hash): (ReadKind, u64),
        label: impl Fn() -> String,
        read: impl Fn(u64) -> Option<R>,
    ) -> Result<R, Unknown> {
        self.track(Fingerprint::new(store.tag, kind, hash), &label);
        self.read_when_known(store, read).ok_or_else(|| {
            let target = target(kind, label());
            let unknown = Unknown(Box::new(Dependency { store: store.name().to_owned(), target }));
            self.unknown.lock().push(unknown.clone());
            unknown
        })
    }

    /// Calls `read`. If that returns `None`, the key runs again when the store's status changes.
    pub(super) fn read_when_known<R>(
        &self,
        store: &WatchedStore,
        read: impl Fn(u64) -> Option<R>,
    ) -> Option<R> {
        read(store.since()).or_else(|| {
            self.track(Fingerprint::new(store.tag, ReadKind::Source, 0), String::new);
            read(store.since())
        })
    }

    /// Returns `true` if this error message contains that of an [`Unknown`] from this run.
    pub(super) fn is_unknown(&self, message: &str) -> bool {
        self.unknown.lock().iter().any(|unknown| message.contains(&unknown.to_string()))
    }

    /// Records a read. It does nothing if the run has ended, since a context can outlive its run.
    fn track(&self, read: Fingerprint, label: impl Fn() -> String) {
        let state = &self.shared.state;
        let is_new = state.write(|state| {
            let Some(running) = state.running.get_mut(&self.number) else { return false };
            running.reads.push(read);
            !state.keys.has_edge(running.key, read)
        });
        if is_new {
            // A key's `Debug` is user code, so it runs while the lock is released.
            let edge = Edge { read, label: label().into() };
            state.write(|state| {
                if let Some(running) = state.running.get(&self.number) {
                    state.keys.add_edge(running.key, edge);
                }
            });
        }
    }

    /// Ends the lease with `outcome`, as soon as nothing holds the key.
    pub(super) fn end_lease(&self, mut lease: Lease<K>, outcome: Outcome) {
        let mut holds = self.holds.lock();
        if holds.count > 0 {
            holds.ending = Some((lease, outcome));
        } else {
            drop(holds);
            lease.end(outcome);
        }
    }
}

pub(super) fn target(kind: ReadKind, label: String) -> Target {
    match kind {
        ReadKind::Key => Target::Key(label),
        ReadKind::IndexValue => Target::IndexValue(label),
        ReadKind::All => Target::All,
        ReadKind::Source => Target::Source,
    }
}

/// Keeps a run's key from being handed out again. No worker waits meanwhile.
pub(super) struct Hold<K: Key>(Arc<Run<K>>);

impl<K: Key> Hold<K> {
    pub(super) fn new(run: &Arc<Run<K>>) -> Self {
        run.holds.lock().count += 1;
        Self(Arc::clone(run))
    }

    pub(super) fn run(&self) -> &Arc<Run<K>> {
        &self.0
    }
}

impl<K: Key> Drop for Hold<K> {
    fn drop(&mut self) {
        let mut holds = self.0.holds.lock();
        holds.count -= 1;
        let ending = if holds.count == 0 { holds.ending.take() } else { None };
        drop(holds);
        if let Some((mut lease, outcome)) = ending {
            lease.end(outcome);
        }
    }
}
