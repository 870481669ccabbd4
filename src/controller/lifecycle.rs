//! Opens a controller's shards once its stores allow that, and stops it if they cannot.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use super::barrier::Barrier;
use super::machine::{Phase, Stage};
use super::outcome::Error;
use super::run::CancelCause;
use super::shared::Shared;
use super::stores::{WatchedStore, behind};
use crate::store::StoreId;
use crate::time::Time;
use crate::util::hash::Key;
use crate::util::log::log;

/// How often a controller that is waiting for its stores logs what it is waiting for.
const REMINDER: Duration = Duration::from_secs(10);

/// Stops the controller, cancels its handlers and frees its keys when it is dropped.
pub(super) struct StopOnDrop<K: Key>(pub(super) Arc<Shared<K>>);

impl<K: Key> Drop for StopOnDrop<K> {
    fn drop(&mut self) {
        self.0.stop();
        self.0.cancel_running(Time::START, CancelCause::Stopped);
        self.0.apply(|machine, _| machine.clear());
        self.0.started.get().inspect(|started| started.metrics.stopped());
    }
}

/// How far the first lists had got at the last reminder, and when the controller gives up on them.
#[derive(Clone)]
struct FirstLists {
    most_listed: BTreeMap<StoreId, usize>,
    deadline: Time,
}

impl<K: Key> Shared<K> {
    /// Checks each declared store, and starts the reminders if one is not ready.
    pub(super) fn await_stores(self: &Arc<Self>) {
        self.declared().iter().for_each(|store| self.check_store(store));
        let stores = self.stores.lock();
        let timeout = Some(stores.sync_limit.timeout).filter(|_| stores.reminder.is_none());
        drop(stores);
        // Nobody needs to be reminded of a controller that may wait for ever.
        let is_optional = self.started.get().is_some_and(|started| started.is_optional);
        if let Some(timeout) = timeout.filter(|&timeout| !is_optional || timeout != Duration::MAX) {
            self.remind(FirstLists {
                most_listed: BTreeMap::new(),
                deadline: self.clock.after(timeout),
            });
        }
    }

    /// Acts on the present state of a store's sources.
    pub(super) fn check_store(self: &Arc<Self>, store: &Arc<WatchedStore>) {
        if !store.is_declared() {
            // Unsubscribing from a closed store lets its objects be freed.
            let _released =
                store.sources.is_closed().then(|| self.stores.lock().remove(store.sources.id()));
        } else if self.machine.read(|machine| machine.admission.stage) == Stage::Started {
            if store.has_ended() {
                return self.fail(Error::StoreClosed(store.name().to_owned()));
            }
            self.fail_unless_replaced(store);
            self.open_shards();
        }
    }

    pub(super) fn readiness(&self) -> Result<(), Error> {
        let (stage, error) =
            self.machine.read(|machine| (machine.admission.stage, machine.error.clone()));
        if stage != Stage::Started {
            return Err(error.unwrap_or(Error::NotRunning));
        }
        self.check_synced()?;
        self.declared().iter().try_for_each(|store| store.check_sources())
    }

    /// Returns what keeps a shard with this barrier from opening, in words.
    pub(super) fn behind(&self, barrier: &Barrier) -> Option<String> {
        self.declared().iter().find_map(|store| {
            let (catch_up, name) = (barrier.catch_up_of(&*store.sources), store.name());
            let since = if self.sharding().is_some() { " since its shard came here" } else { "" };
            let lacks = if catch_up == 0 { "synced" } else { "caught up" };
            (!store.is_ready(catch_up)).then(|| format!("{name} has not {lacks}{since}"))
        })
    }

    /// Cancels the running handlers at `deadline`.
    pub(super) fn cancel_running(&self, deadline: Time, cause: CancelCause) {
        for run in self.machine.read(|machine| Vec::from_iter(machine.runs().cloned())) {
            run.cancel_at(deadline, cause);
        }
    }

    /// Stops new runs from starting, ends the waits for writes, and unsubscribes from the stores.
    pub(super) fn stop(self: &Arc<Self>) {
        self.apply(|machine, now| machine.stop(now));
        let _released = self.stores.lock().close();
        self.end_ticks();
        self.started.get().inspect(|started| started.metrics.long_waits(0, Duration::ZERO));
    }

    /// Stops the controller with `error`, unless it has already stopped.
    pub(super) fn fail(self: &Arc<Self>, error: Error) {
        let is_first = self.machine.write(|machine| {
            let is_first = !machine.is_stopped() && machine.error.is_none();
            is_first.then(|| machine.error = Some(error.clone())).is_some()
        });
        if is_first {
            log!(ERROR, self.name(), "the controller gives up: {error}");
        }
        self.stop();
    }

    /// Returns the result for `run`, `run_async` or `run_spawned`.
    pub(super) fn result(&self) -> Result<(), Error> {
        self.machine.read(|machine| machine.error.clone()).map_or(Ok(()), Err)
    }

    /// Returns each shard that waits for its barrier, with the time since when.
    fn opening(&self) -> Vec<(u16, Time, Barrier)> {
        self.machine.read(|machine| {
            let opening =
                machine.admission.shards().filter_map(|(number, shard)| match shard.phase {
                    Phase::Opening(since) => Some((number, since, shard.barrier.clone())),
                    Phase::Closed | Phase::Open => None,
                });
            opening.collect()
        })
    }

    fn open_shards(self: &Arc<Self>) {
        let has_synced = self.declared().iter().all(|store| store.has_synced());
        let (passed, waiting): (Vec<_>, Vec<_>) =
            self.opening().into_iter().partition(|(.., barrier)| self.behind(barrier).is_none());
        self.apply(|machine, now| {
            machine.has_synced |= has_synced;
            passed.iter().for_each(|(shard, _, barrier)| machine.open(*shard, barrier, now));
        });
        let _reminder = self.stores.lock().reminder.take_if(|_| has_synced && waiting.is_empty());
    }

    fn check_synced(&self) -> Result<(), Error> {
        let late = Vec::from_iter(self.declared().iter().flat_map(|store| behind(&*store.sources)));
        if late.is_empty() { Ok(()) } else { Err(Error::NotSynced(late)) }
    }

    /// Logs what the controller is waiting for until that is over, and enforces the limit on a first
    /// sync. Catching up has no limit, because giving up would not make the source answer.
    fn remind(self: &Arc<Self>, mut lists: FirstLists) {
        let (limit, now) = (self.stores.lock().sync_limit, self.clock.now());
        let unsynced =
            Vec::from_iter(self.declared().into_iter().filter(|store| !store.has_synced()));
        for store in unsynced.iter().filter(|_| limit.is_reset_by_progress) {
            let (most, listed) =
                (lists.most_listed.entry(store.sources.id()).or_default(), store.sources.listed());
            if listed > *most {
                (*most, lists.deadline) = (listed, self.clock.after(limit.timeout));
            }
        }
        let behind =
            |(_, since, barrier): (u16, Time, Barrier)| Some((now - since, self.behind(&barrier)?));
        let next = match self.check_synced() {
            Err(error) if !unsynced.is_empty() && now >= lists.deadline => return self.fail(error),
            Err(error) if !unsynced.is_empty() => {
                log!(INFO, self.name(), "waiting to start; {error}");
                Some(lists.deadline)
            }
            _ => self.opening().into_iter().find_map(behind).map(|(waited, what)| {
                log!(INFO, self.name(), "every key has waited {}s: {what}", waited.as_secs());
                Time::NEVER
            }),
        };
        let shared = Arc::downgrade(self);
        let again =
            move || shared.upgrade().into_iter().for_each(|shared| shared.remind(lists.clone()));
        let alarm =
            next.and_then(|deadline| self.clock.call_at(deadline.min(now + REMINDER), again));
        let _fired = self.stores.lock().set_reminder(alarm);
    }

    /// Fails the controller if the store has no running source now, and has none after the sync
    /// time-out. The delay lets a program replace a source by stopping one and attaching another.
    fn fail_unless_replaced(self: &Arc<Self>, store: &Arc<WatchedStore>) {
        let timeout = store.has_lost_all_sources().then(|| self.stores.lock().sync_limit.timeout);
        let alarm = timeout.and_then(|timeout| {
            let (shared, store) = (Arc::downgrade(self), Arc::downgrade(store));
            self.clock.call_at(self.clock.after(timeout), move || {
                if let Some((shared, store)) = shared.upgrade().zip(store.upgrade())
                    && store.has_lost_all_sources()
                {
                    shared.fail(Error::SourceStopped(store.name().to_owned()));
                }
            })
        });
        let _replaced = std::mem::replace(&mut *store.give_up.lock(), alarm);
    }
}
