//! Starts, pauses, resumes and stops a controller.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use super::outcome::Error;
use super::report::Wait;
use super::run::state::CancelCause;
use super::shared::{Shared, State, Subscribed};
use super::stage::Stage;
use super::tracking::keys::Keys;
use super::tracking::stores::WatchedStore;
use super::waits::list::Waits;
use super::waits::task::Task;
use crate::store::StoreId;
use crate::time::Time;
use crate::util::hash::Key;
use crate::util::log::log;
use crate::util::unwind::wake_all;
use crate::wait::{Unlock, Wakers, sleep};

/// How often a controller that is waiting for its stores logs what it is waiting for.
const REMINDER: Duration = Duration::from_secs(10);

/// Stops the controller, cancels its handlers and frees its keys when it is dropped.
pub(super) struct StopOnDrop<K: Key>(pub(super) Arc<Shared<K>>);

impl<K: Key> Drop for StopOnDrop<K> {
    fn drop(&mut self) {
        self.0.stop();
        self.0.cancel_running(Time::START, CancelCause::Stopped);
        self.0.drop_keys();
    }
}

impl<K: Key> Shared<K> {
    /// Adds a store, and returns it, or the entry that another worker has added meanwhile.
    pub(super) fn add_store(&self, entry: Subscribed) -> Arc<WatchedStore> {
        let (store, mut unused) = (Arc::clone(&entry.store), Some(entry));
        let mut caught_up_with = 0;
        loop {
            // After a resume or a takeover, the store must first be asked to catch up like the others.
            let added = self.state.write(|State { stores, lifecycle, .. }| {
                if let Some(other) = stores.get(&store.id) {
                    return Ok(Arc::clone(&other.store));
                } else if lifecycle.resumes != caught_up_with {
                    return Err(lifecycle.resumes);
                } else if !lifecycle.is_stopped() {
                    stores.extend(unused.take().map(|entry| (store.id, entry)));
                    lifecycle
                        .awaited
                        .extend(store.is_declared().then(|| (store.id, store.since())));
                }
                Ok(Arc::clone(&store))
            });
            match added {
                Ok(store) => return store,
                Err(resumes) => caught_up_with = resumes,
            }
            store.catch_up();
        }
    }

    /// Lets keys run once the declared stores have synced, or fails the controller if they do not.
    pub(super) fn start(self: &Arc<Self>) {
        let now = self.clock.now();
        self.change(|State { lifecycle, .. }| {
            if lifecycle.stage == Stage::Built {
                (lifecycle.stage, lifecycle.awaited_since) = (Stage::Started, now);
            }
        });
        self.await_stores();
    }

    /// Acts on the present state of a store's sources. Its cost does not depend on the other stores.
    pub(super) fn check_store(self: &Arc<Self>, store: &Arc<WatchedStore>) {
        if !store.is_declared() {
            // Unsubscribing from a closed store lets its objects be freed.
            if store.sources.is_closed() {
                let _released = self.state.write(|state| state.stores.remove(&store.id));
            }
            return;
        }
        let (stage, awaited) = self.state.read(|State { lifecycle, .. }| {
            (lifecycle.stage, lifecycle.awaited.get(&store.id).copied())
        });
        if stage != Stage::Started {
            return;
        }
        if store.has_ended() {
            return self.fail(Error::StoreClosed(store.name().to_owned()));
        }
        self.fail_unless_replaced(store);
        if awaited.is_some_and(|since| store.is_ready(since)) {
            let _reminder = self.change(|State { lifecycle, .. }| {
                // If there was a resume meanwhile, it made a request that this check did not wait
                // for.
                if lifecycle.awaited.get(&store.id).copied() == awaited {
                    lifecycle.awaited.remove(&store.id);
                }
                lifecycle.reminder.take_if(|_| lifecycle.awaited.is_empty())
            });
        }
        self.complete_takeovers();
    }

    pub(super) fn readiness(&self) -> Result<(), Error> {
        let (stage, error) =
            self.state.read(|State { lifecycle, .. }| (lifecycle.stage, lifecycle.error.clone()));
        if stage != Stage::Started {
            return Err(error.unwrap_or(Error::NotRunning));
        }
        self.check_synced()?;
        self.declared().try_for_each(|store| store.check_sources())
    }

    pub(super) fn pause(&self) {
        self.change(|state| state.lifecycle.is_paused = true);
    }

    pub(super) fn resume(self: &Arc<Self>) {
        let was_paused = self.state.write(|State { lifecycle, .. }| {
            lifecycle.resumes += u64::from(lifecycle.is_paused);
            lifecycle.is_paused
        });
        if !was_paused {
            return;
        }
        // The requests are made while it is still paused, so that no run can miss them.
        for store in self.stores() {
            store.catch_up();
        }
        let now = self.clock.now();
        self.change(|State { lifecycle, stores, .. }| {
            let declared = stores.values().filter(|entry| entry.store.is_declared());
            lifecycle.awaited =
                declared.map(|entry| (entry.store.id, entry.store.since())).collect();
            (lifecycle.is_paused, lifecycle.awaited_since) = (false, now);
        });
        self.await_stores();
    }

    /// Cancels the running handlers at `deadline`.
    pub(super) fn cancel_running(&self, deadline: Time, cause: CancelCause) {
        for run in self.runs() {
            run.cancel_at(deadline, cause);
        }
    }

    /// Stops new runs from starting, ends the waits for writes, and unsubscribes from the stores.
    pub(super) fn stop(&self) {
        let _released = self.change(|State { lifecycle, stores, waits, .. }| {
            lifecycle.stage = Stage::Stopped;
            let tasks = (lifecycle.reminder.take(), lifecycle.follower.take(), waits.take_tasks());
            (tasks, std::mem::take(stores))
        });
        if let Some(started) = self.started.get() {
            started.metrics.long_waits(0, Duration::ZERO);
        }
    }

    /// Stops the controller with `error`, unless it has already stopped.
    pub(super) fn fail(&self, error: Error) {
        let is_first = self.state.write(|State { lifecycle, .. }| {
            let is_first = !lifecycle.is_stopped() && lifecycle.error.is_none();
            lifecycle.error = lifecycle.error.take().or(is_first.then(|| error.clone()));
            is_first
        });
        if is_first {
            log!(ERROR, self.name(), "the controller gives up: {error}");
        }
        self.stop();
    }

    /// Returns the result for `run`, `run_async` or `run_spawned`.
    pub(super) fn result(&self) -> Result<(), Error> {
        self.state.read(|state| state.lifecycle.error.clone()).map_or(Ok(()), Err)
    }

    /// Returns how many keys wait for a store, and are not in the work queue.
    pub(super) fn count_blocked(&self, state: &State<K>) -> usize {
        let blocked = state.waits.iter().filter(|(_, waiting)| waiting.blocked.is_some());
        blocked.filter(|(key, _)| self.place_of(key).is_none()).count()
    }

    /// Frees the keys of a controller that has stopped. A handle can still report how many they were.
    fn drop_keys(&self) {
        let _dropped = self.state.write(|state| {
            state.lifecycle.dropped_blocked = self.count_blocked(state);
            if let Some(started) = self.started.get() {
                state.lifecycle.dropped = started.queue.stats();
                for (key, _) in state.keys.iter() {
                    started.queue.cancel(key);
                }
            }
            let keys = std::mem::replace(&mut state.keys, Keys::new());
            (keys, std::mem::replace(&mut state.waits, Waits::new()))
        });
    }

    pub(super) fn declared(&self) -> impl Iterator<Item = Arc<WatchedStore>> + use<K> {
        self.stores().into_iter().filter(|store| store.is_declared())
    }

    fn check_synced(&self) -> Result<(), Error> {
        let behind: Vec<_> = self.declared().flat_map(|store| store.behind()).collect();
        if behind.is_empty() { Ok(()) } else { Err(Error::NotSynced(behind)) }
    }

    /// Checks each declared store, and starts the reminders if one is not ready.
    fn await_stores(self: &Arc<Self>) {
        for store in self.declared() {
            self.check_store(&store);
        }
        let (task, start) = Task::new(Arc::clone(self).remind());
        let mut unused = Some(task);
        self.state.write(|State { lifecycle, .. }| {
            let is_waiting = lifecycle.stage == Stage::Started && !lifecycle.awaited.is_empty();
            if is_waiting && lifecycle.reminder.is_none() {
                lifecycle.reminder = unused.take();
            }
        });
        drop(unused);
        start.wake();
    }

    /// Logs what the controller is waiting for until the task is dropped, and enforces the limit on a
    /// first sync. Catching up has no limit, because giving up would not make the source answer.
    async fn remind(self: Arc<Self>) {
        let Some(limit) = self.started.get().map(|started| started.sync_limit) else { return };
        let mut deadline = self.clock.after(limit.timeout);
        let mut most_listed = BTreeMap::<StoreId, usize>::new();
        loop {
            let unsynced: Vec<_> = self.declared().filter(|store| !store.has_synced()).collect();
            for store in unsynced.iter().filter(|_| limit.is_reset_by_progress) {
                let (most, listed) =
                    (most_listed.entry(store.id).or_default(), store.sources.listed());
                if listed > *most {
                    (*most, deadline) = (listed, self.clock.after(limit.timeout));
                }
            }
            match self.check_synced() {
                Err(error) if !unsynced.is_empty() && self.clock.has_reached(deadline) => {
                    return self.fail(error);
                }
                Err(error) if !unsynced.is_empty() => {
                    log!(INFO, self.name(), "waiting to start; {error}");
                }
                _ => {
                    deadline = Time::NEVER;
                    if let Some(wait) = self.state.read(|state| self.wait_for_stores(state)) {
                        log!(INFO, self.name(), "every key {wait}");
                    }
                }
            }
            drop(unsynced);
            sleep(&self.clock, REMINDER.min(deadline - self.clock.now())).await;
        }
    }

    /// Returns the wait of every key, while the controller waits for its declared stores.
    pub(super) fn wait_for_stores(&self, state: &State<K>) -> Option<Wait> {
        let lifecycle = &state.lifecycle;
        let (id, &since) = lifecycle.awaited.first_key_value()?;
        let store = state.stores.get(id)?.store.name();
        let what = format!("{store} has not {}", if since == 0 { "synced" } else { "caught up" });
        Some(Wait { waited: self.clock.now() - lifecycle.awaited_since, what })
    }

    /// Fails the controller if the store has no running source now, and has none after the sync
    /// time-out. The delay lets a program replace a source by stopping one and attaching another.
    fn fail_unless_replaced(self: &Arc<Self>, store: &Arc<WatchedStore>) {
        let started = self.started.get().filter(|_| store.has_lost_all_sources());
        let alarm = started.and_then(|started| {
            let (shared, store) = (Arc::downgrade(self), Arc::downgrade(store));
            self.clock.call_at(self.clock.after(started.sync_limit.timeout), move || {
                if let Some((shared, store)) = shared.upgrade().zip(store.upgrade())
                    && store.has_lost_all_sources()
                {
                    shared.fail(Error::SourceStopped(store.name().to_owned()));
                }
            })
        });
        let _replaced = std::mem::replace(&mut *store.give_up.lock(), alarm);
    }

    /// Changes the state, and in the same step tells the queue whether it may hand out keys.
    fn change<R>(&self, change: impl FnOnce(&mut State<K>) -> R) -> R {
        let mut woken = Wakers::new();
        let result = self.state.write(|state| {
            let result = change(state);
            if let Some(started) = self.started.get() {
                let (queue, flow) = (started.queue.shared.monitor(), state.lifecycle.flow());
                queue
                    .write_deferred(Unlock::Fast, &mut woken, |scheduler| scheduler.set_flow(flow));
            }
            result
        });
        wake_all(woken);
        result
    }
}
