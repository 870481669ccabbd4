//! Triggers, pauses, stops and inspects a controller from outside.

use std::fmt;
use std::sync::Arc;
use std::time::Duration;

use super::gate::Versions;
use super::machine::{NewKey, Phase, Topic};
use super::outcome::Error;
use super::report::{HotKey, KeyReport, Reason, Stopped};
use super::run::CancelCause;
use super::shared::Shared;
use crate::error::Closed;
#[cfg(feature = "manager")]
use crate::status::Parked;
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
    /// Queues a run of `key`. Use it for an event that no store shows, such as a webhook or a
    /// changed file. Under a manager, the key runs on whichever replica owns it.
    pub fn trigger(&self, key: K) {
        self.shared.trigger(&key, &Reason::Triggered, NewKey::Here);
    }

    /// Queues a run of every key that the controller knows. These runs have a low priority and do
    /// not shorten a backoff. Use it when something outside the stores has changed that all keys
    /// depend on. Under a manager, that includes the keys of the other replicas.
    pub fn trigger_all(&self) {
        self.shared.apply(|machine, _| machine.trigger_all(None));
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
        self.shared.machine.write(|machine| machine.admission.is_paused = true);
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
    ///
    /// That leader may also have cleaned up after a deletion, and gone on to a new object of the same
    /// name. So a deletion from before this call gets its clean-up only if the key has no object.
    pub fn resume(&self) {
        if self.is_paused() {
            let barrier = self.shared.raise_barrier(Versions::new());
            // A deletion from before the barrier must not arrive after it.
            self.shared.stores().first().inspect(|primary| primary.sources.flush());
            self.shared.apply(|machine, now| machine.resume(&barrier, now));
            self.shared.await_stores();
        }
    }

    /// Returns `true` if the controller is paused.
    #[must_use]
    pub fn is_paused(&self) -> bool {
        self.shared.machine.read(|machine| machine.admission.is_paused)
    }

    /// Stops the controller permanently, and returns a report of the work that was left. A manager goes on
    /// without it.
    ///
    /// No new run starts, even for a key that is already queued. Runs in progress get `timeout` to
    /// finish, and are then cancelled. This call returns at that deadline even if a handler hangs.
    /// If a handler or `on_failure` calls it, it does not wait for that run.
    pub fn stop(&self, timeout: Duration) -> Stopped<K> {
        let _ = block(&self.shared.clock, timeout, self.begin_stop(timeout));
        self.shared.apply(|machine, _| machine.leftovers())
    }

    /// The async version of [`stop`](Self::stop). Once the future has been polled, the controller
    /// stops and the deadline applies, even if you drop the future.
    pub async fn stop_async(&self, timeout: Duration) -> Stopped<K> {
        let _ = suspend(&self.shared.clock, timeout, self.begin_stop(timeout)).await;
        self.shared.apply(|machine, _| machine.leftovers())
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
        self.shared.apply(|machine, _| machine.stats())
    }

    /// Returns the state of `key`, the reason for its latest run, its failures, its dependencies,
    /// and what it is waiting for. A controller whose `run` has returned knows no keys.
    #[must_use]
    pub fn explain(&self, key: &K) -> KeyReport {
        let (key, stores) = (self.shared.place(key), self.shared.stores());
        let shard = self.shared.machine.read(|machine| {
            let shard = machine.admission.shards().nth(key.home.shard.into());
            shard
                .filter(|(_, shard)| matches!(shard.phase, Phase::Opening(_)))
                .map(|(_, it)| it.barrier.clone())
        });
        let behind = shard.and_then(|barrier| self.shared.behind(&barrier));
        let store_of = |read: super::edges::ReadId| {
            let store = stores.iter().rfind(|store| read.is_of_store(store.number));
            store.map_or("a store that is no longer watched", |store| store.name()).to_owned()
        };
        self.shared.apply(|machine, now| machine.explain(key, now, store_of, behind.as_deref()))
    }

    /// Returns the `count` keys that have run most often recently, the busiest first. Use it to
    /// find a key that keeps triggering itself. It takes time in proportion to the number of keys.
    #[must_use]
    pub fn hottest(&self, count: usize) -> Vec<HotKey<K>> {
        self.shared.apply(|machine, now| {
            let heats = machine.records().map(|(key, record)| (record.heat(now), key, record));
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
    #[cfg(any(feature = "manager", test))]
    pub(crate) fn keys(&self) -> Vec<K> {
        self.shared.apply(|machine, _| machine.records().map(|(key, _)| key.clone()).collect())
    }

    /// Returns each key that is running, with how long it has been.
    #[cfg(feature = "manager")]
    pub(crate) fn running(&self) -> Vec<(K, Duration)> {
        let now = self.shared.clock.now();
        self.shared
            .machine
            .read(|machine| machine.runs().map(|run| (run.key.clone(), now - run.began)).collect())
    }

    #[cfg(feature = "manager")]
    pub(crate) fn label(&self) -> &str {
        self.shared.started.get().map_or("", |started| &started.label)
    }

    #[cfg(feature = "manager")]
    pub(crate) fn is_optional(&self) -> bool {
        self.shared.started.get().is_some_and(|started| started.is_optional)
    }

    #[cfg(feature = "manager")]
    pub(crate) fn has_ended(&self) -> bool {
        self.shared.has_ended()
    }

    #[cfg(feature = "manager")]
    pub(crate) fn declared(&self) -> Vec<Arc<dyn crate::store::AnyStore>> {
        self.shared.declared_sources()
    }

    /// Returns, for each shard, whether the controller works on it. It is empty without an election.
    #[cfg(feature = "testing")]
    pub(crate) fn shards(&self) -> Vec<bool> {
        self.shared.machine.read(|machine| {
            let shards = machine.admission.shards().filter(|_| machine.settings.shards.is_some());
            shards.map(|(_, shard)| shard.phase == Phase::Open).collect()
        })
    }

    #[cfg(feature = "manager")]
    pub(crate) fn name(&self) -> &str {
        self.shared.name()
    }

    #[cfg(feature = "manager")]
    pub(crate) fn parked(&self) -> Vec<Parked<K>> {
        self.shared.apply(|machine, _| machine.parked())
    }

    /// Waits until the controller has started and its declared stores have synced, or it has stopped.
    #[cfg(any(feature = "manager", test))]
    pub(crate) async fn synced(&self) {
        let _ =
            suspend(&self.shared.clock, Duration::MAX, self.shared.machine.signal(Topic::Synced))
                .await;
    }

    fn begin_stop(&self, timeout: Duration) -> impl Poller<Result<(), Closed>> {
        self.shared.stop();
        self.shared.cancel_running(self.shared.clock.after(timeout), CancelCause::Stopped);
        let is_from_handler = self.shared.machine.write(|machine| machine.note_stopping());
        self.shared.machine.signal(if is_from_handler {
            Topic::OnlyStopping
        } else {
            Topic::NoneRunning
        })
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
