//! Triggers, pauses, stops and inspects a controller from outside.

use std::fmt;
use std::sync::Arc;
use std::time::Duration;

use super::outcome::Error;
use super::report::{Dependency, HotKey, KeyReport, KeyState, Reason, Stopped};
use super::run::state::CancelCause;
use super::shared::{Shared, State, Topic};
use super::tracking::edges::ReadKind;
use super::tracking::keys::Edge;
use crate::error::Closed;
use crate::queue::scheduler::Place;
use crate::status::{Parked, Stats};
use crate::time::Time;
use crate::util::hash::Key;
use crate::wait::{Poller, block, suspend};

/// Controls a [`Controller`](super::Controller) from any thread or task. It is cheap to clone, and
/// dropping it does nothing.
pub struct Handle<K: Key> {
    pub(super) shared: Arc<Shared<K>>,
}

impl<K: Key> Handle<K> {
    /// Queues a run of `key`. Use it for an event that no store shows, such as a webhook or a
    /// changed file.
    pub fn trigger(&self, key: K) {
        self.shared.trigger(key, &Reason::Triggered);
    }

    /// Queues a run of every key that the controller knows. These runs have a low priority and do
    /// not shorten a backoff. Use it when something outside the stores has changed that all keys
    /// depend on.
    pub fn trigger_all(&self) {
        for key in self.shared.keys() {
            self.shared.trigger(key, &Reason::Resync);
        }
    }

    /// Stops new runs from starting until you call [`resume`](Self::resume). Runs in progress
    /// continue unless you [cancel](Self::cancel_running) them.
    ///
    /// The stores and triggers keep working, so no change is missed. The last state of each deleted
    /// object is kept until its clean-up has run, unless you set
    /// [`deletion_ttl_while_paused`](super::Controller::deletion_ttl_while_paused).
    ///
    /// A manager has its own election, and needs no pause. With another election, pause before you
    /// run the controller. Resume when this replica becomes the leader, and pause and cancel when it
    /// stops being the leader.
    pub fn pause(&self) {
        self.shared.pause();
    }

    /// Cancels the runs that are in progress. Their keys run again later, and no failure is
    /// counted.
    pub fn cancel_running(&self) {
        self.shared.cancel_running(Time::START, CancelCause::Interrupted);
    }

    /// Ends a pause. It does nothing if the controller is not paused.
    ///
    /// The previous leader's writes may not have reached the stores yet. So keys run only once
    /// each store has caught up with its source. A Kubernetes source proves that without a list if
    /// it can, and any other source lists again.
    pub fn resume(&self) {
        self.shared.resume();
    }

    /// Returns `true` if the controller is paused.
    #[must_use]
    pub fn is_paused(&self) -> bool {
        self.shared.state.read(|state| state.lifecycle.is_paused)
    }

    /// Stops the controller permanently, and returns a report of the work that was left.
    ///
    /// No new run starts, even for a key that is already queued. Runs in progress get `timeout` to
    /// finish, and are then cancelled. This call returns at that deadline even if a handler hangs.
    /// If a handler or `on_failure` calls it, it does not wait for that run.
    pub fn stop(&self, timeout: Duration) -> Stopped<K> {
        let _ = block(&self.shared.clock, timeout, self.begin_stop(timeout));
        self.leftovers()
    }

    /// The async version of [`stop`](Self::stop). Once the future has been polled, the controller
    /// stops and the deadline applies, even if you drop the future.
    pub async fn stop_async(&self, timeout: Duration) -> Stopped<K> {
        let _ = suspend(&self.shared.clock, timeout, self.begin_stop(timeout)).await;
        self.leftovers()
    }

    /// Checks that the controller is running and that its declared stores have synced. Use it for a
    /// readiness probe. A paused controller counts as ready.
    ///
    /// # Errors
    ///
    /// Returns [`Error::NotSynced`] with each declared store and partition that has not synced and
    /// why, or [`Error::SourceStopped`] if a source of one has stopped. If the controller is not
    /// running, returns the error that stopped it, or else [`Error::NotRunning`].
    pub fn ready(&self) -> Result<(), Error> {
        self.shared.readiness()
    }

    /// Returns the totals of the controller's runs, and the depth and totals of its work queue.
    #[must_use]
    pub fn stats(&self) -> Stats {
        self.shared.state.read(|state| self.stats_of(state))
    }

    /// Returns the state of `key`, the reason for its latest run, its failures, its dependencies,
    /// and what it is waiting for. A controller whose `run` has returned knows no keys.
    #[must_use]
    pub fn explain(&self, key: &K) -> KeyReport {
        let (placed, is_elsewhere) = (self.shared.place_of(key), self.shared.is_elsewhere(key));
        let takeover = self.shared.wait_for_takeover(key);
        let (place, attempts) =
            placed.map_or((None, 0), |(place, failures)| (Some(place), failures));
        self.shared.state.read(|state| {
            let found = state.keys.find(key);
            let is_running =
                found.is_some_and(|(id, _)| state.running.values().any(|run| run.key == id));
            let record = found.map(|(_, record)| record);
            let (key_state, next_run) = match place {
                _ if is_running => (KeyState::Running, None),
                _ if takeover.is_some() => (KeyState::WaitingForStore, None),
                _ if is_elsewhere => (KeyState::Elsewhere, None),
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
            let edges = edges.filter(|edge| edge.read.kind() != ReadKind::LateIndex);
            let mut dependencies: Vec<_> = edges.map(|edge| dependency(state, edge)).collect();
            dependencies.dedup();
            let waiting = match key_state {
                _ if takeover.is_some() => takeover,
                KeyState::Queued => self.shared.wait_for_stores(state),
                _ => state.waits.get(key).and_then(|waits| waits.report(self.shared.clock.now())),
            };
            KeyReport {
                state: key_state,
                reason: record.map(|record| record.reason.clone()),
                attempts: attempts.max(record.map_or(0, |record| record.saved_failures)),
                last_error: record
                    .and_then(|record| record.last_error.as_deref())
                    .map(str::to_owned),
                next_run,
                dependencies,
                waiting,
            }
        })
    }

    /// Returns the `count` keys that have run most often recently, the busiest first. Use it to
    /// find a key that keeps triggering itself. It takes time in proportion to the number of keys.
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

    /// Returns every key that the controller knows, the oldest first.
    pub(crate) fn keys(&self) -> Vec<K> {
        self.shared.keys()
    }

    /// Returns, for each shard, whether the controller works on it. It is empty without an election.
    pub(crate) fn shards(&self) -> Vec<bool> {
        let count = self.shared.sharding().map_or(0, |sharding| sharding.gates.count());
        self.shared.state.read(|state| (0..count).map(|shard| state.works_on(shard)).collect())
    }

    pub(crate) fn name(&self) -> &str {
        self.shared.name()
    }

    pub(crate) fn parked(&self) -> Vec<Parked<K>> {
        self.shared.started.get().map(|started| started.queue.parked()).unwrap_or_default()
    }

    /// Waits until the controller has started, and its declared stores have synced.
    pub(crate) async fn synced(&self) {
        let synced = self.shared.state.signal(Topic::Synced);
        let _ = suspend(&self.shared.clock, Duration::MAX, synced).await;
    }

    fn begin_stop(&self, timeout: Duration) -> impl Poller<Result<(), Closed>> {
        self.shared.stop();
        self.shared.cancel_running(self.shared.clock.after(timeout), CancelCause::Stopped);
        let is_from_handler = self.shared.state.write(|state| {
            let caller = state.running.values_mut().find(|running| running.run.is_calling());
            caller.map(|caller| caller.is_stopping = true).is_some()
        });
        self.shared.state.signal(if is_from_handler {
            Topic::OnlyStopping
        } else {
            Topic::NoneRunning
        })
    }

    fn stats_of(&self, state: &State<K>) -> Stats {
        let queue = self.shared.started.get().map(|started| started.queue.stats());
        let (queue, dropped) = (queue.unwrap_or_default(), &state.lifecycle.dropped);
        Stats {
            runs: state.calls,
            failed_runs: state.failed_calls,
            depth: queue.depth + dropped.depth,
            waiting: queue.waiting + dropped.waiting,
            parked: queue.parked + dropped.parked,
            ..queue
        }
    }

    fn leftovers(&self) -> Stopped<K> {
        self.shared.state.read(|state| {
            let others = state.running.values().filter(|running| !running.run.is_calling());
            let others = others.map(|running| &running.run.key);
            let unfinished = state.lifecycle.cut_short.iter().chain(others).cloned().collect();
            let Stats { depth, waiting, parked, .. } = self.stats_of(state);
            let blocked = self.shared.count_blocked(state) + state.lifecycle.dropped_blocked;
            Stopped { unfinished, pending: depth + waiting + blocked, parked }
        })
    }
}

fn dependency<K: Key>(state: &State<K>, edge: &Edge) -> Dependency {
    let mut stores = state.stores.values().map(|entry| &entry.store);
    let store = stores.rfind(|store| edge.read.is_of_store(store.number));
    let store = store.map_or("a store that is no longer watched", |store| store.name());
    Dependency::new(store, edge.read.kind(), edge.label.to_string())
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
