//! Starts, pauses, resumes and stops a controller, by deciding when its work queue may hand out
//! keys.

use std::sync::Arc;
use std::time::Duration;

use super::Error;
use super::run::CancelCause;
use super::shared::{Shared, State};
use super::stores::WatchedStore;
use crate::fifo::Behind;
use crate::queue::scheduler::Flow;
use crate::time::Time;
use crate::time::clock::Alarm;
use crate::util::hash::Key;
use crate::util::log::log;
use crate::util::unwind::wake_all;
use crate::wait::{Unlock, Wakers};

/// How often a controller that is waiting to start logs what it is waiting for.
const REMINDER: Duration = Duration::from_secs(10);

#[derive(Clone, Copy, PartialEq, Eq)]
enum Stage {
    Built,
    /// The declared stores have not synced yet.
    Syncing,
    /// The controller was resumed, and its stores have not finished listing again.
    CatchingUp,
    Ready,
    Stopped,
}

pub(super) struct Lifecycle<K> {
    stage: Stage,
    paused: bool,
    /// Increases at the start and at the end of each resume.
    resumes: u64,
    /// The error that stopped the controller, if one did.
    error: Option<Error>,
    /// The alarm for the next check of a slow start.
    reminder: Option<Alarm>,
    /// The keys whose runs were cancelled at the deadline of a stop.
    pub(super) cut_short: Vec<K>,
    pub(super) spawned_workers: usize,
}

impl<K> Lifecycle<K> {
    pub(super) fn new() -> Self {
        Self {
            stage: Stage::Built,
            paused: false,
            resumes: 0,
            error: None,
            reminder: None,
            cut_short: Vec::new(),
            spawned_workers: 0,
        }
    }

    pub(super) fn flow(&self) -> Flow {
        match self.stage {
            Stage::Stopped => Flow::Stopped,
            Stage::Ready if !self.paused => Flow::Running,
            _ => Flow::Paused,
        }
    }

    pub(super) fn is_paused(&self) -> bool {
        self.paused
    }

    pub(super) fn resumes(&self) -> u64 {
        self.resumes
    }

    pub(super) fn is_stopped(&self) -> bool {
        self.stage == Stage::Stopped
    }

    fn is_waiting(&self) -> bool {
        matches!(self.stage, Stage::Syncing | Stage::CatchingUp)
    }
}

impl<K: Key> Shared<K> {
    /// Lets keys run once the declared stores have synced, or fails the controller at `deadline`.
    pub(super) fn await_stores(self: &Arc<Self>, deadline: Time) {
        self.change(|state| {
            if state.lifecycle.stage == Stage::Built {
                state.lifecycle.stage = Stage::Syncing;
            }
        });
        self.check_stores();
        self.remind(deadline);
    }

    /// Lets keys run if the declared stores are ready, and fails the controller if one of them has
    /// been closed.
    pub(super) fn check_stores(&self) {
        let (stores, resumes, stage) =
            self.state.read(|it| (declared(it), it.lifecycle.resumes, it.lifecycle.stage));
        if matches!(stage, Stage::Built | Stage::Stopped) {
            return;
        }
        if let Some(closed) = stores.iter().find(|store| store.has_ended()) {
            return self.fail(Error::StoreClosed(closed.name().to_owned()));
        }
        if stage != Stage::Ready && stores.iter().all(|store| store.is_ready()) {
            let _reminder = self.change(|State { lifecycle, .. }| {
                // If there was a resume meanwhile, it asked for lists that this check did not wait
                // for.
                if lifecycle.is_waiting() && lifecycle.resumes == resumes {
                    lifecycle.stage = Stage::Ready;
                }
                lifecycle.reminder.take_if(|_| lifecycle.stage != Stage::Syncing)
            });
        }
    }

    pub(super) fn readiness(&self) -> Result<(), Error> {
        let (stage, error) = self.state.read(|it| (it.lifecycle.stage, it.lifecycle.error.clone()));
        if matches!(stage, Stage::Built | Stage::Stopped) {
            return Err(error.unwrap_or(Error::NotRunning));
        }
        let behind = self.behind();
        if !behind.is_empty() {
            return Err(Error::NotSynced(behind));
        }
        self.state.read(declared).iter().try_for_each(|store| store.check_sources())
    }

    pub(super) fn pause(&self) {
        self.change(|state| state.lifecycle.paused = true);
    }

    pub(super) fn resume(&self) {
        let stores = self.change(|State { lifecycle, stores, .. }| {
            lifecycle.resumes += u64::from(lifecycle.paused);
            lifecycle.paused.then(|| stores.clone())
        });
        let Some(stores) = stores else { return };
        // The lists are asked for while it is still paused, so that no check can miss them.
        stores.iter().for_each(|store| store.catch_up());
        self.change(|State { lifecycle, .. }| {
            (lifecycle.paused, lifecycle.resumes) = (false, lifecycle.resumes + 1);
            if lifecycle.stage == Stage::Ready {
                lifecycle.stage = Stage::CatchingUp;
            }
        });
        self.check_stores();
    }

    /// Cancels the running handlers at `deadline`.
    pub(super) fn cancel_running(&self, deadline: Time, cause: CancelCause) {
        let runs: Vec<_> =
            self.state.read(|state| state.running.values().map(|it| Arc::clone(&it.run)).collect());
        runs.iter().for_each(|run| run.cancel_at(deadline, cause));
    }

    /// Stops new runs from starting, and unsubscribes from the stores.
    pub(super) fn stop(&self) {
        // Unsubscribing takes a store's lock, so these are dropped after unlocking.
        let _released = self.change(|state| {
            state.lifecycle.stage = Stage::Stopped;
            (state.lifecycle.reminder.take(), std::mem::take(&mut state.stores))
        });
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

    fn behind(&self) -> Vec<Behind> {
        self.state.read(declared).iter().flat_map(|store| store.behind()).collect()
    }

    /// Logs which stores the start is waiting for, and repeats that until `deadline`.
    fn remind(self: &Arc<Self>, deadline: Time) {
        let is_syncing = |state: &State<K>| state.lifecycle.stage == Stage::Syncing;
        let behind = self.behind();
        if !self.state.read(is_syncing) {
            return;
        }
        // If every store has synced, the controller is only catching up after a resume. That has no
        // deadline.
        if behind.is_empty() || self.state.read(declared).iter().all(|store| store.has_synced()) {
            return;
        }
        let error = Error::NotSynced(behind);
        if self.clock.has_reached(deadline) {
            return self.fail(error);
        }
        log!(INFO, self.name(), "waiting to start; {error}");
        let shared = Arc::downgrade(self);
        let alarm = self.clock.call_at(deadline.min(self.clock.after(REMINDER)), move || {
            shared.upgrade().into_iter().for_each(|shared| shared.remind(deadline));
        });
        let _replaced = self.state.write(|state| match is_syncing(state) {
            true => Alarm::keep_later(&mut state.lifecycle.reminder, alarm),
            false => alarm,
        });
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

fn declared<K: Key>(state: &State<K>) -> Vec<Arc<WatchedStore>> {
    state.stores.iter().filter(|store| store.is_declared()).cloned().collect()
}
