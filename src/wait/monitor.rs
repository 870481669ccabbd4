//! A state behind a lock. After each change, it unlocks and wakes the waiters that are affected.

use std::ops::{Deref, DerefMut};
use std::task::Waker;

use super::topic::{Waitable, WakePolicy};
use super::waiters::{Ticket, WaitList, WaiterKind, Wakers};
use super::{Poller, Progress};
use crate::error::Closed;
use crate::time::Time;
use crate::util::sync::{Mutex, MutexGuard, lock_spinning};
use crate::util::unwind::wake_all;

pub(crate) struct Monitor<S, Topic>(Mutex<Guarded<S, Topic>>);

struct Guarded<S, Topic> {
    state: S,
    waiters: WaitList<Topic>,
}

/// A monitor's lock guard. Dropping it unlocks, and wakes nobody.
#[must_use = "only `finish` or `unlock` finds out whom to wake"]
pub(crate) struct Held<'a, S: Waitable>(MutexGuard<'a, Guarded<S, S::Topic>>);

impl<S: Waitable> Held<'_, S> {
    #[inline]
    pub(crate) fn has_waiters(&self) -> bool {
        !self.0.waiters.is_empty()
    }

    /// Unlocks, and adds the waiters that are due to `woken`. A fair unlock is for one of many steps
    /// in a row: a waiting thread gets the lock before the next step.
    #[inline(always)]
    pub(crate) fn unlock(mut self, is_fair: bool, woken: &mut Wakers) {
        let Guarded { state, waiters } = &mut *self.0;
        if !waiters.is_empty() && state.take_changed() {
            waiters.take_due(state, woken);
        }
        if is_fair {
            #[cfg(not(deltafifo_loom))]
            MutexGuard::unlock_fair(self.0);
        }
    }

    /// Unlocks, wakes the waiters that are due, and then drops what the state has displaced.
    #[inline(always)]
    pub(crate) fn finish(mut self) {
        let _displaced = self.take_displaced();
        if self.has_waiters() { self.wake() } else { drop(self) }
    }

    #[inline(never)]
    fn wake(self) {
        let mut woken = Wakers::new();
        self.unlock(false, &mut woken);
        wake_all(woken);
    }
}

impl<S: Waitable> Deref for Held<'_, S> {
    type Target = S;

    #[inline]
    fn deref(&self) -> &S {
        &self.0.state
    }
}

impl<S: Waitable> DerefMut for Held<'_, S> {
    #[inline]
    fn deref_mut(&mut self) -> &mut S {
        &mut self.0.state
    }
}

impl<S: Waitable> Monitor<S, S::Topic> {
    pub(crate) fn new(state: S) -> Self {
        Self(Mutex::new(Guarded { state, waiters: WaitList::new() }))
    }

    #[inline]
    pub(crate) fn read<R>(&self, read: impl FnOnce(&S) -> R) -> R {
        read(&self.lock())
    }

    #[inline(always)]
    pub(crate) fn write<R>(&self, write: impl FnOnce(&mut S) -> R) -> R {
        self.change(|guarded| write(&mut guarded.state))
    }

    #[inline]
    pub(crate) fn lock(&self) -> Held<'_, S> {
        Held(lock_spinning(&self.0))
    }

    pub(crate) fn try_lock(&self) -> Option<Held<'_, S>> {
        self.0.try_lock().map(Held)
    }

    /// Returns a poller that waits until `attempt` succeeds. `attempt` must succeed whenever the
    /// state's wake policy says that `topic` is due.
    #[inline]
    pub(crate) fn poller<R>(
        &self,
        topic: S::Topic,
        kind: WaiterKind,
        mut attempt: impl FnMut(&mut S) -> Option<R>,
    ) -> impl Poller<R> {
        let mut waiter = Waiter { monitor: self, topic, kind, ticket: None };
        move |waker: Option<&Waker>| waiter.poll(waker, &mut attempt)
    }

    /// Returns a poller that waits until `topic` is ready or closed.
    pub(crate) fn signal(&self, topic: S::Topic) -> impl Poller<Result<(), Closed>> {
        // All of a condition's waiters are woken, so their kind makes no difference.
        self.poller(topic, WaiterKind::Task, move |state| state.readiness(topic).outcome())
    }

    #[inline(always)]
    fn change<R>(&self, change: impl FnOnce(&mut Guarded<S, S::Topic>) -> R) -> R {
        let mut held = self.lock();
        let result = change(&mut held.0);
        held.finish();
        result
    }
}

/// One wait for a topic. Dropping it leaves the wait list.
struct Waiter<'a, S: Waitable> {
    monitor: &'a Monitor<S, S::Topic>,
    topic: S::Topic,
    kind: WaiterKind,
    ticket: Option<Ticket>,
}

impl<S: Waitable> Waiter<'_, S> {
    #[inline]
    fn poll<R>(
        &mut self,
        waker: Option<&Waker>,
        mut attempt: impl FnMut(&mut S) -> Option<R>,
    ) -> Progress<R> {
        // Cloning and dropping a waker is user code, so both happen outside the lock.
        let (mut fresh, mut _stale) = (waker.cloned(), None);
        self.monitor.change(|Guarded { state, waiters }| {
            _stale = self.ticket.take().and_then(|ticket| waiters.remove(self.topic, ticket));
            let mut result = attempt(state);
            if result.is_none() && waker.is_some() && state.before_sleep(self.topic) {
                result = attempt(state);
            }
            if let Some(result) = result {
                return Progress::Done(result);
            }
            let WakePolicy::At(until) = state.wake_policy(self.topic) else {
                debug_assert!(false, "an attempt at a topic that is due succeeds");
                return Progress::Until(Time::START);
            };
            let Some(waker) = fresh.take() else { return Progress::Until(until) };
            let (ticket, until) = waiters.add(self.topic, self.kind, until, waker);
            self.ticket = Some(ticket);
            Progress::Until(until)
        })
    }
}

impl<S: Waitable> Drop for Waiter<'_, S> {
    #[inline]
    fn drop(&mut self) {
        if let Some(ticket) = self.ticket {
            let _waker = self.monitor.change(|guarded| guarded.waiters.remove(self.topic, ticket));
        }
    }
}
