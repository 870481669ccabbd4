//! What a controller's workers, observers and handles share.
//!
//! Locks are taken in this order: a store's, the controller's, the work queue's.

use std::any::Any;
use std::collections::BTreeMap;
use std::sync::{Arc, OnceLock};
use std::time::Duration;

use super::metrics::Metrics;
use super::report::Reason;
use super::run::state::Run;
use super::shards::takeover::{Sharding, Takeover};
use super::stage::{Lifecycle, SyncLimit};
use super::tracking::edges::{KeyId, ReadId};
use super::tracking::keys::Keys;
use super::tracking::stores::WatchedStore;
use super::waits::list::Waits;
use crate::queue::options::{Policy, Priority};
use crate::queue::scheduler::{Place, Trigger};
use crate::store::StoreId;
use crate::time::Time;
use crate::time::clock::Clock;
use crate::util::hash::Key;
use crate::wait::Monitor;
use crate::wait::topic::{Readiness, Waitable};
use crate::work_queue::WorkQueue;

pub(crate) struct Shared<K: Key> {
    pub(super) clock: Clock,
    pub(super) state: Monitor<State<K>>,
    /// It is set when the controller starts. Handles can exist before that.
    pub(super) started: OnceLock<Started<K>>,
}

/// The parts that do not change after the controller has started.
pub(super) struct Started<K> {
    pub(super) name: Arc<str>,
    pub(super) queue: WorkQueue<K>,
    pub(super) policy: Policy,
    /// The [`Filters`](super::tracking::filters::Filters) from `filter_store`.
    pub(super) filters: BTreeMap<StoreId, Box<dyn Any + Send + Sync>>,
    pub(super) metrics: Metrics,
    pub(super) sync_limit: SyncLimit,
    pub(super) sharding: Option<Sharding<K>>,
}

pub(super) struct State<K: Key> {
    pub(super) keys: Keys<K>,
    pub(super) waits: Waits<K>,
    pub(super) lifecycle: Lifecycle<K>,
    pub(super) stores: BTreeMap<StoreId, Subscribed>,
    pub(super) shards: BTreeMap<u16, Takeover>,
    /// How many stores were ever watched.
    pub(super) store_count: u64,
    /// The runs in progress, by their numbers.
    pub(super) running: BTreeMap<u64, Running<K>>,
    pub(super) run_count: u64,
    /// How many calls of the handler have ended, and how many of those failed.
    pub(super) calls: u64,
    pub(super) failed_calls: u64,
}

pub(super) struct Subscribed {
    pub(super) store: Arc<WatchedStore>,
    /// Dropping it unsubscribes, which takes the store's lock.
    pub(super) _subscription: Box<dyn Send + Sync>,
}

pub(super) struct Running<K> {
    pub(super) run: Arc<Run<K>>,
    pub(super) key: KeyId,
    pub(super) reads: Vec<ReadId>,
    /// Whether the handler has called `stop`.
    pub(super) is_stopping: bool,
}

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Topic {
    NoneRunning,
    /// Every handler that is still running has called `stop`.
    OnlyStopping,
    NoWorkers,
    /// The controller has started, and its declared stores have synced.
    Synced,
}

impl<K: Key> Waitable for State<K> {
    type Topic = Topic;

    fn readiness(&self, topic: Topic) -> Readiness {
        Readiness::when(match topic {
            Topic::NoneRunning => self.running.is_empty(),
            Topic::OnlyStopping => self.running.values().all(|running| running.is_stopping),
            Topic::NoWorkers => self.lifecycle.spawned_workers == 0,
            Topic::Synced => self.lifecycle.has_synced(),
        })
    }
}

impl<K: Key> Shared<K> {
    pub(super) fn new(clock: Clock) -> Arc<Self> {
        let state = Monitor::new(State {
            keys: Keys::new(),
            waits: Waits::new(),
            lifecycle: Lifecycle::new(),
            stores: BTreeMap::new(),
            shards: BTreeMap::new(),
            store_count: 0,
            running: BTreeMap::new(),
            run_count: 0,
            calls: 0,
            failed_calls: 0,
        });
        Arc::new(Self { clock, state, started: OnceLock::new() })
    }

    pub(super) fn name(&self) -> &str {
        self.started.get().map_or("controller", |started| &started.name)
    }

    pub(super) fn is_debounced(&self) -> bool {
        self.started.get().is_some_and(|started| !started.policy.debounce.quiet.is_zero())
    }

    pub(super) fn store(&self, id: StoreId) -> Option<Arc<WatchedStore>> {
        self.state.read(|state| state.stores.get(&id).map(|entry| Arc::clone(&entry.store)))
    }

    /// Returns the stores, in the order in which they were first watched.
    pub(super) fn stores(&self) -> Vec<Arc<WatchedStore>> {
        let mut stores: Vec<Arc<WatchedStore>> = self
            .state
            .read(|state| state.stores.values().map(|entry| Arc::clone(&entry.store)).collect());
        stores.sort_by_key(|store| store.number);
        stores
    }

    /// Returns every key that has a record, the oldest first.
    pub(super) fn keys(&self) -> Vec<K> {
        self.state.read(|state| state.keys.iter().map(|(key, _)| key.clone()).collect())
    }

    pub(super) fn runs(&self) -> Vec<Arc<Run<K>>> {
        self.state
            .read(|state| state.running.values().map(|running| Arc::clone(&running.run)).collect())
    }

    /// Returns where the key is in the work queue, and how many of its leases have failed in a row.
    pub(super) fn place_of(&self, key: &K) -> Option<(Place, u32)> {
        let queue = &self.started.get()?.queue.shared;
        let key = queue.hasher.hash(key);
        queue.schedule(|scheduler| scheduler.place_of(key))?
    }

    /// Records a trigger and queues the key, unless the controller has stopped. Before the start
    /// there is no queue, so only the record keeps the trigger.
    pub(super) fn trigger(&self, key: K, reason: &Reason) {
        let is_recorded = self.state.write(|state| {
            (!state.lifecycle.is_stopped()).then(|| state.keys.trigger(&key, reason)).is_some()
        });
        if is_recorded {
            self.enqueue(key, reason);
        }
    }

    /// Queues a key for which `reason` has already been recorded.
    pub(super) fn enqueue(&self, key: K, reason: &Reason) {
        let trigger = match reason {
            Reason::Resync => Trigger::Resync,
            // A first list has a low priority, but unlike a resync it shortens a failing key's
            // backoff.
            _ if reason.is_routine() => Trigger::After(Duration::ZERO),
            _ => Trigger::Change,
        };
        self.add(key, trigger, if reason.is_routine() { Priority::Low } else { Priority::Normal });
    }

    pub(super) fn add(&self, key: K, trigger: Trigger, priority: Priority) {
        if let Some(started) = self.started.get().filter(|_| !self.is_elsewhere(&key)) {
            // A controller stops its queue, and never closes it.
            let _ = started.queue.shared.add(key, trigger, priority);
        }
    }

    /// Removes the record and the queued work of a key that the controller no longer handles.
    pub(super) fn forget(&self, key: &K) {
        self.state.write(|state| {
            if let Some((id, _)) = state.keys.find(key) {
                state.keys.forget(id);
            }
            state.waits.update(key, Time::START, |waiting| waiting.blocked = None);
        });
        self.cancel(key);
    }

    /// Removes the queued work of a key.
    pub(super) fn cancel(&self, key: &K) {
        if let Some(started) = self.started.get() {
            started.queue.cancel(key);
        }
    }
}
