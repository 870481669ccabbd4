//! The crate's only source of time. It tells the current time and wakes waiters at deadlines.

use std::collections::BTreeMap;
#[cfg(any(feature = "controller", feature = "metrics"))]
use std::sync::Arc;
use std::sync::LazyLock;
use std::task::Waker;
use std::thread;
use std::time::{Duration, Instant};

use crate::time::Time;
use crate::util::sync::{OsCondvar, OsMutex};
use crate::util::unwind::{discard, wake_all};

#[derive(Clone, Debug, Default)]
pub(crate) enum Clock {
    #[default]
    Real,
    #[cfg(feature = "testing")]
    Manual(Arc<super::manual::Manual>),
}

#[cfg(feature = "testing")]
thread_local! {
    static CURRENT: std::cell::RefCell<Clock> = const { std::cell::RefCell::new(Clock::Real) };
}

/// Makes the previous clock current again when it is dropped.
#[cfg(feature = "kube-testing")]
pub(crate) struct Previous(Clock);

#[cfg(feature = "kube-testing")]
impl Drop for Previous {
    fn drop(&mut self) {
        CURRENT.replace(self.0.clone());
    }
}

impl Clock {
    /// Returns the clock for something new. It is the real one, except in a simulated process.
    pub(crate) fn current() -> Self {
        #[cfg(feature = "testing")]
        return CURRENT.try_with(|current| current.borrow().clone()).unwrap_or_default();
        #[cfg(not(feature = "testing"))]
        Self::Real
    }

    #[cfg(feature = "kube-testing")]
    pub(crate) fn make_current(self) -> Previous {
        Previous(CURRENT.replace(self))
    }

    pub(crate) fn is_simulated(&self) -> bool {
        match self {
            Self::Real => false,
            #[cfg(feature = "testing")]
            Self::Manual(clock) => clock.is_simulated,
        }
    }

    #[inline]
    pub(crate) fn now(&self) -> Time {
        static START: LazyLock<Instant> = LazyLock::new(Instant::now);
        match self {
            Self::Real => Time::START + START.elapsed(),
            #[cfg(feature = "testing")]
            Self::Manual(clock) => clock.now(),
        }
    }

    pub(crate) fn after(&self, span: Duration) -> Time {
        if span == Duration::MAX { Time::NEVER } else { self.now() + span }
    }

    pub(crate) fn has_reached(&self, deadline: Time) -> bool {
        deadline != Time::NEVER && self.now() >= deadline
    }

    /// Returns a new generator of random numbers, for jitter. A manual clock has a fixed seed, so
    /// it returns the same series of generators in each run of a test or a simulation.
    pub(crate) fn rng(&self) -> fastrand::Rng {
        match self {
            Self::Real => fastrand::Rng::new(),
            #[cfg(feature = "testing")]
            Self::Manual(clock) => clock.rng(),
        }
    }

    /// Wakes `waker` at `deadline`, unless the alarm is dropped first.
    pub(crate) fn alarm(&self, deadline: Time, waker: &Waker) -> Option<Alarm> {
        if deadline == Time::NEVER {
            return None;
        }
        let id = match self {
            Self::Real => TIMER.set(deadline, waker.clone()),
            #[cfg(feature = "testing")]
            Self::Manual(clock) => clock.set(deadline, waker.clone()),
        };
        Some(Alarm { clock: self.clone(), id })
    }

    /// Runs `call` at `deadline`, unless the alarm is dropped first. `call` may run on the timer
    /// thread, so it must be quick. It may also run before this method returns.
    #[cfg(any(feature = "controller", feature = "metrics"))]
    pub(crate) fn call_at(
        &self,
        deadline: Time,
        call: impl Fn() + Send + Sync + 'static,
    ) -> Option<Alarm> {
        self.alarm(deadline, &Waker::from(Arc::new(Callback(self.clone(), deadline, call))))
    }

    /// Runs `block`, which must return when `waker` is woken or when the time-out passed to it
    /// expires. On the real clock the calling thread does the timing, so no timer thread starts.
    pub(crate) fn block_until<R>(
        &self,
        deadline: Time,
        waker: &Waker,
        block: impl FnOnce(Option<Duration>) -> R,
    ) -> R {
        if matches!(self, Self::Real) && deadline != Time::NEVER {
            return block(Some(deadline - self.now()));
        }
        let _alarm = self.alarm(deadline, waker);
        block(None)
    }
}

pub(crate) struct Alarm {
    clock: Clock,
    id: AlarmId,
}

impl Alarm {
    /// Stores `alarm` in `slot`, unless the slot holds a later alarm, which a callback that has
    /// already run may have set. Returns the alarm that was not kept, to be dropped after
    /// unlocking.
    #[cfg(any(feature = "controller", feature = "metrics"))]
    pub(crate) fn keep_later(slot: &mut Option<Self>, alarm: Option<Self>) -> Option<Self> {
        let deadline = |alarm: &Option<Self>| alarm.as_ref().map(|alarm| alarm.id.0);
        if deadline(slot) < deadline(&alarm) { std::mem::replace(slot, alarm) } else { alarm }
    }
}

/// A waker that runs a function once its deadline has passed.
#[cfg(any(feature = "controller", feature = "metrics"))]
struct Callback<F>(Clock, Time, F);

#[cfg(any(feature = "controller", feature = "metrics"))]
impl<F: Fn()> std::task::Wake for Callback<F> {
    fn wake(self: Arc<Self>) {
        // If the timer thread cannot start, alarms fire at once. Without this check, a callback
        // that schedules itself again would recurse forever.
        if self.0.has_reached(self.1) {
            (self.2)();
        }
    }
}

impl Drop for Alarm {
    fn drop(&mut self) {
        let waker = match &self.clock {
            Clock::Real => TIMER.state.lock().alarms.cancel(self.id),
            #[cfg(feature = "testing")]
            Clock::Manual(clock) => clock.cancel(self.id),
        };
        discard(waker);
    }
}

pub(super) type AlarmId = (Time, u64);

#[derive(Default)]
pub(super) struct Alarms {
    by_deadline: BTreeMap<AlarmId, Waker>,
    issued: u64,
}

impl Alarms {
    pub(super) fn set(&mut self, deadline: Time, waker: Waker) -> AlarmId {
        self.issued += 1;
        let id = (deadline, self.issued);
        self.by_deadline.insert(id, waker);
        id
    }

    pub(super) fn cancel(&mut self, id: AlarmId) -> Option<Waker> {
        self.by_deadline.remove(&id)
    }

    pub(super) fn next(&self) -> Option<Time> {
        self.by_deadline.keys().next().map(|&(deadline, _)| deadline)
    }

    pub(super) fn take_due(&mut self, now: Time) -> Vec<Waker> {
        let later = self.by_deadline.split_off(&(now, u64::MAX));
        std::mem::replace(&mut self.by_deadline, later).into_values().collect()
    }
}

static TIMER: LazyLock<Timer> = LazyLock::new(Timer::default);

/// The real clock's alarms, and the one thread that wakes them.
#[derive(Default)]
struct Timer {
    state: OsMutex<TimerState>,
    sooner: OsCondvar,
}

#[derive(Default)]
struct TimerState {
    alarms: Alarms,
    running: bool,
    /// When the thread looks at the alarms next. Most are dropped early, which does not change that.
    wakes_at: Time,
}

impl Timer {
    fn set(&'static self, deadline: Time, waker: Waker) -> AlarmId {
        let mut state = self.state.lock();
        let id = state.alarms.set(deadline, waker);
        if !state.running {
            let thread = thread::Builder::new().name("deltafifo-timer".to_owned());
            state.running = thread.spawn(|| self.run()).is_ok();
        }
        if !state.running {
            // The timer thread could not start. Wake the task now, so that it polls the clock
            // itself.
            let waker = state.alarms.cancel(id);
            drop(state);
            wake_all(waker);
        } else if deadline < state.wakes_at {
            state.wakes_at = deadline;
            self.sooner.notify_one();
        }
        id
    }

    fn run(&self) {
        loop {
            let mut state = self.state.lock();
            let now = Clock::Real.now();
            let due = state.alarms.take_due(now);
            if due.is_empty() {
                let next = state.alarms.next().unwrap_or(Time::NEVER);
                state.wakes_at = next;
                self.sooner.wait_for(&mut state, next - now);
            }
            drop(state);
            wake_all(due);
        }
    }
}
