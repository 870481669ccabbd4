//! Triggers, pauses, stops and inspects a controller from outside.

use std::fmt;
use std::sync::Arc;
use std::time::Duration;

use super::keys::Edge;
use super::run::{CancelCause, target};
use super::shared::{Shared, State, Topic};
use super::{Dependency, Error, HotKey, KeyReport, KeyState, Reason, Stopped};
use crate::error::Closed;
use crate::queue::scheduler::Place;
use crate::status::Stats;
use crate::time::Time;
use crate::util::hash::Key;
use crate::wait::{Poller, block, suspend};

/// Controls a [`Controller`](super::Controller) from any thread or task. It is cheap to clone, and
/// dropping it does nothing.
pub struct Handle<K: Key> {
    pub(super) shared: Arc<Shared<K>>,
}

impl<K: Key> Handle<K> {
    /// Runs `key` because of an event that no store shows, such as a webhook or a file's change.
    pub fn trigger(&self, key: K) {
        self.shared.trigger(key, &Reason::Triggered);
    }

    /// Runs every key that the controller knows, behind real changes and without shortening any
    /// backoff. Use it when something that all keys depend on has changed outside the stores.
    pub fn trigger_all(&self) {
        self.keys().into_iter().for_each(|key| self.shared.trigger(key, &Reason::Resync));
    }

    /// Starts no more runs until [`resume`](Self::resume). Those under way go on, unless you
    /// [cancel](Self::cancel_running) them.
    ///
    /// The stores and triggers keep working, so nothing is missed. That includes deletions: the
    /// last state of each deleted object is kept until its clean-up has run.
    ///
    /// For leader election, pause before you run the controller, resume on becoming the leader,
    /// and pause and cancel on losing the lead.
    pub fn pause(&self) {
        self.shared.pause();
    }

    /// Cancels the runs that are under way. Their keys run again later, and no failure is counted.
    pub fn cancel_running(&self) {
        self.shared.cancel_running(Time::START, CancelCause::Interrupted);
    }

    /// Ends a pause. It does nothing if there is none.
    ///
    /// The last leader's writes may not have arrived yet, so each store is first asked for a list,
    /// and keys run once those are complete.
    pub fn resume(&self) {
        self.shared.resume();
    }

    /// Whether it is paused.
    #[must_use]
    pub fn is_paused(&self) -> bool {
        self.shared.state.read(|state| state.lifecycle.is_paused())
    }

    /// Stops the controller for good, and says what was left.
    ///
    /// No more runs start, not even of keys that are due. Those under way get `timeout` to finish,
    /// and are then cancelled. This returns at that deadline, even if a handler hangs.
    pub fn stop(&self, timeout: Duration) -> Stopped<K> {
        let _ = block(&self.shared.clock, timeout, self.begin_stop(timeout));
        self.leftovers()
    }

    /// [`stop`](Self::stop) for a task. Once it has been polled, the controller stops and the
    /// deadline holds, even if this future is dropped.
    pub async fn stop_async(&self, timeout: Duration) -> Stopped<K> {
        let _ = suspend(&self.shared.clock, timeout, self.begin_stop(timeout)).await;
        self.leftovers()
    }

    /// The check for a readiness probe. A controller that is paused is ready.
    ///
    /// # Errors
    ///
    /// If it is not running, or with each declared store and partition that has not synced and why.
    pub fn ready(&self) -> Result<(), Error> {
        self.shared.readiness()
    }

    /// The depth and totals of its work queue.
    #[must_use]
    pub fn stats(&self) -> Stats {
        let queue = self.shared.started.get().map(|it| it.queue.stats()).unwrap_or_default();
        let (runs, failed_runs) = self.shared.state.read(|it| (it.calls, it.failed_calls));
        Stats { runs, failed_runs, ..queue }
    }

    /// Where `key` stands, why it ran, and what it depends on.
    #[must_use]
    pub fn explain(&self, key: &K) -> KeyReport {
        let placed = self.shared.started.get().and_then(|started| {
            let key = started.queue.shared.hasher.hash(key);
            started.queue.shared.schedule(|scheduler| scheduler.place_of(key))?
        });
        let (place, attempts) =
            placed.map_or((None, 0), |(place, failures)| (Some(place), failures));
        self.shared.state.read(|state| {
            let found = state.keys.find(key);
            let is_running =
                found.is_some_and(|(id, _)| state.running.values().any(|it| it.key == id));
            let record = found.map(|(_, record)| record);
            let (key_state, next_run) = match place {
                _ if is_running => (KeyState::Running, None),
                Some(Place::Ready) => (KeyState::Queued, Some(Duration::ZERO)),
                Some(Place::Delayed(left)) if attempts > 0 => (KeyState::BackingOff, Some(left)),
                Some(Place::Delayed(left)) => (KeyState::Delayed, Some(left)),
                Some(Place::Parked) => (KeyState::Parked, None),
                _ if record.is_some_and(|record| record.waiting) => {
                    (KeyState::WaitingForStore, None)
                }
                Some(Place::InFlight) => (KeyState::WaitingForWrite, None),
                None => (KeyState::Idle, None),
            };
            let edges = record.iter().flat_map(|record| record.edges());
            KeyReport {
                state: key_state,
                reason: record.map(|record| record.reason.clone()),
                attempts: attempts.max(record.map_or(0, |record| record.saved_failures)),
                last_error: record
                    .and_then(|record| record.last_error.as_deref())
                    .map(str::to_owned),
                next_run,
                dependencies: edges.map(|edge| dependency(state, edge)).collect(),
            }
        })
    }

    /// The `count` keys that have lately run most often, the busiest first. A key that triggers
    /// itself shows here. O(keys).
    #[must_use]
    pub fn hottest(&self, count: usize) -> Vec<HotKey<K>> {
        let now = self.shared.clock.now();
        self.shared.state.read(|state| {
            let heats = state.keys.iter().map(|(key, record)| (record.heat(now), key, record));
            let mut heats: Vec<_> = heats.filter(|(heat, ..)| *heat > 0.0).collect();
            if count < heats.len() {
                heats.select_nth_unstable_by(count, |left, right| right.0.total_cmp(&left.0));
                heats.truncate(count);
            }
            heats.sort_by(|left, right| right.0.total_cmp(&left.0));
            let hot = heats.into_iter().map(|(heat, key, record)| HotKey {
                key: key.clone(),
                runs_per_minute: heat,
                reason: record.reason.clone(),
            });
            hot.collect()
        })
    }

    /// Every key that the controller knows, the oldest first.
    pub(crate) fn keys(&self) -> Vec<K> {
        self.shared.state.read(|state| state.keys.iter().map(|(key, _)| key.clone()).collect())
    }

    fn begin_stop(&self, timeout: Duration) -> impl Poller<Result<(), Closed>> {
        self.shared.stop();
        self.shared.cancel_running(self.shared.clock.after(timeout), CancelCause::Stopped);
        self.shared.state.signal(Topic::NoneRunning)
    }

    fn leftovers(&self) -> Stopped<K> {
        let unfinished: Vec<K> = self.shared.state.read(|state| {
            let running = state.running.values().map(|running| &running.run.key);
            state.lifecycle.cut_short.iter().chain(running).cloned().collect()
        });
        let stats = self.stats();
        Stopped { unfinished, pending: stats.depth + stats.waiting, parked: stats.parked }
    }
}

fn dependency<K: Key>(state: &State<K>, edge: &Edge) -> Dependency {
    let store = state.stores.iter().rfind(|store| store.tag == edge.read.store());
    Dependency {
        store: store.map_or("a store that is no longer watched", |store| store.name()).to_owned(),
        target: target(edge.read.kind(), edge.label.to_string()),
    }
}

impl<K: Key> Clone for Handle<K> {
    fn clone(&self) -> Self {
        Self { shared: Arc::clone(&self.shared) }
    }
}

impl<K: Key> fmt::Debug for Handle<K> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Handle").field("controller", &self.shared.name()).finish()
    }
}
