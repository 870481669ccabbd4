//! Holds a key's lease while it waits, and reports the waits that last.

use std::sync::Arc;
use std::time::Duration;

use super::task::Task;
use crate::controller::report::Wait;
use crate::controller::shared::{Shared, State};
use crate::queue::lease::{Lease, Outcome};
use crate::time::Time;
use crate::util::hash::Key;
use crate::util::log::log;
use crate::wait::sleep;

/// How long a key waits before it is reported, and the time between two reports.
const LONG: Duration = Duration::from_secs(30);

/// A lease that ends with its outcome even if its wait is cancelled.
struct HeldLease<K>(Lease<K>, Outcome);

impl<K> Drop for HeldLease<K> {
    fn drop(&mut self) {
        self.0.end(std::mem::replace(&mut self.1, Outcome::GivenBack));
    }
}

impl<K: Key> Shared<K> {
    /// Ends the lease when `wait` has ended, with the outcome that it returns, or else `outcome`.
    pub(crate) fn hold(
        self: &Arc<Self>,
        lease: Lease<K>,
        outcome: Outcome,
        wait: impl Future<Output = Option<Outcome>> + Send + 'static,
    ) {
        lease.release_worker();
        let (shared, key, mut held) =
            (Arc::clone(self), K::clone(&lease), HeldLease(lease, outcome));
        let (task, start) = Task::new(async move {
            if let Some(outcome) = wait.await {
                held.1 = outcome;
            }
            let this_task = shared.state.write(|state| {
                state.waits.update(&held.0, Time::START, |waiting| waiting.hold.take())
            });
            drop((this_task, held));
        });
        let now = self.clock.now();
        let unused = self.state.write(|state| match state.lifecycle.is_stopped() {
            true => Some(task),
            false => state.waits.update(&key, now, |waiting| waiting.hold.replace(task)),
        });
        drop(unused);
        start.wake();
        self.watch_waits();
    }

    /// Awaits one part of the wait that holds `key`, and names it as `what` meanwhile.
    pub(crate) async fn awaiting<R>(
        &self,
        key: &K,
        what: String,
        part: impl Future<Output = R>,
    ) -> R {
        let number = self.state.write(|state| {
            state.waits.update(key, Time::START, |waiting| {
                let number = waiting.held_for.last_key_value().map_or(0, |(last, _)| last + 1);
                waiting.held_for.insert(number, what);
                number
            })
        });
        let result = part.await;
        self.state.write(|state| {
            state.waits.update(key, Time::START, |waiting| waiting.held_for.remove(&number))
        });
        result
    }

    /// Starts the reports of long waits, if a key waits and they have not started.
    pub(crate) fn watch_waits(self: &Arc<Self>) {
        let start = self.state.write(|State { waits, lifecycle, .. }| {
            if waits.reminder.is_some() || waits.iter().next().is_none() || lifecycle.is_stopped() {
                return None;
            }
            let (task, start) = Task::new(Arc::clone(self).report_long_waits());
            waits.reminder = Some(task);
            Some(start)
        });
        if let Some(start) = start {
            start.wake();
        }
    }

    async fn report_long_waits(self: Arc<Self>) {
        loop {
            sleep(&self.clock, LONG).await;
            let now = self.clock.now();
            let (count, longest, this_task) = self.state.write(|state| {
                let (count, longest) = long_waits(state, now);
                let is_over = state.waits.iter().next().is_none();
                (count, longest, state.waits.reminder.take_if(|_| is_over))
            });
            if let Some(started) = self.started.get() {
                let waited = longest.as_ref().map(|(_, wait)| wait.waited);
                started.metrics.long_waits(count, waited.unwrap_or_default());
            }
            if let Some((key, wait)) = longest {
                let others = count - 1;
                log!(WARN, self.name(), "{key:?} {wait}; {others} other keys have waited long");
            }
            if this_task.is_some() {
                return;
            }
        }
    }
}

/// Returns how many keys have waited long, and the one that has waited longest.
fn long_waits<K: Key>(state: &State<K>, now: Time) -> (usize, Option<(K, Wait)>) {
    let long = || {
        state.waits.iter().filter(|(key, waiting)| {
            let is_queued = || state.keys.find(key).is_some_and(|(_, record)| record.triggered);
            now - waiting.since >= LONG && (waiting.hold.is_some() || !is_queued())
        })
    };
    let longest = long().min_by_key(|(_, waiting)| waiting.since);
    (long().count(), longest.and_then(|(key, waiting)| Some((key.clone(), waiting.report(now)?))))
}
