//! A state behind a lock, whose every change wakes whom it concerns after unlocking.

use std::task::Waker;

use super::waiters::WaitList;
use super::{Poller, Progress};
use crate::error::Closed;
use crate::time::Time;
use crate::time::clock::Clock;
use crate::util::hash::Hasher;
use crate::util::sync::{Mutex, unlock_fair};
use crate::util::unwind::{discard, wake_all};
use crate::wait::topic::{Signal, Topic, Waitable, WakePolicy};

pub(crate) struct Monitor<S> {
    guarded: Mutex<Guarded<S>>,
    pub(crate) clock: Clock,
    pub(crate) hasher: Hasher,
}

struct Guarded<S> {
    state: S,
    waiters: WaitList,
}

impl<S: Waitable> Monitor<S> {
    pub(crate) fn new(state: S, clock: Clock) -> Self {
        let guarded = Mutex::new(Guarded { state, waiters: WaitList::default() });
        Self { guarded, clock, hasher: Hasher::new() }
    }

    #[inline]
    pub(crate) fn read<R>(&self, read: impl FnOnce(&S) -> R) -> R {
        read(&self.guarded.lock().state)
    }

    #[inline]
    pub(crate) fn write<R>(&self, write: impl FnOnce(&mut S) -> R) -> R {
        self.change(false, |guarded| write(&mut guarded.state))
    }

    /// One of many writes in a row: whoever waits for the lock gets it before the next.
    pub(crate) fn write_in_turn<R>(&self, write: impl FnOnce(&mut S) -> R) -> R {
        self.change(true, |guarded| write(&mut guarded.state))
    }

    /// Waits for `attempt` to succeed, which it must when the state says that `topic` is due.
    #[inline]
    pub(crate) fn poller<R>(
        &self,
        topic: Topic,
        mut attempt: impl FnMut(&mut S) -> Option<R>,
    ) -> impl Poller<R> {
        let mut waiter = Waiter { monitor: self, topic, ticket: None };
        move |waker: Option<&Waker>| waiter.poll(waker, &mut attempt)
    }

    pub(crate) fn signal(&self, signal: Signal) -> impl Poller<Result<(), Closed>> {
        self.poller(Topic::Signal(signal), move |state| state.signal(signal))
    }

    pub(crate) fn has(&self, signal: Signal) -> bool {
        self.read(|state| state.signal(signal)) == Some(Ok(()))
    }

    #[inline]
    fn change<R>(&self, fair: bool, change: impl FnOnce(&mut Guarded<S>) -> R) -> R {
        let mut guard = self.guarded.lock();
        let result = change(&mut guard);
        let Guarded { state, waiters } = &mut *guard;
        let woken = (!waiters.is_empty()).then(|| waiters.settle(state));
        if fair {
            unlock_fair(guard)
        } else {
            drop(guard)
        }
        if let Some(woken) = woken {
            wake_all(woken);
        }
        result
    }
}

/// One waiter's place among the sleepers.
struct Waiter<'a, S: Waitable> {
    monitor: &'a Monitor<S>,
    topic: Topic,
    ticket: Option<u64>,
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
        let progress = self.monitor.change(false, |Guarded { state, waiters }| {
            stale = self.ticket.take().and_then(|ticket| waiters.remove(self.topic, ticket));
            if let Some(result) = attempt(state) {
                return Progress::Done(result);
            }
            let until = match state.due(self.topic) {
                WakePolicy::At(time) => time,
                WakePolicy::One | WakePolicy::All => Time::START,
            };
            self.ticket = fresh.take().map(|waker| waiters.add(self.topic, until, waker));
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
            discard(
                self.monitor.change(false, |guarded| guarded.waiters.remove(self.topic, ticket)),
            );
        }
    }
}
