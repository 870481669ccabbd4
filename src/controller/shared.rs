//! The machine behind its lock, and the carrying out of its effects.
//!
//! A store's lock is never held when the machine's is taken, nor the other way round. The inbox's
//! is taken under the machine's.

use std::any::Any;
use std::collections::BTreeMap;
use std::sync::atomic::AtomicU64;
use std::sync::{Arc, OnceLock};
use std::time::Duration;

use super::gate::Gate;
use super::machine::{Arrival, Effect, Home, Inbox, Machine, NewKey, Placed, Topic};
use super::metrics::Metrics;
use super::report::Reason;
use super::stores::{Stores, WatchedStore};
use crate::queue::fairness::Fairness;
use crate::queue::scheduler::TenantId;
use crate::queue::shared::log_failure;
use crate::store::{Reader, StoreId};
use crate::time::Time;
use crate::time::clock::{Alarm, Clock};
use crate::util::hash::{Hashed, Hasher, Key};
use crate::util::log::log;
use crate::util::sync::{Mutex, OsMutex};
use crate::util::unwind::{contain, discard};
use crate::wait::Monitor;

pub(crate) struct Shared<K> {
    pub(super) clock: Clock,
    pub(super) machine: Arc<Monitor<Machine<K>, Topic>>,
    pub(super) inbox: Arc<Monitor<Inbox<K>, ()>>,
    /// It is set when the controller starts. Handles can exist before that.
    pub(super) started: OnceLock<Started<K>>,
    pub(super) stores: Mutex<Stores>,
    /// The primary store's, so that its commits need not be hashed again.
    pub(super) hasher: Hasher,
    /// How many departures the primary store had committed when the controller subscribed. The machine hears
    /// of each later one soon after its commit.
    pub(super) departures_before: AtomicU64,
    ticks: OsMutex<BTreeMap<Time, Option<Alarm>>>,
}

/// The parts that do not change after the controller has started.
pub(super) struct Started<K> {
    pub(super) name: Arc<str>,
    /// The name in metrics, which differs from that of the manager's other controllers.
    #[cfg_attr(not(feature = "manager"), expect(dead_code))]
    pub(super) label: Arc<str>,
    pub(super) is_optional: bool,
    /// The [`Filters`](super::filters::Filters) from `filter_store`.
    pub(super) filters: BTreeMap<StoreId, Box<dyn Any + Send + Sync>>,
    pub(super) metrics: Metrics,
    pub(super) fairness: Option<Fairness<K>>,
    pub(super) sharding: Option<Sharding<K>>,
}

/// How a controller takes part in an election. These functions do not panic.
pub(crate) struct Sharding<K> {
    pub(crate) gate: Arc<Gate>,
    pub(crate) count: u16,
    pub(crate) shard_of: Box<dyn Fn(&K) -> u16 + Send + Sync>,
    /// Turn a key into the text by which other replicas know it, and back, if its type allows that.
    pub(crate) print: fn(&K) -> Option<String>,
    pub(crate) parse: fn(&str) -> Option<K>,
}

#[cfg(any(test, all(fuzzing, feature = "testing")))]
impl Sharding<u8> {
    /// For tests that play the election. Odd keys are in shard 1, and even ones in shard 0.
    pub(super) fn by_parity(gate: &Arc<Gate>) -> Self {
        Self {
            gate: Arc::clone(gate),
            count: 2,
            shard_of: Box::new(|key| u16::from(key % 2)),
            print: |key| Some(key.to_string()),
            parse: |text| text.parse().ok(),
        }
    }
}

impl<K: Key> Shared<K> {
    pub(super) fn new<T>(primary: &Reader<K, T>) -> Arc<Self> {
        let inbox = Arc::new(Monitor::new(Inbox::new()));
        Arc::new(Self {
            clock: primary.clock().clone(),
            machine: Arc::new(Monitor::new(Machine::new(primary.id(), Arc::clone(&inbox)))),
            inbox,
            started: OnceLock::new(),
            stores: Mutex::new(Stores::default()),
            hasher: primary.hasher().clone(),
            departures_before: AtomicU64::new(0),
            ticks: OsMutex::default(),
        })
    }

    pub(super) fn name(&self) -> &str {
        self.started.get().map_or("controller", |started| &started.name)
    }

    pub(super) fn sharding(&self) -> Option<&Sharding<K>> {
        self.started.get()?.sharding.as_ref()
    }

    /// Returns the stores, in the order in which they were first watched.
    pub(super) fn stores(&self) -> Vec<Arc<WatchedStore>> {
        self.stores.lock().all()
    }

    pub(super) fn declared(&self) -> Vec<Arc<WatchedStore>> {
        Vec::from_iter(self.stores().into_iter().filter(|store| store.is_declared()))
    }

    pub(super) fn place<'a>(&self, key: &'a K) -> Placed<&'a K> {
        self.place_hashed(self.hasher.hash(key))
    }

    /// Runs the user's functions of the key.
    #[inline]
    pub(super) fn place_hashed<'a>(&self, key: Hashed<&'a K>) -> Placed<&'a K> {
        let shard = self.sharding().map_or(0, |sharding| (sharding.shard_of)(key.key));
        let fairness = self.started.get().and_then(|started| started.fairness.as_ref());
        let tenant = fairness.map_or(TenantId::default(), |it| it.tenant(key.key, self.name()));
        Placed { key, home: Home { shard, tenant } }
    }

    pub(super) fn trigger(self: &Arc<Self>, key: &K, reason: &Reason, new: NewKey) {
        let key = self.place(key);
        self.apply(|machine, _| machine.trigger(key, reason, new));
    }

    /// Leaves a trigger in the inbox. If no worker has come for many, the caller takes them in.
    #[inline]
    pub(super) fn append(
        self: &Arc<Self>,
        key: Hashed<K>,
        reason: Reason,
        is_stored: bool,
        time: Time,
    ) {
        let home = self.place_hashed(key.as_ref()).home;
        let waiting = self.inbox.write(|Inbox { arrivals, .. }| {
            arrivals.push(Arrival { key, home, reason, time, is_stored });
            arrivals.len()
        });
        if waiting >= Inbox::<K>::LIMIT {
            self.apply(|_, _| ());
        }
    }

    /// Gives the machine an event, and then carries out its effects. Call it with no lock held.
    #[inline]
    pub(super) fn apply<R>(self: &Arc<Self>, event: impl FnOnce(&mut Machine<K>, Time) -> R) -> R {
        self.apply_at(self.clock.now(), Duration::ZERO, event)
    }

    /// Like `apply`, but the inbox is left alone if it was taken less than `gap` ago.
    #[inline]
    pub(super) fn apply_at<R>(
        self: &Arc<Self>,
        now: Time,
        gap: Duration,
        event: impl FnOnce(&mut Machine<K>, Time) -> R,
    ) -> R {
        let (result, effects) = self.machine.write(|machine| {
            machine.advance(now, gap);
            (event(machine, now), std::mem::take(&mut machine.effects))
        });
        for effect in effects {
            contain(|| self.perform(effect));
        }
        result
    }

    pub(super) fn lose_clean_up(&self, key: &K, why: impl std::fmt::Display) {
        self.started.get().inspect(|started| started.metrics.clean_up_lost());
        log!(WARN, self.name(), "{key:?} gets no clean-up, so remove what it left yourself: {why}");
    }

    /// Cancels the ticks of a controller that has stopped.
    pub(super) fn end_ticks(&self) {
        let _ticks = std::mem::take(&mut *self.ticks.lock());
    }

    fn perform(self: &Arc<Self>, effect: Effect<K>) {
        let name = self.name();
        match effect {
            Effect::Prove(prover) => prover.begin(),
            Effect::Release(release) => self.release(release),
            Effect::Post(shard, named) => {
                self.sharding().inspect(|it| it.gate.post(shard, self.mail(it, [named])));
            }
            Effect::Opened => self.inbox.write(|inbox| inbox.is_awaited = true),
            Effect::TickAt(time) => self.tick_at(time),
            Effect::Failed { key, attempt, error, is_parked } => {
                log_failure(name, &key, attempt, &error, is_parked);
            }
            Effect::Looping(key, object) => {
                log!(
                    WARN,
                    name,
                    "{key:?} wrote {object}, which never appeared; is it the right store?"
                );
            }
            Effect::LongWaits(count, longest) => {
                let waited = longest.as_ref().map(|(_, wait)| wait.waited).unwrap_or_default();
                self.started.get().inspect(|started| started.metrics.long_waits(count, waited));
                if let Some((key, wait)) = longest {
                    log!(WARN, name, "{key:?} {wait}; {} other keys have waited long", count - 1);
                }
            }
            Effect::Abandoned(key) => {
                self.lose_clean_up(&key, "it failed permanently, and a new object has the key")
            }
            Effect::Drop(garbage) => discard(garbage),
        }
    }

    fn tick_at(self: &Arc<Self>, time: Time) {
        let shared = Arc::downgrade(self);
        let alarm = self.clock.call_at(time, move || {
            let Some(shared) = shared.upgrade() else { return };
            let _fired = shared.ticks.lock().remove(&time);
            shared.apply(|machine, now| (!machine.is_stopped()).then(|| machine.tick(now)));
        });
        if !self.clock.has_reached(time) {
            let _same = self.ticks.lock().insert(time, alarm);
        }
    }
}
