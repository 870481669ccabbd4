//! A clock for tests, which moves only when it is advanced.

use std::fmt;
use std::task::Waker;
use std::time::Duration;

use super::clock::{AlarmId, Alarms};
use crate::time::Time;
use crate::util::sync::{Mutex, OsMutex};
use crate::util::unwind::wake_all;

pub(crate) struct Manual {
    state: Mutex<ManualState>,
    seeds: OsMutex<fastrand::Rng>,
    /// Whether a simulation owns the clock. If so, queues must not set alarms to sample metrics.
    pub(crate) is_simulated: bool,
}

#[derive(Default)]
struct ManualState {
    now: Time,
    alarms: Alarms,
    /// Tests that wait for the next alarm to be set.
    watchers: Vec<Waker>,
}

impl Manual {
    pub(crate) fn new() -> Self {
        let seeds = OsMutex::new(fastrand::Rng::with_seed(0));
        Self { state: Mutex::new(ManualState::default()), seeds, is_simulated: false }
    }

    pub(crate) fn simulated(seed: u64) -> Self {
        let seeds = OsMutex::new(fastrand::Rng::with_seed(seed));
        Self { is_simulated: true, seeds, ..Self::new() }
    }

    pub(crate) fn now(&self) -> Time {
        self.state.lock().now
    }

    pub(super) fn rng(&self) -> fastrand::Rng {
        self.seeds.lock().fork()
    }

    pub(crate) fn advance(&self, span: Duration) {
        let mut state = self.state.lock();
        let now = (state.now + span).min(Time::LATEST);
        state.now = now;
        let due = state.alarms.take_due(now);
        drop(state);
        wake_all(due);
    }

    /// Returns the time until the next alarm. If there is none, wakes `watcher` when one is set.
    pub(crate) fn next_alarm(&self, watcher: Option<Waker>) -> Option<Duration> {
        let mut state = self.state.lock();
        let next = state.alarms.next().map(|deadline| deadline - state.now);
        if next.is_none() {
            state.watchers.extend(watcher);
        }
        next
    }

    pub(super) fn set(&self, deadline: Time, waker: Waker) -> AlarmId {
        let mut state = self.state.lock();
        let id = state.alarms.set(deadline, waker);
        // The clock may have passed the deadline since the caller read it.
        let now = state.now;
        let mut wakers = state.alarms.take_due(now);
        wakers.append(&mut state.watchers);
        drop(state);
        wake_all(wakers);
        id
    }

    pub(super) fn cancel(&self, id: AlarmId) -> Option<Waker> {
        self.state.lock().alarms.cancel(id)
    }
}

impl fmt::Debug for Manual {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        (self.now() - Time::START).fmt(f)
    }
}
