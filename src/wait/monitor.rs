//! A state behind a lock. After each change, it unlocks and wakes the waiters that are affected.

use std::ops::{Deref, DerefMut};
use std::task::Waker;

use super::topic::{Readiness, Waitable, WakePolicy};
use super::waiters::{Ticket, WaitList, WaiterKind, Wakers};
use super::{Poller, Progress};
use crate::error::Closed;
use crate::time::Time;
use crate::util::sync::{Mutex, MutexGuard, lock_spinning, unlock_fair};
use crate::util::unwind::{contain, discard};

pub(crate) struct Monitor<S: Waitable>(Mutex<Guarded<S>>);

struct Guarded<S: Waitable> {
    state: S,
    waiters: WaitList<S::Topic>,
}

/// How a write gives up the lock.
#[derive(Clone, Copy)]
pub(crate) enum Unlock {
    Fast,
    /// For one of many steps in a row. A waiting thread gets the lock before the next step.
    Fair,
}

/// A monitor's lock guard, for a writer that takes another lock before it releases this lock.
#[must_use = "only `unlock` or `take_due` finds out whom to wake"]
pub(crate) struct Held<'a, S: Waitable>(MutexGuard<'a, Guarded<S>>);

impl<S: Waitable> Held<'_, S> {
    /// Unlocks, and adds the waiters that are due to `woken`. The caller wakes them once it holds
    /// no lock.
    #[inline]
    pub(crate) fn unlock(mut self, unlock: Unlock, woken: &mut Wakers) {
        self.take_due(woken);
        self.release(unlock);
    }

    /// The first half of [`unlock`](Self::unlock). The state must not change after it.
    #[inline]
    pub(crate) fn take_due(&mut self, woken: &mut Wakers) {
        let Guarded { state, waiters } = &mut *self.0;
        if !waiters.is_empty() && state.take_changed() {
            waiters.take_due(state, woken);
        }
    }

    /// The second half of [`unlock`](Self::unlock).
    #[inline]
    pub(crate) fn release(self, unlock: Unlock) {
        match unlock {
            Unlock::Fast => drop(self.0),
            Unlock::Fair => unlock_fair(self.0),
        }
    }

    #[inline(never)]
    fn wake(self) {
        let mut woken = Wakers::new();
        self.unlock(Unlock::Fast, &mut woken);
        woken.drain(|waker| contain(|| waker.wake()));
    }

    #[inline(always)]
    pub(crate) fn unlock_and_wake(self) {
        if !self.0.waiters.is_empty() {
            self.wake();
        }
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

impl<S: Waitable> Monitor<S> {
    pub(crate) fn new(state: S) -> Self {
        Self(Mutex::new(Guarded { state, waiters: WaitList::new() }))
    }

    #[inline]
    pub(crate) fn read<R>(&self, read: impl FnOnce(&S) -> R) -> R {
        read(&self.lock())
    }

    #[inline]
    pub(crate) fn write<R>(&self, write: impl FnOnce(&mut S) -> R) -> R {
        self.change(|guarded| write(&mut guarded.state))
    }

    #[inline]
    pub(crate) fn lock(&self) -> Held<'_, S> {
        Held(lock_spinning(&self.0))
    }

    /// Like `write`, but returns `None` unless the lock is free very soon. The timer thread uses
    /// this.
    #[cfg(feature = "metrics")]
    pub(crate) fn try_write<R>(&self, write: impl FnOnce(&mut S) -> R) -> Option<R> {
        let mut held = Held(crate::util::sync::lock_briefly(&self.0)?);
        let result = write(&mut held);
        held.unlock_and_wake();
        Some(result)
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
        self.poller(topic, WaiterKind::Task, move |state| match state.readiness(topic) {
            Readiness::Pending => None,
            Readiness::Ready => Some(Ok(())),
            Readiness::Closed => Some(Err(Closed)),
        })
    }

    pub(crate) fn is_ready(&self, topic: S::Topic) -> bool {
        self.read(|state| state.readiness(topic)) == Readiness::Ready
    }

    #[inline]
    fn change<R>(&self, change: impl FnOnce(&mut Guarded<S>) -> R) -> R {
        let mut held = self.lock();
        let result = change(&mut held.0);
        held.unlock_and_wake();
        result
    }
}

/// One wait for a topic. Dropping it leaves the wait list.
struct Waiter<'a, S: Waitable> {
    monitor: &'a Monitor<S>,
    topic: S::Topic,
    kind: WaiterKind,
    ticket: Option<Ticket>,
}

impl<S: Waitable> Waiter<'_, S> {
    #[inline]
    fn poll<R>(
        &mut self,
        waker: Option<&Waker>,
        attempt: impl FnOnce(&mut S) -> Option<R>,
    ) -> Progress<R> {
        // Cloning and dropping a waker is user code, so both happen outside the lock.
        let mut fresh = waker.cloned();
        let mut stale = None;
        let progress = self.monitor.change(|Guarded { state, waiters }| {
            stale = self.ticket.take().and_then(|ticket| waiters.remove(self.topic, ticket));
            if let Some(result) = attempt(state) {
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
        });
        discard(fresh);
        discard(stale);
        progress
    }
}

impl<S: Waitable> Drop for Waiter<'_, S> {
    #[inline]
    fn drop(&mut self) {
        if let Some(ticket) = self.ticket {
            discard(self.monitor.change(|guarded| guarded.waiters.remove(self.topic, ticket)));
        }
    }
}
